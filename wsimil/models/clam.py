"""CLAM-SB (Lu et al., arXiv 2004.09666), written from the paper."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from wsimil.models.bag_model import BagModel, BagOutputs, Chunks
from wsimil.models.layers import Dropout, Head, Trunk
from wsimil.models.network import Network
from wsimil.models.pooling import AttentionPooling

_CLUSTERED = 8
_INSTANCE_WEIGHT = 0.3 / 0.7
"""The paper weighs the bag's loss by 0.7, and the instances' by 0.3."""


class _Attention(AttentionPooling):
    """Gated attention with biases, and with dropout in both branches."""

    def __init__(self, features: int, width: int, dropout: float) -> None:
        super().__init__(features, width, gated=True, bias=True)
        self.dropout = Dropout(dropout)
        self.register_load_state_dict_pre_hook(_add_zero_biases)  # type: ignore[no-untyped-call]

    def scores(self, h: Tensor) -> Tensor:
        assert self.u
        hidden = self.dropout(self.v(h).tanh()) * self.dropout(self.u(h).sigmoid())
        scores: Tensor = self.w(hidden)
        return scores


def _add_zero_biases(module: nn.Module, saved: dict[str, Tensor], prefix: str, *_: object) -> None:
    """Upgrade weights that were saved before the attention had biases."""
    biases = {prefix + key: value for key, value in module.state_dict().items() if "bias" in key}
    if saved.keys().isdisjoint(biases):
        saved.update({key: torch.zeros_like(value) for key, value in biases.items()})


class ClamSB(Network):
    """Gated attention, with a loss on the instances that it ranks highest and lowest.

    The label's own classifier must tell the 8 most attended instances from the 8 least, under a
    smooth SVM loss. With `subtyping`, which is the default for more than two classes, the other
    classifiers must also reject the 8 most attended. A value or a risk has no such loss.
    """

    chunkable = False

    def __init__(
        self,
        features: int,
        classes: int = 2,
        *,
        widths: Sequence[int] = (512,),
        dropout: float = 0.25,
        attention_width: int = 256,
        subtyping: bool | None = None,
    ) -> None:
        pooling = _Attention(widths[-1], attention_width, dropout)
        super().__init__(Trunk(features, widths), [pooling], [Head(widths[-1], classes)], dropout)
        self._subtyping = classes > 2 if subtyping is None else subtyping
        self.clusters = nn.Linear(widths[-1], classes) if classes > 1 else None

    def run(self, x: Tensor, mask: Tensor | None = None) -> BagOutputs:
        (h,), (pooling,) = self.instances(x, mask), self.poolings
        assert isinstance(pooling, _Attention)
        scores = pooling.scores(h)  # once, so that the pooling and the ranking share their dropout
        outputs = self.classify([pooling.summarise_scored(h, scores, mask)])
        if not self.training or self.clusters is None:
            return BagOutputs(outputs=outputs)
        losses = _INSTANCE_WEIGHT * self._instance_loss(h, scores[..., 0].detach(), mask)
        return BagOutputs(outputs=outputs, loss_by_class=losses)

    def run_chunks(self, chunks: Chunks) -> BagOutputs:
        """In training the bag is loaded whole, since the instance loss ranks all of it."""
        return BagModel.run_chunks(self, chunks) if self.training else super().run_chunks(chunks)

    def _instance_loss(self, h: Tensor, scores: Tensor, mask: Tensor | None) -> Tensor:
        real = torch.ones_like(scores, dtype=torch.bool) if mask is None else mask.bool()
        count = min(_CLUSTERED, h.shape[1])
        # In a small bag, the two ends must not overlap.
        used = torch.arange(count, device=h.device) < (real.sum(1, keepdim=True) // 2).clamp(min=1)
        shares = (used / used.sum(1, keepdim=True))[..., None]

        def margins(sign: int) -> Tensor:
            rows = (sign * scores).where(real, -torch.inf).topk(count).indices
            assert self.clusters
            return self.clusters.forward(h.take_along_dim(rows[..., None], 1))

        def svm(margin: Tensor) -> Tensor:
            return (shares * nn.functional.softplus(1 - margin)).sum(1)

        top, bottom = margins(1), margins(-1)
        own = (svm(top) + svm(-bottom)) / 2
        if not self._subtyping:
            return own
        rejected = svm(-top)
        return (own + rejected.sum(1, keepdim=True) - rejected) / own.shape[1]
