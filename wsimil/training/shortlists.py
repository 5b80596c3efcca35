"""Short lists: a bag's most relevant tiles, and a random sample that stands for the others."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from wsimil.models import Network
from wsimil.training.feeding import Feeder, Tiles, upload
from wsimil.training.sizes import DRAWN_TILES, TOP_TILES, WITNESS_TOP
from wsimil.training.witness import strong_filters

Picker = Callable[[Tensor], Tensor]
"""Given projected tiles, (K, rank), it returns the rows of those that a member needs."""


class Listed(NamedTuple):
    """Some tiles of a bag."""

    places: Tensor
    """Their row numbers in the bag."""
    rows: Tensor
    """Their projected features."""


def picker(filters: Tensor, network: Network | None) -> Picker:
    """Pick the best matches of the witness filters, and what the network depends on most."""
    strong = strong_filters(filters)
    each = -(-(TOP_TILES if network is None else WITNESS_TOP) // len(strong))

    def pick(rows: Tensor) -> Tensor:
        picks = [(strong @ rows.T).topk(min(each, len(rows))).indices.flatten()]
        if network is not None:
            picks.append(network.relevance(rows[None])[0].topk(min(TOP_TILES, len(rows))).indices)
        distinct: Tensor = torch.cat(picks).unique()
        return distinct

    return pick


class ListMaker:
    """Takes a bag chunk by chunk, and keeps a random sample and each picker's tiles."""

    def __init__(self, pickers: Mapping[str, Picker], sample: Tensor) -> None:
        """`sample` has the rows to keep at random, in order."""
        self._pickers, self._sample, self._start = pickers, sample, 0
        self._sampled: list[Tensor] = []
        self.top: dict[str, Listed] = {}

    def add(self, rows: Tensor) -> None:
        """Take the next projected chunk."""
        inside = self._sample - self._start
        self._sampled.append(rows[inside[(inside >= 0) & (inside < len(rows))]])
        for name, pick in self._pickers.items():
            picked = pick(rows)
            top = Listed(picked + self._start, rows[picked])
            if name in self.top:
                both = Listed(*map(torch.cat, zip(self.top[name], top, strict=True)))
                picked = pick(both.rows)
                top = Listed(both.places[picked], both.rows[picked])
            self.top[name] = top
        self._start += len(rows)

    @property
    def sample(self) -> Listed:
        return Listed(self._sample, torch.cat(self._sampled))


class ShortList(NamedTuple):
    """One member's view of a case. The first `top` rows count once; the rest are a sample."""

    rows: Tensor
    top: int
    size: int
    """Of the whole bag."""

    @classmethod
    def of(cls, top: Listed, sample: Listed, size: int) -> "ShortList":
        others = sample.rows[~torch.isin(sample.places, top.places)]
        return cls(torch.cat([top.rows, others]), len(top.rows), size)

    def weights(self, others: int) -> NDArray[np.float32]:
        """Return the weights of the top rows and of `others` sampled ones. They sum to the size."""
        weights = np.ones(self.top + others, np.float32)
        weights[self.top :] = (self.size - self.top) / max(1, others)
        return weights


class ShortLists(Feeder):
    """A member's short lists, held on the device. A step sees the top tiles and a few others."""

    def __init__(self, lists: Sequence[ShortList], device: str) -> None:
        sizes = [min(len(each.rows), each.top + DRAWN_TILES) for each in lists]
        super().__init__(sizes, lists[0].rows.shape[1], device)
        self._lists = [each._replace(rows=each.rows.to(device)) for each in lists]

    def load(self, case: int) -> Tiles:
        listed = self._lists[case]
        return Tiles(listed.rows.float(), listed.weights(len(listed.rows) - listed.top))

    def draw(self, case: int, tiles: Tiles, rng: np.random.Generator) -> Tiles:
        listed = self._lists[case]
        others = listed.top + rng.permutation(len(listed.rows) - listed.top)[:DRAWN_TILES]
        index = upload(np.concatenate([np.arange(listed.top), others]), self.device)
        return Tiles(listed.rows[index].float(), listed.weights(len(others)))
