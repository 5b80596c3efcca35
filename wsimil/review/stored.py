"""Where readings are kept in a results folder, and the tables that are made from them.

A save replaces one small file, under a lock. The tables follow, and can always be made again.
"""

import csv
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from wsimil.errors import InputError
from wsimil.files import atomic, digest, write_text
from wsimil.locks import FileLock, file_lock
from wsimil.outputs.regions import REGION_COLUMNS, region_feature, region_row, write_features
from wsimil.outputs.results import ResultsManifest, SlideResult
from wsimil.review.readings import Reading, Verdict, reader_key
from wsimil.tables import as_text, write_csv

REVIEW_FOLDER = "review"
COLOURS = {"right": [0, 158, 115], "wrong": [213, 94, 0], "artefact": [120, 120, 120]}
_VERDICTS = TypeAdapter(dict[str, Verdict])
_READING = TypeAdapter(Reading)
Row = dict[str, Any]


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


def read_verdicts(folder: Path) -> dict[str, Verdict]:
    """Return the verdicts on a slide's regions that were given without a reader's name."""
    return _read(folder / "verdicts.json", _VERDICTS) or {}


def read_reading(folder: Path, reader: str) -> Reading:
    """Return a reader's reading of a slide. It is empty if there has been none."""
    reading: Reading = _read(_file(folder, reader), _READING) or Reading(reader=reader)
    return reading if reader else reading.model_copy(update={"regions": read_verdicts(folder)})


def slide_readings(folder: Path) -> list[Reading]:
    """Return every reader's reading of a slide."""
    named = (_read(file, _READING) for file in folder.glob("reading-*.json"))
    readings = [read_reading(folder, ""), *(each for each in named if each.reader)]
    return sorted((each for each in readings if each.latest), key=lambda each: each.reader)


def all_readings(results: Path) -> dict[str, list[Reading]]:
    """Return every slide's readings, also of the slides that the latest prediction did not list."""
    files = (*results.glob("*/verdicts.json"), *results.glob("*/reading-*.json"))
    return {folder.name: slide_readings(folder) for folder in sorted({f.parent for f in files})}


def slide_key(result: SlideResult) -> str:
    """Return what stands for one prediction of one slide in a pack, without naming the slide."""
    return digest(result.key, result.slide_id)


def slide_codes(manifest: ResultsManifest) -> dict[str, str]:
    """Return a code for each slide, in their order, which says nothing about the slides."""
    ids = sorted(
        (row.slide_id for row in manifest.slides), key=lambda s: digest(manifest.model_key, s)
    )
    return {slide_id: f"Slide {n:0{len(str(len(ids)))}}" for n, slide_id in enumerate(ids, 1)}


def locked(results: Path) -> FileLock:
    """Return the lock that all who write readings take."""
    return file_lock(results / ".verdicts.lock")


def write_reading(folder: Path, before: Reading, after: Reading, origin: tuple[int, int]) -> None:
    """Save what has changed in a reading. The caller holds the lock."""
    regions_changed = after.regions != before.regions
    if after.reader:
        write_text(_file(folder, after.reader), after.model_dump_json())
    elif regions_changed:  # kept where the first release reads them
        write_text(folder / "verdicts.json", _VERDICTS.dump_json(after.judged).decode())
    else:
        write_text(_file(folder, ""), after.model_dump_json(exclude={"regions"}))
    if regions_changed:
        write_features(folder / "verdicts.geojson", _features(folder, origin), origin)


def _features(folder: Path, origin: tuple[int, int]) -> Iterator[dict[str, Any]]:
    for reading in slide_readings(folder):
        for each in reading.judged.values():
            colour = COLOURS.get(each.verdict or "", [0, 114, 178])
            metadata = {"class": each.region.name, "note": each.note, "time": each.time}
            yield region_feature(
                each.region,
                origin,
                classification={"name": each.verdict or "noted", "color": colour},
                metadata=metadata | {"reader": reading.reader},
            )


def _verdict_rows(reading: Reading) -> list[Row]:
    return [
        {**each.model_dump(exclude={"region"}), **region_row(each.region)}
        for each in reading.judged.values()
    ]


def _reading_rows(reading: Reading) -> list[Row]:
    if not (reading.answer or reading.note or reading.flagged or reading.marks):
        return []
    row = {
        "first_answer": reading.first and reading.first.value,
        "answer": reading.final,
        "flagged": int(bool(reading.flagged and reading.flagged.value)),
        "note": reading.note and reading.note.value,
        "marks": len(reading.drawn),
        "time": reading.answer and reading.answer.time,
    }
    return [row]


@dataclass(frozen=True, kw_only=True)
class ReadingsTable:
    """A table of all slides and readers. Its first column is the slide."""

    file: str
    columns: tuple[str, ...]
    rows_of: Callable[[Reading], list[Row]]

    def rows(self, readings: Mapping[str, list[Reading]]) -> list[Row]:
        """Return the rows of these slides' readings."""
        return [
            {"slide_id": slide_id, "reader": reading.reader, **row}
            for slide_id, of_slide in readings.items()
            for reading in of_slide
            for row in self.rows_of(reading)
        ]

    def write(self, results: Path, readings: Mapping[str, list[Reading]]) -> None:
        """Write the whole table. The caller holds the lock."""
        write_csv(results / self.file, self.columns, self.rows(readings))

    def update(self, results: Path, slide_id: str) -> None:
        """Replace one slide's rows, which is far quicker than reading every slide's files."""
        path, header, kept = results / self.file, [], []
        with (
            suppress(FileNotFoundError, ValueError, csv.Error),
            path.open(newline="", encoding="utf-8") as file,
        ):
            header, *kept = csv.reader(file)
        if tuple(header) != self.columns:
            self.write(results, all_readings(results))
            return
        own, name = self.rows({slide_id: slide_readings(results / slide_id)}), as_text(slide_id)
        rows: list[list[Any]] = [row for row in kept if row and row[0] != name]
        rows += ([as_text(row.get(column)) for column in self.columns] for row in own)
        with atomic(path) as part, part.open("w", newline="", encoding="utf-8") as file:
            csv.writer(file).writerows([header, *sorted(rows, key=lambda row: row[0])])


VERDICTS = ReadingsTable(
    file="verdicts.csv",
    columns=("slide_id", "verdict", "note", "time", *REGION_COLUMNS, "reader"),
    rows_of=_verdict_rows,
)
READINGS = ReadingsTable(
    file="readings.csv",
    columns=("slide_id", "reader", "first_answer", "answer", "flagged", "note", "marks", "time"),
    rows_of=_reading_rows,
)
