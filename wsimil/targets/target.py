"""The interface between a kind of label and the rest of wsimil."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol

from wsimil.arrays import Floats
from wsimil.targets.scored import Figures, Labels, Scored
from wsimil.warning import WarningRecord

if TYPE_CHECKING:
    from torch import Tensor

    from wsimil.models.bag_model import BagModel

Label = Any
"""A case's label as numbers, in the form that its target chooses. For classes it is an index."""


@dataclass(frozen=True, kw_only=True)
class Calibration:
    """Calibrated outputs are `scale × outputs + shift`."""

    scale: float
    shift: list[float]
    thresholds: list[float]
    """What `Target.decide` compares a prediction with."""
    losses: Floats | None
    """Each validation case's loss after calibration, if the outputs could be calibrated."""


class Target(Protocol):
    """What is predicted, and all that depends on it.

    A model gives `outputs`, which become `values` for people to read: for classes, these are
    logits and probabilities. A `decision` is the word in the column `prediction`.
    """

    # Labels and folds

    @property
    def outputs(self) -> list[str]:
        """The name of each of a model's outputs, as in the column `evidence_<name>`."""

    @property
    def strata(self) -> list[str]:
        """The names of the groups by which the folds are stratified."""

    def describe(self) -> str:
        """Return what the log should say of this target, besides the size of each stratum."""

    def read_label(self, text: str) -> Label:
        """Return the label in a table's cell. Raises `ValueError` if it is not one."""

    def label_text(self, label: Label) -> str:
        """Return a label as it is written in tables."""

    def stratum(self, label: Label) -> int:
        """Return the index of a label's group in `strata`."""

    # Training

    def case_weights(self, labels: "Tensor", among: Sequence[int]) -> "Tensor":
        """Return every case's weight in the loss, for training on the cases `among`."""

    def loss(self, model: "BagModel", outputs: "Tensor", labels: "Tensor") -> "Tensor":
        """Return each bag's training loss, (B,), from outputs (B, heads, C)."""

    def validation_loss(self, model: "BagModel", outputs: "Tensor", labels: "Tensor") -> "Tensor":
        """Return each bag's loss for early stopping, (B,)."""

    def calibrate(self, outputs: Floats, labels: Labels, *, linear: bool) -> Calibration:
        """Fit the calibration and thresholds to validation cases. See `BagModel.linear`."""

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

    def figures(self, scored: Scored, weights: Floats) -> dict[str, Floats]:
        """Return each figure for each row of case weights, or NaN where it is undefined."""

    def warnings(self, scored: Scored, figures: Figures) -> list[WarningRecord]:
        """Return the warnings that these predictions and their figures call for."""

    def summary(self, scored: Scored, figures: Figures) -> str:
        """Return the end of the sentence that begins 'On 100 slides, the model'."""

    def how_figures_are_computed(self, scored: Scored) -> str:
        """Explain the headline figure for a report."""
