"""Look for the kind of tile that bags of one class have and the others lack.

From random weights, a network on a small cohort memorises its bags before it finds a lesion
of two tiles. A search among the tiles themselves does find it, and the network can start from
there. The search is a matched filter, fitted to bags and not to labelled tiles.
"""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

from wsimil.store.tensors import Loaded, pieces
from wsimil.training.feeding import Feeder

_COMPONENTS = 128
_BAGS_A_CLASS = 48
_MOST_TILES = 1_000_000
_WHITENING_TILES = 16_000
_TRIED_TILES = 2000
_AVERAGED = 8
_ROUNDS = 3
_OTHERS = 8


def witness_filters(
    feeder: Feeder,
    cases: Sequence[int],
    labels: Sequence[int],
    *,
    rng: np.random.Generator,
    tick: Callable[[], None],
) -> Tensor:
    """Return a filter for each class, (C, D), from these cases.

    The best one's response has unit variance. A class without a tile of its own, such as normal
    tissue, gets a filter that is nearly silent.
    """
    chosen = _balanced_sample(cases, labels, feeder.sizes, rng)
    white = _whitening(feeder, chosen)
    bags = []
    for case in chosen:
        bags.append(torch.cat([rows.float() @ white for rows in pieces(feeder.load(case))]))
        tick()
    classes = np.array([labels[case] for case in chosen])
    found = [_signature(bags, classes == c, rng, tick) for c in range(max(labels) + 1)]
    signatures, contrasts = (torch.stack(part) for part in zip(*found, strict=True))
    gains = (contrasts.clamp(min=1e-6) / contrasts.max().clamp(min=1e-6)) ** 2
    return gains[:, None] * signatures @ white.T


def shortlist(bag: Loaded, filters: Tensor, rng: np.random.Generator) -> Tensor:
    """Return the best tile of each strong filter, and up to a few tiles at random."""
    strong = filters[filters.norm(dim=1) >= filters.norm(dim=1).max() / 2]

    def best(rows: Tensor) -> Tensor:
        return rows[(rows.float() @ strong.T).argmax(0)]

    drawn = torch.cat(
        [torch.cat([best(x), x[rng.integers(len(x), size=_OTHERS)]]) for x in pieces(bag)]
    )
    return torch.cat([best(drawn), drawn[rng.integers(len(drawn), size=rng.integers(_OTHERS))]])


def _balanced_sample(
    cases: Sequence[int], labels: Sequence[int], sizes: np.ndarray, rng: np.random.Generator
) -> list[int]:
    """Sample equally many bags of each class, up to a limit on tiles."""
    shuffled = rng.permutation(cases).tolist()
    own = [[case for case in shuffled if labels[case] == c] for c in range(max(labels) + 1)]
    turns = [bags[turn] for turn in range(_BAGS_A_CLASS) for bags in own if turn < len(bags)]
    return turns[: max(len(own), int((sizes[turns].cumsum() <= _MOST_TILES).sum()))]


def _whitening(feeder: Feeder, cases: list[int]) -> Tensor:
    """Return the map from standardised features to their leading components, at unit variance."""
    step = 1 + feeder.sizes[cases].sum() // _WHITENING_TILES
    rows = (part[::step] for case in cases for part in pieces(feeder.load(case)))
    x = torch.cat([part.to(torch.float32, copy=True) for part in rows])
    _, spread, axes = torch.svd_lowrank(x, min(_COMPONENTS, *x.shape))
    return torch.div(axes, (spread / len(x) ** 0.5).clamp(min=0.05))


def _signature(
    bags: list[Tensor], own: np.ndarray, rng: np.random.Generator, tick: Callable[[], None]
) -> tuple[Tensor, Tensor]:
    """Return a unit vector that only the `own` bags have a tile along, and by what margin."""
    inside = np.flatnonzero(own)
    each = -(-_TRIED_TILES // len(inside))
    picks = [bags[i][rng.permutation(len(bags[i]))[:each]] for i in inside]
    tried = torch.nn.functional.normalize(torch.cat(picks))
    best = []
    for bag in bags:
        best.append(torch.stack([(rows @ tried.T).amax(0) for rows in bag.split(4096)]).amax(0))
        tick()
    responses = torch.stack(best)
    # A tile matches itself, so its own bag is left out.
    responses[np.repeat(inside, [len(p) for p in picks]), np.arange(len(tried))] = torch.nan
    # The gap is measured in spreads. Otherwise a rare and extreme kind of tile, which a few of the
    # own bags have by chance, outweighs the one that they all have.
    level, others = responses[own].nanmean(0), responses[~own]
    variance = (responses[own] - level).square().nanmean(0) + others.var(0, correction=0)
    contrast = ((level - others.mean(0)) / variance.sqrt().clamp(min=1e-3)).nan_to_num()
    top = contrast.argsort(descending=True, stable=True)[:_AVERAGED]
    signature = tried[top].mean(0)
    for _ in range(_ROUNDS):
        signature = torch.stack([bags[i][(bags[i] @ signature).argmax()] for i in inside]).mean(0)
    return torch.nn.functional.normalize(signature, dim=0), contrast[top].mean()
