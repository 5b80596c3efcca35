"""The formats that wsimil reads. A new kind of reader is one row of `FORMATS`."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from wsimil import limits
from wsimil.errors import SlideError
from wsimil.slides.fastslide_reader import FastSlideReader
from wsimil.slides.openslide_reader import OpenSlideReader
from wsimil.slides.plain_reader import PlainReader
from wsimil.slides.reader import SlideReader
from wsimil.slides.strays import PICTURE_SUFFIXES
from wsimil.slides.tiff import needs_tifffile
from wsimil.slides.tiff_reader import TiffReader


@dataclass(frozen=True, kw_only=True)
class Format:
    """The files that one kind of reader opens."""

    suffixes: tuple[str, ...]
    """How their names end, in lower case."""
    open: Callable[[Path], SlideReader]


def _open_by_content(path: Path) -> SlideReader:
    return TiffReader(path) if needs_tifffile(path) else OpenSlideReader(path)


def _open_czi(path: Path) -> SlideReader:
    try:
        return OpenSlideReader(path)
    except SlideError:
        if not (path.is_file() and path.stat().st_size):
            raise
    return FastSlideReader(path)


def _open_zarr(path: Path) -> SlideReader:
    from wsimil.slides.zarr_reader import ZarrReader  # zarr is slow to import

    return ZarrReader(path)


_OPENSLIDE_SUFFIXES = (
    ".svs",
    ".ndpi",
    ".mrxs",
    ".scn",
    ".bif",
    ".vms",
    ".vmu",
    ".svslide",
    ".dcm",
    ".avs",
)
FORMATS = (
    Format(suffixes=(".tif", ".tiff", ".btf", ".tf2", ".tf8"), open=_open_by_content),
    Format(suffixes=_OPENSLIDE_SUFFIXES, open=OpenSlideReader),
    Format(suffixes=(".czi",), open=_open_czi),
    Format(suffixes=(".vsi",), open=FastSlideReader),
    Format(suffixes=(".zarr", ".zarr.zip", ".ozx"), open=_open_zarr),
    Format(suffixes=PICTURE_SUFFIXES, open=PlainReader),
)
"""The first row that matches a file's name opens it."""
SUFFIXES = tuple(suffix for each in FORMATS for suffix in each.suffixes)
UNSUPPORTED_SUFFIXES = (".isyntax", ".i2syntax", ".kfb", ".sdpc", ".qptiff", ".lif", ".nd2")
"""Slides that no reader opens. They are named in a warning when a folder holds them."""


def open_slide(path: Path) -> SlideReader:
    """Open a slide. A file with an unknown suffix is opened by its content."""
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
