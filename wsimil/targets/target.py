"""The interface between a kind of label and the rest of wsimil."""

from collections.abc import Collection, Sequence
from enum import Enum, auto
from typing import Any, ClassVar, Protocol

from wsimil.base.arrays import Floats
from wsimil.settings import TaskName
from wsimil.targets.objective import Objective
from wsimil.targets.scored import Labels
from wsimil.targets.scoring import Scoring

Label = Any
"""A case's label as numbers: a class's index, a value, or a time with its event."""


class LabelKind(Enum):
    """What a table holds for a label. It decides how that is read, and which charts suit it."""

    CLASS = auto()
    NUMBER = auto()
    TIME_TO_EVENT = auto()


def no_call(outputs: Collection[str]) -> str:
    """Return the decision that stands for a withheld one. It is never the name of a class."""
    return "no call" if "uncertain" in outputs else "uncertain"


class Target(Objective, Scoring, Protocol):
    """What is predicted, and all that depends on it. A `decision` puts values into words."""

    task: ClassVar[TaskName]
    label_kind: ClassVar[LabelKind]
    is_ordered: ClassVar[bool]
    """Whether its labels have an order."""

    @classmethod
    def of(cls, classes: Sequence[str]) -> "Target":
        """Return the target, given its classes in order if it has any."""

    def describe(self, labels: Labels) -> str:
        """Return what the log should say of a cohort's labels."""

    def read_label(self, text: str) -> Label:
        """Return the label that some text from `label_text`, or from a cohort, stands for."""

    def label_text(self, label: Label) -> str:
        """Return a label in words."""

    def label_columns(self, text: str) -> dict[str, Any]:
        """Return a label's cells in `predictions.csv`. An unlabelled slide's text is empty."""

    def decide(self, values: Sequence[float] | Floats, thresholds: Sequence[float]) -> str:
        """Return the decision for one prediction."""

    def columns(self, values: Sequence[float], decision: str) -> dict[str, Any]:
        """Return a prediction's cells in `predictions.csv`. A failed slide has no values."""

    def explained_output(self, decision: str) -> str:
        """Return the output that a slide's heatmap shows, unless the user chooses another."""
