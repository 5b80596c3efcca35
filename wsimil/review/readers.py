"""What the readers of some results found: against the model, the labels and each other."""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from typing import Literal

from wsimil.files import Record
from wsimil.outputs.results import Prediction
from wsimil.review.agreement import Agreement, agreement, share
from wsimil.review.question import Question
from wsimil.review.readings import Reading, reader_key
from wsimil.targets.scored import Interval

UNNAMED = "(unnamed)"
Stage = Literal["blind", "final"]
_STAGES: tuple[Stage, ...] = ("blind", "final")


class Comparison(Agreement):
    """A reader's diagnoses against the model's, the labels, or those of the reader `other`."""

    reader: str
    against: Literal["model", "label", "reader"]
    other: str = ""
    answers: Stage


class ReaderSummary(Record):
    """How much one reader did."""

    reader: str
    answers: dict[str, int]
    """The count of each final answer."""
    changed: int
    """Blind answers that were changed after the result was shown."""
    marks: int
    regions: dict[str, int]
    """The count of each verdict."""
    earlier_regions: int
    """How many of those are on regions that have since been redrawn."""
    regions_right: Interval | None


class Dispute(Record):
    """A slide for which some reader's final diagnosis is not the label."""

    slide_id: str
    label: str
    prediction: str
    answers: dict[str, str]
    unanimous: bool
    """Whether no reader's diagnosis is the label."""


class Findings(Record):
    """`review/agreement.json`."""

    format: int = 1
    readers: list[ReaderSummary]
    comparisons: list[Comparison]
    disputed: list[Dispute]


@dataclass(frozen=True, kw_only=True)
class Panel:
    """All readings of the slides that are now in the results."""

    question: Question
    readings: Mapping[str, list[Reading]]
    current_regions: Mapping[str, Collection[str]]
    """The ids of the regions of each slide that has been drawn."""

    @cached_property
    def _rows(self) -> dict[str, Prediction]:
        return {row.slide_id: row for row in self.question.manifest.predicted}

    @cached_property
    def _patients(self) -> dict[str, str]:
        return {slide: row.patient_id or slide for slide, row in self._rows.items()}

    @cached_property
    def by_reader(self) -> dict[str, dict[str, Reading]]:
        """Each reader's readings by slide, under one spelling of the name."""
        found: dict[str, dict[str, Reading]] = defaultdict(dict)
        for slide in self._rows:
            for reading in self.readings.get(slide, ()):
                found[reader_key(reading.reader)][slide] = reading
        named = {min(r.reader for r in own.values()) or UNNAMED: own for own in found.values()}
        return dict(sorted(named.items()))

    def findings(self) -> Findings:
        """Compute everything."""
        return Findings(
            readers=[self._summary(reader) for reader in self.by_reader],
            comparisons=self._comparisons(),
            disputed=sorted(self._disputed(), key=lambda each: not each.unanimous),
        )

    def _diagnoses(self, reader: str, stage: Stage) -> dict[str, str]:
        answers = {
            slide: reading.first if stage == "blind" else reading.answer
            for slide, reading in self.by_reader[reader].items()
        }
        known = self.question.diagnoses
        return {
            slide: a.value for slide, a in answers.items() if a and a.value and a.value in known
        }

    def _summary(self, reader: str) -> ReaderSummary:
        own = self.by_reader[reader]
        judged = [
            (slide, key, each.verdict)
            for slide, reading in own.items()
            for key, each in reading.regions.items()
            if each.verdict
        ]
        right = [verdict == "right" for *_, verdict in judged]
        return ReaderSummary(
            reader=reader,
            answers=Counter(reading.final for reading in own.values() if reading.final),
            changed=sum(
                bool(r.first and r.final and r.first.value != r.final) for r in own.values()
            ),
            marks=sum(len(reading.drawn) for reading in own.values()),
            regions=Counter(verdict for *_, verdict in judged),
            earlier_regions=sum(k not in self.current_regions.get(s, [k]) for s, k, _ in judged),
            regions_right=share(right, [self._patients[s] for s, *_ in judged]) if judged else None,
        )

    def _comparisons(self) -> list[Comparison]:
        fixed = {
            "model": {slide: row.prediction for slide, row in self._rows.items()},
            "label": {slide: row.label for slide, row in self._rows.items() if row.label},
        }
        pairs = [(reader, against, "") for against in fixed for reader in self.by_reader]
        pairs += [(one, "reader", other) for one, other in combinations(self.by_reader, 2)]
        found = []
        for reader, against, other in pairs:
            for stage in _STAGES:
                theirs = self._diagnoses(other, stage) if other else fixed[against]
                if agreed := agreement(self._diagnoses(reader, stage), theirs, self._patients):
                    names = {"reader": reader, "against": against, "other": other, "answers": stage}
                    found.append(Comparison.model_validate(dict(agreed) | names))
        return found

    def _disputed(self) -> list[Dispute]:
        diagnoses = {reader: self._diagnoses(reader, "final") for reader in self.by_reader}
        found = []
        for slide, row in self._rows.items():
            answers = {reader: own[slide] for reader, own in diagnoses.items() if slide in own}
            if row.label and set(answers.values()) - {row.label}:
                found.append(
                    Dispute(
                        slide_id=slide,
                        label=row.label,
                        prediction=row.prediction,
                        answers=answers,
                        unanimous=row.label not in answers.values(),
                    )
                )
        return found
