"""Noise on the features: Gaussian, which keeps a network from memorising its bags, and colour."""

from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from torch import Tensor

from wsimil.models.bag_model import Chunks
from wsimil.training.colour_shifts import Recolouring

_VALUES = 2**20


class Noise:
    """Noise that is cut from one long draw, since fresh numbers cost more than the network."""

    def __init__(self, strength: float, shifts: Tensor, rng: np.random.Generator) -> None:
        """`shifts`, (shifts, D), are those of colour augmentation. There may be no rows."""
        width = shifts.shape[1]
        self._rows, self._rng = max(1, _VALUES // width), rng
        length = 2 * self._rows * width if strength else 0
        self._draw = (strength * torch.randn(length)).to(shifts.device)
        self._recolour = Recolouring(shifts) if len(shifts) else None

    def __call__(self, x: Tensor) -> Tensor:
        """Return a batch of bags, (B, K, D), with noise."""
        return self._noisy(lambda: x, *self._seeds())

    def of_chunks(self, chunks: Chunks) -> Chunks:
        """A chunk is loaded again for the backward pass, and must then get the same noise."""
        bag_seed, seed = self._seeds()
        seeds = np.random.default_rng(seed).integers(2**31, size=len(chunks)).tolist()
        return [
            partial(self._noisy, load, bag_seed, own)
            for load, own in zip(chunks, seeds, strict=True)
        ]

    def _seeds(self) -> tuple[int, int]:
        """Draw alike for whole and chunked bags, since the same stream also orders the bags."""
        bag_seed = int(self._rng.integers(2**31)) if self._recolour else 0
        return bag_seed, int(self._rng.integers(2**31))

    def _noisy(self, load: Callable[[], Tensor], bag_seed: int, seed: int) -> Tensor:
        x = self._with_gaussian(load(), seed)
        return self._recolour(x, bag_seed, seed) if self._recolour else x

    def _with_gaussian(self, x: Tensor, seed: int) -> Tensor:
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
