"""GAttNet (Zhao, Yuan, Hao and Wen, doi 10.1007/s00530-022-00992-w)."""

from collections.abc import Sequence

from torch import Tensor

from wsimil.models.layers import Head, Trunk
from wsimil.models.network import Network
from wsimil.models.pooling import Inst2BagPooling, Summary


class GAttNet(Network):
    """logits = head(Inst2BagPooling(f(X))), from (B, K, D) to (B, C).

    The loss is the cross-entropy plus λ (`similarity`) times the mean cosine between the N
    concept vectors, which pushes the concepts apart.
    """

    def __init__(
        self,
        features: int,
        classes: int = 2,
        *,
        widths: Sequence[int] = (256, 128, 64),
        dropout: float = 0.5,
        concepts: int = 4,
        similarity: float = 0.1,
        phi: bool = True,
    ) -> None:
        pooling = Inst2BagPooling(widths[-1], concepts, phi=phi)
        super().__init__(Trunk(features, widths), [pooling], [Head(widths[-1], classes)], dropout)
        self.similarity = similarity
        self._cosine = pooling.similarity

    def extra_loss(self, bags: list[Summary]) -> Tensor:
        return self.similarity * self._cosine(bags[0])

    def concepts(self, instances: list[Tensor], bags: list[Summary]) -> Tensor:
        return self.poolings[0].shares(instances[0], bags[0])
