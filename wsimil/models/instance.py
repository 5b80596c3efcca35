"""mi-Net (Wang et al., arXiv 1610.02501)."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from wsimil.models.layers import Head, Trunk
from wsimil.models.network import Network
from wsimil.models.pooling import Summary, fixed_pooling

_TINY = 1e-7


class InstanceNet(Network):
    """p = pool(sigmoid(f(X) w + b)): a probability for each instance, (B, K, 1), then pooled.

    With more than two classes, each has its own sigmoid and its own binary loss, and the pooled
    probabilities are renormalised. Evidence adds up to the pooled probability, not to a logit.
    For a value or a risk, the instances' outputs are pooled without a sigmoid.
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
        scorer = Head(widths[-1], classes).linear
        super().__init__(Trunk(features, widths), [fixed_pooling(pooling, r)], [scorer], dropout)
        self.binary, self.linear = classes == 2, classes == 1

    def instances(self, x: Tensor, mask: Tensor | None = None) -> list[Tensor]:
        scores = self.classifiers[0](super().instances(x, mask)[0])
        return [scores if self.linear else scores.sigmoid()]

    def relevance(self, x: Tensor) -> Tensor:
        if not self.linear:
            return super().relevance(x)
        return self.instances(x)[0][..., 0]  # a pooling's own rule needs values above zero

    def classify(self, bags: list[Summary]) -> Tensor:
        """Return the pooled probabilities, (B, 1, C)."""
        return self.evidence([self.poolings[0].finish(bags[0])[:, None]]) + self.bias()

    def probabilities(self, outputs: Tensor) -> Tensor:
        if self.linear:
            return super().probabilities(outputs)
        p = outputs[..., 0, :].clamp(min=_TINY)
        return p / p.sum(-1, keepdim=True)

    def class_loss(self, outputs: Tensor, labels: Tensor) -> Tensor:
        # Rescaled rather than clamped, so that a confident mistake keeps a gradient.
        pooled = outputs[:, 0, 1:] if self.binary else outputs[:, 0]
        p = pooled.clamp(0, 1) * (1 - 2 * _TINY) + _TINY
        truth = labels[:, None] if self.binary else nn.functional.one_hot(labels, p.shape[1])
        return nn.functional.binary_cross_entropy(p, truth.to(p.dtype), reduction="none").sum(1)

    def evidence(self, parts: list[Tensor]) -> Tensor:
        return torch.cat([-parts[0], parts[0]], -1) if self.binary else parts[0]

    def bias(self) -> Tensor:
        like = self.classifiers[0].get_parameter("bias")
        if self.binary:  # (1, 0), without a copy from the host, for which a GPU would wait
            return torch.cat([like.new_ones(1), like.new_zeros(1)])
        return like.new_zeros(like.shape[-1])
