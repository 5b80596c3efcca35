"""What regression and survival share: a model with one output, which is read as it is."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, ClassVar, Self

import numpy as np

from wsimil.base.arrays import Floats

if TYPE_CHECKING:
    from torch import Tensor

LEAST_SCALE = 0.02
"""A calibration's scale stays positive, so that it never reverses a ranking."""


class SingleOutput:
    """The parts of a `Target` that do not depend on what the output means."""

    output: ClassVar[str]
    is_ordered: ClassVar[bool] = True

    @classmethod
    def of(cls, classes: Sequence[str]) -> Self:
        return cls()

    @property
    def outputs(self) -> list[str]:
        return [self.output]

    @property
    def readout(self) -> Floats:
        return np.eye(1)

    @property
    def gives_value(self) -> bool:
        return True

    def case_weights(self, labels: "Tensor", among: Sequence[int]) -> "Tensor":
        return labels.new_ones(len(labels))

    def values(self, outputs: Floats) -> Floats:
        return outputs

    def outputs_of(self, values: Floats) -> Floats:
        return values

    def explained_output(self, decision: str) -> str:
        return self.output
