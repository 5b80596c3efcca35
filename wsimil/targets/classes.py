"""Classification, of two classes or more."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from itertools import zip_longest
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from wsimil.base.arrays import Floats, Texts
from wsimil.messages.warning import WarningKind, WarningRecord, warning
from wsimil.settings import TaskName
from wsimil.targets import class_figures
from wsimil.targets.chance import chance_warnings
from wsimil.targets.class_calibration import calibrate_logits, threshold_probabilities
from wsimil.targets.objective import Calibration
from wsimil.targets.scored import Figures, Interval, Labels, Scored
from wsimil.targets.target import LabelKind, no_call

if TYPE_CHECKING:
    from torch import Tensor

    from wsimil.models.bag_model import BagModel, BagOutputs

_FEW_PATIENTS = 20
_TITLES = {
    "auc": "AUC",
    "average_precision": "Average precision",
    "balanced_accuracy": "Balanced accuracy",
    "sensitivity": "Sensitivity",
    "specificity": "Specificity",
    "ppv": "PPV",
    "npv": "NPV",
}


@dataclass(frozen=True)
class Classes:
    """A `Target` whose label is a class. Of two classes, the second is the positive one."""

    names: list[str]
    task: ClassVar[TaskName] = "classes"
    label_kind: ClassVar[LabelKind] = LabelKind.CLASS
    is_ordered: ClassVar[bool] = False

    @classmethod
    def of(cls, classes: Sequence[str]) -> Self:
        return cls(list(classes))

    @property
    def outputs(self) -> list[str]:
        return self.names

    @property
    def strata(self) -> list[str]:
        return self.names

    @property
    def readout(self) -> Floats:
        return np.eye(len(self.names))

    @property
    def gives_value(self) -> bool:
        return False

    def describe(self, labels: Labels) -> str:
        sizes = ", ".join(f"{(labels == c).sum()} {name}" for c, name in enumerate(self.names))
        positive = f" The positive class is {self.names[1]}." if len(self.names) == 2 else ""
        return f"{sizes}.{positive}"

    def read_label(self, text: str) -> int:
        return self.names.index(text)

    def label_text(self, label: int) -> str:
        return self.names[label]

    def label_columns(self, text: str) -> dict[str, Any]:
        return {"label": text}

    def stratify(self, labels: Labels) -> list[int]:
        return [int(label) for label in labels]

    def training_labels(self, labels: Labels, among: Sequence[int]) -> Labels:
        return labels

    def case_weights(self, labels: "Tensor", among: Sequence[int]) -> "Tensor":
        """Give every class the same total weight."""
        counts = labels[list(among)].bincount(minlength=len(self.names))
        return (len(among) / ((counts > 0).sum() * counts.clamp(min=1)))[labels]

    def loss(self, model: "BagModel", result: "BagOutputs", labels: "Tensor") -> "Tensor":
        return model.classification_loss(result, labels)

    def validation_loss(self, model: "BagModel", outputs: "Tensor", labels: "Tensor") -> "Tensor":
        """Return the cross-entropy of the probabilities, which every network has."""
        of_label = model.probabilities(outputs).gather(1, labels[:, None])[:, 0]
        return -of_label.clamp(min=1e-7).log()

    def linear_loss(self, outputs: Floats, labels: Labels) -> tuple[float, Floats]:
        """Return the cross-entropy."""
        probabilities, truth = self.values(outputs), np.eye(len(self.names))[labels]
        return float(-(truth * np.log(probabilities + 1e-300)).sum()), probabilities - truth

    def calibrate(self, outputs: Floats, labels: Labels, *, linear: bool) -> Calibration:
        return (calibrate_logits if linear else threshold_probabilities)(outputs, labels)

    def group_values(self, groups: Texts, labels: Labels, others: Texts) -> Floats:
        """Return each group's class frequencies, shrunk towards the overall ones."""
        truth = np.eye(len(self.names))[labels]
        counts = (others[:, None] == groups) @ truth + truth.mean(0)
        return np.asarray(counts / counts.sum(1, keepdims=True))

    def values(self, outputs: Floats) -> Floats:
        odds = np.exp(outputs - outputs.max(1, keepdims=True))
        return np.asarray(odds / odds.sum(1, keepdims=True))

    def outputs_of(self, values: Floats) -> Floats:
        logits = np.log(values.clip(min=1e-30))
        return np.asarray(logits - logits.mean(1, keepdims=True))

    def decide(self, values: Sequence[float] | Floats, thresholds: Sequence[float]) -> str:
        return self.names[int(class_figures.predicted(np.array(values), np.array(thresholds)))]

    def columns(self, values: Sequence[float], decision: str) -> dict[str, Any]:
        probabilities = {f"p_{name}": p for name, p in zip_longest(self.names, values)}
        return {"prediction": decision, **probabilities}

    def explained_output(self, decision: str) -> str:
        """Return the positive one of two classes, or else the predicted one."""
        is_withheld = decision == no_call(self.names)
        return self.names[-1] if len(self.names) == 2 or is_withheld else decision

    @property
    def figure_titles(self) -> Mapping[str, str]:
        return _TITLES

    @property
    def figures_of_ranking(self) -> Collection[str]:
        return ("auc",)

    @property
    def chance(self) -> float:
        return 0.5

    @property
    def unit(self) -> str:
        return "slides"

    def units(self, scored: Scored) -> Scored:
        return scored

    def figures(self, scored: Scored, weights: Floats) -> dict[str, Floats]:
        return class_figures.figures(scored, weights)

    def interval(self, name: str, values: Floats, scored: Scored, *, averaged: bool) -> Interval:
        return class_figures.interval(name, values, scored, averaged=averaged)

    def warnings(self, scored: Scored, figures: Figures) -> list[WarningRecord]:
        found = chance_warnings(self, figures)
        if len(set(scored.labels)) < 2:
            message = "The scored slides are all of one class, so there is no AUC."
            found.append(warning(WarningKind.FEW_PATIENTS, message))
        counts = Counter(c for _, c in set(zip(scored.groups, scored.labels, strict=True)))
        few = [
            f"{counts[c]} for {n}" for c, n in enumerate(self.names) if counts[c] < _FEW_PATIENTS
        ]
        if few:
            message = f"There are few patients ({', '.join(few)}), so the metrics are imprecise."
            found.append(warning(WarningKind.FEW_PATIENTS, message))
        return found

    def summary(self, scored: Scored, figures: Figures) -> str:
        balanced = figures["balanced_accuracy"]
        sensitivity, specificity = figures["sensitivity"], figures["specificity"]
        if not scored.called.any():
            return ""
        if not (balanced and sensitivity and specificity):
            correct = class_figures.predicted(scored.values, scored.thresholds) == scored.labels
            return f"Accuracy is {correct[scored.called].mean():.0%}."
        if len(self.names) > 2:
            return f"Balanced accuracy is {balanced.value:.0%}."
        return (
            f"With {self.names[1]} as the positive class, sensitivity is "
            f"{sensitivity.value:.0%} and specificity {specificity.value:.0%}."
        )

    def how_figures_are_computed(self, scored: Scored) -> str:
        if scored.overlapping:
            return "The folds' test sets overlap, so each metric is the mean of the folds' own."
        if len(set(scored.folds)) < 2:
            return "The AUC is computed from the probabilities of all scored slides together."
        return (
            "The AUC pools the test slides of all folds. Each fold's probabilities reflect the "
            "class balance of its own validation cases, which would bias a pooled ranking, so they "
            "are first rescaled to the folds' mean class balance."
        )

    def how_it_is_trained(self) -> str:
        return (
            "The loss was class-balanced. A scale and a shift of the logits were fitted on the "
            "validation cases by Platt's method."
        )


@dataclass(frozen=True)
class OneAgainstRest(Classes):
    """Classes whose figures are those of one of them."""

    index: int

    def figures(self, scored: Scored, weights: Floats) -> dict[str, Floats]:
        return class_figures.figures(scored, weights, only=self.index)

    def interval(self, name: str, values: Floats, scored: Scored, *, averaged: bool) -> Interval:
        return class_figures.interval(name, values, scored, averaged=averaged, only=self.index)
