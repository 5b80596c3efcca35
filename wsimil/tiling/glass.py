"""The colour of a slide's bare glass, which differs between scanners and across a slide."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from wsimil.specs.geometry import Mask, Pixels

WHITE = 245
"""Every slide's glass is scaled to this value, in all three channels."""
UNSCANNED = 254
"""Scanners fill what they skipped with pure white, which JPEG may lower to this."""
_SAMPLE_PX = 100_000
_DARKEST = 140
_STRONGEST_TINT = 0.7
"""The least ratio of the glass's weakest channel to its strongest."""
_SHADING_SCALE = 0.04
"""Lighting is averaged over this share of the picture's longer side."""


@dataclass(frozen=True, kw_only=True)
class Glass:
    """The colour that glass has, or would have, at each place of a picture."""

    colours: NDArray[np.float32]
    """(3, rows, columns), for every `step`-th pixel."""
    step: int

    def whiten(self, pixels: Pixels, top: int) -> NDArray[np.float32]:
        """Return rows from `top` on as (3, height, width), scaled so that glass is `WHITE`."""
        height, width = pixels.shape[:2]
        gain = WHITE / self.colours[:, np.arange(top, top + height) // self.step]
        rgb = pixels.transpose(2, 0, 1).astype(np.float32, order="C")
        skipped = rgb.min(0) >= UNSCANNED
        rgb *= gain.repeat(self.step, 2)[..., :width]
        np.copyto(rgb, WHITE, where=skipped)
        return rgb


def sample_step(pixels: Pixels) -> int:
    """Return the spacing of a sample that is large enough to describe a picture's colours."""
    return max(1, round(float(pixels.size / 3 / _SAMPLE_PX) ** 0.5))


def find_glass(pixels: Pixels) -> Glass:
    """Take the brightest even areas of a picture, whatever their tint, for its glass."""
    step = sample_step(pixels)
    colours = pixels[::step, ::step].astype(np.float32)
    even = _even(pixels, step)
    usual = _usual_colour(colours.reshape(-1, 3), even.ravel())
    # Uneven light changes the glass's brightness much more than its hue.
    ratio = colours / usual
    bare = even & (colours.min(2) < UNSCANNED) & (np.ptp(ratio, axis=2) < 0.04)
    bare &= ratio.min(2) > 0.8
    shading = _interpolate((colours - usual).transpose(2, 0, 1), bare)
    return Glass(colours=usual[:, None, None] + shading, step=step)


def _even(pixels: Pixels, step: int) -> Mask:
    """Return which sampled pixels have the same colour as the pixels around them."""
    height, width = pixels.shape[:2]
    rows, columns = np.arange(0, height, step), np.arange(0, width, step)
    centre = pixels[::step, ::step].astype(np.int16)
    even = np.ones(centre.shape[:2], bool)
    for y, x in ((-2, 0), (2, 0), (0, -2), (0, 2), (1, 1), (-1, -1)):
        beside = pixels[np.ix_((rows + y).clip(0, height - 1), (columns + x).clip(0, width - 1))]
        even &= (abs(beside - centre) <= 4).all(2)
    return even


def _usual_colour(colours: NDArray[np.float32], even: Mask) -> NDArray[np.float32]:
    white = np.full(3, WHITE, np.float32)
    low, high = colours.min(1), colours.max(1)
    scanned = low < UNSCANNED
    light = scanned & (high > _DARKEST) & (low > _STRONGEST_TINT * high)
    if not light.any():
        return white
    # Nothing on a slide is much brighter than its glass, which rules out even, pale tissue.
    brightest = np.percentile(low[scanned], 99)
    bare = light & even & (low > 0.9 * brightest)
    if bare.sum() > 0.05 * scanned.sum():
        return np.asarray(np.median(colours[bare], 0), np.float32)
    # With no open glass, it shows only in the gaps of the tissue, if at all.
    gaps = light & (low >= max(200, brightest)) & (high - low < 25)
    if gaps.any() and scanned.mean() > 0.9:
        return np.asarray(np.median(colours[gaps], 0), np.float32)
    return white


def _interpolate(values: NDArray[np.float32], known: Mask) -> NDArray[np.float32]:
    """Average (3, rows, columns) over the known places nearby. Far from any, it fades to 0."""
    size = 2 * round(_SHADING_SCALE * max(known.shape)) + 1
    sums = np.concatenate([values * known, known[None]], dtype=np.float32)
    for _ in range(3):  # three box filters are nearly a Gaussian, and faster
        sums = ndimage.uniform_filter(sums, (1, size, size))
    return np.asarray(sums[:3] / (sums[3] + 0.01))
