"""What is done to a tile's pixels before an encoder sees them."""

from torch import Tensor
from torch.nn.functional import interpolate


def resized(tiles: Tensor, px: int) -> Tensor:
    """Resize (B, H, W, 3) to channels-last (B, 3, px, px) with antialiased bilinear filtering.

    Other filters, or halving first, change the features far more than half precision does.
    """
    tiles = tiles.permute(0, 3, 1, 2)
    if tiles.shape[-1] == px:
        return tiles
    return interpolate(tiles, (px, px), mode="bilinear", antialias=True)


def encoder_input(tiles: Tensor, px: int) -> Tensor:
    """Turn tiles of one slide, on the encoder's device, into what the encoder is given.

    Every engine calls this before slides are mixed in a batch. A colour transform that is fitted
    to a slide belongs here, after the resize.
    """
    return resized(tiles, px)
