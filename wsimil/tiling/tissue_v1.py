"""Version 1 of tissue detection, for the models that were trained with it. It must not change.

It has fixed colour rules, made for H&E.
"""

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from wsimil.specs.geometry import Mask, Pixels
from wsimil.tiling.morphology import connected_to, small_pieces
from wsimil.tiling.tissue import Found

_STRIP_ROWS = 256
_MARGIN = 8
_LARGEST_FILLED_HOLE = 250
_SMALLEST_PIECE = 16
_SMALLEST_STROKE = 30


def find_tissue(pixels: Pixels, *, keep_pen: bool = False) -> Found:
    """Find tissue and pen in a picture at 16 µm per pixel, (height, width, 3)."""
    gain = 245 / _glass(pixels)
    rules = np.empty((4, *pixels.shape[:2]), bool)
    for top in range(0, len(pixels), _STRIP_ROWS):  # in strips, to bound the memory for floats
        start = max(0, top - _MARGIN)
        strip = pixels[start : top + _STRIP_ROWS + _MARGIN] * gain
        rules[:, top : top + _STRIP_ROWS] = _colour_rules(strip)[:, top - start :][:, :_STRIP_ROWS]
    stained, faint, ink, inky = rules
    # A stroke is wider and longer than a speck of pigment or a pool of blood. From its certain
    # core it spreads a little, into the doubtful colours around it.
    core = ndimage.minimum_filter(ink, 3) & (not keep_pen)
    core &= ~small_pieces(core, _SMALLEST_STROKE)
    pen = ndimage.maximum_filter(ndimage.binary_dilation(core, np.ones((3, 3)), 14, inky), 3)
    tissue = connected_to(stained & ~pen, faint & ~pen)
    # A hole is smaller than the tissue around it, or a tiny blank picture would count as one.
    tissue |= small_pieces(~tissue, min(_LARGEST_FILLED_HOLE, int(tissue.sum()))) & ~pen
    tissue &= ~small_pieces(tissue, _SMALLEST_PIECE)
    return Found(tissue=tissue, pen=pen, not_glass=tissue | pen)


def _sample(pixels: Pixels) -> NDArray[np.int16]:
    step = max(1, round((pixels.size / 3e5) ** 0.5))
    return pixels[::step, ::step].reshape(-1, 3).astype(np.int16)


def _glass(pixels: Pixels) -> NDArray[np.float32]:
    """Return the colour of bare glass, which differs between scanners, or white if none shows."""
    sample = _sample(pixels)
    low, high = sample.min(1), sample.max(1)
    glass = sample[(low > 190) & (low < 255) & (high - low < 16)]
    shows = len(glass) > 0.1 * max(1, (low < 255).sum())
    return np.asarray(np.median(glass, 0) if shows else (245, 245, 245), np.float32)


def _colour_rules(rgb: NDArray[np.floating]) -> Mask:
    """Return where it is surely stained, perhaps stained, surely ink and perhaps ink."""
    red, green, blue = np.ascontiguousarray(rgb.transpose(2, 0, 1))
    high = np.maximum(np.maximum(red, green), blue)
    chroma = high - np.minimum(np.minimum(red, green), blue)
    dense_red, dense_green, dense_blue = (np.log(256 / (c + 11)) for c in (red, green, blue))
    # Tissue, blood included, is grainy at this scale. Ink and glass are smooth.
    grain = ndimage.uniform_filter(abs(red - ndimage.uniform_filter(red, 3)), 3)

    # Haematoxylin, eosin and DAB all absorb green at least as much as red, and little more blue.
    green_or_blue = dense_red - 1.25 * dense_green
    navy = (blue - red > 45) & (red < 90) & (red < green + 12)
    yellow = dense_blue - 1.9 * dense_green
    black = (high < 65) | ((high < 150) & (chroma < 22)) | ((high < 90) & (green < 22))
    scarlet = (red > 2.1 * blue) & (red > 4.5 * green)
    ink = (green_or_blue > 0.1) | navy | (yellow > 0.25) | black | (scarlet & (grain < 6))
    inky = ink | (green_or_blue > 0.02) | (yellow > 0.1) | (high < 105) | scarlet
    inky |= ((high < 200) & (chroma < 24)) | ((red > 1.7 * blue) & (red > 2.6 * green))

    # Fat is a faint pink mesh, which shows once it is averaged over a few cells.
    stained = (chroma > 14) & (green_or_blue < 0.04)
    pink = ((red + blue) / 2 - green).clip(-10, 10)
    mesh = ndimage.uniform_filter(pink * (chroma < 25), 5) > 2.5
    faint = mesh & (high > 150) & (ndimage.uniform_filter(grain, 3) > 0.7) & (green_or_blue < 0.04)
    return np.stack([stained, stained | faint, ink, inky])
