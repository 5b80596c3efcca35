"""From a folder, files or a table of paths to slides with ids."""

import hashlib
import logging
import os
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from wsimil import tables
from wsimil.errors import InputError, SlideError, some
from wsimil.files import name_problem
from wsimil.settings import PLAUSIBLE_MPP, PathLike
from wsimil.slides.formats import SUFFIXES, UNSUPPORTED_SUFFIXES

log = logging.getLogger(__name__)

_PATH_COLUMNS = ("path", "slide_path", "file_path", "wsi_path", "file", "filename", "wsi")
_ID_COLUMNS = ("slide_id", "slide", "id")
_MPP_COLUMNS = ("mpp", "slide_mpp", "resolution", "microns_per_pixel", "um_per_px", "spacing")
_SAMPLES, _SAMPLE_BYTES = 64, 2**18

Slides = PathLike | Iterable[PathLike]


@dataclass(frozen=True)
class Source:
    """A slide's files."""

    id: str
    path: Path
    """What `open_slide` is given."""
    table_mpp: float | None = None
    series: tuple[Path, ...] = ()
    """The files of a DICOM slide."""

    def files(self) -> list[Path]:
        """Return every file that belongs to the slide."""
        if self.path.suffix.lower() == ".mrxs":
            return [self.path, *sorted(self.path.with_suffix("").glob("[!.]*.*"))]
        return list(self.series) or [self.path]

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
        """Hash all of a file up to 16 MB, else its size and 64 pieces spread over it."""
        hashed = hashlib.sha256()
        for path in self.files():
            size = path.stat().st_size
            hashed.update(str(size).encode())
            step = max(_SAMPLE_BYTES, (size - _SAMPLE_BYTES) / (_SAMPLES - 1))
            with path.open("rb") as file:
                for piece in range(_SAMPLES):
                    file.seek(round(piece * step))
                    hashed.update(file.read(_SAMPLE_BYTES))
        return hashed.hexdigest()[:32]


def find_slides(slides: Slides) -> list[Source]:
    """Return the slides in folders, files or tables, by id. Two with one id are refused."""
    places = [slides] if isinstance(slides, str | os.PathLike) else list(slides)
    found: list[Source] = []
    files: list[Path] = []
    for place in (Path(os.path.abspath(place)) for place in places):
        if place.is_dir():
            files += walk(place)
        elif not place.exists():
            raise InputError(f"{place} does not exist. Give a folder, slide files or a table.")
        elif place.suffix.lower() in tables.SUFFIXES:
            found += _from_table(place)
        else:
            found.append(source_at(place))
    if other := [file.name for file in files if file.suffix.lower() in UNSUPPORTED_SUFFIXES]:
        log.warning("OpenSlide cannot read %s. Convert such files to tiled TIFF.", some(other))
    found += [Source(f.stem, f) for f in files if f.suffix.lower() in set(SUFFIXES) - {".dcm"}]
    found += _dicom_slides(file for file in files if file.suffix.lower() == ".dcm")
    if not found:
        raise InputError(f"No slides in {some(places)}. Slides end in {', '.join(SUFFIXES)}.")
    return _distinct(found)


def slides_by_id(slides: Slides | None) -> dict[str, Source]:
    """Return the slides that `--slides` points to, if it is given."""
    return {source.id: source for source in find_slides(slides)} if slides else {}


def walk(folder: Path) -> Iterator[Path]:
    """Yield the visible files under a folder. Links are followed, each folder once."""
    seen = set()

    def unreadable(error: OSError) -> None:
        raise InputError(
            f"{error.filename} cannot be listed: {error.strerror}. Check its permissions."
        )

    for top, folders, names in os.walk(folder, followlinks=True, onerror=unreadable):
        here = Path(top)
        if here.resolve() in seen or "store.json" in names or "results.json" in names:
            folders.clear()  # wsimil's own output holds TIFFs that are not slides
            continue
        seen.add(here.resolve())
        folders[:] = sorted(name for name in folders if name[0] not in ".$@" and name != "__MACOSX")
        yield from (here / name for name in sorted(names) if not name.startswith("."))


def _dicom_slides(files: Iterable[Path]) -> list[Source]:
    folders: dict[Path, dict[str, list[Path]]] = defaultdict(lambda: defaultdict(list))
    for file in files:
        folders[file.parent][_series_uid(file)].append(file)
    return [
        Source(
            folder.name if len(every) == 1 and len(own) > 1 else own[0].stem, own[0], None, (*own,)
        )
        for folder, every in folders.items()
        for own in every.values()
    ]


def source_at(file: Path) -> Source:
    """Return the slide that a file is, or is a part of."""
    if file.suffix.lower() != ".dcm":
        return Source(file.stem, file)
    beside = sorted(other for other in file.parent.glob("[!.]*") if other.suffix.lower() == ".dcm")
    return next((s for s in _dicom_slides(beside) if file in s.series), Source(file.stem, file))


def _series_uid(file: Path) -> str:
    import pydicom

    try:
        return str(pydicom.dcmread(file, stop_before_pixels=True).SeriesInstanceUID)
    except Exception:  # it becomes a slide of its own, and opening that names the cause
        return str(file)


def _from_table(path: Path) -> Iterator[Source]:
    table = tables.read_table(path, (*_PATH_COLUMNS, *_ID_COLUMNS, *_MPP_COLUMNS))
    paths, ids, mpps = (
        table.cells(table.column("another header", None, usual))
        for usual in (_PATH_COLUMNS, _ID_COLUMNS, _MPP_COLUMNS)
    )
    for row, typed in paths.items():
        if not typed:
            raise InputError(
                f"{path}: row {row} has no path. A slide table needs a column 'path', "
                f"and may have 'slide_id' and 'mpp'. This one has {some(table.header)}."
            )
        file = Path(os.path.abspath(path.parent / os.path.expanduser(typed)))
        own = source_at(file)
        yield Source(ids[row] or own.id, own.path, _mpp(path, row, mpps[row]), own.series)


def _mpp(path: Path, row: int, typed: str) -> float | None:
    if typed.casefold() in ("", "na", "n/a", "nan"):
        return None
    low, high = PLAUSIBLE_MPP
    try:
        if low <= (mpp := float(typed.replace(",", "."))) <= high:
            return mpp
    except ValueError:
        pass
    raise InputError(
        f"{path}: row {row} has the resolution '{typed}'. "
        f"Give µm per pixel, from {low} to {high:g}, or leave it empty."
    )


def _distinct(found: list[Source]) -> list[Source]:
    by_id: dict[str, Source] = {}
    clashes = []
    for source in found:
        if problem := name_problem(source.id):
            raise InputError(
                f"{str(source.path)!r} would have the id {source.id!r}, but {problem}. "
                "Rename the file, or give it an id in a slide table."
            )
        # Ids that differ only in case are one folder on a laptop.
        first = by_id.setdefault(source.id.casefold(), source)
        if (first.path.resolve(), first.table_mpp) != (source.path.resolve(), source.table_mpp):
            clashes.append(f"'{source.id}' ({first.path} and {source.path})")
    if clashes:
        raise InputError(
            f"Two slides have one id: {some(clashes)}. Rename or remove one of each pair, "
            "or list the slides in a table with 'path' and 'slide_id' columns."
        )
    return sorted(by_id.values(), key=lambda source: source.id)
