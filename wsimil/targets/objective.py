"""What a network's outputs mean, and how they are trained."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol

from wsimil.base.arrays import Floats
from wsimil.targets.scored import Labels

if TYPE_CHECKING:
    from torch import Tensor

    from wsimil.models.bag_model import BagModel, BagOutputs


@dataclass(frozen=True, kw_only=True)
class Calibration:
    """Calibrated outputs are `scale × outputs + shift`."""

    scale: float
    shift: list[float]
    priors: list[float]
    """The prediction for a case of which nothing is known. It is the default threshold."""
    losses: Floats | None
    """Each validation case's loss after calibration, if the outputs could be calibrated."""


class Objective(Protocol):
    """A task's outputs, with their loss, link and calibration.

    A network gives raw outputs, and `readout` turns them into the task's `outputs`. Calibrated and
    linked, these are `values` for people to read: for classes, logits become probabilities.
    """

    @property
    def outputs(self) -> list[str]:
        """The name of each of a model's outputs, as in the column `evidence_<name>`."""

    @property
    def strata(self) -> list[str]:
        """The names of the groups by which the folds are stratified."""

    def stratify(self, labels: Labels) -> list[int]:
        """Return each label's index in `strata`. It may depend on the other labels."""

    @property
    def readout(self) -> Floats:
        """(raw outputs, outputs). Several raw outputs are defined only up to a constant."""

    @property
    def gives_value(self) -> bool:
        """Whether the link is the identity. Otherwise it is the softmax."""

    def values(self, outputs: Floats) -> Floats:
        """Turn calibrated outputs, (N, C), into values."""

    def outputs_of(self, values: Floats) -> Floats:
        """Turn values back into outputs."""

    def training_labels(self, labels: Labels, among: Sequence[int]) -> Labels:
        """Put all labels on the scale of the loss, which is fitted to the cases `among` alone."""

    def case_weights(self, labels: "Tensor", among: Sequence[int]) -> "Tensor":
        """Return every case's weight in the loss, for training on the cases `among`."""

    def loss(self, model: "BagModel", result: "BagOutputs", labels: "Tensor") -> "Tensor":
        """Return each bag's training loss, (B,)."""

    def validation_loss(self, model: "BagModel", outputs: "Tensor", labels: "Tensor") -> "Tensor":
        """Return each bag's loss for early stopping, (B,), from outputs (B, heads, C)."""

    def linear_loss(self, outputs: Floats, labels: Labels) -> tuple[float, Floats]:
        """Return the summed loss of raw outputs for `training_labels`, and its gradient."""

    def calibrate(self, outputs: Floats, labels: Labels, *, linear: bool) -> Calibration:
        """Fit the calibration to validation cases. See `BagModel.linear`."""

    def how_it_is_trained(self) -> str:
        """Describe the loss and the calibration for a manuscript."""
