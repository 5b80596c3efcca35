"""The interface between a kind of label and the rest of wsimil."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, Protocol

from wsimil.arrays import Floats, Texts
from wsimil.settings import TaskName
from wsimil.targets.objective import Objective
from wsimil.targets.scored import Figures, Interval, Labels, Scored
from wsimil.warning import WarningRecord

Label = Any
"""A case's label as numbers: a class's index, a value, or a time with its event."""


def no_call(outputs: Collection[str]) -> str:
    """Return the decision that stands for a withheld one. It is never the name of a class."""
    return "no call" if "uncertain" in outputs else "uncertain"


class Target(Objective, Protocol):
    """What is predicted, and all that depends on it. A `decision` puts values into words."""

    @property
    def task(self) -> TaskName: ...

    # Labels and folds

    def describe(self, labels: Labels) -> str:
        """Return what the log should say of a cohort's labels."""

    def read_label(self, text: str) -> Label:
        """Return the label that some text from `label_text`, or from a cohort, stands for."""

    def label_text(self, label: Label) -> str:
        """Return a label in words."""

    def label_columns(self, text: str) -> dict[str, Any]:
        """Return a label's cells in `predictions.csv`. An unlabelled slide's text is empty."""

    def group_values(self, groups: Texts, labels: Labels, others: Texts) -> Floats:
        """Predict cases of the groups `others` from the labels of the same group alone."""

    # Predictions

    def decide(self, values: Sequence[float] | Floats, thresholds: Sequence[float]) -> str:
        """Return the decision for one prediction."""

    def columns(self, values: Sequence[float], decision: str) -> dict[str, Any]:
        """Return a prediction's cells in `predictions.csv`. A failed slide has no values."""

    def explained_output(self, decision: str) -> str:
        """Return the output that a slide's heatmap shows, unless the user chooses another."""

    # Evaluation

    @property
    def figure_titles(self) -> Mapping[str, str]:
        """The title of each figure, by its name. The first one is the headline."""

    @property
    def figures_of_ranking(self) -> Collection[str]:
        """The figures that compare cases with each other, and so can be taken within sites."""

    @property
    def chance(self) -> float:
        """The headline figure of guessing."""

    def units(self, scored: Scored) -> Scored:
        """Return the rows that the figures count: slides, or patients."""

    def figures(self, scored: Scored, weights: Floats) -> dict[str, Floats]:
        """Return each figure for each row of case weights, or NaN where it is undefined."""

    def interval(self, name: str, values: Floats, scored: Scored, *, averaged: bool) -> Interval:
        """Return a figure's interval, given the figure and then its resamples.

        An `averaged` figure is the mean of the folds' own.
        """

    def warnings(self, scored: Scored, figures: Figures) -> list[WarningRecord]:
        """Return the warnings that these predictions and their figures call for."""

    def summary(self, scored: Scored, figures: Figures) -> str:
        """Return the sentence that follows the headline figure, or nothing."""

    def how_figures_are_computed(self, scored: Scored) -> str:
        """Explain the headline figure for a report."""
