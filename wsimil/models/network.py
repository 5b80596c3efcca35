"""What every network shares: embed each instance, pool, classify."""

from collections.abc import Callable, Sequence
from functools import reduce
from typing import ClassVar, NamedTuple

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from wsimil.models.layers import Head, Trunk, widened
from wsimil.models.pooling import Pooling, Summary, zero_padded

Chunks = Sequence[Callable[[], Tensor]]
"""One bag, as functions that each load some of its rows, (rows, D)."""


class Attribution(NamedTuple):
    """The part that some instances play in their bag."""

    attention: Tensor
    """(B, K)"""
    evidence: Tensor
    """(B, K, C)"""


class Network(nn.Module):
    """A multiple-instance network: bags (B, K, D) in, class probabilities (B, C) out.

    `mask`, (B, K), is False where a bag is padded. Train with `loss`. As it stands, this class
    pools the last layers of its trunk, one pooling and one linear head for each.
    """

    linear: ClassVar[bool] = True
    """Whether `classify` gives logits, which can be calibrated and blended with other networks."""

    def __init__(
        self, trunk: Trunk, poolings: Sequence[Pooling], heads: Sequence[nn.Module], dropout: float
    ) -> None:
        super().__init__()
        self.trunk = trunk
        self.dropout = nn.Dropout(dropout)
        # ModuleList registers the weights; the plain lists keep the types.
        self.pools, self.classifiers = nn.ModuleList(poolings), nn.ModuleList(heads)
        self.poolings = list(poolings)
        self.heads = [head for head in heads if isinstance(head, Head)]

    def forward(self, x: Tensor, mask: Tensor | None = None) -> Tensor:
        return self.probabilities(self.classify(self.summarise(self.instances(x, mask), mask)))

    def loss(self, x: Tensor, labels: Tensor, mask: Tensor | None = None) -> Tensor:
        """Return each bag's loss, (B,), for class indices `labels`, (B,)."""
        return self.bag_loss(self.summarise(self.instances(x, mask), mask), labels)

    def instances(self, x: Tensor, mask: Tensor | None = None) -> list[Tensor]:
        """Return what each pooling is given, (B, K, width)."""
        layers = self.trunk(zero_padded(x, mask))
        return [self.dropout(widened(h)) for h in layers[-len(self.poolings) :]]

    def summarise(self, instances: list[Tensor], mask: Tensor | None = None) -> list[Summary]:
        """Pool instances."""
        return [pool.summarise(h, mask) for pool, h in zip(self.poolings, instances, strict=True)]

    def summarise_chunks(self, chunks: Chunks) -> list[Summary]:
        """Pool one bag of any size, with the result and the gradients of pooling it at once.

        One chunk is in memory at a time: the backward pass loads and computes each again.
        """

        def summarise(load: Callable[[], Tensor]) -> list[Summary]:
            return self.summarise(self.instances(load()[None]))

        if len(chunks) == 1:
            return summarise(chunks[0])
        # checkpoint replays dropout only on the devices of the tensors that it is handed. Its first
        # call imports torch's compiler, which takes seconds, so prediction goes without it.
        anchor = next(self.parameters())
        parts = (
            checkpoint(lambda load, _: summarise(load), chunk, anchor, use_reentrant=False)
            if torch.is_grad_enabled()
            else summarise(chunk)
            for chunk in chunks
        )
        # Merged as they come: each small tensor that is kept can pin a freed chunk in the heap.
        return reduce(self._merged, parts)

    def _merged(self, first: list[Summary], second: list[Summary]) -> list[Summary]:
        return [pool.merge(a, b) for pool, a, b in zip(self.poolings, first, second, strict=True)]

    def classify(self, bags: list[Summary]) -> Tensor:
        """Return each head's logits, (B, heads, C)."""
        parts = zip(self.heads, self.poolings, bags, strict=True)
        return torch.stack([head(pool.finish(bag)) for head, pool, bag in parts], 1)

    def probabilities(self, outputs: Tensor) -> Tensor:
        """Turn the result of `classify` into probabilities, (B, C): the mean over the heads."""
        return outputs.softmax(-1).mean(-2)

    def bag_loss(self, bags: list[Summary], labels: Tensor) -> Tensor:
        """Return the cross-entropy of pooled bags, summed over the heads, (B,)."""
        log_p = self.classify(bags).log_softmax(2).sum(1)
        return -log_p.gather(1, labels[:, None])[:, 0]

    def attribute(self, instances: list[Tensor], bags: list[Summary]) -> Attribution:
        """Return the attention and evidence of instances of `bags`, averaged over the poolings."""
        found = [
            pool.attribute(h, bag)
            for pool, h, bag in zip(self.poolings, instances, bags, strict=True)
        ]
        attention = torch.stack([attention for attention, _ in found]).mean(0)
        return Attribution(attention, self.evidence([parts for _, parts in found]))

    def evidence(self, parts: list[Tensor]) -> Tensor:
        """Turn instances' parts of the pooled vectors into their parts of the mean logit."""
        each = [head.evidence(part) for head, part in zip(self.heads, parts, strict=True)]
        return torch.stack(each).mean(0)

    def bias(self) -> Tensor:
        """Return what is added to a bag's summed evidence to give its logit, (C,)."""
        return torch.stack([head.bias() for head in self.heads]).mean(0)

    def concepts(self, instances: list[Tensor], bags: list[Summary]) -> Tensor | None:
        """Return one attention map for each concept, (B, K, N), if the network has concepts."""
        return None
