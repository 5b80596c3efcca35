"""The formats that wsimil reads. A new kind of reader is one row of `FORMATS`."""

import logging
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path, PurePath

from wsimil.base import limits
from wsimil.base.errors import SlideError, some
from wsimil.slides import vms
from wsimil.slides.fastslide_reader import FastSlideReader
from wsimil.slides.openslide_reader import OpenSlideReader
from wsimil.slides.plain_reader import PlainReader
from wsimil.slides.reader import SlideReader
from wsimil.slides.scene_reader import opening
from wsimil.slides.scenes import require_few_images
from wsimil.slides.strays import PICTURE_SUFFIXES
from wsimil.slides.tiff import is_misread_by_openslide, needs_tifffile, require_within_limits
from wsimil.slides.tiff_reader import TiffReader

log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class Format:
    """The files that one kind of reader opens."""

    suffixes: tuple[str, ...]
    """How their names end, in lower case."""
    open: Callable[[Path], SlideReader]


def _open_by_content(path: Path) -> SlideReader:
    if needs_tifffile(path):
        return TiffReader(path)
    slide = OpenSlideReader(path)
    if slide.vendor != "generic-tiff" or not is_misread_by_openslide(path):
        return slide
    with slide:
        whole = TiffReader(path)
    # OpenSlide rounds the resolution in its own way, and stored slides have its value.
    whole.stated, whole.reading_rules = slide.stated, 2
    return whole


def _open_czi(path: Path) -> SlideReader:
    try:
        return OpenSlideReader(path)
    except SlideError:
        if not (path.is_file() and path.stat().st_size):
            raise
    return FastSlideReader(path)


def _open_vms(path: Path) -> SlideReader:
    with opening(path, "a VMS or VMU"):
        content = vms.read_list(path)
    require_few_images(path.name, vms.declared_images(content), "JPEGs")
    try:
        return OpenSlideReader(path)
    except SlideError:
        if absent := [n for n in vms.named_files(content) if not path.with_name(n).is_file()]:
            raise SlideError(
                f"{path.name} needs {some(absent)} beside it. Copy those too."
            ) from None
        raise


def _open_zarr(path: Path) -> SlideReader:
    from wsimil.slides.zarr_reader import ZarrReader  # zarr is slow to import

    return ZarrReader(path)


_OPENSLIDE_SUFFIXES = (
    ".svs",
    ".ndpi",
    ".mrxs",
    ".scn",
    ".bif",
    ".svslide",
    ".dcm",
    ".avs",
)
FORMATS = (
    Format(suffixes=(".tif", ".tiff", ".btf", ".tf2", ".tf8"), open=_open_by_content),
    Format(suffixes=_OPENSLIDE_SUFFIXES, open=OpenSlideReader),
    Format(suffixes=vms.SUFFIXES, open=_open_vms),
    Format(suffixes=(".czi",), open=_open_czi),
    Format(suffixes=(".vsi",), open=FastSlideReader),
    Format(suffixes=(".zarr", ".zarr.zip", ".ozx"), open=_open_zarr),
    Format(suffixes=PICTURE_SUFFIXES, open=PlainReader),
)
"""The first row that matches a file's name opens it."""
SUFFIXES = tuple(suffix for each in FORMATS for suffix in each.suffixes)
_UNSUPPORTED_SUFFIXES = (".isyntax", ".i2syntax", ".kfb", ".sdpc", ".qptiff", ".lif", ".nd2")


def warn_of_unsupported(files: Iterable[PurePath]) -> None:
    """Name the slides in a folder that no reader opens."""
    if other := [file.name for file in files if file.suffix.lower() in _UNSUPPORTED_SUFFIXES]:
        log.warning("wsimil cannot read %s. Convert such files to OME-TIFF.", some(other))


def open_slide(path: Path) -> SlideReader:
    """Open a slide. A file with an unknown suffix is opened by its content."""
    require_within_limits(path)
    matching = (each.open for each in FORMATS if path.name.lower().endswith(each.suffixes))
    slide = next(matching, _open_by_content)(path)
    width, height = slide.plane.width, slide.plane.height
    if max(width, height) > limits.SLIDE_EDGE_PX:
        slide.close()
        raise SlideError(
            f"{slide.path.name} is {width:,} × {height:,} pixels, over the limit of "
            f"{limits.SLIDE_EDGE_PX:,} per side. Its header may be damaged: export it again."
        )
    return slide
