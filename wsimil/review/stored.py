"""Where readings are kept in a results folder: in one small file for each slide and reader.

A reading of a scan that its slide no longer has is set aside under `<id>/other-scans/`, and comes
back with that scan. All who write hold the lock.
"""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from wsimil.base.errors import InputError
from wsimil.files.locks import FileLock, file_lock
from wsimil.files.ownership import adopt, is_own, remove
from wsimil.files.records import digest
from wsimil.files.writing import write_text
from wsimil.outputs.results import SlideResult
from wsimil.review.names import reader_key
from wsimil.review.readings import Reading, Verdict
from wsimil.review.scans import Scan

REVIEW_FOLDER = "review"
OTHER_SCANS = "other-scans"
_READINGS = f"reading-{'[0-9a-f]' * 16}.json"
_UNNAMED_VERDICTS = "verdicts.json"
_VERDICTS = TypeAdapter(dict[str, Verdict])
_READING = TypeAdapter(Reading)

Damaged = dict[str, str]
"""The cause for each file that cannot be read."""


def locked(results: Path) -> FileLock:
    """Return the lock that all who write readings take. Unlike a run's lock, it is waited for."""
    return file_lock(results / ".verdicts.lock")


def _read(path: Path, kind: TypeAdapter[Any]) -> Any:
    try:
        return kind.validate_json(path.read_bytes())
    except FileNotFoundError:
        return None
    except ValueError:
        raise InputError(
            f"{path} is damaged. Restore it, or move it away to start again."
        ) from None


def _file(folder: Path, reader: str) -> Path:
    return folder / f"reading-{reader_key(reader)}.json"


def _files(folder: Path, reader: str) -> list[Path]:
    return [_file(folder, reader), *([] if reader else [folder / _UNNAMED_VERDICTS])]


def read_verdicts(folder: Path) -> dict[str, Verdict]:
    """Return the verdicts on a slide's regions that were given without a reader's name."""
    return _read(folder / _UNNAMED_VERDICTS, _VERDICTS) or {}


def _stored(folder: Path, reader: str) -> Reading:
    reading: Reading = _read(_file(folder, reader), _READING) or Reading(reader=reader)
    return reading if reader else reading.model_copy(update={"regions": read_verdicts(folder)})


def read_reading(folder: Path, reader: str) -> Reading:
    """Return a reader's reading of the scan that a slide has now. It is empty if there is none."""
    reading = _stored(folder, reader)
    if reading.scan == Scan() or reading.scan.may_be(Scan.of(SlideResult.read(folder))):
        return reading
    return Reading(reader=reading.reader)


def stored_readings(folder: Path, damaged: Damaged) -> Iterator[Reading]:
    """Yield the readings in a folder, of whatever scan. Files that cannot be read are noted."""
    unnamed = _file(folder, "")
    for file in sorted({unnamed, *folder.glob(_READINGS)}):
        try:
            reading = _stored(folder, "") if file == unnamed else _read(file, _READING)
        except InputError as error:
            damaged[f"{folder.name}/{file.name}"] = str(error)
            continue
        if reading and (reading.latest or reading.seen):
            yield reading


def slide_readings(folder: Path, damaged: Damaged) -> list[Reading]:
    """Return what every reader has said of the scan that a slide has now."""
    scan = Scan.of(SlideResult.read(folder))
    found = (r for r in stored_readings(folder, damaged) if r.latest and r.scan.may_be(scan))
    return sorted(found, key=lambda each: each.reader)


def reviewed_folders(results: Path) -> list[Path]:
    """Return the folders with readings, also of slides that the latest prediction did not list."""
    files = (*results.glob(f"*/{_UNNAMED_VERDICTS}"), *results.glob(f"*/{_READINGS}"))
    return sorted(each for each in {file.parent for file in files} if not is_copy(each))


def is_copy(folder: Path) -> bool:
    """Say whether a folder is somebody's copy of a slide's, and so not to be touched."""
    result = SlideResult.read(folder)
    return bool(result and result.slide_id != folder.name)


def all_readings(results: Path, damaged: Damaged) -> dict[str, list[Reading]]:
    """Return every slide's readings, with each reader's name in one spelling."""
    found = {folder.name: slide_readings(folder, damaged) for folder in reviewed_folders(results)}
    names = sorted({each.reader for of_slide in found.values() for each in of_slide}, reverse=True)
    spelling = {name.casefold(): name for name in names}
    return {
        slide_id: [r.model_copy(update={"reader": spelling[r.reader.casefold()]}) for r in of_slide]
        for slide_id, of_slide in found.items()
    }


def known_spelling(results: Path, reader: str) -> str:
    """Return a reader's name as their readings have it, if it differs only in case."""
    for file in sorted(results.glob(f"*/{_file(results, reader).name}")):
        try:
            return _stored(file.parent, reader).reader
        except InputError:
            continue
    return reader


def save_reading(folder: Path, news: Reading) -> tuple[Reading, Reading]:
    """Merge some entries into their reader's reading of their scan. Returns it before and after."""
    before = _stored(folder, news.reader)
    # These files were read as readings, so they are ours even if they were copied here by hand.
    adopt(file for file in _files(folder, news.reader) if file.is_file() and not is_own(file))
    if not before.scan.may_be(news.scan):
        set_aside(folder, before)
        before = Reading(reader=news.reader)
    if (after := before.merged(news)) != before:
        own = after.model_dump_json(exclude=None if after.reader else {"regions"})
        write_text(_file(folder, after.reader), own)
        if not after.reader and after.regions != before.regions:
            write_text(folder / _UNNAMED_VERDICTS, _VERDICTS.dump_json(after.regions).decode())
    return before, after


def move_reading(folder: Path, reading: Reading, to: Path) -> None:
    """Merge a reading into another folder's, and only then remove it from its own."""
    save_reading(to, reading)
    files = [file for file in reversed(_files(folder, reading.reader)) if file.is_file()]
    adopt(file for file in files if not is_own(file))
    for file in files:
        remove(file)


def set_aside(folder: Path, reading: Reading) -> None:
    """Keep a reading of a scan that is no longer this slide's."""
    move_reading(folder, reading, folder / OTHER_SCANS / digest(reading.scan.model_dump()))
