"""How sharp a tile is. This runs in the reader processes, which do not import torch."""

from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from wsimil.geometry import Pixels

FOCUS_MPP = 2.0
_LEAST_CONTRAST = 3.0


@lru_cache(maxsize=16)
def _resizing(source_px: int, px: int) -> NDArray[np.float32]:
    """Return the matrix, (source_px, px), that resizes a line by antialiased bilinear filtering."""
    scale = source_px / px
    distance = (np.arange(source_px)[:, None] + 0.5) - (np.arange(px) + 0.5) * scale
    weights = (1 - abs(distance) / max(scale, 1)).clip(0)
    return np.asarray(weights / weights.sum(0), np.float32)


def sharpness(tiles: Pixels, tile_um: float) -> NDArray[np.float32]:
    """Return each tile's fine detail at `FOCUS_MPP`, relative to the depth of its stain.

    Detail is the root mean square of second differences in the green channel. Sharp H&E gives
    0.2 or more, and a Gaussian blur of 4 µm about 0.03. A tile without contrast cannot be judged,
    nor can tiles coarser than that scale: both count as sharp.
    """
    count, source_px, px = len(tiles), tiles.shape[1], round(tile_um / FOCUS_MPP)
    if not 8 <= px <= source_px * 1.05:
        return np.full(count, np.inf, np.float32)
    # Every few rows and columns are enough, and cost a fraction of resizing the whole tile.
    step, resizing = max(1, source_px // 24), _resizing(source_px, px).T
    rows = tiles[:, ::step, :, 1].astype(np.float32).swapaxes(1, 2)
    columns = tiles[:, :, ::step, 1].astype(np.float32)
    lines = np.concatenate([resizing @ rows, resizing @ columns], 2)
    detail = np.diff(lines, 2, axis=1).reshape(count, -1)
    values = lines.reshape(count, -1)
    mean = values.mean(1)
    values -= mean[:, None]
    contrast = np.sqrt(np.vecdot(values, values) / (values.shape[1] - 1))
    strength = np.sqrt(np.vecdot(detail, detail) / detail.shape[1])
    return np.where(contrast > _LEAST_CONTRAST, strength / (256 - mean), np.float32(np.inf))
