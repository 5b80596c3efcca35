"""The colour of a slide's glass, and the optical density and texture of what lies on it."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from wsimil.geometry import Pixels
from wsimil.tiling.morphology import local_mean

Plane = NDArray[np.float32]

WHITE = 245
"""Every slide's glass is scaled to this value, in all three channels."""
_FLARE = 11
"""Added before taking logarithms, so that noise in black does not count as texture."""
_SAMPLE_PX = 100_000
_DARKEST_GLASS = 140
_STRONGEST_TINT = 0.7
"""The least ratio of the glass's weakest channel to its strongest."""


@dataclass(frozen=True, kw_only=True)
class Appearance:
    """Part of a picture, as it would look on white glass."""

    rgb: NDArray[np.float32]
    """(3, height, width), with glass at `WHITE`."""
    absorbance: NDArray[np.float32]
    """The optical density of each channel, (3, height, width). It is 0 on glass."""
    density: Plane
    """The mean of the three."""
    chroma: Plane
    """The strongest channel of `rgb` minus the weakest."""
    grain: Plane
    """How much the density varies from pixel to pixel, in the direction where it varies least.

    Tissue varies in all directions. The edge of a stroke, a scratch or a seam does not.
    """


def describe(pixels: Pixels, glass: NDArray[np.float32]) -> Appearance:
    """Measure a picture, (height, width, 3), against the colour of its glass."""
    rgb = pixels.transpose(2, 0, 1).astype(np.float32, order="C")
    rgb *= (WHITE / glass)[:, None, None]
    rgb[:, unscanned(pixels)] = WHITE
    absorbance = np.log((WHITE + _FLARE) / (rgb + _FLARE))
    density = absorbance.mean(0)
    return Appearance(
        rgb=rgb,
        absorbance=absorbance,
        density=density,
        chroma=rgb.max(0) - rgb.min(0),
        grain=_grain(density),
    )


def unscanned(pixels: Pixels) -> NDArray[np.bool_]:
    """Return the pure white with which scanners fill what they skipped."""
    return np.asarray((pixels[..., 0] & pixels[..., 1] & pixels[..., 2]) >= 254)


def sample(pixels: Pixels) -> NDArray[np.int16]:
    """Return evenly spaced pixels, (n, 3)."""
    step = max(1, round((pixels.size / 3 / _SAMPLE_PX) ** 0.5))
    return pixels[::step, ::step].reshape(-1, 3).astype(np.int16)


def glass_colour(pixels: Pixels) -> NDArray[np.float32]:
    """Return the colour of bare glass: that of the brightest even areas, whatever its tint."""
    white = np.full(3, WHITE, np.float32)
    if min(pixels.shape[:2]) < 3:
        return white
    colours = sample(pixels[:-2, :-2])
    neighbours = (pixels[2:, :-2], pixels[:-2, 2:], pixels[2:, 2:])
    change = np.max([abs(sample(other) - colours).max(1) for other in neighbours], 0)
    low, high, brightness = colours.min(1), colours.max(1), colours.mean(1)
    scanned = low < 254
    light = scanned & (high > _DARKEST_GLASS) & (low > _STRONGEST_TINT * high)
    if not light.any():
        return white
    # Nothing on a slide is much brighter than its glass, which rules out even, pale tissue.
    brightest = np.percentile(brightness[scanned], 99)
    even = light & (change <= 3) & (brightness > 0.85 * brightest)
    if even.sum() > 0.05 * scanned.sum():
        return np.asarray(np.median(colours[even], 0), np.float32)
    # With no open glass, it shows only in the gaps of the tissue, if at all.
    gaps = light & (brightness >= brightest) & (low > 200) & (high - low < 25)
    if gaps.any() and scanned.mean() > 0.9:
        return np.asarray(np.median(colours[gaps], 0), np.float32)
    return white


def _grain(density: Plane) -> Plane:
    height, width = density.shape
    padded, twice = np.pad(density, 1, "reflect"), 2 * density
    least = np.full_like(density, np.inf)
    for y, x in ((0, 1), (1, 0), (1, 1), (1, -1)):
        before = padded[1 - y :, 1 - x :][:height, :width]
        after = padded[1 + y :, 1 + x :][:height, :width]
        np.minimum(least, local_mean(abs(before + after - twice), 5), out=least)
    return least / 2
