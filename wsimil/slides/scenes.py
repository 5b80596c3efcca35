"""The images in a file, and which of them are scans, pyramid levels or labels."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from wsimil.base import limits
from wsimil.base.errors import SlideError
from wsimil.slides.channels import has_alpha, not_colour
from wsimil.slides.raster import Chunks, Raster
from wsimil.slides.reduced_copies import is_reduced_copy
from wsimil.slides.resolution import StatedResolution

ASSOCIATED_IMAGE = re.compile(r"\b(label|macro|thumbnail|overview)(\b|_?image)", re.IGNORECASE)
_SAME_MPP = 1.02
_OVERVIEW_MPP = 5
"""An image that is this many times as coarse as the scan is a picture of the whole glass."""
_OVERVIEW_PX = 12_000_000
"""So is one that alone states no resolution, unless it is larger than this."""
_SPLIT = "Save each as a file of its own, for example with QuPath or `bfconvert -series`."


@dataclass(frozen=True, kw_only=True, eq=False)
class Scene:
    """One image of a file, with its pyramid."""

    name: str
    rasters: Sequence[Raster]
    """The full size comes first."""
    stated: StatedResolution
    unreadable: str | None = None
    """Why its pixels are not 8-bit colour, from `why_not_colour`."""
    may_have_alpha: bool = False
    """Whether it has four 8-bit channels, and the file does not say what the fourth is."""
    planes: int = 1
    """Focal planes times time points. The rasters show the first."""

    @property
    def size(self) -> tuple[int, int]:
        return self.rasters[0].size

    def pyramid(self) -> dict[float, Raster]:
        """Return the levels by downsample, from the finest. One that is padded is left out."""
        found = {each.downsample_of(self.rasters[0]): each for each in reversed(self.rasters)}
        return {step: found[step] for step in sorted(filter(None, found))}


@dataclass(kw_only=True)
class Scans:
    """The images of a file that are scans of tissue, each with all its levels."""

    scenes: list[Scene] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    """One for each other image whose name does not explain it."""
    has_joined_levels: bool = False
    """Whether an image was found to be a level by its pixels."""


def require_few_images(file: str, count: int, kind: str) -> None:
    """Refuse a file that declares more pages, planes or scenes than any slide has."""
    if count > limits.IMAGES_A_FILE:
        raise SlideError(
            f"{file} declares more {kind} than the limit of {limits.IMAGES_A_FILE:,}. Its header "
            "may be damaged: export one focal plane of it again."
        )


def choose_scans(file: str, images: Sequence[Scene]) -> Scans:
    """Sort a file's images into scans, their levels, and the rest."""
    images = [each for each in images if not ASSOCIATED_IMAGE.search(each.name)] or images
    chunks = Chunks(file, [raster for each in images for raster in each.rasters])
    images = [_accepting_alpha(each, chunks) for each in images]
    main, found = max(images, key=lambda each: math.prod(each.size)), Scans()
    levels: dict[Scene, list[Raster]] = {main: list(main.rasters)}
    last, main_mpp = main, main.stated.mpp_x
    for image in images:
        mpp = image.stated.mpp_x
        coarser = mpp / main_mpp if mpp and main_mpp else None
        # A level follows its own scan, but one of the largest scan can stand anywhere.
        owners = dict.fromkeys((last, main))
        if owner := next((s for s in owners if _is_stated_level(image, s)), None):
            levels[owner] += image.rasters
        elif owner := next((s for s in owners if _is_copy(image, s, levels[s], chunks)), None):
            step = image.rasters[0].downsample_of(owner.rasters[0])
            if step and step.is_integer():  # and so no thumbnail
                levels[owner] += image.rasters
                found.has_joined_levels = True
        elif _is_same(coarser, 1) or not (mpp or main_mpp):
            found.scenes.append(last := image)
            levels.setdefault(image, list(image.rasters))
        elif coarser and coarser < _OVERVIEW_MPP:
            raise SlideError(
                f"{file} holds scenes at {main_mpp:.3g} and at {mpp:.3g} µm per pixel. {_SPLIT}"
            )
        elif not coarser and math.prod(image.size) > _OVERVIEW_PX:
            raise SlideError(f"{file} gives the resolution of only some of its scenes. {_SPLIT}")
        else:
            size = "{:,} × {:,}".format(*image.size)
            found.warnings.append(
                f"its image of {size} pixels is taken for an overview, and not tiled"
            )
    if cause := next(filter(None, (scan.unreadable for scan in found.scenes)), None):
        raise not_colour(file, cause)
    found.scenes = [replace(scan, rasters=levels[scan]) for scan in found.scenes]
    return found


def _accepting_alpha(image: Scene, chunks: Chunks) -> Scene:
    """Accept an image of four channels if the fourth is alpha."""
    if image.may_have_alpha and has_alpha(image.rasters, chunks):
        return replace(image, unreadable=None)
    return image


def _is_stated_level(image: Scene, scan: Scene) -> bool:
    """Say whether an image is as much coarser than a scan as it is smaller."""
    mpp, scan_mpp = image.stated.mpp_x, scan.stated.mpp_x
    step = image.rasters[0].downsample_of(scan.rasters[0]) or 1
    if image.unreadable or not (mpp and scan_mpp) or _is_same(mpp / scan_mpp, 1):
        return False
    return _is_same(mpp / scan_mpp, step)


def _is_copy(image: Scene, scan: Scene, levels: Sequence[Raster], chunks: Chunks) -> bool:
    """Compare an image with the scan's next larger level."""
    larger = [each for each in levels if max(each.size) > max(image.size)]
    if image.unreadable or scan.unreadable or not larger:
        return False
    return is_reduced_copy(image.rasters[0], min(larger, key=lambda each: each.size), chunks)


def _is_same(value: float | None, other: float) -> bool:
    return value is not None and 1 / _SAME_MPP <= value / other <= _SAME_MPP
