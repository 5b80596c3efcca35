"""Make a model blind to the directions in which colour changes move the features."""

from collections.abc import Iterable, Mapping

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from wsimil.store.shifts import FeatureShifts
from wsimil.training.sizes import colour_directions

Shifts = NDArray[np.float32]
"""How some tiles' features moved, (tiles, D). There may be no rows."""
NO_SHIFTS: Shifts = np.empty((0, 0), np.float32)


def colour_shifts(shifts: Mapping[str, FeatureShifts], slides: Iterable[str]) -> Shifts:
    """Gather the shifts of those of some slides that have any."""
    found = [shifts[slide].colour for slide in slides if slide in shifts]
    return np.concatenate(found) if found else NO_SHIFTS


def ignored_directions(shifts: Shifts, std: Tensor) -> Tensor:
    """Return the main directions of the shifts among standardised features: orthonormal (D, k)."""
    count = colour_directions(*shifts.shape)
    if not count:
        return std.new_zeros(len(std), 0)
    axes: Tensor = torch.linalg.svd(
        torch.from_numpy(shifts).to(std.dtype) / std.cpu(), full_matrices=False
    ).Vh
    return axes[:count].T.contiguous().to(std.device)


def without(rows: Tensor, directions: Tensor) -> Tensor:
    """Remove the directions from rows of features, or of a first layer's weights."""
    return rows - rows @ directions @ directions.T if directions.shape[1] else rows
