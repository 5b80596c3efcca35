"""What training, prediction and heatmaps need from any multiple-instance model."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import ClassVar

import torch
from torch import Tensor, nn

from wsimil.models.batch import BagBatch, Loaded

Chunks = Sequence[Callable[[], Tensor]]
"""One bag, as functions that each load some of its rows, (rows, D)."""


@dataclass(frozen=True, kw_only=True)
class BagOutputs:
    """A model's result for B bags."""

    outputs: Tensor
    """(B, heads, C). Most models have one head."""
    extra_loss: Tensor | float = 0.0
    """(B,): the model's own term, which is added to the target's loss."""
    loss_by_class: Tensor | None = None
    """(B, C): a further term, for each class that a bag might be labelled with."""


@dataclass(frozen=True, kw_only=True)
class TileMaps:
    """A model's outputs for one bag of K tiles, and its maps over those tiles."""

    outputs: Tensor
    """(heads, C)"""
    alone: Tensor
    """(K, heads, C): the outputs for a bag of each tile alone."""
    attention: Tensor
    """(K,), summing to 1."""
    evidence: Tensor
    """(K, C): each tile's signed part of the outputs."""
    bias: Tensor
    """(C,). If the model is `additive`, this plus the summed evidence is the heads' mean output."""
    concepts: Tensor | None = None
    """(K, N): further attention maps."""


class BagModel(nn.Module, ABC):
    """A model of bags (B, K, D). `mask`, (B, K), is False where a bag is padded."""

    chunkable: ClassVar[bool] = False
    """Whether a bag can go through in chunks, so that memory does not grow with its size."""
    additive: ClassVar[bool] = False
    """Whether the tiles' evidence adds up to the outputs exactly."""
    linear: bool = True
    """Whether the outputs can be calibrated, and blended with other models', as logits can."""

    @abstractmethod
    def run(self, x: Tensor, mask: Tensor | None = None) -> BagOutputs:
        """Return the outputs for a batch of bags."""

    @abstractmethod
    def tile_maps(self, chunks: Chunks) -> TileMaps:
        """Return the outputs for one bag, and what each tile contributed."""

    def inputs(self, bags: BagBatch) -> Tensor:
        """Return what `run` is given of each tile, (B, K, D). Override it to use coordinates."""
        return bags.features

    def run_batch(self, bags: Loaded) -> BagOutputs:
        """Return the outputs for a batch of bags, or for one bag that comes in chunks."""
        if isinstance(bags, BagBatch):
            return self.run(self.inputs(bags), bags.weights)
        return self.run_chunks([partial(lambda read: self.inputs(read())[0], r) for r in bags])

    def run_chunks(self, chunks: Chunks) -> BagOutputs:
        """Return the outputs for one bag. Unless the model is `chunkable`, it is loaded whole."""
        return self.run(torch.cat([load() for load in chunks])[None])

    def run_subsets(self, chunks: Chunks, subsets: Sequence[Tensor]) -> Tensor:
        """Return the outputs, (subsets, heads, C), for several selections of one bag's rows."""
        bag = torch.cat([load() for load in chunks])
        return torch.cat([self.run(bag[rows][None]).outputs for rows in subsets])

    def forward(self, x: Tensor, mask: Tensor | None = None) -> Tensor:
        """Return the class probabilities, (B, C). A network for one "class" gives its output."""
        outputs = self.run(x, mask).outputs
        return outputs.mean(-2) if outputs.shape[-1] == 1 else self.probabilities(outputs)

    def loss(self, x: Tensor, labels: Tensor, mask: Tensor | None = None) -> Tensor:
        """Return each bag's loss, (B,), for class indices `labels`, (B,)."""
        return self.classification_loss(self.run(x, mask), labels)

    def classification_loss(self, result: BagOutputs, labels: Tensor) -> Tensor:
        """Return each bag's loss, with the model's own terms."""
        loss = self.class_loss(result.outputs, labels) + result.extra_loss
        if result.loss_by_class is None:
            return loss
        return loss + result.loss_by_class.gather(1, labels[:, None])[:, 0]

    def probabilities(self, outputs: Tensor) -> Tensor:
        """Turn outputs into class probabilities, (B, C): the mean over the heads."""
        return outputs.softmax(-1).mean(-2)

    def class_loss(self, outputs: Tensor, labels: Tensor) -> Tensor:
        """Return the cross-entropy of outputs, summed over the heads, (B,)."""
        log_p = outputs.log_softmax(2).sum(1)
        return -log_p.gather(1, labels[:, None])[:, 0]
