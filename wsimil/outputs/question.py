"""What readers are asked about some results, and what the model answered.

Only this file of the viewer, the pack and `verdicts` knows of classes and probabilities.
"""

from dataclasses import dataclass
from functools import cached_property

from wsimil.outputs.readings import ARTEFACT, UNDECIDED
from wsimil.outputs.results import Prediction, ResultsManifest
from wsimil.targets.survival import RISK_GROUPS

_LEVELS = {"regression": ("low value", "high value"), "survival": RISK_GROUPS}
"""What a reader can say of a slide whose label is no class. The model's threshold divides them."""


@dataclass(frozen=True)
class Question:
    """The question that a results folder puts to a reader."""

    manifest: ResultsManifest

    @property
    def diagnoses(self) -> list[str]:
        """The answers that can be compared with a prediction and a label."""
        return list(_LEVELS.get(self.manifest.task, self.manifest.classes))

    def predicted(self, row: Prediction) -> str:
        """Return the model's answer, as one of the diagnoses."""
        if self.manifest.task == "regression":
            return self._level(row.probabilities[0], row)
        return row.prediction

    def labelled(self, row: Prediction) -> str:
        """Return the label as one of the diagnoses, if it is one. A survival time is not."""
        if self.manifest.task == "regression" and row.label:
            return self._level(float(row.label), row)
        return row.label if self.manifest.task == "classes" else ""

    def label(self, row: Prediction) -> str:
        """Return the label in words, if there is one."""
        target = self.manifest.target
        return row.label and target.label_text(target.read_label(row.label))

    def _level(self, value: float, row: Prediction) -> str:
        return self.diagnoses[value > self.manifest.thresholds_of(row)[0]]

    @property
    def answers(self) -> list[str]:
        return list(dict.fromkeys([*self.diagnoses, *UNDECIDED]))

    @property
    def drawable(self) -> list[str]:
        """What a reader's point or outline can be said to show."""
        always_shown = self.manifest.target.explained_output("")
        return list(
            dict.fromkeys([*([always_shown] if always_shown else self.diagnoses), ARTEFACT])
        )

    def probability(self, row: Prediction) -> tuple[str, float | None]:
        """Return the class that a slide's maps explain, and its probability."""
        name = self.manifest.target.explained_output(row.prediction)
        return name, dict(zip(self.manifest.classes, row.probabilities, strict=False)).get(name)

    def headline(self, row: Prediction) -> str:
        """Return the prediction in a few words."""
        name, p = self.probability(row)
        if p is None:
            return "no prediction"
        if self.manifest.task == "classes":
            return f"{row.prediction}, p({name}) = {p:.2f}"
        return f"{self.predicted(row)} ({p:.3g})"

    def certainty(self, row: Prediction) -> float | None:
        """Return how far a prediction is from changing: 0 at its threshold, and at most 1."""
        if not row.probabilities:
            return None
        if self.manifest.task != "classes":
            return self._gap(row) / self._widest_gap
        pairs = zip(row.probabilities, self.manifest.thresholds_of(row), strict=True)
        *_, second, best = sorted(p / threshold for p, threshold in pairs)
        return (best - second) / (best + second)

    def _gap(self, row: Prediction) -> float:
        return abs(row.probabilities[0] - self.manifest.thresholds_of(row)[0])

    @cached_property
    def _widest_gap(self) -> float:
        return max(map(self._gap, self.manifest.predicted)) or 1

    def is_wrong(self, row: Prediction) -> bool:
        """Say whether a prediction differs from its label."""
        return bool(row.prediction) and self.labelled(row) not in ("", self.predicted(row))
