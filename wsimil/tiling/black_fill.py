"""Black that stands for nothing: a mask around the tissue, padding, or a rotated scan's corners."""

import numpy as np

from wsimil.specs.geometry import Mask, Pixels
from wsimil.tiling.glass import sample_step
from wsimil.tiling.morphology import dilate, erode, spread, wide_parts

_BLACK = 20
"""JPEG, or a camera's noise, lifts black up to this."""
_LEAST_OF_BORDER = 0.1
"""A stroke of black ink that runs off the picture covers less of its border."""
_DARK = 60
_LEAST_RED, _LEAST_CHANNEL = 90, 40
"""Of the median colour of stained tissue. Fluorescence is darker in at least one channel."""


def whiten_black_fill(pixels: Pixels) -> Mask:
    """Turn black fill into the pure white of what was not scanned, if the rest is bright-field.

    A picture has fill if black lines its border. Then any black area inside it is fill too.
    Returns where it was.
    """
    border = np.concatenate([pixels[0], pixels[-1], pixels[:, 0], pixels[:, -1]])
    nowhere = np.zeros(pixels.shape[:2], bool)
    if (border.max(1) <= _BLACK).mean() < _LEAST_OF_BORDER:
        return nowhere
    brightest = np.maximum(np.maximum(pixels[..., 0], pixels[..., 1]), pixels[..., 2])
    black = brightest <= _BLACK
    seeds = wide_parts(black, 1)
    seeds[[0, -1]], seeds[:, [0, -1]] = black[[0, -1]], black[:, [0, -1]]
    # The pixels along its edge are part black.
    fill = dilate(spread(seeds, brightest < _DARK, 2), 1)
    step = sample_step(pixels)
    rest = pixels[::step, ::step][erode(~fill, 1)[::step, ::step]]
    if not _is_bright_field(rest[rest.min(1) < 255]):
        return nowhere
    pixels[fill] = 255
    return fill


def _is_bright_field(colours: Pixels) -> bool:
    if not len(colours):
        return False
    usual = np.median(colours, 0)
    is_light = usual[0] >= _LEAST_RED and usual.min() >= _LEAST_CHANNEL
    return bool(is_light and (colours.max(1) < _DARK).mean() < 0.25)
