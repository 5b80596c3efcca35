"""Gaussian noise on the features, which keeps a network from memorising its bags."""

from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from torch import Tensor

from wsimil.store.tensors import Loaded

_VALUES = 2**21


class Noise:
    """Noise that is cut from one long draw, since fresh numbers cost more than the network."""

    def __init__(self, strength: float, width: int, device: str) -> None:
        self._strength = strength
        self._rows = max(1, _VALUES // (2 * width))
        self._draw = (strength * torch.randn(2 * self._rows * width)).to(device)

    def __call__(self, bag: Loaded, rng: np.random.Generator) -> Loaded:
        if not self._strength:
            return bag
        if isinstance(bag, Tensor):
            return self._add(lambda: bag, int(rng.integers(2**31)))
        # A chunk is loaded again for the backward pass, and must then get the same noise.
        return [partial(self._add, load, int(rng.integers(2**31))) for load in bag]

    def _add(self, load: Callable[[], Tensor], seed: int) -> Tensor:
        x = load()
        self._draw = self._draw.to(x.dtype)
        if len(x) <= self._rows:
            return x + self._cut(x, seed)
        noisy = torch.empty_like(x)
        blocks = zip(x.split(self._rows), noisy.split(self._rows), strict=True)
        for index, (rows, out) in enumerate(blocks):
            torch.add(rows, self._cut(rows, seed * (2 * index + 1)), out=out)
        return noisy

    def _cut(self, like: Tensor, place: int) -> Tensor:
        start = place % (len(self._draw) // 2)
        return self._draw[start : start + like.numel()].view_as(like)
