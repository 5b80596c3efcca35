"""Noise on the features: Gaussian, which keeps a network from memorising its bags, and colour."""

from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from torch import Tensor

from wsimil.models.batch import BagBatch, Loaded
from wsimil.specs.training_recipe import TrainingRecipe
from wsimil.training.feeder import upload

_VALUES = 2**20


class Augmentation:
    """The Gaussian noise is cut from one long draw, as fresh numbers cost more than a network."""

    def __init__(self, recipe: TrainingRecipe, shifts: Tensor, rng: np.random.Generator) -> None:
        """`shifts`, (shifts, D), are in the space of the network's input. There may be no rows."""
        width = shifts.shape[1]
        self._rows, self._rng = max(1, _VALUES // width), rng
        length = 2 * self._rows * width if recipe.noise else 0
        self._draw = (recipe.noise * torch.randn(length)).to(shifts.device)
        self._colour = recipe.colour if len(shifts) else None
        if self._colour:
            self._of_bags = self._colour.of_bags * shifts
            self._of_tiles = self._colour.of_tiles * (shifts - shifts.mean(0))

    def __call__(self, bags: Loaded) -> Loaded:
        """A chunk is loaded again for the backward pass, and must then get the same noise."""
        bag_seed, seed = self._rng.integers(2**31, size=2).tolist()
        if isinstance(bags, BagBatch):
            return self._changed(lambda: bags, bag_seed, seed)
        seeds = np.random.default_rng(seed).integers(2**31, size=len(bags)).tolist()
        pairs = zip(bags, seeds, strict=True)
        return [partial(self._changed, load, bag_seed, own) for load, own in pairs]

    def _changed(self, load: Callable[[], BagBatch], bag_seed: int, seed: int) -> BagBatch:
        bags = load()
        noisy = self._with_gaussian(bags.features, seed)
        return bags.with_features(self._recoloured(noisy, bag_seed, seed))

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

    def _recoloured(self, x: Tensor, bag_seed: int, tile_seed: int) -> Tensor:
        """A bag's chunks share their `bag_seed`."""
        if not self._colour:
            return x
        rng, count = np.random.default_rng(bag_seed), len(self._of_bags)
        chosen = upload(rng.random((len(x), 1, 1)) < self._colour.share, x.device)
        of_bags = upload(rng.integers(count, size=(len(x), 1)), x.device)
        tiles = np.random.default_rng(tile_seed).integers(count, size=x.shape[:-1])
        moves = self._of_tiles.to(x.dtype)[upload(tiles, x.device)].add_(self._of_bags[of_bags])
        return moves.mul_(chosen).add_(x)
