"""Models whose output is no sum over tiles, so that their evidence can only be estimated."""

import inspect
from abc import abstractmethod

import torch
from torch import Tensor, nn

from wsimil.models.bag_model import BagModel, BagOutputs, Chunks, TileMaps
from wsimil.models.batch import BagBatch
from wsimil.models.layers import centred

_ALONE_AT_ONCE = 1024


class OpaqueModel(BagModel):
    """A tile's evidence is taken as its attention times the outputs for that tile alone."""

    @abstractmethod
    def run_unpadded(self, x: Tensor) -> Tensor:
        """Return the outputs, (B, C), for bags of equal size."""

    def attention(self, bag: Tensor) -> Tensor:
        """Return each tile's share of a bag's attention, (K,). By default, all are equal."""
        return bag.new_full((len(bag),), 1 / len(bag))

    def run(self, x: Tensor, mask: Tensor | None = None) -> BagOutputs:
        x = x.to(next(self.parameters()).dtype)
        if mask is None:
            return BagOutputs(outputs=centred(self.run_unpadded(x))[:, None])
        bags = (bag[real.bool()][None] for bag, real in zip(x, mask, strict=True))
        return BagOutputs(outputs=torch.cat([self.run(bag).outputs for bag in bags]))

    def run_alone(self, tiles: Tensor) -> Tensor:
        """Return the outputs, (K, 1, C), for a bag of each tile alone."""
        return torch.cat([self.run(rows[:, None]).outputs for rows in tiles.split(_ALONE_AT_ONCE)])

    def tile_maps(self, chunks: Chunks) -> TileMaps:
        bag = torch.cat([load() for load in chunks])
        outputs, alone, attention = (
            self.run(bag[None]).outputs[0],
            self.run_alone(bag),
            self.attention(bag),
        )
        evidence = attention[:, None] * alone[:, 0]
        bias = outputs[0] - evidence.sum(0)
        return TileMaps(
            outputs=outputs, alone=alone, attention=attention, evidence=evidence, bias=bias
        )


class UserModule(OpaqueModel):
    """Any module that takes one bag, (1, K, D), and returns its logits, (1, C).

    If its `forward` has the parameter `coords`, that gets the tiles' centres in µm, (1, K, 2).
    """

    def __init__(self, module: nn.Module) -> None:
        super().__init__()
        self.module = module
        self._takes_coords = "coords" in inspect.signature(module.forward).parameters

    def inputs(self, bags: BagBatch) -> Tensor:
        return (
            torch.cat([bags.features, bags.centres()], -1) if self._takes_coords else bags.features
        )

    def run_unpadded(self, x: Tensor) -> Tensor:
        outputs = (
            self.module(bag[..., :-2], coords=bag[..., -2:])
            if self._takes_coords
            else self.module(bag)
            for bag in x[:, None]
        )
        return torch.cat([each.reshape(1, -1) for each in outputs])
