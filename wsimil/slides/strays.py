"""Tell the pictures that are slides from thumbnails, masks and wsimil's own drawings."""

import logging
import re
from collections.abc import Callable, Sequence
from pathlib import Path, PurePath
from typing import TypeVar

import tifffile

from wsimil.base.errors import counted

log = logging.getLogger(__name__)

PICTURE_SUFFIXES = (".png", ".jpg", ".jpeg")
_STRAY = re.compile(
    r"(^|[\W_])(thumb|thumbnail|label|macro|overview|preview|mask|overlay|heatmap)s?$", re.I
)
_OWN_MARKS = (b"tEXtwsimil.frame", b"\xff\xfe\x00\x08wsimil")
_P = TypeVar("_P", bound=PurePath)


def is_own_picture(file: Path) -> bool:
    """Say whether wsimil wrote a PNG or JPEG."""
    try:
        with file.open("rb") as opened:
            start = opened.read(512)
    except OSError:  # opening it as a slide names the cause
        return False
    return any(mark in start for mark in _OWN_MARKS)


def is_stray_file(file: Path) -> bool:
    """Say whether a file's content shows it to be a drawing of ours, or a thumbnail as a TIFF."""
    if file.suffix.lower() in PICTURE_SUFFIXES:
        return is_own_picture(file)
    if file.suffix.lower() not in (".tif", ".tiff") or not _STRAY.search(file.stem):
        return False
    try:
        with tifffile.TiffFile(file) as tiff:
            page = tiff.pages.first
            return not page.is_tiled or page.description.startswith("wsimil heatmap")
    except Exception:
        return False


def without_strays(
    files: Sequence[_P], folder: PurePath, is_stray: Callable[[_P], bool] = lambda _: False
) -> list[_P]:
    """Return those of a folder's files that are slides.

    Scanners and tools leave pictures beside slides, so pictures count only where nothing else is.
    """
    files = [file for file in files if not is_stray(file)]
    pictures = [file for file in files if file.suffix.lower() in PICTURE_SUFFIXES]
    scans = [file for file in files if file.suffix.lower() not in PICTURE_SUFFIXES]
    plausible = [
        file
        for file in pictures
        if not any(map(_STRAY.search, (file.stem, *file.relative_to(folder).parent.parts[-1:])))
    ]
    # A picture named after a scan belongs to it, but s10.png is not named after s1.svs.
    stems = tuple(scan.stem + mark for scan in scans for mark in "._- ")
    if scans:
        left_out = [file.name for file in plausible if not file.name.startswith(stems)]
        heading = "Pictures beside other slides are left out"
    else:
        left_out = sorted(file.name for file in set(pictures) - set(plausible))
        heading = "Pictures that are named like thumbnails or masks are left out"
    if left_out:
        log.warning("%s To use them, list them in a slide table.", counted(heading, left_out))
    return scans or plausible
