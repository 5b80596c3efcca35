"""What readers are asked about some results, and what the model answered.

Only this file of the viewer, the pack and `verdicts` knows of classes and probabilities.
"""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from wsimil.base.errors import InputError, some
from wsimil.cohort.positive_class import means_no_lesion
from wsimil.files.records import Record
from wsimil.outputs.model import ModelManifest
from wsimil.outputs.results import Prediction, ResultsManifest
from wsimil.review.readings import ARTEFACT, UNDECIDED, Reading
from wsimil.targets.target import LabelKind

IMPLAUSIBLE = "implausible"
_OPINIONS = ("plausible", IMPLAUSIBLE)
"""What a reader can say of a predicted value or risk."""


class Topic(Record):
    """What a question is about. Unlike a model's key, it stays when the model is trained again."""

    task: str
    diagnoses: list[str]
    column: str | None = None
    """The label column that the model was trained on, if that is known."""

    def differs_from(self, other: "Topic") -> bool:
        """Say whether answers on one topic would be misread as answers on the other."""
        if self.column and other.column and self.column.casefold() != other.column.casefold():
            return True
        if self.diagnoses and other.diagnoses:
            return not set(self.diagnoses) & set(other.diagnoses)
        return self.task != other.task

    def __str__(self) -> str:
        what = some(self.diagnoses, 4) or self.task
        return f"{self.column}: {what}" if self.column else what


@dataclass(frozen=True)
class Question:
    """The question that a results folder puts to a reader."""

    manifest: ResultsManifest
    columns: Mapping[str, str] = field(default_factory=dict)
    """The columns that the model was trained on, by the setting that names each."""

    @classmethod
    def of(cls, results: Path) -> Self:
        """Return a folder's question. Only its model knows the columns, and may be elsewhere."""
        manifest = ResultsManifest.read(results)
        with suppress(InputError):
            return cls(manifest, ModelManifest.read(manifest.find_model(results)).label_columns)
        return cls(manifest)

    @property
    def topic(self) -> Topic:
        column = self.columns.get("label_column") or self.columns.get("time_column")
        return Topic(task=self.manifest.task, diagnoses=self.diagnoses, column=column)

    @property
    def diagnoses(self) -> list[str]:
        """The answers that can be compared with a prediction and a label. Only classes have any."""
        return self.manifest.classes if self.manifest.target.label_kind is LabelKind.CLASS else []

    @property
    def answers(self) -> list[str]:
        return list(dict.fromkeys([*(self.diagnoses or _OPINIONS), *UNDECIDED]))

    @property
    def wording(self) -> str:
        return "Your diagnosis" if self.diagnoses else "Is the prediction plausible?"

    @property
    def without_lesion(self) -> list[str]:
        """The classes that say that there is no lesion. The second of two never does."""
        candidates = self.diagnoses[:1] if len(self.diagnoses) == 2 else self.diagnoses
        return list(filter(means_no_lesion, candidates))

    @property
    def drawable(self) -> list[str]:
        """What a reader's point or outline can be said to show."""
        classes = self.diagnoses[1:] if len(self.diagnoses) == 2 else self.diagnoses
        lesions = [name for name in classes if name not in self.without_lesion] or ["lesion"]
        return list(dict.fromkeys([*lesions, ARTEFACT]))

    def judged(self, row: Prediction) -> str | None:
        """Return the prediction that an answer would be an opinion of. A diagnosis is of none."""
        return None if self.diagnoses else row.prediction

    def answer_to(self, row: Prediction, reading: Reading) -> str | None:
        """Return a reader's final answer, unless it is an opinion of an earlier prediction."""
        is_current = not reading.answer or reading.answer.of in (None, row.prediction)
        return reading.final if is_current else None

    def calls(self, row: Prediction) -> bool:
        """Say whether the model named a class. It may have withheld its call."""
        return row.prediction in self.diagnoses

    @property
    def output_names(self) -> list[str]:
        """What a reader sees the model's outputs called."""
        return [f"p({name})" for name in self.diagnoses] or self.manifest.classes

    def _values(self, row: Prediction) -> dict[str, float]:
        return dict(zip(self.output_names, row.probabilities, strict=False))

    def headline(self, row: Prediction) -> str:
        """Return the prediction in a few words."""
        if not (values := self._values(row)):
            return "no prediction"
        if self.manifest.target.label_kind is LabelKind.TIME_TO_EVENT:
            return f"{row.prediction}, risk = {row.probabilities[0]:.3g}"
        if not self.diagnoses:
            return row.prediction
        name = f"p({self.manifest.target.explained_output(row.prediction)})"
        return f"{row.prediction}, {name} = {_probability(values[name])}"

    def explanation(self, row: Prediction) -> str:
        """Return how the prediction follows from the outputs and their thresholds."""
        if row.withheld:
            values = (f"{name} = {value:.3g}" for name, value in self._values(row).items())
            return f"The model withheld its call: {', '.join(values)}."
        if not row.probabilities or self.manifest.target.label_kind is LabelKind.NUMBER:
            return ""
        thresholds = self.manifest.thresholds_of(row)
        if not self.diagnoses:
            return f"A risk above {thresholds[0]:.3g} counts as high."
        if len(self.diagnoses) == 2:
            return f"The threshold for {self.diagnoses[1]} is {_probability(thresholds[1])}."
        listed = "; ".join(
            f"{name} = {_probability(p)} (threshold {_probability(threshold)})"
            for (name, p), threshold in zip(self._values(row).items(), thresholds, strict=True)
        )
        return f"{listed}. The call is the class that is highest relative to its threshold."

    def label(self, row: Prediction) -> str:
        """Return the label in words, if there is one. A time's unit is in its column's name."""
        target, unit = self.manifest.target, self.columns.get("time_column")
        text = row.label and target.label_text(target.read_label(row.label))
        return f"{text} ({unit})" if text and unit else text

    def certainty(self, row: Prediction) -> float | None:
        """Return how far a class is from changing: 0 at its threshold, and at most 1."""
        if not (self.diagnoses and row.probabilities):
            return None
        if not self.calls(row):
            return 0
        pairs = zip(row.probabilities, self.manifest.thresholds_of(row), strict=True)
        *_, second, best = sorted(p / max(threshold, 1e-12) for p, threshold in pairs)
        return (best - second) / (best + second)

    def is_wrong(self, row: Prediction) -> bool:
        """Say whether a predicted class differs from the label."""
        return self.calls(row) and bool(row.label) and row.label != row.prediction


def _probability(p: float) -> str:
    """Near 0 and 1, two decimals would make many slides look alike."""
    return f"{p:.2f}" if 0.02 <= p <= 0.98 else f"{p:.4f}"
