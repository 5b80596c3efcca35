"""What is done to a tile's pixels before an encoder sees them."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import interpolate

from wsimil.geometry import Pixels

FOCUS_MPP = 2.0
_LEAST_CONTRAST = 3.0


def resized(tiles: Tensor, px: int) -> Tensor:
    """Resize (B, H, W, 3) to channels-last (B, 3, px, px) with antialiased bilinear filtering.

    Other filters, or halving first, change the features far more than half precision does.
    """
    tiles = tiles.permute(0, 3, 1, 2)
    if tiles.shape[-1] == px:
        return tiles
    return interpolate(tiles, (px, px), mode="bilinear", antialias=True)


def sharpness(tiles: Pixels, tile_um: float) -> NDArray[np.float32]:
    """Return each tile's fine detail at `FOCUS_MPP`, relative to the depth of its stain.

    Detail is the root mean square of second differences in the green channel. Sharp H&E gives
    0.2 or more, and a Gaussian blur of 4 µm about 0.03. A tile without contrast cannot be judged,
    nor can tiles coarser than that scale: both count as sharp.
    """
    px = round(tile_um / FOCUS_MPP)
    if not 8 <= px <= tiles.shape[1] * 1.05:
        return np.full(len(tiles), np.inf, np.float32)
    # Every few rows are enough, and cost a fraction of resizing the whole tile.
    step = max(1, tiles.shape[1] // 24)
    lines = np.concatenate([tiles[:, ::step, :, 1], tiles[:, :, ::step, 1].swapaxes(1, 2)], 1)
    values = torch.from_numpy(lines).float()[:, None]
    small = interpolate(values, (lines.shape[1], px), mode="bilinear", antialias=True)[:, 0]
    detail, depth = small.diff(2).square().mean((1, 2)).sqrt(), 256 - small.mean((1, 2))
    return torch.where(small.std((1, 2)) > _LEAST_CONTRAST, detail / depth, torch.inf).numpy()
