"""One reader's review of a results folder: what is shown, and what is saved. No HTTP is here."""

import os
from collections.abc import Callable, Mapping
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

from pydantic import ConfigDict, Field

from wsimil import limits
from wsimil.errors import InputError, SlideError, WsimilError
from wsimil.files import Record
from wsimil.heatmaps.locate import open_located
from wsimil.outputs.drawings import DrawingRecord
from wsimil.outputs.regions import Region
from wsimil.outputs.results import Prediction, ResultsManifest, SlideResult
from wsimil.outputs.tiles import read_placed_tiles
from wsimil.review.question import Question
from wsimil.review.readings import Drawn, Note, Reading, Verdict
from wsimil.review.stored import (
    READINGS,
    VERDICTS,
    ReadingsTable,
    all_readings,
    locked,
    read_reading,
    slide_codes,
    write_reading,
)
from wsimil.slides.find import Source
from wsimil.viewer.opened import OpenResult


class HiddenError(WsimilError):
    """A blind reader has asked for something before answering."""


class Change(Record):
    """The parts of a reading that the page sets. Those that it leaves out stay as they are."""

    model_config = ConfigDict(extra="forbid")

    answer: str | None = None
    note: Note = ""
    flagged: bool = False
    marks: dict[str, Drawn | None] = Field({}, max_length=1)


