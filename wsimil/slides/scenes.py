"""The images in a file, and which of them are scans, pyramid levels or labels."""

import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from wsimil.errors import SlideError
from wsimil.geometry import Pixels
from wsimil.slides.resolution import StatedResolution

ASSOCIATED_IMAGE = re.compile(r"\b(label|macro|thumbnail|overview)(\b|_?image)", re.IGNORECASE)
_SAME_MPP = 1.02
_OVERVIEW_MPP = 5
"""An image that is this many times as coarse as the scan is a picture of the whole glass."""


@dataclass(frozen=True, kw_only=True, eq=False)
class Raster:
    """One level of one image, as a grid of chunks."""

    size: tuple[int, int]
    chunk: tuple[int, int]
    load: Callable[[int, int], Pixels | None]
    """Decodes the chunk at a row and column, as RGB or RGBA. None is one that was not scanned."""

    def downsample_of(self, base: "Raster") -> float | None:
        """Return how many times smaller than `base` it is, or None if its shape is another.

        Writers round a level's size, so a power of two or a whole number that explains it is true.
        """
        (width, height), (full_width, full_height) = self.size, base.size
        ratio = max(base.size) / max(self.size)
        for value in (2 ** max(0, round(math.log2(ratio))), max(1, round(ratio)), ratio):
            if abs(full_width / value - width) < 1.5 and abs(full_height / value - height) < 1.5:
                return float(value)
        return None


@dataclass(frozen=True, kw_only=True, eq=False)
class Scene:
    """One image of a file, with its pyramid."""

    name: str
    rasters: Sequence[Raster]
    """The full size comes first."""
    stated: StatedResolution
    unreadable: str | None = None
    """Why its pixels are not 8-bit colour, from `why_not_colour`."""
    planes: int = 1
    """Focal planes times time points. The rasters show the first."""

    @property
    def size(self) -> tuple[int, int]:
        return self.rasters[0].size

    def pyramid(self) -> dict[float, Raster]:
        """Return the levels by downsample, from the finest. One that is padded is left out."""
        found = {each.downsample_of(self.rasters[0]): each for each in reversed(self.rasters)}
        return {step: found[step] for step in sorted(filter(None, found))}


def why_not_colour(channels: int, dtype: object) -> str | None:
    """Describe pixels that are not 8-bit RGB. Alpha does not count as a channel."""
    if (channels, str(dtype)) == (3, "uint8"):
        return None
    return f"{channels} channel{'s' * (channels != 1)} of {dtype}"


def choose_scans(file: str, images: Sequence[Scene]) -> tuple[list[Scene], list[str]]:
    """Return the images that are scans of tissue, and a warning for each unexplained other one."""
    images = [each for each in images if not ASSOCIATED_IMAGE.search(each.name)] or images
    main = max(images, key=lambda each: each.size[0] * each.size[1])
    scans, levels, warnings = [], list(main.rasters), []
    for image in images:
        mpp, main_mpp = image.stated.mpp_x, main.stated.mpp_x
        coarser = mpp / main_mpp if mpp and main_mpp else None
        smaller = image.rasters[0].downsample_of(main.rasters[0]) or 1
        if _is_same(coarser, 1) or (not mpp and not main_mpp and smaller == 1):
            scans.append(image)
        elif _is_same(coarser, smaller) and not image.unreadable:
            levels += image.rasters
        elif coarser and coarser < _OVERVIEW_MPP:
            raise SlideError(
                f"{file} holds scenes at {main_mpp:.3g} and at {mpp:.3g} µm per pixel. "
                "Save each as a file of its own, for example with QuPath or `bfconvert -series`."
            )
        else:
            size = "{:,} × {:,}".format(*image.size)
            warnings.append(f"its image of {size} pixels is taken for an overview, and not tiled")
    if cause := next(filter(None, (scan.unreadable for scan in scans)), None):
        raise SlideError(
            f"{file} has {cause}, and wsimil reads only bright-field slides in 8-bit RGB. "
            "If it is one, export it as 8-bit RGB. Fluorescence is not supported."
        )
    return [replace(main, rasters=levels) if scan is main else scan for scan in scans], warnings


def _is_same(value: float | None, other: float) -> bool:
    return value is not None and 1 / _SAME_MPP <= value / other <= _SAME_MPP
