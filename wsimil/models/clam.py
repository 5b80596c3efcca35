"""CLAM-SB (Lu et al., arXiv 2004.09666), written from the paper."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from wsimil.models.bag_model import BagModel, BagOutputs, Chunks
from wsimil.models.layers import Head, Trunk
from wsimil.models.network import Network
from wsimil.models.pooling import AttentionPooling

_CLUSTERED = 8
_INSTANCE_WEIGHT = 0.3 / 0.7
"""The paper weighs the bag's loss by 0.7, and the instances' by 0.3."""


class ClamSB(Network):
    """Gated attention, with a loss on the instances that it ranks highest and lowest.

    The label's own classifier must tell the 8 most attended instances from the 8 least, under a
    smooth SVM loss. With more than two classes, the other classifiers must also reject the 8 most
    attended. A value or a risk has no such loss.
    """

    short_lists = False

    def __init__(
        self,
        features: int,
        classes: int = 2,
        *,
        widths: Sequence[int] = (512,),
        dropout: float = 0.25,
        attention_width: int = 256,
    ) -> None:
        pooling = AttentionPooling(widths[-1], attention_width, gated=True)
        super().__init__(Trunk(features, widths), [pooling], [Head(widths[-1], classes)], dropout)
        self._scores = pooling.scores
        self.clusters = nn.Linear(widths[-1], classes) if classes > 1 else None

    def run(self, x: Tensor, mask: Tensor | None = None) -> BagOutputs:
        instances = self.instances(x, mask)
        outputs = self.classify(self.summarise(instances, mask))
        if not self.training or self.clusters is None:
            return BagOutputs(outputs=outputs)
        losses = _INSTANCE_WEIGHT * self._instance_loss(instances[0], mask)
        return BagOutputs(outputs=outputs, loss_by_class=losses)

    def run_chunks(self, chunks: Chunks) -> BagOutputs:
        """In training the bag is loaded whole, since the instance loss ranks all of it."""
        return BagModel.run_chunks(self, chunks) if self.training else super().run_chunks(chunks)

    def _instance_loss(self, h: Tensor, mask: Tensor | None) -> Tensor:
        assert self.clusters
        scores = self._scores(h)[..., 0].detach()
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
        if (classes := own.shape[1]) == 2:
            return own
        rejected = svm(-top)
        return (own + rejected.sum(1, keepdim=True) - rejected) / classes