class Review:
    """A results folder. Slides are known only by their position in it, never by a path."""

    def __init__(
        self, folder: Path, moved: Mapping[str, Source], *, reader: str = "", blind: bool = False
    ) -> None:
        self.folder, self._moved, self.reader, self.blind = folder, moved, reader, blind
        self.manifest = ResultsManifest.read(folder)
        self.question = Question(self.manifest)
        if blind and not self.question.diagnoses:
            raise InputError(
                f"{folder} predicts no classes, so readers judge the prediction itself, and "
                "cannot be blind to it. Leave out --blind."
            )
        self._rows: dict[int, tuple[int, dict[str, Any]]] = {}
        self._opened = lru_cache(maxsize=4)(lambda row, _key: self.open(self.manifest.slides[row]))

    @cached_property
    def codes(self) -> dict[str, str]:
        return slide_codes(self.manifest)

    @cached_property
    def hides_names(self) -> bool:
        """Whether the review is blind and slides are named like tumor_001, so codes are shown."""
        words = [name.casefold() for name in self.question.diagnoses if not name.isdigit()]
        names = (row.slide_id.casefold() for row in self.manifest.slides)
        return self.blind and any(word in name for name in names for word in words if len(word) > 2)

    def page_settings(self) -> dict[str, Any]:
        """Return what the page needs to know before any slide."""
        return {
            "reader": self.reader,
            "blind": self.blind,
            "question": self.question.wording,
            "answers": self.question.answers,
            "drawable": self.question.drawable,
            "map": self.manifest.drawing.map,
            "most_points": limits.OUTLINE_POINTS,
        }

    def describe_prediction(self, row: Prediction) -> dict[str, Any]:
        """Return the part of a slide's row that a blind reader may not know."""
        return {
            "headline": self.question.headline(row),
            "certainty": self.question.certainty(row),
            "wrong": self.question.is_wrong(row),
            "label": self.question.label(row),
        }

    def worklist(self) -> list[dict[str, Any]]:
        """Return a row for each slide. Blind, they are shuffled, as ids often follow labels."""
        rows = []
        for index, row in enumerate(self.manifest.slides):
            stamp, known = self._rows.get(index, (None, {}))
            rows.append(known if stamp == self._stamp(row) else self.row(index))
        if self.blind:
            rows.sort(key=lambda row: self.codes[self.manifest.slides[row["index"]].slide_id])
        return rows

    def row(self, index: int) -> dict[str, Any]:
        """Return a slide's row in the list, and remember it."""
        self._rows[index] = self._stamp(self.manifest.slides[index]), self._row(index)
        return self._rows[index][1]

    def _stamp(self, row: Prediction) -> int:
        """Files are replaced by renaming, which changes their folder's time."""
        try:
            return os.stat(os.path.join(self.folder, row.slide_id)).st_mtime_ns
        except FileNotFoundError:
            return 0

    def _row(self, index: int) -> dict[str, Any]:
        row = self.manifest.slides[index]
        reading = read_reading(self.folder / row.slide_id, self.reader)
        own = {
            "index": index,
            "slide_id": row.slide_id,
            "failed": row.status == "failed",
            "hidden": self._hides(reading),
            "answer": reading.final,
            "flagged": bool(reading.flagged and reading.flagged.value),
            "time": (latest := reading.latest) and latest.timestamp(),
        }
        if own["hidden"]:
            return own | ({"slide_id": self.codes[row.slide_id]} if self.hides_names else {})
        marked = {key for key, each in reading.regions.items() if each.verdict}
        drawn = DrawingRecord.read(self.folder / row.slide_id)
        ids = {region.id for region in drawn.regions} if drawn else marked
        name, probability = self.question.probability(row)
        return {
            **own,
            **self.describe_prediction(row),
            "prediction": row.prediction,
            "probability": probability,
            "probability_of": name,
            "warnings": [each.message for each in row.warnings],
            "regions": len(ids),
            "marked": len(ids & marked),
        }

    def _hides(self, reading: Reading) -> bool:
        return self.blind and reading.answer is None

    def _reading(self, index: int) -> Reading:
        return read_reading(self.folder / self.manifest.slides[index].slide_id, self.reader)

    def slide(self, index: int) -> OpenResult:
        """Return a slide, reopened if it has been predicted again."""
        row = self.manifest.slides[index]
        if row.status == "failed":
            raise SlideError(f"It has no prediction: {row.warnings[0]}")
        return self._opened(index, SlideResult.require(self.folder / row.slide_id).key)

    def revealed(self, index: int) -> OpenResult:
        """Return a slide whose result this reader may see."""
        if self.blind and self._hides(self._reading(index)):
            raise HiddenError("This review is blind. Give your answer first.")
        return self.slide(index)

    def open(self, row: Prediction) -> OpenResult:
        """Open a predicted slide, which the caller closes."""
        folder = self.folder / row.slide_id
        near = [self.folder, self.manifest.find_store(self.folder)]
        result, slide = open_located(
            SlideResult.require(folder), self._moved.get(row.slide_id), near
        )
        if slide is None:
            raise SlideError("The slide's file was not found. Give its folder with --slides.")
        return OpenResult(
            folder=folder,
            result=result,
            tiles=read_placed_tiles(folder, result, self.manifest.drawing),
            slide=slide,
            name=self.manifest.drawing.show_class or result.explained_output,
        )

    def regions(self, index: int) -> dict[str, Region]:
        """Return the current regions, and after them the earlier ones that have a verdict."""
        found, judged = self.revealed(index).regions, self._reading(index).judged
        return found | {key: each.region for key, each in judged.items() if key not in found}

    def describe(self, index: int) -> dict[str, Any]:
        """Return all that the page needs to show a slide."""
        opened, reading = self.slide(index), self._reading(index)
        described = opened.describe_slide() | {
            "first": reading.first and reading.first.value,
            "answer": reading.final,
            "note": reading.note.value if reading.note else "",
            "flagged": bool(reading.flagged and reading.flagged.value),
            "marks": {key: drawn.model_dump() for key, drawn in reading.drawn.items()},
        }
        if self._hides(reading):
            return described | {"maps": [], "regions": [], "strips": []}
        said = {k: v.model_dump(include={"verdict", "note"}) for k, v in reading.regions.items()}
        regions = [
            region.model_dump()
            | {"earlier": key not in opened.regions, "verdict": None, "note": ""}
            | said.get(key, {})
            for key, region in self.regions(index).items()
        ]
        return described | opened.describe_result() | {"regions": regions}

    def mark(self, index: int, region_id: str, verdict: Any, note: Any) -> None:
        """Save a region's verdict and note."""
        region = self.regions(index)[region_id]

        def entries(before: Reading) -> Reading:
            marked = Verdict(region=region, verdict=verdict, note=note, time=before.next_time())
            return Reading(regions={region_id: marked})

        self._save(index, entries, VERDICTS)

    def change(self, index: int, change: Change) -> None:
        """Save an answer, a note, a flag or a drawn mark."""
        labels = {drawn.label for drawn in change.marks.values() if drawn}
        if change.answer not in (None, *self.question.answers):
            raise LookupError("no such answer")
        if not labels <= set(self.question.drawable):
            raise LookupError("no such class")

        def entries(before: Reading) -> Reading:
            time, given = before.next_time(), change.model_dump(exclude_unset=True)
            marks = {key: {"value": x, "time": time} for key, x in given.pop("marks", {}).items()}
            stamped = {name: {"value": value, "time": time} for name, value in given.items()}
            if self._hides(before) and not change.answer:
                stamped.pop("answer", None)
            elif self._hides(before) and not before.regions:  # whoever judged regions has seen them
                stamped["first"] = stamped["answer"]
            return Reading.model_validate(stamped | {"marks": marks})

        self._save(index, entries, READINGS)

    def _save(
        self, index: int, entries: Callable[[Reading], Reading], table: ReadingsTable
    ) -> None:
        opened = self.slide(index)
        origin = opened.tiles.plane.origin(self.manifest.drawing)
        with locked(self.folder):
            before = self._reading(index)
            write_reading(opened.folder, before, before.merged(entries(before)), origin)
            table.update(self.folder, opened.result.slide_id)

    def refuse_if_blind(self) -> None:
        """Keep the files that hold every reader's verdicts from a blind one."""
        if self.blind:
            raise HiddenError("This review is blind, and that file has other readers' answers.")

    def table(self, table: ReadingsTable) -> Path:
        """Write one of the tables again, and return its path."""
        self.refuse_if_blind()
        with locked(self.folder):
            table.write(self.folder, all_readings(self.folder))
        return self.folder / table.file
