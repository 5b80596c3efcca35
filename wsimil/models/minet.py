"""MI-Net and its two variants (Wang et al., arXiv 1610.02501)."""

from collections.abc import Sequence

import torch
from torch import Tensor

from wsimil.models.layers import Head, Trunk
from wsimil.models.network import Network
from wsimil.models.pooling import Summary, fixed_pooling


class MINet(Network):
    """logits = head(pool(f(X))): features (B, K, D) are pooled, then classified, (B, C)."""

    def __init__(
        self,
        features: int,
        classes: int = 2,
        *,
        widths: Sequence[int] = (256, 128, 64),
        dropout: float = 0.5,
        pooling: str = "max",
        r: float = 1.0,
    ) -> None:
        head = Head(widths[-1], classes)
        super().__init__(Trunk(features, widths), [fixed_pooling(pooling, r)], [head], dropout)


class DeepSupervisionMINet(Network):
    """p = mean_l softmax(head_l(pool(xˡ))): every layer xˡ, (B, K, width), has its own head.

    The heads' losses are summed. Dropout acts on the side branches, not on the trunk.
    """

    def __init__(
        self,
        features: int,
        classes: int = 2,
        *,
        widths: Sequence[int] = (256, 128, 64),
        dropout: float = 0.5,
        pooling: str = "max",
        r: float = 1.0,
    ) -> None:
        poolings = [fixed_pooling(pooling, r) for _ in widths]
        heads = [Head(width, classes) for width in widths]
        super().__init__(Trunk(features, widths), poolings, heads, dropout)


class ResidualMINet(Network):
    """X¹ = pool(x¹), Xˡ = pool(xˡ) + Xˡ⁻¹, (B, width), and one head on the last.

    Dropout acts on the side branches, not on the trunk.
    """

    def __init__(
        self,
        features: int,
        classes: int = 2,
        *,
        widths: Sequence[int] = (128, 128, 128),
        dropout: float = 0.5,
        pooling: str = "max",
        r: float = 1.0,
    ) -> None:
        if len(set(widths)) > 1:
            raise ValueError(f"widths must be equal to be added up; got {list(widths)}")
        poolings = [fixed_pooling(pooling, r) for _ in widths]
        super().__init__(Trunk(features, widths), poolings, [Head(widths[0], classes)], dropout)

    def classify(self, bags: list[Summary]) -> Tensor:
        pooled = [pool.finish(bag) for pool, bag in zip(self.poolings, bags, strict=True)]
        logits: Tensor = self.heads[0](torch.stack(pooled).sum(0))
        return logits[:, None]

    def evidence(self, parts: list[Tensor]) -> Tensor:
        return self.heads[0].evidence(torch.stack(parts).sum(0))
