"""`readings.csv`, `verdicts.csv` and a slide's `verdicts.geojson`. All can be made again."""

import csv
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from wsimil.base.errors import InputError
from wsimil.files.ownership import remove
from wsimil.files.writing import atomic
from wsimil.outputs.regions import (
    REGION_COLUMNS,
    Region,
    region_feature,
    region_row,
    write_features,
)
from wsimil.outputs.results import Prediction, SlideResult
from wsimil.review.question import Question
from wsimil.review.readings import Reading
from wsimil.review.stored import all_readings, slide_readings
from wsimil.tables import as_text, write_csv

VERDICTS, READINGS, FEATURES = "verdicts.csv", "readings.csv", "verdicts.geojson"
COLOURS = {"right": [0, 158, 115], "wrong": [213, 94, 0], "artefact": [120, 120, 120]}
_COLUMNS = {
    VERDICTS: ("slide_id", "verdict", "note", "time", *REGION_COLUMNS, "reader", "earlier"),
    READINGS: ("slide_id", "reader", "first_answer", "answer", "flagged", "note", "marks", "time"),
}
Row = dict[str, Any]
Readings = Mapping[str, list[Reading]]


@dataclass(frozen=True, kw_only=True)
class Tables:
    """The tables of one results folder. Whoever writes them holds the lock."""

    results: Path
    question: Question
    regions_of: Callable[[str], Mapping[str, Region]]
    """Gives the regions that the present model finds on a slide."""

    @cached_property
    def _predictions(self) -> dict[str, Prediction]:
        return {row.slide_id: row for row in self.question.manifest.predicted}

    def rows(self, table: str, readings: Readings) -> list[Row]:
        """Return a table's rows for these slides' readings."""
        rows_of = self._verdict_rows if table == VERDICTS else self._reading_rows
        return [
            {"slide_id": slide_id, "reader": reading.reader, **row}
            for slide_id, of_slide in readings.items()
            for reading in of_slide
            for row in rows_of(slide_id, reading)
        ]

    def write(self, table: str, readings: Readings) -> None:
        """Write a whole table."""
        write_csv(self.results / table, _COLUMNS[table], self.rows(table, readings))

    def write_all(self, readings: Readings) -> dict[str, str]:
        """Write everything. Returns the cause for each slide that has a file in the way."""
        failed = {}
        for table in _COLUMNS:
            self.write(table, readings)
        for slide_id, of_slide in readings.items():
            try:
                self.write_features(slide_id, of_slide)
            except InputError as error:
                failed[slide_id] = str(error)
        return failed

    def update(self, table: str, slide_id: str) -> None:
        """Replace one slide's rows, which is far quicker than reading every slide's files."""
        path, columns, header, kept = self.results / table, _COLUMNS[table], [], []
        with (
            suppress(FileNotFoundError, ValueError, csv.Error),
            path.open(newline="", encoding="utf-8") as file,
        ):
            header, *kept = csv.reader(file)
        if tuple(header) != columns:
            self.write(table, all_readings(self.results, {}))
            return
        own = self.rows(table, {slide_id: slide_readings(self.results / slide_id, {})})
        rows: list[list[Any]] = [row for row in kept if row and row[0] != as_text(slide_id)]
        rows += ([as_text(row.get(column)) for column in columns] for row in own)
        with atomic(path) as part, part.open("w", newline="", encoding="utf-8") as file:
            csv.writer(file).writerows([header, *sorted(rows, key=lambda row: row[0])])

    def write_features(self, slide_id: str, readings: list[Reading]) -> None:
        """Write everyone's verdicts on a slide's regions, for QuPath."""
        path, result = self.results / slide_id / FEATURES, SlideResult.read(self.results / slide_id)
        if not any(reading.regions for reading in readings):
            remove(path)
        elif result and result.plane:
            origin = result.plane.origin(self.question.manifest.drawing)
            write_features(path, verdict_features(readings, origin), origin)

    def _verdict_rows(self, slide_id: str, reading: Reading) -> Iterator[Row]:
        current = self.regions_of(slide_id) if reading.judged else {}
        for key, each in reading.judged.items():
            said = {"verdict": each.verdict, "note": each.note, "time": each.times[-1]}
            earlier = {"earlier": int(key not in current)}
            yield said | earlier | region_row(current.get(key, each.region))

    def _reading_rows(self, slide_id: str, reading: Reading) -> Iterator[Row]:
        if not (reading.answer or reading.note or reading.flagged or reading.marks):
            return
        answer, row = reading.final, self._predictions.get(slide_id)
        if answer and reading.answer and row and not self.question.answer_to(row, reading):
            answer = f"{answer} (of {reading.answer.of})"
        yield {
            "first_answer": reading.blind,
            "answer": answer,
            "flagged": int(bool(reading.flagged and reading.flagged.value)),
            "note": reading.note and reading.note.value,
            "marks": reading.n_marks,
            "time": reading.answer and reading.answer.time,
        }


def verdict_features(readings: Iterable[Reading], origin: tuple[int, int]) -> Iterator[Row]:
    """Yield the judged regions as QuPath's annotations, whose class is the verdict."""
    for reading in readings:
        for each in reading.judged.values():
            colour = COLOURS.get(each.verdict or "", [0, 114, 178])
            metadata = {"class": each.region.name, "note": each.note, "time": each.times[-1]}
            yield region_feature(
                each.region,
                origin,
                classification={"name": each.verdict or "noted", "color": colour},
                metadata=metadata | {"reader": reading.reader},
            )
