"""Records that are kept as JSON, and the manifests that make a folder ours."""

import hashlib
import json
import os
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, ClassVar, Self

from pydantic import BaseModel, ConfigDict, ValidationError

from wsimil.base.errors import InputError
from wsimil.files.writing import write_json

_PARENTS_SEARCHED = 3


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

    @classmethod
    def stored_format(cls, folder: Path) -> int:
        """Return the format on the disk, before any upgrade."""
        return Manifest.model_validate_json((folder / cls.FILE).read_bytes()).format

    def write(self, folder: Path) -> None:
        """Write the manifest. It goes last, so that a folder that has one is whole."""
        write_json(folder / self.FILE, self.model_dump(mode="json"))
