"""How a task's predictions are scored, and put into words."""

from collections.abc import Collection, Mapping
from typing import Protocol

from wsimil.base.arrays import Floats, Texts
from wsimil.messages.warning import WarningRecord
from wsimil.targets.scored import Figures, Interval, Labels, Scored


class Scoring(Protocol):
    """A task's figures and sentences."""

    def group_values(self, groups: Texts, labels: Labels, others: Texts) -> Floats:
        """Predict cases of the groups `others` from the labels of the same group alone."""

    @property
    def figure_titles(self) -> Mapping[str, str]:
        """The title of each figure, by its name. The first one is the headline."""

    @property
    def figures_of_ranking(self) -> Collection[str]:
        """The figures that compare cases with each other, and so can be taken within sites."""

    @property
    def chance(self) -> float:
        """The headline figure of guessing."""

    @property
    def unit(self) -> str:
        """What the figures count: 'slides' or 'patients'."""

    def units(self, scored: Scored) -> Scored:
        """Return one row for each `unit`."""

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
