"""The files of a Hamamatsu VMS or VMU slide, whose own file is only a list of them."""

import math
import re
from pathlib import Path

SUFFIXES = (".vms", ".vmu")
MOST_BYTES = 2**16
"""OpenSlide opens no longer list."""
_FILE_KEY = re.compile(r"ImageFile(\([\d, ]*\))?|MapFile|OptimisationFile|MacroImage")


def read_list(path: Path) -> bytes:
    """Return the content of a slide's own file."""
    with path.open("rb") as file:
        return file.read(MOST_BYTES)


def _entries(content: bytes) -> dict[str, str]:
    lines = (line.partition("=") for line in content.decode(errors="surrogateescape").splitlines())
    return {key.strip(): value.strip() for key, _, value in lines}


def declared_images(content: bytes) -> int:
    """Count the JPEGs that its grid has places for."""
    counts = (_entries(content).get(f"NoJpeg{axis}", "") for axis in ("Columns", "Rows"))
    return math.prod(int(count[:20]) for count in counts if count.isdecimal())


def named_files(content: bytes) -> list[str]:
    """Return the names of the files beside it that hold its pixels. OpenSlide opens them all."""
    names = {value for key, value in _entries(content).items() if _FILE_KEY.fullmatch(key)}
    return sorted(name for name in names - {"", ".", ".."} if not re.search(r"[/\\\0]", name))
