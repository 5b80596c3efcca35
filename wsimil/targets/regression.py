"""Regression: the label is a number."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from wsimil.base.arrays import Floats, Texts
from wsimil.messages.warning import WarningKind, WarningRecord, warning
from wsimil.settings import TaskName
from wsimil.targets import regression_figures
from wsimil.targets.chance import chance_warnings
from wsimil.targets.objective import Calibration
from wsimil.targets.scored import Figures, Interval, Labels, Scored
from wsimil.targets.single_output import LEAST_SCALE, SingleOutput
from wsimil.targets.target import LabelKind

if TYPE_CHECKING:
    from torch import Tensor

    from wsimil.models.bag_model import BagModel, BagOutputs

_FEW_PATIENTS = 40
_FENCE = 5
"""A label counts as an outlier this many times the middle 80 % beyond that range."""
_TITLES = {
    "pearson": "Pearson correlation",
    "spearman": "Spearman correlation",
    "r2": "R²",
    "mae": "Mean absolute error",
}


@dataclass(frozen=True)
class Regression(SingleOutput):
    """A `Target` whose networks learn the labels' normal scores, which no outlier can dominate."""

    output: ClassVar[str] = "value"
    task: ClassVar[TaskName] = "regression"
    label_kind: ClassVar[LabelKind] = LabelKind.NUMBER

    @property
    def strata(self) -> list[str]:
        return ["lower values", "higher values"]

    def describe(self, labels: Labels) -> str:
        return f"from {labels.min():g} to {labels.max():g}, with a median of {np.median(labels):g}."

    def read_label(self, text: str) -> float:
        return float(text)

    def label_text(self, label: float) -> str:
        return f"{label:.15g}"

    def label_columns(self, text: str) -> dict[str, Any]:
        return {"label": float(text) if text else None}

    def stratify(self, labels: Labels) -> list[int]:
        """Split at the median. Labels that equal it go to the smaller side."""
        above, below = labels > np.median(labels), labels < np.median(labels)
        return [int(flag) for flag in (above if above.sum() >= below.sum() else ~below)]

    def training_labels(self, labels: Labels, among: Sequence[int]) -> Labels:
        from scipy.special import ndtri

        known, counts = np.unique(labels[list(among)], return_counts=True)
        scores = ndtri((counts.cumsum() - counts / 2) / counts.sum())
        return np.asarray(np.interp(labels, known, scores), np.float32)

    def loss(self, model: "BagModel", result: "BagOutputs", labels: "Tensor") -> "Tensor":
        return (result.outputs[..., 0] - labels[:, None]).square().sum(1) / 2 + result.extra_loss

    def validation_loss(self, model: "BagModel", outputs: "Tensor", labels: "Tensor") -> "Tensor":
        return (outputs[..., 0].mean(1) - labels).square() / 2

    def linear_loss(self, outputs: Floats, labels: Labels) -> tuple[float, Floats]:
        errors = outputs - labels[:, None]
        return float((errors**2).sum() / 2), errors

    def calibrate(self, outputs: Floats, labels: Labels, *, linear: bool) -> Calibration:
        """Fit a line from the outputs to the labels, with outliers moved in."""
        x, y = outputs[:, 0], _within_fences(labels)
        spread = y.std() or 1.0
        slope = np.mean((x - x.mean()) * y) / max(x.var(), 1e-12)
        scale = float(max(slope, LEAST_SCALE * spread / max(1, x.std())))
        shift = float(y.mean() - scale * x.mean())
        losses = ((scale * x + shift - y) / spread) ** 2
        return Calibration(scale=scale, shift=[shift], priors=[float(y.mean())], losses=losses)

    def group_values(self, groups: Texts, labels: Labels, others: Texts) -> Floats:
        """Return each group's mean label, shrunk towards the overall one."""
        same, y = others[:, None] == groups, _within_fences(labels)
        return np.asarray(y.mean() + same @ (y - y.mean()) / (same.sum(1) + 1))[:, None]

    def decide(self, values: Sequence[float] | Floats, thresholds: Sequence[float]) -> str:
        return _number(values[0])

    def columns(self, values: Sequence[float], decision: str) -> dict[str, Any]:
        return {"value": values[0] if values else None}

    @property
    def figure_titles(self) -> Mapping[str, str]:
        return _TITLES

    @property
    def figures_of_ranking(self) -> Collection[str]:
        return ("pearson", "spearman")

    @property
    def chance(self) -> float:
        return 0.0

    @property
    def unit(self) -> str:
        return "slides"

    def units(self, scored: Scored) -> Scored:
        return scored

    def figures(self, scored: Scored, weights: Floats) -> dict[str, Floats]:
        return regression_figures.figures(scored, weights)

    def interval(self, name: str, values: Floats, scored: Scored, *, averaged: bool) -> Interval:
        return regression_figures.interval(name, values, scored)

    def warnings(self, scored: Scored, figures: Figures) -> list[WarningRecord]:
        found = chance_warnings(self, figures)
        if figures.patients < _FEW_PATIENTS:
            message = f"There are few patients ({figures.patients}), so the metrics are imprecise."
            found.append(warning(WarningKind.FEW_PATIENTS, message))
        if (far := scored.labels != _within_fences(scored.labels)).any():
            message = (
                f"{far.sum()} labels lie far from the others, such as {scored.labels[far][0]:g} "
                f"for {scored.ids[far][0]}. They do not sway the model, but they do sway Pearson "
                "correlation, R² and the error. Check them, and rely on Spearman correlation."
            )
            found.append(warning(WarningKind.LABELS, message))
        return found

    def summary(self, scored: Scored, figures: Figures) -> str:
        spearman, error = figures["spearman"], figures["mae"]
        assert error
        words = f"mean absolute error is {_number(error.value)}, in the label's units."
        if not spearman:
            return f"The {words}"
        return f"Spearman correlation is {spearman.value:.3f}, and the {words}"

    def how_figures_are_computed(self, scored: Scored) -> str:
        if scored.overlapping:
            return "The folds' test sets overlap, so each metric is the mean of the folds' own."
        if len(set(scored.folds)) < 2:
            return "The metrics are computed from the values of all scored slides together."
        return (
            "The metrics pool the test slides of all folds. Each fold's values are centred on the "
            "mean of its own training labels, which would bias a pooled correlation, so for the "
            "correlations they are first moved to one centre."
        )

    def how_it_is_trained(self) -> str:
        return (
            "The loss was the squared error of the labels' normal scores among the training "
            "cases. A line from the output to the label was fitted on the validation cases."
        )


def _within_fences(labels: Labels) -> Floats:
    low, high = np.quantile(labels, [0.1, 0.9], method="nearest")
    margin = _FENCE * (high - low) or np.inf
    return np.asarray(labels.clip(low - margin, high + margin))


def _number(value: float) -> str:
    """Return three significant digits, or all whole ones."""
    return f"{value:.0f}" if abs(value) >= 100 else f"{value:.3g}"
