"""What a TIFF's tags say is wrong with it: it is cut short, not tiled, or holds several images."""

import logging
import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import tifffile
from defusedxml import ElementTree

# tifffile logs about each damaged tag. Our own message about the slide says it once.
logging.getLogger("tifffile").setLevel(logging.CRITICAL)

_TIFF_STARTS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_CONVERT = "Convert it to a tiled, pyramidal TIFF, for example with `vips tiffsave`."
_COPY_AGAIN = "It is probably half copied: copy it again."
_SPLIT = (
    "Save each image that you need as a file of its own, for example with "
    '`vips tiffload SLIDE "one.tif[tile,pyramid,bigtiff,compression=jpeg,Q=90]" --page 0`.'
)
_ASSOCIATED_IMAGE = re.compile(r"\b(label|macro|thumbnail|overview)\b", re.IGNORECASE)
_NDPI_FOCAL_PLANE, _NDPI_MAGNIFICATION = 65424, 65421


@dataclass(frozen=True, kw_only=True)
class _Image:
    """A TIFF page, or an image in OME metadata."""

    width: int
    height: int
    pixel_size: float | None
    """In the file's unit."""
    name: str
    may_be_scan: bool = True


def why_unreadable(path: Path, reason: str) -> str:
    """Explain a file that OpenSlide refuses, which it mostly just calls unsupported."""
    try:
        with path.open("rb") as file:
            start = file.read(4)
    except OSError as error:
        return f"{path} cannot be read: {error.strerror}. Check its permissions."
    if not start:
        return f"{path.name} is empty. {_COPY_AGAIN}"
    if path.suffix.lower() == ".mrxs" and not (path.with_suffix("") / "Slidedat.ini").exists():
        return f"{path.name} needs its folder '{path.stem}' beside it. Copy that too."
    if start in _TIFF_STARTS:
        try:
            if cause := why_not_whole(path):
                return cause
            with tifffile.TiffFile(path) as tiff:
                if tiff.is_ome:
                    return f"{path.name} is an OME-TIFF that OpenSlide cannot read. {_CONVERT}"
                if not tiff.pages.first.is_tiled:
                    return f"{path.name} is a plain TIFF picture, without tiles. {_CONVERT}"
        except Exception:  # a cut file fails in tifffile in many ways, all with one meaning
            return f"{path.name} is a TIFF whose directory is missing. {_COPY_AGAIN}"
    return (
        f"{path.name} is not a slide that OpenSlide can read ({reason}). If it opens in its "
        "scanner's viewer, export each of its images as a tiled TIFF. If not, copy it again."
    )


def why_not_whole(path: Path) -> str | None:
    """Explain a TIFF that OpenSlide would read only in part, even if it opens it."""
    with tifffile.TiffFile(path) as tiff:
        page = tiff.pages.first
        if np.add(page.dataoffsets, page.databytecounts).max() > tiff.filehandle.size:
            return f"{path.name} ends before its last tile. {_COPY_AGAIN}"
        if page.is_scn or page.is_ndpi or page.is_bif or page.is_philips:
            return None  # OpenSlide knows what each of their pages is
        planar = page.planarconfig == tifffile.PLANARCONFIG.SEPARATE
        if planar and page.photometric == tifffile.PHOTOMETRIC.YCBCR:
            return (
                f"{path.name} stores its colours as separate planes, in a way that OpenSlide "
                "cannot read. Export it as a tiled TIFF with interleaved RGB."
            )
        if contents := _several_images(tiff):
            return f"{path.name} holds {contents}, and wsimil reads one image per file. {_SPLIT}"
    return None


def focal_planes(path: Path) -> int:
    """Count the focal planes of a Hamamatsu NDPI or Leica SCN file."""
    with tifffile.TiffFile(path) as tiff:
        if tiff.is_scn:
            levels = ElementTree.fromstring(tiff.pages.first.description).findall(".//{*}dimension")
            return len({level.get("z", "0") for level in levels})
        every = [page.aspage().tags for page in tiff.pages]
        scans = [tags for tags in every if tags.valueof(_NDPI_MAGNIFICATION, 0) > 0]
        return len({tags.valueof(_NDPI_FOCAL_PLANE, 0) for tags in scans})


def _several_images(tiff: tifffile.TiffFile) -> str | None:
    """Describe a file's images, if it has more than one besides its pyramid, label and macro."""
    pages = [page.aspage() for page in tiff.pages]
    if pages[0].imagedepth > 1:
        return f"{pages[0].imagedepth} focal planes (a z-stack)"
    if tiff.is_ome and len(pages) > 1 and (contents := _several_ome_images(pages[0].description)):
        return contents
    images = [_page_image(page, aperio=tiff.is_svs) for page in pages if not page.is_mask]
    count = _count_scans(images) if images else 0
    return f"{count} images (scenes, focal planes of a z-stack, or channels)" if count > 1 else None


def _several_ome_images(xml: str) -> str | None:
    try:
        found = ElementTree.fromstring(xml).findall("{*}Image[{*}Pixels]")
        pixels = [image.find("{*}Pixels").attrib for image in found]
        images = [
            _Image(
                width=int(sizes["SizeX"]),
                height=int(sizes["SizeY"]),
                pixel_size=float(sizes.get("PhysicalSizeX", 0)) or None,
                name=image.get("Name", ""),
            )
            for image, sizes in zip(found, pixels, strict=True)
        ]
        planes = int(pixels[0].get("SizeZ", 1))
    except (ElementTree.ParseError, LookupError, ValueError):
        return None  # the pages are still counted
    if (scenes := _count_scans(images)) > 1:
        return f"{scenes} scenes"
    return f"{planes} focal planes (a z-stack)" if planes > 1 else None


def _page_image(page: tifffile.TiffPage, *, aperio: bool) -> _Image:
    # Aperio's levels are not marked as reduced, and their resolution tags cannot be relied on.
    has_unit = page.resolutionunit != tifffile.RESUNIT.NONE and "XResolution" in page.tags
    per_unit = page.resolution[0] if has_unit and not aperio else 0
    return _Image(
        width=page.imagewidth,
        height=page.imagelength,
        pixel_size=1 / per_unit if per_unit else None,
        name=f"{page.tags.valueof('PageName', '')} {page.description}",
        may_be_scan=not page.is_reduced and (page.is_tiled or bool(per_unit)),
    )


def _count_scans(images: list[_Image]) -> int:
    first = images[0]

    def is_scan(image: _Image) -> bool:
        if (image.width, image.height) == (first.width, first.height):
            return True
        if not image.may_be_scan:
            return False
        if _ASSOCIATED_IMAGE.search(image.name) and not _ASSOCIATED_IMAGE.search(first.name):
            return False
        if image.width * image.height > first.width * first.height:
            return True
        if first.pixel_size and not image.pixel_size:
            return False
        if _has_same_shape(image, first):  # a pyramid level, unless its pixels are no larger
            return _as_fine(image, first)
        return not first.pixel_size or _as_fine(image, first, factor=5)

    return sum(map(is_scan, images))


def _as_fine(image: _Image, first: _Image, factor: float = 1.1) -> bool:
    """Say whether both state a resolution, and the image's is within `factor` of the first's."""
    if not (image.pixel_size and first.pixel_size):
        return False
    return image.pixel_size < factor * first.pixel_size


def _has_same_shape(image: _Image, first: _Image) -> bool:
    """Compare aspect ratios. Levels are rounded to whole pixels, and some are padded."""
    height = first.height * image.width / first.width
    return abs(image.height - height) <= 1 + first.height / first.width + 0.02 * height
