"""Ordered classes, such as grades."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from wsimil.base.arrays import Floats
from wsimil.settings import TaskName
from wsimil.targets import class_figures, intervals
from wsimil.targets.classes import Classes
from wsimil.targets.scored import Figures, Interval, Labels, Scored

if TYPE_CHECKING:
    from torch import Tensor

    from wsimil.models.bag_model import BagModel, BagOutputs


@dataclass(frozen=True)
class Ordinal(Classes):
    """A network learns one score, and each class's logit is a line in it, steeper the higher.

    That is the adjacent-categories model. The calibration fits the lines' intercepts.
    """

    task: ClassVar[TaskName] = "ordinal"
    is_ordered: ClassVar[bool] = True

    def describe(self, labels: Labels) -> str:
        sizes = ", ".join(f"{(labels == c).sum()} {name}" for c, name in enumerate(self.names))
        return f"{sizes}, from the lowest class to the highest."

    @property
    def readout(self) -> Floats:
        """Evidence for a higher score is against the lowest class, and for every other."""
        return 2.0 * np.arange(len(self.names))[None] - 1

    def _score(self, labels: Any) -> Any:
        """Put the classes at equal steps, with a mean of 0 and a variance of 1."""
        steps = np.arange(len(self.names))
        return (labels - steps.mean()) / steps.std()

    def loss(self, model: "BagModel", result: "BagOutputs", labels: "Tensor") -> "Tensor":
        errors: Tensor = result.outputs[..., 0] - self._score(labels)[:, None]
        return errors.square().sum(1) / 2 + result.extra_loss

    def validation_loss(self, model: "BagModel", outputs: "Tensor", labels: "Tensor") -> "Tensor":
        errors: Tensor = outputs[..., 0].mean(1) - self._score(labels)
        return errors.square() / 2

    def linear_loss(self, outputs: Floats, labels: Labels) -> tuple[float, Floats]:
        errors = outputs - self._score(labels)[:, None]
        return float((errors**2).sum() / 2), errors

    def how_it_is_trained(self) -> str:
        return (
            "The loss was the class-balanced squared error of one score, with the classes at equal "
            "steps. An adjacent-categories logistic model of that score was fitted on the "
            "validation cases."
        )

    @property
    def figure_titles(self) -> Mapping[str, str]:
        return {"kappa": "weighted kappa", **super().figure_titles}

    @property
    def figures_of_ranking(self) -> Collection[str]:
        return ("kappa", "auc")

    @property
    def chance(self) -> float:
        return 0.0

    def figures(self, scored: Scored, weights: Floats) -> dict[str, Floats]:
        return {
            "kappa": _kappa(scored, weights * scored.called),
            **super().figures(scored, weights),
        }

    def interval(self, name: str, values: Floats, scored: Scored, *, averaged: bool) -> Interval:
        if name == "kappa":
            return intervals.correlation(values, len(set(scored.independent[scored.called])))
        return super().interval(name, values, scored, averaged=averaged)

    def summary(self, scored: Scored, figures: Figures) -> str:
        if not scored.called.any():
            return ""
        chosen = class_figures.predicted(scored.values, scored.thresholds)
        gaps = abs(chosen - scored.labels)[scored.called]
        right, close = np.mean(gaps == 0), np.mean(gaps <= 1)
        return f"{right:.0%} of the calls are right, and {close:.0%} are within one class."

    def how_figures_are_computed(self, scored: Scored) -> str:
        return f"Kappa has quadratic weights. {super().how_figures_are_computed(scored)}"


def _kappa(scored: Scored, weights: Floats) -> Floats:
    """Return Cohen's kappa with quadratic weights. Chance is that within each comparable set."""
    chosen = class_figures.predicted(scored.values, scored.thresholds)
    expected = np.zeros(len(weights))
    for rows in scored.comparable():
        own, x, y = weights[:, rows], chosen[rows], scored.labels[rows]
        expected += own @ (x**2 + y**2) - 2 * (own @ x) * (own @ y) / own.sum(1).clip(min=1)
    observed = weights @ (chosen - scored.labels) ** 2
    return np.asarray(1 - observed / np.where(expected > 1e-9, expected, np.nan))
