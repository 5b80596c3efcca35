"""A slide's files on a disk, and how to tell that they have changed."""

import hashlib
import shutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path, PurePath
from typing import ClassVar

from wsimil.base.errors import SlideError
from wsimil.slides import vms

_SAMPLES, _SAMPLE_BYTES = 64, 2**18


def companion_folder(name: str) -> str | None:
    """Return the name of the folder that holds the pixels of a MIRAX or VSI slide."""
    file = PurePath(name)
    return {".mrxs": file.stem, ".vsi": f"_{file.stem}_"}.get(file.suffix.lower())


def slide_id(name: str) -> str:
    """Return a file's name without its extension. That of a zipped Zarr has two parts."""
    return PurePath(name[:-4] if name.lower().endswith(".zarr.zip") else name).stem


@dataclass(frozen=True)
class Source:
    """A slide's files."""

    is_remote: ClassVar[bool] = False

    id: str
    path: Path
    """What `open_slide` is given. Of a remote slide, it is only the name."""
    table_mpp: float | None = None
    series: tuple[Path, ...] = ()
    """The files of a DICOM slide."""

    @property
    def location(self) -> str:
        """Where the slide is, as it is shown and stored."""
        return str(self.path)

    @property
    def is_list(self) -> bool:
        """Whether its own file only names those that hold its pixels, as that of a VMS does."""
        return self.path.suffix.lower() in vms.SUFFIXES

    def files(self) -> list[Path]:
        """Return every file that belongs to the slide."""
        if self.path.suffix.lower() == ".mrxs":
            return [self.path, *sorted(self.path.with_suffix("").glob("[!.]*.*"))]
        if self.is_list:
            named = map(self.path.with_name, vms.named_files(vms.read_list(self.path)))
            return [self.path, *filter(Path.is_file, named)]
        if folder := companion_folder(self.path.name):
            return [self.path, *_files_under(self.path.with_name(folder))]
        return list(self.series) or _files_under(self.path) or [self.path]

    def stat(self) -> tuple[int, int]:
        """Return the size and the latest change, which tell cheaply that nothing has changed."""
        try:
            stats = [file.stat() for file in self.files()]
        except OSError as error:
            raise SlideError(
                f"{self.path} cannot be read: {error.strerror}. Restore it or correct the link."
            ) from None
        return sum(stat.st_size for stat in stats), max(stat.st_mtime_ns for stat in stats)

    def fingerprint(self) -> str:
        """Hash all of a file up to 16 MB, else its size and 64 pieces spread over it.

        Of a Zarr folder, the size of every file is hashed, and the content of about 64.
        """
        files = self.files()
        every = -(-len(files) // _SAMPLES) if self.path.is_dir() else 1
        return (_hash(files[:1]) if self.is_list else "") + _hash(files, every)

    def copy_into(self, folder: Path, tick: Callable[[], None]) -> None:
        """Copy the slide, so that it can be opened as `folder / path.name`."""
        for file in self.files():
            copy = folder / file.relative_to(self.path.parent)
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file, copy)
            tick()


def is_same_content(stored: str | None, found: str) -> bool:
    """Compare fingerprints. A stored one of a VMS may be of its list of files alone."""
    return bool(stored and found.startswith(stored))


def _hash(files: list[Path], every: int = 1) -> str:
    hashed = hashlib.sha256()
    for number, path in enumerate(files):
        size = path.stat().st_size
        hashed.update(str(size).encode())
        if number % every:
            continue
        step = max(_SAMPLE_BYTES, (size - _SAMPLE_BYTES) / (_SAMPLES - 1))
        with path.open("rb") as file:
            for piece in range(_SAMPLES):
                file.seek(round(piece * step))
                hashed.update(file.read(_SAMPLE_BYTES))
    return hashed.hexdigest()[:32]


def is_litter(name: str) -> bool:
    """Say whether a file browser has left this file in a slide's folder."""
    return name in (".DS_Store", "Thumbs.db") or name.startswith("._")


def _files_under(folder: Path) -> list[Path]:
    return sorted(file for file in folder.rglob("*") if file.is_file() and not is_litter(file.name))
