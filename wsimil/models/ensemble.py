"""Several networks as one model, and what a model says about each tile."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from wsimil.models.bag_model import BagModel, Chunks

_CHUNK_ROWS = 8192
_CACHED_ROWS = 2048
"""If a bag must be cut at all, a CPU is quicker with chunks that stay in its cache."""


class Explanation(NamedTuple):
    """One bag of K tiles, with C classes. `bias + evidence.sum(0)` equals `logit`."""

    probabilities: Tensor
    """(C,). For a model of one output, its value or risk."""
    logit: Tensor
    """(C,). For deep supervision the heads' mean logit; for mi-Net the pooled probability."""
    bias: Tensor
    """(C,)"""
    attention: Tensor
    """(K,): each tile's share of the pooled bag."""
    score: Tensor
    """(K, C): the probabilities for a bag of that tile alone. For a value or a risk, it is that
    bag's output squeezed between 0 and 1, where 0.5 is about the training cases' average."""
    evidence: Tensor
    """(K, C): each tile's signed part of the logit."""
    concepts: Tensor | None
    """(K, N): the concept maps of the first member that has any. Members' concepts don't align."""


@dataclass(frozen=True)
class Member:
    """A network in evaluation mode that is given `(x - mean) / std`.

    Its logits are calibrated as `scale * logits + shift`.
    """

    network: BagModel
    mean: Tensor | float = 0.0
    std: Tensor | float = 1.0
    weight: float = 1.0
    scale: float = 1.0
    shift: Tensor | float = 0.0

    def standardised(self, bag: Tensor | Chunks) -> Chunks:
        """Return the bag as this member's network takes it."""
        like = next(self.network.parameters())

        def load(index: int) -> Tensor:
            piece = pieces[index]
            piece = piece if isinstance(piece, Tensor) else piece()
            return piece.to(like, copy=True).sub_(self.mean).div_(self.std)

        cached = like.device.type == "cpu" and len(bag) > _CHUNK_ROWS
        rows = min(_CACHED_ROWS, _CHUNK_ROWS) if cached else _CHUNK_ROWS
        pieces = bag.split(rows) if isinstance(bag, Tensor) else bag
        return [partial(load, index) for index in range(len(pieces))]

    @torch.inference_mode()
    def outputs(self, bag: Tensor | Chunks) -> Tensor:
        """Return the network's outputs for a bag, (1, heads, C), before calibration."""
        return self.network.run_chunks(self.standardised(bag)).outputs


class Ensemble:
    """The weighted mean of its members' logits.

    A bag is a (K, D) tensor, or functions that each load some of its rows. `tick` is called after
    each member.
    """

    def __init__(self, members: Sequence[Member]) -> None:
        if len({member.network.linear for member in members}) != 1:
            raise ValueError("an ensemble needs members, and mi-Net blends only with itself")
        self.members = list(members)
        total = sum(member.weight for member in members)
        self._weights = [member.weight / total for member in members]
        self._probabilities = members[0].network.probabilities

    @torch.inference_mode()
    def predict(self, bag: Tensor | Chunks, tick: Callable[[], None] = lambda: None) -> Tensor:
        """Return the class probabilities, (C,)."""
        total = torch.zeros(())
        for member, weight in zip(self.members, self._weights, strict=True):
            total = total + weight * (member.scale * member.outputs(bag) + member.shift)
            tick()
        return self._probabilities(total)[0]

    @torch.inference_mode()
    def explain(self, bag: Tensor | Chunks, tick: Callable[[], None] = lambda: None) -> Explanation:
        """Return the prediction, and the part that every tile plays in it."""
        outputs = alone = attention = evidence = bias = torch.zeros(())
        concepts = None
        for member, weight in zip(self.members, self._weights, strict=True):
            maps = member.network.tile_maps(member.standardised(bag))
            outputs = outputs + weight * (member.scale * maps.outputs + member.shift)
            single = maps.alone.shape[-1] == 1
            alone = alone + weight * (
                maps.alone if single else member.scale * maps.alone + member.shift
            )
            bias = bias + weight * (member.scale * maps.bias + member.shift)
            evidence = evidence + weight * member.scale * maps.evidence
            attention = attention + weight * maps.attention
            concepts = maps.concepts if concepts is None else concepts
            tick()
        return Explanation(
            probabilities=self._probabilities(outputs),
            logit=outputs.mean(0),
            bias=bias,
            attention=attention,
            score=alone.mean(1).sigmoid() if single else self._probabilities(alone),
            evidence=evidence,
            concepts=concepts,
        )


def explain(network: BagModel, bag: Tensor | Chunks) -> Explanation:
    """Explain one network's prediction for a bag, (K, D). Call `network.eval()` first."""
    return Ensemble([Member(network)]).explain(bag)
