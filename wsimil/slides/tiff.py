"""What a TIFF's tags say is wrong with it: it is cut short, grey, or holds several images."""

import logging
import math
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import tifffile
from defusedxml import ElementTree

from wsimil.base import limits
from wsimil.base.errors import SlideError
from wsimil.slides.channels import not_colour
from wsimil.slides.raster import require_readable_grid
from wsimil.slides.scenes import ASSOCIATED_IMAGE, require_few_images
from wsimil.slides.tiff_tags import JPEG_2000

# tifffile logs about each damaged tag. Our own message about the slide says it once.
logging.getLogger("tifffile").setLevel(logging.CRITICAL)

_TIFF_STARTS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
COPY_AGAIN = "It is probably half copied: copy it again."
_SPLIT = (
    "Save each image that you need as a file of its own, for example with "
    '`vips tiffload SLIDE "one.tif[tile,pyramid,bigtiff,compression=jpeg,Q=90]" --page 0`.'
)
_WEBP_AND_JPEG_XL = (50001, 50002, 52546)
_GREY = (tifffile.PHOTOMETRIC.MINISBLACK, tifffile.PHOTOMETRIC.MINISWHITE)
_NDPI_FOCAL_PLANE, _NDPI_MAGNIFICATION = 65424, 65421


@dataclass(frozen=True, kw_only=True)
class _Image:
    """A TIFF page."""

    width: int
    height: int
    pixel_size: float | None
    """In the file's unit."""
    name: str
    may_be_scan: bool


def why_unreadable(path: Path, reason: str) -> str:
    """Explain a file that OpenSlide refuses, which it mostly just calls unsupported."""
    try:
        with path.open("rb") as file:
            start = file.read(4)
    except OSError as error:
        return f"{path} cannot be read: {error.strerror}. Check its permissions."
    if not start:
        return f"{path.name} is empty. {COPY_AGAIN}"
    if path.suffix.lower() == ".mrxs" and not (path.with_suffix("") / "Slidedat.ini").exists():
        return f"{path.name} needs its folder '{path.stem}' beside it. Copy that too."
    if start in _TIFF_STARTS:
        try:
            if cause := why_not_whole(path):
                return cause
        except Exception:  # a cut file fails in tifffile in many ways, all with one meaning
            return f"{path.name} is a TIFF whose directory is missing. {COPY_AGAIN}"
    return (
        f"{path.name} is not a slide that OpenSlide can read ({reason}). If it opens in its "
        "scanner's viewer, export each of its images as a tiled TIFF. If not, copy it again."
    )


def why_not_whole(path: Path) -> str | None:
    """Explain a TIFF that OpenSlide would read only in part, even if it opens it."""
    with tifffile.TiffFile(path) as tiff:
        page = tiff.pages.first
        if np.add(page.dataoffsets, page.databytecounts).max() > tiff.filehandle.size:
            return f"{path.name} ends before its last tile. {COPY_AGAIN}"
        if page.is_scn or page.is_ndpi or page.is_bif or page.is_philips:
            return None  # OpenSlide knows what each of their pages is
        if page.is_tiled and len(page.dataoffsets) < math.prod(page.chunked):
            return f"{path.name} has fewer tiles than its size needs. Copy or export it again."
        planar = page.planarconfig == tifffile.PLANARCONFIG.SEPARATE
        if planar and page.photometric == tifffile.PHOTOMETRIC.YCBCR:
            return (
                f"{path.name} stores its colours as separate planes, in a way that OpenSlide "
                "cannot read. Export it as a tiled TIFF with interleaved RGB."
            )
        return _why_not_one_image(path, tiff)


def require_one_image(path: Path) -> None:
    """Refuse a TIFF with several scans, and no metadata to tell scenes from focal planes."""
    with tifffile.TiffFile(path) as tiff:
        if cause := _why_not_one_image(path, tiff):
            raise SlideError(cause)


def _why_not_one_image(path: Path, tiff: tifffile.TiffFile) -> str | None:
    if ".ome." in path.name.lower() and "ImageDescription" not in tiff.pages.first.tags:
        return f"{path.name} has lost its OME metadata, which end the file. {COPY_AGAIN}"
    if contents := _several_images(tiff):
        return f"{path.name} holds {contents}, and wsimil reads one image per file. {_SPLIT}"
    return None


def require_within_limits(path: Path) -> None:
    """Refuse a TIFF whose directory would take OpenSlide or tifffile too long, or too much room."""
    try:
        with tifffile.TiffFile(path) as tiff:
            with suppress(IndexError):
                tiff.pages[limits.IMAGES_A_FILE]  # reads the list of pages only that far
                require_few_images(path.name, limits.IMAGES_A_FILE + 1, "pages")
            pages = [page.aspage() for page in tiff.pages]
    except SlideError:
        raise
    except Exception:  # it is no TIFF, or a damaged one, which its reader explains
        return
    require_few_images(path.name, sum(1 + len(page.subifds or ()) for page in pages), "pages")
    for page in filter(lambda page: page.is_tiled, pages):
        require_readable_grid(
            path.name,
            chunk_px=page.tilewidth * page.tilelength * page.tiledepth,
            chunks=math.prod(page.chunked),
        )


def require_colour(path: Path) -> None:
    """Refuse grey and 16-bit scans, which OpenSlide would turn into 8-bit RGB."""
    with tifffile.TiffFile(path) as tiff:
        pages = (page.aspage() for page in tiff.pages)
        page = max(pages, key=lambda page: page.imagewidth * page.imagelength)
        if page.photometric in _GREY:
            raise not_colour(path.name, f"1 channel of {page.dtype}")
        if page.photometric != tifffile.PHOTOMETRIC.PALETTE and page.dtype != np.uint8:
            raise not_colour(path.name, f"3 channels of {page.dtype}")


def needs_tifffile(path: Path) -> bool:
    """Say whether OpenSlide would refuse a TIFF, or see only one level, as of an OME-TIFF."""
    try:
        with tifffile.TiffFile(path) as tiff:
            page = tiff.pages.first
            is_plain = not (page.is_tiled or page.is_ndpi or page.is_bif)
            is_aperio = page.description.startswith("Aperio")
            is_jpeg_2000 = page.compression in JPEG_2000 and not is_aperio
            return tiff.is_ome or is_plain or is_jpeg_2000 or page.compression in _WEBP_AND_JPEG_XL
    except Exception:  # `why_unreadable` explains it
        return False


def is_misread_by_openslide(path: Path) -> bool:
    """Say whether a tiled TIFF has levels in SubIFDs, or colours that it tags as grey channels."""
    with tifffile.TiffFile(path) as tiff:
        page = tiff.pages.first
        if page.dtype != np.uint8 or page.samplesperpixel < 3:
            return False
        if page.photometric == tifffile.PHOTOMETRIC.MINISBLACK:
            return True
        is_jpeg = page.compression == tifffile.COMPRESSION.JPEG
        return bool(page.subifds) and (is_jpeg or page.photometric == tifffile.PHOTOMETRIC.RGB)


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
    images = [_page_image(page, aperio=tiff.is_svs) for page in pages if not page.is_mask]
    count = _count_scans(images) if images else 0
    return f"{count} images (scenes, focal planes of a z-stack, or channels)" if count > 1 else None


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
        if ASSOCIATED_IMAGE.search(image.name) and not ASSOCIATED_IMAGE.search(first.name):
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
