"""Operations on masks and pictures that stay fast and small on a whole slide."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from wsimil.specs.geometry import Mask

_STRIP_ROWS = 128


def strips(height: int) -> Iterator[slice]:
    """Split a picture's rows, to bound the memory of what is computed from them."""
    for top in range(0, height, _STRIP_ROWS):
        yield slice(top, min(height, top + _STRIP_ROWS))


def local_mean(values: NDArray[np.float32], size: int) -> NDArray[np.float32]:
    """Average over a square of odd `size`. For small ones this is faster than SciPy's filter."""
    height, width = values.shape
    padded = np.pad(values, size // 2, "edge")
    rows = padded[:height].copy()
    for shift in range(1, size):
        rows += padded[shift : shift + height]
    total = rows[:, :width].copy()
    for shift in range(1, size):
        total += rows[:, shift : shift + width]
    total /= size**2
    return total


def dilate(mask: Mask, radius: int) -> Mask:
    """Widen a mask by `radius` pixels, with square corners."""
    result = mask.copy()
    for view in (result, result.T):
        for _ in range(radius):
            view[1:] |= view[:-1]
            view[:-1] |= view[1:]
    return result


def erode(mask: Mask, radius: int) -> Mask:
    """Narrow a mask by `radius` pixels, except at the picture's border."""
    return ~dilate(~mask, radius)


def wide_parts(mask: Mask, radius: int) -> Mask:
    """Return the parts of a mask that have room for a square of this radius."""
    return dilate(erode(mask, radius), radius)


def spread(seeds: Mask, into: Mask, steps: int) -> Mask:
    """Grow the seeds into a mask by at most `steps` pixels."""
    for _ in range(steps):
        seeds = seeds | (dilate(seeds, 1) & into)
    return seeds


def connected_to(seeds: Mask, mask: Mask) -> Mask:
    """Return the pieces of a mask that hold a seed."""
    labels, count = ndimage.label(mask)
    seeded = np.zeros(count + 1, bool)
    seeded[labels[seeds]] = True
    seeded[0] = False
    return np.asarray(seeded[labels])


def small_pieces(mask: Mask, area: int) -> Mask:
    """Return the pieces of a mask that are smaller than `area`."""
    if not mask.any():
        return mask.copy()
    labels, count = ndimage.label(mask)
    sizes = np.zeros(count + 1, np.int64)
    for rows in strips(len(labels)):
        sizes += np.bincount(labels[rows].ravel(), minlength=count + 1)
    small = sizes < area
    small[0] = False
    return np.asarray(small[labels])
