"""Colour augmentation in feature space: move tiles as other labs' colours moved a few others."""

from collections.abc import Iterable, Mapping

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from wsimil.store.shifts import FeatureShifts
from wsimil.training.feeding import upload

SHIFTED_SHARE = 0.75
"""Of the bags that a network trains on. It sees the others in their own colours."""
BAG_STRENGTH = 0.5
"""All tiles of a bag move by this multiple of one shift."""
TILE_STRENGTH = 0.5
"""Each also moves by this multiple of another shift's difference from the mean."""

Shifts = NDArray[np.float32]
"""How some tiles' stored features moved, (tiles, D). There may be no rows."""


def colour_shifts(shifts: Mapping[str, FeatureShifts], slides: Iterable[str], width: int) -> Shifts:
    """Gather the shifts of those of some slides that have any."""
    found = [shifts[slide].colour for slide in slides if slide in shifts]
    return np.concatenate([np.empty((0, width), np.float32), *found])


class Recolouring:
    """Adds random shifts to bags."""

    def __init__(self, shifts: Tensor) -> None:
        """`shifts` are on the device, and in the space of the network's input."""
        self._of_bags = BAG_STRENGTH * shifts
        self._of_tiles = TILE_STRENGTH * (shifts - shifts.mean(0))

    def __call__(self, x: Tensor, bag_seed: int, tile_seed: int) -> Tensor:
        """Shift a batch, (B, K, D), or a chunk, (K, D). A bag's chunks share their `bag_seed`."""
        rng, count, bags = np.random.default_rng(bag_seed), len(self._of_bags), (*x.shape[:-2], 1)
        chosen = upload(rng.random((*bags, 1)) < SHIFTED_SHARE, x.device)
        of_bags = upload(rng.integers(count, size=bags), x.device)
        of_tiles = upload(
            np.random.default_rng(tile_seed).integers(count, size=x.shape[:-1]), x.device
        )
        moves = self._of_tiles.to(x.dtype)[of_tiles].add_(self._of_bags[of_bags])
        return moves.mul_(chosen).add_(x)
