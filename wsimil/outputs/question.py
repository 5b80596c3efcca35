"""What readers are asked about some results, and what the model answered.

Only this file of the viewer, the pack and `verdicts` knows of classes and probabilities.
"""

from dataclasses import dataclass

from wsimil.outputs.readings import ARTEFACT, UNDECIDED
from wsimil.outputs.results import Prediction, ResultsManifest


@dataclass(frozen=True)
class Question:
    """The question that a results folder puts to a reader."""

    manifest: ResultsManifest

    @property
    def diagnoses(self) -> list[str]:
        """The answers that can be compared with a prediction and a label."""
        return self.manifest.classes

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
        return name, dict(zip(self.diagnoses, row.probabilities, strict=False)).get(name)

    def headline(self, row: Prediction) -> str:
        """Return the prediction in a few words."""
        name, p = self.probability(row)
        return "no prediction" if p is None else f"{row.prediction}, p({name}) = {p:.2f}"

    def certainty(self, row: Prediction) -> float | None:
        """Return how far a prediction is from changing: 0 at its threshold, and at most 1."""
        if not row.probabilities:
            return None
        pairs = zip(row.probabilities, self.manifest.thresholds_of(row), strict=True)
        *_, second, best = sorted(p / threshold for p, threshold in pairs)
        return (best - second) / (best + second)

    def is_wrong(self, row: Prediction) -> bool:
        """Say whether a prediction differs from its label."""
        return bool(row.label and row.prediction) and row.label != row.prediction
