"""Look for the kind of tile that bags of one class have and the others lack.

From random weights, a network on a small cohort memorises its bags before it finds a lesion
of two tiles. A search among the tiles themselves does find it, and the network can start from
there. The search is a matched filter, fitted to bags and not to labelled tiles.

A class here is one of the target's strata.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from wsimil.store.tensors import Loaded, pieces
from wsimil.training.feeding import Feeder, Tiles, upload
from wsimil.training.sizes import (
    WITNESS_BAGS_A_CLASS,
    WITNESS_COMPONENTS,
    WITNESS_PROBES,
    WITNESS_TILES,
)

LEAST_SPREAD = 0.05
"""Whitening does not magnify a component of less spread than this any further."""
_WHITENING_TILES = 16_000
_BLOCK_ROWS = 1024
_AVERAGED = 8
_ROUNDS = 3
_OTHERS = 8

Flags = NDArray[np.bool_]


class WitnessSearch:
    """How well some tiles of each class match each bag. Several members can share one search."""

    def __init__(
        self,
        bags: list[Tensor],
        classes: Sequence[int],
        rng: np.random.Generator,
        tick: Callable[[], None],
    ) -> None:
        """Take whitened bags, and the class of each."""
        self._bags = bags
        own = (np.equal(classes, c) for c in range(max(classes) + 1))
        self._probes = [_probe(bags, flags, rng, tick) for flags in own]

    def filters(self, among: Flags) -> Tensor:
        """Return a filter for each class, (C, components), from the bags `among` alone.

        The best one's response has unit variance. A class without a tile of its own, such as
        normal tissue, gets a filter that is nearly silent.
        """
        found = [_signature(self._bags, probes, among) for probes in self._probes]
        signatures, contrasts = (torch.stack(part) for part in zip(*found, strict=True))
        gains = (contrasts.clamp(min=1e-6) / contrasts.max().clamp(min=1e-6)) ** 2
        return gains[:, None] * signatures


def witness_filters(
    feeder: Feeder,
    classes: dict[int, int],
    rng: np.random.Generator,
    tick: Callable[[], None],
) -> Tensor:
    """Return one member's filters, (C, D), given the class of each of its training cases."""
    turns = in_turns(classes, rng)
    within = int((feeder.sizes[turns].cumsum() <= WITNESS_TILES).sum())
    chosen = turns[: max(len(set(classes.values())), within)]
    white = _whitening(feeder, chosen)
    bags, step = [], thinning(feeder.sizes[chosen].sum())
    for case in chosen:
        parts = pieces(feeder.load(case).rows)
        bags.append(torch.cat([rows[::step].float() @ white for rows in parts]))
        tick()
    search = WitnessSearch(bags, [classes[case] for case in chosen], rng, tick)
    return search.filters(np.ones(len(bags), bool)) @ white.T


def in_turns(classes: dict[int, int], rng: np.random.Generator) -> list[int]:
    """Return a sample of the cases, ordered so that any first part has the classes in balance."""
    shuffled = rng.permutation(list(classes)).tolist()
    by_class = [[i for i in shuffled if classes[i] == c] for c in sorted(set(classes.values()))]
    turns = range(WITNESS_BAGS_A_CLASS)
    return [cases[turn] for turn in turns for cases in by_class if turn < len(cases)]


def thinning(tiles: int) -> int:
    """Return the step through the rows, where even the fewest bags have too many tiles."""
    return -(-int(tiles) // WITNESS_TILES)


def strong_filters(filters: Tensor) -> Tensor:
    """Return the filters of the classes that have a tile of their own."""
    return filters[filters.norm(dim=1) >= filters.norm(dim=1).max() / 2]


def witness_and_others(bag: Loaded, filters: Tensor, rng: np.random.Generator) -> Tiles:
    """Return the best tile of each filter, and up to a few tiles at random."""

    def best_and_random(rows: Tensor, count: int) -> Tensor:
        others = upload(rng.integers(len(rows), size=count), rows.device)
        return rows[torch.cat([(rows.float() @ filters.T).argmax(0), others])]

    drawn = torch.cat([best_and_random(rows, _OTHERS) for rows in pieces(bag)])
    return Tiles(best_and_random(drawn, int(rng.integers(_OTHERS))))


def _whitening(feeder: Feeder, cases: list[int]) -> Tensor:
    """Return the map from standardised features to their leading components, at unit variance."""
    step = 1 + feeder.sizes[cases].sum() // _WHITENING_TILES
    rows = (part[::step] for case in cases for part in pieces(feeder.load(case).rows))
    x = torch.cat([part.to(torch.float32, copy=True) for part in rows])
    _, variances, axes = torch.svd_lowrank(x.T @ x / len(x), min(WITNESS_COMPONENTS, *x.shape))
    return torch.div(axes, variances.sqrt().clamp(min=LEAST_SPREAD))


@dataclass(frozen=True, kw_only=True)
class _Probes:
    """Random tiles of one class's bags, at unit length."""

    own: Flags
    """Which bags are of that class."""
    tiles: Tensor
    origins: NDArray[np.int64]
    """The bag of each tile."""
    responses: Tensor
    """Each tile's best match in each bag, (bags, tiles); NaN in its own bag."""


def _probe(
    bags: list[Tensor], own: Flags, rng: np.random.Generator, tick: Callable[[], None]
) -> _Probes:
    inside = np.flatnonzero(own)
    each = -(-WITNESS_PROBES // len(inside))
    picks = [bags[i][rng.permutation(len(bags[i]))[:each]] for i in inside]
    tiles = torch.nn.functional.normalize(torch.cat(picks))
    best = []
    for bag in bags:
        blocks = [(rows @ tiles.T).amax(0) for rows in bag.split(_BLOCK_ROWS)]
        best.append(torch.stack(blocks).amax(0))
        tick()
    responses, origins = torch.stack(best), np.repeat(inside, [len(p) for p in picks])
    responses[origins, np.arange(len(tiles))] = torch.nan
    return _Probes(own=own, tiles=tiles, origins=origins, responses=responses)


def _signature(bags: list[Tensor], probes: _Probes, among: Flags) -> tuple[Tensor, Tensor]:
    """Return a unit vector that only one class's bags have a tile along, and by what margin."""
    inside = np.flatnonzero(probes.own & among)
    own, rest = torch.from_numpy(inside), torch.from_numpy(among & ~probes.own)
    usable = torch.from_numpy(among[probes.origins])
    tiles, responses = probes.tiles[usable], probes.responses[:, usable]
    # The gap is measured in spreads. Otherwise a rare and extreme kind of tile, which a few of the
    # class's bags have by chance, outweighs the one that they all have.
    level, others = responses[own].nanmean(0), responses[rest]
    variance = (responses[own] - level).square().nanmean(0) + others.var(0, correction=0)
    contrast = ((level - others.mean(0)) / variance.sqrt().clamp(min=1e-3)).nan_to_num()
    top = contrast.argsort(descending=True, stable=True)[:_AVERAGED]
    signature = tiles[top].mean(0)
    for _ in range(_ROUNDS):
        signature = torch.stack([bags[i][(bags[i] @ signature).argmax()] for i in inside]).mean(0)
    return torch.nn.functional.normalize(signature, dim=0), contrast[top].mean()
