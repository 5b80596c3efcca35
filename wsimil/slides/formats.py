"""The formats that wsimil reads. A new kind of reader is one row of `FORMATS`."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from wsimil import limits
from wsimil.errors import SlideError
from wsimil.slides.openslide_reader import OpenSlideReader
from wsimil.slides.reader import SlideReader


@dataclass(frozen=True, kw_only=True)
class Format:
    """The files that one kind of reader opens."""

    suffixes: tuple[str, ...]
    """How their names end, in lower case."""
    open: Callable[[Path], SlideReader]


_OPENSLIDE = Format(
    suffixes=(
        ".svs",
        ".tif",
        ".tiff",
        ".ndpi",
        ".mrxs",
        ".scn",
        ".bif",
        ".vms",
        ".vmu",
        ".svslide",
        ".dcm",
        ".czi",
        ".avs",
        ".btf",
    ),
    open=OpenSlideReader,
)
FORMATS = (_OPENSLIDE,)
"""The first row that matches a file's name opens it."""
SUFFIXES = tuple(suffix for each in FORMATS for suffix in each.suffixes)
UNSUPPORTED_SUFFIXES = (".vsi", ".isyntax", ".i2syntax", ".kfb", ".sdpc", ".qptiff", ".lif", ".nd2")
"""Slides that no reader opens. They are named in a warning when a folder holds them."""


def open_slide(path: Path) -> SlideReader:
    """Open a slide. A file with an unknown suffix goes to OpenSlide, which looks at its content."""
    matching = (each for each in FORMATS if path.name.lower().endswith(each.suffixes))
    slide = next(matching, _OPENSLIDE).open(path)
    width, height = slide.plane.width, slide.plane.height
    if max(width, height) > limits.SLIDE_EDGE_PX:
        slide.close()
        raise SlideError(
            f"{slide.path.name} is {width:,} × {height:,} pixels, over the limit of "
            f"{limits.SLIDE_EDGE_PX:,} per side. Its header may be damaged: export it again."
        )
    return slide
