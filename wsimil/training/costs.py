"""The time and memory that training takes, from the sizes of the bags. It needs no torch.

Times are rough, and are seconds of one core without bfloat16: see docs/performance.md.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

from wsimil.cohort.splits import Fold
from wsimil.errors import InputError
from wsimil.training import sizes

USUAL_LAYERS = (256, 128, 64)
USUAL_EPOCHS = 20
"""After about this many, a member has stopped."""

_PRODUCTS_PER_SECOND = 3e10
"""Multiplications with their additions."""
_READ_VALUES_PER_SECOND = 5e8
_SECONDS_PER_BAG = 1.5e-3
"""The overhead of a bag in a training step."""

_IDLE_BYTES = 800 * 2**20
"""A worker with torch loaded, and freed memory that it has not returned."""
_CHUNK_ROWS = 8192
_WHOLE_VALUES = 2**25
"""A larger bag is loaded in chunks."""
_KILLED_AT = 0.95
"""The share of its memory at which Dask kills a worker."""
_FILLED_TO = 0.8
"""This leaves some for the main process, which shares the machine."""


@dataclass(frozen=True, kw_only=True)
class FoldCost:
    """One fold's shape. Each estimate of time is for some number of the fold's members."""

    short_lists: bool
    cases: int
    """The number that are trained or validated on."""
    tiles: int
    """Of those cases."""
    val_share: float
    """The share of them that one member validates on."""
    test_tiles: int
    largest: int
    """The tiles of the largest case, test cases included."""
    splits: int
    strata: int
    width: int
    layers: Sequence[int]
    epochs: int

    @property
    def rank(self) -> int:
        """The dimensions that short lists are projected to."""
        return min(self.width, sizes.TILE_AXES + sizes.BAG_AXES)

    def _forward(self, tiles: float, width: int) -> float:
        products = sum(a * b for a, b in pairwise([width, *self.layers]))
        return tiles * products / _PRODUCTS_PER_SECOND

    def _reading(self, tiles: float) -> float:
        return tiles * self.width / _READ_VALUES_PER_SECOND

    def _epoch(self, tiles: float, val_tiles: float, width: int) -> float:
        training = 2.5 * self._forward(tiles, width) + self.cases * _SECONDS_PER_BAG
        return (1 - self.val_share) * training + self.val_share * self._forward(val_tiles, width)

    def whole_training(self, members: float) -> float:
        epoch = self._epoch(self.tiles, self.tiles, self.width)
        return members * min(self.epochs, USUAL_EPOCHS) * epoch

    def preparing(self) -> float:
        tiles = min(self.tiles, sizes.WITNESS_TILES)
        products = sizes.WITNESS_COMPONENTS * (self.width + self.strata * sizes.WITNESS_PROBES)
        return 2 * self._reading(tiles) + tiles * products / _PRODUCTS_PER_SECOND

    def scanning(self, members: float, round_: int) -> float:
        projecting = self.tiles * self.width * self.rank / _PRODUCTS_PER_SECOND
        return projecting + (members * self._forward(self.tiles, self.rank) if round_ else 0)

    def list_training(self, members: float, round_: int) -> float:
        ends = [min(end, USUAL_EPOCHS) for end in (0, *sizes.last_epochs(self.epochs))]
        drawn = sizes.TOP_TILES + sizes.WITNESS_TOP + sizes.DRAWN_TILES
        epoch = self._epoch(self.cases * drawn, self.cases * sizes.LIST_TILES, self.rank)
        return members * (ends[round_ + 1] - ends[round_]) * epoch

    def validating(self, members: float) -> float:
        tiles = self.val_share * self.tiles
        return self.splits * self._reading(tiles) + members * self._forward(tiles, self.width)

    def testing(self, members: float) -> float:
        return self._reading(self.test_tiles) + members * self._forward(self.test_tiles, self.width)

    def seconds(self, *, candidates: int, kept: int) -> float:
        """Return the time of the whole fold, if `kept` of the candidates are not dropped."""
        first, later = candidates * self.splits, kept * self.splits
        if not self.short_lists:
            return self.whole_training(first) + self.testing(later)
        total = self.preparing() + self.validating(later) + self.testing(later)
        for round_ in range(len(sizes.last_epochs(self.epochs))):
            members = later if round_ else first
            total += self.scanning(members, round_) + self.list_training(members, round_)
        return total

    @property
    def working_bytes(self) -> int:
        """The most that one task uses, apart from whole bags that it may choose to hold."""
        loaded = min(self.largest, max(_WHOLE_VALUES // self.width, _CHUNK_ROWS))
        chunk = min(self.largest, _CHUNK_ROWS)
        weights = sum(a * b for a, b in pairwise([self.width, *self.layers]))
        searching = 4 * (
            min(self.tiles, sizes.WITNESS_TILES) * min(self.width, sizes.WITNESS_COMPONENTS)
            + 8 * self.width**2
        )
        predicting = 4 * (loaded * self.width + chunk * (self.width + 3 * sum(self.layers)))
        if self.short_lists:
            listed = sizes.sampled_tiles(self.cases) + sizes.TOP_TILES + sizes.WITNESS_TOP
            training = 2 * self.cases * listed * self.rank
            searching += 4 * chunk * self.width
        else:
            # A bag is there as read, standardised, with noise, and as the next step's.
            rows = max(loaded, min(self.tiles, _CHUNK_ROWS))
            training = 4 * rows * (4 * self.width + 4 * sum(self.layers))
            searching += 8 * loaded * self.width
        # A trainer has seven copies of its weights, and an ensemble three networks for each split.
        return max(searching, training, predicting) + 4 * weights * max(7, 3 * self.splits)

    @property
    def needed_bytes(self) -> int:
        """The least memory with which a worker can run the fold's tasks."""
        return round((_IDLE_BYTES + self.working_bytes) / _KILLED_AT)

    def spare_bytes(self, memory: int) -> int:
        """Return how much of a worker's memory can hold bags."""
        return round(_FILLED_TO * memory) - _IDLE_BYTES - self.working_bytes


def fold_costs(
    folds: Sequence[Fold],
    tiles: Sequence[int],
    *,
    strata: int,
    width: int,
    layers: Sequence[int],
    epochs: int,
    whole_bags: bool,
) -> list[FoldCost]:
    """Describe each fold, given each case's number of tiles.

    A fold trains on short lists if its bags are longer than those on average, or if the lists'
    projection saves much. Its test cases play no part in that.
    """
    costs = []
    for fold in folds:
        seen = [tiles[case] for case in fold.seen]
        tested = [tiles[case] for case in fold.test]
        cost = FoldCost(
            short_lists=not whole_bags and sizes.needs_short_lists(sum(seen) / len(seen), width),
            cases=len(seen),
            tiles=sum(seen),
            val_share=len(fold.members[0][1]) / len(seen),
            test_tiles=sum(tested),
            largest=max(*seen, *tested),
            splits=len(fold.members),
            strata=strata,
            width=width,
            layers=layers,
            epochs=epochs,
        )
        costs.append(cost)
    return costs


def require_memory(costs: Sequence[FoldCost], memory: int) -> None:
    """Refuse training that does not fit in a worker with this many bytes."""
    if (needed := max(cost.needed_bytes for cost in costs)) > memory:
        raise InputError(
            f"Training needs about {needed / 2**30:.1f} GiB for each worker, and a worker has "
            f"{memory / 2**30:.1f} GiB. Use fewer --workers, or allow more memory."
        )
