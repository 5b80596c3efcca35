"""Writing files that appear whole or not at all, and reading our own back."""

import hashlib
import io
import json
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Self

from pydantic import BaseModel, ConfigDict, ValidationError

from wsimil import limits
from wsimil.errors import InputError
from wsimil.ownership import put_in_place

if TYPE_CHECKING:
    from PIL import Image

_PARENTS_SEARCHED = 3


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


def possible_locations(recorded: Path, folder: Path) -> Iterator[Path]:
    """Yield where a path may be now, if it was moved together with `folder`.

    The recorded path comes first. The others are its suffixes, joined to the folder and its nearest
    parents. All exist, but the caller must check that their content is the right one.
    """
    bases = [folder, *folder.parents[:_PARENTS_SEARCHED]]
    endings = [recorded.parts[start:] for start in range(1, len(recorded.parts))]
    moved = [base.joinpath(*ending) for ending in endings for base in bases]
    return (path for path in dict.fromkeys([recorded, *moved]) if os.path.exists(path))


def digest(*values: object) -> str:
    """Return a short, stable hash of some plain values."""
    return hashlib.sha256(json.dumps(values, sort_keys=True, default=str).encode()).hexdigest()[:16]


def name_problem(name: str) -> str | None:
    """Say why `name` cannot be a file's name inside an output folder, if it cannot."""
    if not name or name.startswith("."):
        return "it is empty or begins with a dot"
    if any(char in "/\\" or char < " " or "\ud800" <= char <= "\udfff" for char in name):
        return "it holds a slash, a control character or bytes that are not UTF-8"
    if len(os.fsencode(name)) > limits.NAME_BYTES:
        return f"it is longer than {limits.NAME_BYTES} bytes"
    return None


class Record(BaseModel):
    """Plain data that is kept as JSON."""

    model_config = ConfigDict(frozen=True)


class Manifest(Record):
    """The JSON file that makes a folder a store, a model or results."""

    FILE: ClassVar[str]
    MADE_BY: ClassVar[str]
    NEWEST: ClassVar[int] = 1
    UPGRADES: ClassVar[Sequence[Callable[[dict[str, Any]], dict[str, Any]]]] = ()
    """The steps from format 1 on, if older formats cannot be read as they are."""

    format: int = 1

    @classmethod
    def read(cls, folder: Path) -> Self:
        """Read the folder's manifest, and refuse one from a later release."""
        path = folder / cls.FILE
        if not path.is_file():
            cause = f"holds no {cls.FILE}" if folder.is_dir() else "is not a folder"
            inside = sorted(folder.glob(f"*/{cls.FILE}"))  # as in the folder that `run` writes
            hint = f" Did you mean {inside[0].parent}?" if inside else ""
            raise InputError(
                f"{folder} {cause}.{hint} Give a folder that {cls.MADE_BY} has written."
            )
        try:
            text = path.read_bytes()
            if (version := Manifest.model_validate_json(text).format) > cls.NEWEST:
                raise InputError(
                    f"{path} has format {version}, and this wsimil reads up to {cls.NEWEST}. "
                    "Upgrade wsimil."
                )
            stored = json.loads(text)
            for step in cls.UPGRADES[version - 1 :]:
                stored = step(stored) | {"format": cls.NEWEST}
            return cls.model_validate(stored)
        except (ValueError, LookupError, TypeError) as error:
            cause = error.errors()[0]["msg"] if isinstance(error, ValidationError) else repr(error)
            raise InputError(
                f"{path} is damaged ({cause}). "
                f"Restore it from a copy, or run {cls.MADE_BY} into a new folder."
            ) from error

    def write(self, folder: Path) -> None:
        """Write the manifest. It goes last, so that a folder that has one is whole."""
        write_json(folder / self.FILE, self.model_dump(mode="json"))
