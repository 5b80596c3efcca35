"""A linear model of a bag's mean feature, for a signal that is weak and spread over all tiles."""

from torch import Tensor

from wsimil.models.layers import Head, Trunk, widened
from wsimil.models.network import Network
from wsimil.models.pooling import MeanPooling, zero_padded


class MeanLinear(Network):
    """outputs = head(mean_k x_k). It is fitted as a ridge model, and not by gradient steps."""

    def __init__(self, features: int, classes: int = 2) -> None:
        super().__init__(Trunk(features, ()), [MeanPooling()], [Head(features, classes)], 0)

    def instances(self, x: Tensor, mask: Tensor | None = None) -> list[Tensor]:
        return [widened(zero_padded(x, mask))]
