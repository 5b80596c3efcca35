"""What a network is given: some tiles of some bags."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from wsimil.base.errors import SlideError


@dataclass(frozen=True, kw_only=True)
class BagBatch:
    """K tiles each of B bags. A whole bag is the sample that holds every tile."""

    features: Tensor
    """(B, K, D)"""
    rows: Tensor
    """(B, K): each tile's place among the kept tiles of its bag."""
    weights: Tensor | None = None
    """(B, K): how many tiles each stands for, and 0 for padding. By default, one."""
    coords_um: Tensor | None = None
    """(B, K, 2): each tile's centre on its slide, if that is known."""

    @classmethod
    def of(cls, bag: Tensor, coords_um: Tensor | None = None, first_row: int = 0) -> Self:
        """Return a batch of one bag, (K, D)."""
        rows = torch.arange(first_row, first_row + len(bag), device=bag.device)
        coords = None if coords_um is None else coords_um[None]
        return cls(features=bag[None], rows=rows[None], coords_um=coords)

    def __len__(self) -> int:
        """Return K."""
        return self.rows.shape[1]

    def __getitem__(self, tiles: Tensor | slice) -> Self:
        """Return some tiles of each bag."""
        return self._each(lambda values: values[:, tiles])

    def to(self, device: str | torch.device) -> Self:
        return self._each(lambda values: values.to(device, non_blocking=True))

    def centres(self) -> Tensor:
        """Return `coords_um`, or refuse bags that have none."""
        if self.coords_um is None:
            raise SlideError(
                "this network takes coordinates in µm, and the features have none. "
                "Import them with --slides."
            )
        return self.coords_um

    def with_features(self, features: Tensor) -> Self:
        return replace(self, features=features)

    def _each(self, change: Callable[[Tensor], Tensor]) -> Self:
        return type(self)(**{k: change(v) for k, v in vars(self).items() if v is not None})


Loaded = BagBatch | Sequence[Callable[[], BagBatch]]
"""One bag or, if it is very large, functions that each load a chunk of it."""


def pieces(bag: Loaded) -> Iterator[BagBatch]:
    """Yield a bag's tiles, a chunk at a time."""
    yield from [bag] if isinstance(bag, BagBatch) else (load() for load in bag)


def joined(parts: Sequence[BagBatch]) -> BagBatch:
    """Make one bag of its parts."""
    return _combined(parts, lambda values: torch.cat(values, 1))


def padded(bags: Sequence[BagBatch]) -> BagBatch:
    """Make one batch of single bags."""
    if len(bags) > 1:
        bags = [
            replace(bag, weights=bag.rows.new_ones(bag.rows.shape, dtype=torch.float32))
            if bag.weights is None
            else bag
            for bag in bags
        ]
    return _combined(bags, lambda values: pad_sequence([x[0] for x in values], batch_first=True))


def _combined(parts: Sequence[BagBatch], combine: Callable[[list[Tensor]], Tensor]) -> BagBatch:
    if len(parts) == 1:
        return parts[0]
    columns = {name: [vars(part)[name] for part in parts] for name in vars(parts[0])}
    known = {name: own for name, own in columns.items() if all(x is not None for x in own)}
    return BagBatch(**{name: combine(values) for name, values in known.items()})
