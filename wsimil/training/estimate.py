"""The time and memory that default training will take, before there are any features."""

import logging
from collections.abc import Mapping, Sequence
from typing import Any

from wsimil.cohort.plan import Plan
from wsimil.cohort.splits import Fold
from wsimil.settings import Fitting, Splitting
from wsimil.training.costs import USUAL_LAYERS, fold_costs

log = logging.getLogger(__name__)

_DEFAULT_WIDTH = 1024
_AUTO_CANDIDATES = 3


def estimate_training(
    tiles: Mapping[str, int], plan: Plan | None, *, cores: int, memory: int
) -> dict[str, Any]:
    """Log and return the estimates, given each slide's tiles. Without a plan, all slides count."""
    if plan:
        sizes = [sum(tiles[slide] for slide in case.slides) for case in plan.cases]
    else:
        sizes = list(tiles.values())
    if not (folds := plan.folds if plan else _default_folds(len(sizes))):
        return {}
    costs = fold_costs(
        folds,
        sizes,
        strata=len(plan.target.strata) if plan else 2,
        width=_DEFAULT_WIDTH,
        layers=USUAL_LAYERS,
        epochs=Fitting().epochs,
        whole_bags=False,
    )
    least, most = (
        sum(cost.seconds(candidates=_AUTO_CANDIDATES, kept=kept) for cost in costs)
        for kept in (1, _AUTO_CANDIDATES)
    )
    needed = max(cost.needed_bytes for cost in costs)
    log.info(
        "Default training would take roughly %d to %d minutes on these %d cores, and %.1f GiB of "
        "memory for each worker.",
        max(1, least / cores // 60),
        max(2, most / cores // 60 + 1),
        cores,
        needed / 2**30,
    )
    if needed > memory:
        log.warning("This machine allows %.1f GiB, which is too little to train.", memory / 2**30)
    return {"training_cpu_seconds": [least, most], "training_bytes_per_worker": needed}


def _default_folds(cases: int) -> Sequence[Fold]:
    """Return folds of the default sizes, or none if there are too few cases for them."""
    splitting, folds = Splitting(), []
    for fold in range(splitting.folds if cases >= 2 * splitting.folds else 0):
        seen = [case for case in range(cases) if case % splitting.folds != fold]
        cut = len(seen) // splitting.inner_folds
        members = [(seen[cut:], seen[:cut])] * splitting.inner_folds
        test = list(range(fold, cases, splitting.folds))
        folds.append(Fold(name=str(fold), test=test, members=members))
    return folds
