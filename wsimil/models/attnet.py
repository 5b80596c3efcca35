"""Attention-based MIL (Ilse, Tomczak and Welling, arXiv 1802.04712)."""

from collections.abc import Sequence
from typing import ClassVar

from wsimil.models.layers import Head, Trunk
from wsimil.models.network import Network
from wsimil.models.pooling import AttentionPooling


class AttNet(Network):
    """logits = head(aᵀH), (B, C), with H = f(X), (B, K, width), and a = softmax_k(tanh(H V) w)."""

    _gated: ClassVar[bool] = False

    def __init__(
        self,
        features: int,
        classes: int = 2,
        *,
        widths: Sequence[int] = (256, 128, 64),
        dropout: float = 0.5,
        attention_width: int = 64,
    ) -> None:
        pooling = AttentionPooling(widths[-1], attention_width, gated=self._gated)
        super().__init__(Trunk(features, widths), [pooling], [Head(widths[-1], classes)], dropout)


class GatedAttNet(AttNet):
    """AttNet with a = softmax_k((tanh(H V) ⊙ sigmoid(H U)) w)."""

    _gated = True
