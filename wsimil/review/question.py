"""What readers are asked about some results, and what the model answered.

Only this file of the viewer, the pack and `verdicts` knows of classes and probabilities.
"""

from dataclasses import dataclass

from wsimil.outputs.results import Prediction, ResultsManifest
from wsimil.review.readings import ARTEFACT, UNDECIDED

_OPINIONS = ("plausible", "implausible")
"""What a reader can say of a predicted value or risk."""


@dataclass(frozen=True)
class Question:
    """The question that a results folder puts to a reader."""

    manifest: ResultsManifest

    @property
    def diagnoses(self) -> list[str]:
        """The answers that can be compared with a prediction and a label. Only classes have any."""
        return self.manifest.classes if self.manifest.task == "classes" else []

    @property
    def answers(self) -> list[str]:
        return list(dict.fromkeys([*(self.diagnoses or _OPINIONS), *UNDECIDED]))

    @property
    def wording(self) -> str:
        return "Your diagnosis" if self.diagnoses else "Is the prediction plausible?"

    @property
    def drawable(self) -> list[str]:
        """What a reader's point or outline can be said to show."""
        shown = self.manifest.target.explained_output("") if self.diagnoses else "lesion"
        return list(dict.fromkeys([*([shown] if shown else self.diagnoses), ARTEFACT]))

    def probability(self, row: Prediction) -> tuple[str, float | None]:
        """Return the output that a slide's maps explain and, for a class, its probability."""
        name = self.manifest.target.explained_output(row.prediction)
        return name, dict(zip(self.diagnoses, row.probabilities, strict=False)).get(name)

    def headline(self, row: Prediction) -> str:
        """Return the prediction in a few words."""
        name, p = self.probability(row)
        return f"{row.prediction or 'no prediction'}{'' if p is None else f', p({name}) = {p:.2f}'}"

    def label(self, row: Prediction) -> str:
        """Return the label in words, if there is one."""
        target = self.manifest.target
        return row.label and target.label_text(target.read_label(row.label))

    def certainty(self, row: Prediction) -> float | None:
        """Return how far a class is from changing: 0 at its threshold, and at most 1."""
        if not (self.diagnoses and row.probabilities):
            return None
        pairs = zip(row.probabilities, self.manifest.thresholds_of(row), strict=True)
        *_, second, best = sorted(p / max(threshold, 1e-12) for p, threshold in pairs)
        return (best - second) / (best + second)

    def is_wrong(self, row: Prediction) -> bool:
        """Say whether a predicted class differs from the label."""
        return bool(self.diagnoses and row.label and row.prediction) and row.label != row.prediction
