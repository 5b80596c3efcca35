"""Tell a smaller copy of an image from another scene, by their pixels.

Bio-Formats can write each pyramid level, and a thumbnail, as an image of its own. It often gives
them level 0's resolution, or none, so the metadata cannot tell.
"""

import itertools
from collections.abc import Iterator

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from wsimil.slides.raster import Chunks, Raster
from wsimil.slides.reader import CorruptPixelsError

_LEAST_FACTOR, _MOST_FACTOR = 1.2, 16
_MOST_PADDING_PX = 1024
_SAMPLES_A_SIDE = 32
_BLOCK_PX = 4
"""Of the smaller image, averaged into one sample, so that a shift by a pixel does not matter."""
_PLACES = (0.5, 0.3, 0.7, 0.1, 0.9)
_LEAST_DETAIL = 2
"""Grey levels between neighbouring samples, which glass does not reach."""
_MOST_DETAIL = 12
"""More is cut off, or the outline of a section would outweigh its texture."""
_LEAST_CORRELATION, _LEAST_IF_PADDED = 0.2, 0.5
"""In H&E a copy has 0.95, or 0.4 at the worst shift. Other tissue has 0.05, and at most 0.15."""


def is_reduced_copy(small: Raster, large: Raster, chunks: Chunks) -> bool:
    """Say whether `small` shows what `large` does. Where pixels cannot tell, the shape does."""
    exact = small.downsample_of(large)
    factor = exact or round(max(large.size) / max(small.size))
    padding = np.subtract(small.size, np.divide(large.size, max(factor, 1)))
    if factor < _LEAST_FACTOR or not (exact or np.abs(padding).max() < _MOST_PADDING_PX):
        return False
    width, height = (min(_SAMPLES_A_SIDE, edge // _BLOCK_PX) for edge in small.size)
    size = (width, height)
    can_compare = factor <= _MOST_FACTOR and min(size) >= _SAMPLES_A_SIDE / 2
    for corner in _corners(small, size) if can_compare else ():
        try:
            one = _detail(chunks.reduced(small, corner, size, _BLOCK_PX))
            other = _detail(chunks.reduced(large, corner, size, _BLOCK_PX * factor))
        except CorruptPixelsError:
            continue
        if max(one.std(), other.std()) > _LEAST_DETAIL:
            least = _LEAST_CORRELATION if exact else _LEAST_IF_PADDED
            return _best_correlation(one, other) > least
    return exact is not None


def _corners(raster: Raster, size: tuple[int, int]) -> Iterator[tuple[int, int]]:
    """Yield windows from the middle outwards, counted in samples."""
    across, down = (edge // _BLOCK_PX - own for edge, own in zip(raster.size, size, strict=True))
    shares = itertools.product(_PLACES, repeat=2)
    return iter(dict.fromkeys((int(x * across), int(y * down)) for x, y in shares))


def _detail(pixels: NDArray[np.uint8]) -> NDArray[np.float64]:
    """Return the differences between neighbours. Two scenes can have the same coarse layout."""
    grey = pixels.mean(2)
    steps = np.stack([np.diff(grey, axis=0)[:, 1:], np.diff(grey, axis=1)[1:]])
    return steps.clip(-_MOST_DETAIL, _MOST_DETAIL)


def _best_correlation(one: NDArray[np.float64], other: NDArray[np.float64]) -> float:
    """Allow a shift by a sample, since a stitched scan's levels need not share their corner."""
    inner = one[:, 1:-1, 1:-1]
    shifted = sliding_window_view(other, inner.shape)[0]
    scale = np.linalg.norm(inner) * np.sqrt((shifted**2).sum((2, 3, 4)))
    return float(((shifted * inner).sum((2, 3, 4)) / (scale + 1)).max())
