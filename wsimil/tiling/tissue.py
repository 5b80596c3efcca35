"""Tissue and pen in a low-power picture of a stained slide.

The rules are fixed colour rules, not thresholds fitted to each slide: those split a slide with pen
into pen and the rest, and a slide without glass into dark and pale tissue.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from wsimil.geometry import Mask, Pixels

MPP = 16.0
"""The picture's resolution. Sizes below are in its pixels."""
_STRIP_ROWS = 256
_MARGIN = 8
_LARGEST_FILLED_HOLE = 250
"""0.064 mm²: fat cells and small lumina count as tissue, and larger holes do not."""
_SMALLEST_PIECE = 16
_SMALLEST_STROKE = 30


class Found(NamedTuple):
    """Two masks that do not overlap."""

    tissue: Mask
    pen: Mask


def why_not_stained(pixels: Pixels) -> str | None:
    """Explain a picture that is not a bright-field slide in its true colours."""
    sample = _sample(pixels)
    scanned = sample[sample.min(1) < 255]
    if not len(scanned):
        return None
    if (scanned.max(1) < 60).mean() > 0.5 and (sample.min(1) > 150).mean() < 0.05:
        return "its background is dark, as in fluorescence. wsimil reads bright-field slides only."
    red, green, blue = scanned.T
    # What white glass becomes when YCbCr is shown as RGB, or the other way round.
    salmon = (red > 200) & (abs(green - 128) < 5) & (abs(blue - 128) < 5)
    magenta = (red > 250) & (abs(green - 122) < 8) & (blue > 250)
    if (salmon | magenta).mean() > 0.05 and (scanned.min(1) > 200).mean() < 0.01:
        return (
            "its glass is not white, because the file names the wrong colour coding "
            "(RGB for YCbCr, or the reverse). Export it again, or convert it."
        )
    return None


def find_tissue(pixels: Pixels, *, keep_pen: bool = False) -> Found:
    """Find tissue and pen in a picture at `MPP`, (height, width, 3)."""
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
    core &= ~_small(core, _SMALLEST_STROKE)
    pen = ndimage.maximum_filter(ndimage.binary_dilation(core, np.ones((3, 3)), 14, inky), 3)
    tissue = _connected_to(stained & ~pen, faint & ~pen)
    # A hole is smaller than the tissue around it, or a tiny blank picture would count as one.
    tissue |= _small(~tissue, min(_LARGEST_FILLED_HOLE, int(tissue.sum()))) & ~pen
    return Found(tissue & ~_small(tissue, _SMALLEST_PIECE), pen)


def stained_share(pixels: Pixels) -> float:
    """Return roughly how much of a picture at any scale is tissue."""
    return float((np.ptp(pixels * (245 / _glass(pixels)), axis=2) > 14).mean())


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


def _connected_to(seeds: Mask, mask: Mask) -> Mask:
    labels, count = ndimage.label(mask)
    seeded = np.zeros(count + 1, bool)
    seeded[labels[seeds]] = True
    return np.asarray(seeded[labels] & mask)


def _small(mask: Mask, area: int) -> Mask:
    """Return the pieces of a mask that are smaller than `area`."""
    labels, count = ndimage.label(mask)
    sizes = sum(
        np.bincount(labels[top : top + _STRIP_ROWS].ravel(), minlength=count + 1)
        for top in range(0, len(labels), _STRIP_ROWS)
    )
    return np.asarray((np.asarray(sizes) < area)[labels] & mask)
