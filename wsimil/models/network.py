"""What every network shares: embed each instance, pool, classify."""

from collections.abc import Callable, Sequence
from functools import reduce
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from wsimil.models.bag_model import BagModel, BagOutputs, Chunks, TileMaps
from wsimil.models.layers import Dropout, Head, Trunk, widened
from wsimil.models.pooling import Pooling, Summary, zero_padded


class Attribution(NamedTuple):
    """The part that some instances play in their bag."""

    attention: Tensor
    """(B, K)"""
    evidence: Tensor
    """(B, K, C)"""


class Network(BagModel):
    """A multiple-instance network: bags (B, K, D) in, class probabilities (B, C) out.

    `mask`, (B, K), is False where a bag is padded; or it says how many times each instance counts.
    Train with `loss`. By default, this class pools the last layers of its trunk, one pooling and
    one linear head for each.
    """

    chunkable = True
    additive = True

    def __init__(
        self, trunk: Trunk, poolings: Sequence[Pooling], heads: Sequence[nn.Module], dropout: float
    ) -> None:
        super().__init__()
        self.trunk = trunk
        self.dropout = Dropout(dropout)
        # ModuleList registers the weights; the plain lists keep the types.
        self.pools, self.classifiers = nn.ModuleList(poolings), nn.ModuleList(heads)
        self.poolings = list(poolings)
        self.heads = [head for head in heads if isinstance(head, Head)]

    def run(self, x: Tensor, mask: Tensor | None = None) -> BagOutputs:
        return self._outputs(self.summarise(self.instances(x, mask), mask))

    def run_chunks(self, chunks: Chunks) -> BagOutputs:
        return self._outputs(self.summarise_chunks(chunks))

    def _outputs(self, bags: list[Summary]) -> BagOutputs:
        return BagOutputs(outputs=self.classify(bags), extra_loss=self.extra_loss(bags))

    def run_subsets(self, chunks: Chunks, subsets: Sequence[Tensor]) -> Tensor:
        """Embed each tile once, and pool each subset of them."""
        embedded = [self.instances(load()[None]) for load in chunks]
        instances = [torch.cat(layer, 1) for layer in zip(*embedded, strict=True)]
        pooled = (self.summarise([h[:, rows] for h in instances]) for rows in subsets)
        return torch.cat([self.classify(bags) for bags in pooled])

    def tile_maps(self, chunks: Chunks) -> TileMaps:
        # A tile's share is known only once the whole bag is pooled, so a large bag is read twice.
        cached = self.instances(chunks[0]()[None]) if len(chunks) == 1 else None
        bags = self.summarise(cached) if cached else self.summarise_chunks(chunks)
        size = int(bags[0].size)
        maps: list[Tensor] = []
        start = 0
        for load in chunks:
            instances = cached or self.instances(load()[None])
            alone = self.classify(self.summarise([h.transpose(0, 1) for h in instances]))
            attributed = [*self.attribute(instances, bags), self.concepts(instances, bags)]
            parts = [alone, *(part[0] for part in attributed if part is not None)]
            # Filled in place: a list of the chunks' results can pin gigabytes of freed heap.
            maps = maps or [part.new_empty(size, *part.shape[1:]) for part in parts]
            for whole, part in zip(maps, parts, strict=True):
                whole[start : start + len(part)] = part
            start += len(alone)
        alone, attention, evidence, *concepts = maps
        return TileMaps(
            outputs=self.classify(bags)[0],
            alone=alone,
            attention=attention,
            evidence=evidence,
            bias=self.bias(),
            concepts=concepts[0] if concepts else None,
        )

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

    def extra_loss(self, bags: list[Summary]) -> Tensor | float:
        """Return the network's own term of the loss for pooled bags, (B,)."""
        return 0.0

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

    def relevance(self, x: Tensor) -> Tensor:
        """Rank the instances of bags (B, K, D) by how much the poolings depend on them, (B, K)."""
        pairs = zip(self.poolings, self.instances(x), strict=True)
        return torch.stack([pool.relevance(h) for pool, h in pairs]).amax(0)

    def bias(self) -> Tensor:
        """Return what is added to a bag's summed evidence to give its logit, (C,)."""
        return torch.stack([head.bias() for head in self.heads]).mean(0)

    def concepts(self, instances: list[Tensor], bags: list[Summary]) -> Tensor | None:
        """Return one attention map for each concept, (B, K, N), if the network has concepts."""
        return None
