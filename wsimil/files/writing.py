"""Writing files that appear whole or not at all."""

import io
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from wsimil.base import limits
from wsimil.files.ownership import put_in_place

if TYPE_CHECKING:
    from PIL import Image


@contextmanager
def atomic(path: Path, *, recorded: bool = True) -> Iterator[Path]:
    """Yield a path to write to, and then rename it to `path`, by the rule in `ownership`.

    Only caches and scratch files are not `recorded`, and replace whatever has their name. The
    temporary name is fixed, so the next run overwrites what a killed one left.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    part = path.with_name(f".part-{path.name}")
    part.unlink(missing_ok=True)  # a link there would lead the write elsewhere
    try:
        yield part
        if recorded:
            put_in_place(part, path)
        else:
            part.replace(path)
    finally:
        part.unlink(missing_ok=True)


def write_text(path: Path, text: str, *, recorded: bool = True) -> None:
    """Write UTF-8 text atomically."""
    with atomic(path, recorded=recorded) as part:
        part.write_text(text, encoding="utf-8")


def write_json(path: Path, value: object, *, recorded: bool = True) -> None:
    """Write JSON atomically."""
    write_text(path, json.dumps(value, indent=1, allow_nan=False) + "\n", recorded=recorded)


def write_jpeg(path: Path, picture: "Image.Image", **options: Any) -> None:
    """Write a JPEG atomically. Pillow's own writing does not notice a full disk."""
    encoded = io.BytesIO()
    picture.save(encoded, "jpeg", comment=b"wsimil", **options)  # so it is not taken for a slide
    with atomic(path) as part:
        part.write_bytes(encoded.getvalue())


def name_problem(name: str) -> str | None:
    """Say why `name` cannot be a file's name inside an output folder, if it cannot."""
    if not name or name.startswith("."):
        return "it is empty or begins with a dot"
    if any(char in "/\\" or char < " " or "\ud800" <= char <= "\udfff" for char in name):
        return "it holds a slash, a control character or bytes that are not UTF-8"
    if len(os.fsencode(name)) > limits.NAME_BYTES:
        return f"it is longer than {limits.NAME_BYTES} bytes"
    return None
