"""Gaussian noise on the features, which keeps a network from memorising its bags."""

from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from torch import Tensor

from wsimil.models.bag_model import Chunks

_VALUES = 2**20


class Noise:
    """Noise that is cut from one long draw, since fresh numbers cost more than the network."""

    def __init__(self, strength: float, width: int, device: str, rng: np.random.Generator) -> None:
        self._rows, self._rng = max(1, _VALUES // width), rng
        length = 2 * self._rows * width if strength else 0
        self._draw = (strength * torch.randn(length)).to(device)

    def __call__(self, x: Tensor) -> Tensor:
        """Return features, (..., D), with noise."""
        return self._add(lambda: x, self._seed())

    def of_chunks(self, chunks: Chunks) -> Chunks:
        """A chunk is loaded again for the backward pass, and must then get the same noise."""
        return [partial(self._add, load, self._seed()) for load in chunks]

    def _seed(self) -> int:
        return int(self._rng.integers(2**31))

    def _add(self, load: Callable[[], Tensor], seed: int) -> Tensor:
        x = load()
        if not len(self._draw):
            return x
        self._draw = self._draw.to(x.dtype)
        clean = x.flatten(0, -2)
        noisy = torch.empty_like(clean)
        blocks = zip(clean.split(self._rows), noisy.split(self._rows), strict=True)
        for index, (rows, out) in enumerate(blocks):
            start = seed * (2 * index + 1) % (len(self._draw) // 2)
            torch.add(rows, self._draw[start : start + rows.numel()].view_as(rows), out=out)
        return noisy.view_as(x)
