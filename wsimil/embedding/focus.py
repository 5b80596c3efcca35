"""How sharp a tile is. This runs in the reader processes, which do not import torch."""

from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from wsimil.specs.geometry import Pixels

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
    if not (px := _judged_px(tiles, tile_um)):
        return np.full(len(tiles), np.inf, np.float32)
    lines = np.concatenate([_rows(tiles, px), _rows(tiles.swapaxes(1, 2), px)], 1)
    contrast, depth = lines.std((1, 2), ddof=1), 256 - lines.mean((1, 2))
    detail = np.sqrt(_mean_square_detail(lines))
    return np.where(contrast > _LEAST_CONTRAST, detail / depth, np.float32(np.inf))


def blurred(tiles: Pixels, tile_um: float, min_focus: float) -> list[int]:
    """Return the indices of the tiles whose `sharpness` is below `min_focus`.

    Columns cost far more to gather than rows. Most tiles would pass even if their columns were
    black and without detail, and for those the columns are not looked at.
    """
    if not (min_focus and (px := _judged_px(tiles, tile_um))):
        return []
    rows = _rows(tiles, px)
    at_least = np.sqrt(_mean_square_detail(rows) / 2) / (256 - rows.mean((1, 2)) / 2)
    undecided = np.flatnonzero(at_least < min_focus).tolist()
    return [i for i in undecided if sharpness(tiles[i : i + 1], tile_um)[0] < min_focus]


def _judged_px(tiles: Pixels, tile_um: float) -> int | None:
    px = round(tile_um / FOCUS_MPP)
    return px if 8 <= px <= tiles.shape[1] * 1.05 else None


def _rows(tiles: Pixels, px: int) -> NDArray[np.float32]:
    """Return every few rows' green, resized to `px`. That is enough, and cheaper than all rows."""
    source_px = tiles.shape[1]
    green = tiles[:, :: max(1, source_px // 24), :, 1].astype(np.float32)
    return green @ _resizing(source_px, px)


def _mean_square_detail(lines: NDArray[np.float32]) -> NDArray[np.float32]:
    detail = np.diff(lines, 2).reshape(len(lines), -1)
    return np.asarray(np.vecdot(detail, detail) / detail.shape[1])
