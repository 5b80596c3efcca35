"""Metrics of survival, computed for many rows of case weights at once.

Risks from different folds are not on one scale, so only patients of one fold are compared.
"""

from collections.abc import Callable, Sequence

import numpy as np

from wsimil.arrays import Floats
from wsimil.targets.hazards import inverse_censoring_weights
from wsimil.targets.scored import Flags, Labels, Scored

_BLOCK = 512
_TIED_WITHIN = 1e-8

Comparable = Callable[[Labels, Labels], Flags]
"""Given some labels and all, it says of each pair whether the first should have more risk."""


def figures(scored: Scored, weights: Floats) -> dict[str, Floats]:
    """Return each metric for each row of `weights`."""
    censoring = inverse_censoring_weights(scored.labels)
    harrell, uno = _concordance(
        scored, weights, _fails_first, [np.ones(len(censoring)), censoring**2]
    )
    times = event_times(scored.labels, [0.5])
    auc = auc_at(scored, weights, times[0]) if times else np.full(len(weights), np.nan)
    return {"c_index": harrell, "uno_c_index": uno, "time_auc": auc}


def event_times(labels: Labels, quantiles: Sequence[float]) -> list[float]:
    """Return the distinct times by which these shares of the events have happened."""
    times = labels[labels[:, 1] == 1, 0]
    return np.unique(np.quantile(times, quantiles, method="lower")).tolist() if len(times) else []


def auc_at(scored: Scored, weights: Floats, time: float) -> Floats:
    """Return the AUC of events by `time` against patients who are known to outlive it."""

    def straddles(some: Labels, every: Labels) -> Flags:
        return np.outer((some[:, 1] == 1) & (some[:, 0] <= time), every[:, 0] > time)

    (auc,) = _concordance(scored, weights, straddles, [inverse_censoring_weights(scored.labels)])
    return np.asarray(auc)


def _fails_first(some: Labels, every: Labels) -> Flags:
    """Someone who is censored at the time of an event has outlived it."""
    time, event = some[:, :1], some[:, 1:] == 1
    return np.asarray(event & ((time < every[:, 0]) | (time == every[:, 0]) & (every[:, 1] == 0)))


def _concordance(
    scored: Scored, weights: Floats, comparable: Comparable, importance: Sequence[Floats]
) -> Floats:
    """Return the share of pairs that are in order, for each weighting of a pair's first case."""
    sums = np.zeros((2, len(importance), len(weights)))
    for fold in np.unique(scored.folds):
        own = np.flatnonzero(scored.folds == fold)
        labels, risks, events = (
            scored.labels[own],
            scored.values[own, 0],
            own[scored.labels[own, 1] == 1],
        )
        for rows in np.split(events, range(_BLOCK, len(events), _BLOCK)):
            pairs, gaps = comparable(scored.labels[rows], labels), scored.values[rows] - risks
            in_order = pairs * np.where(abs(gaps) <= _TIED_WITHIN, 0.5, gaps > 0)
            for total, counts in zip(sums, (in_order, pairs), strict=True):
                by_case = weights[:, rows] * (weights[:, own] @ counts.T)
                total += [by_case @ each[rows] for each in importance]
    with np.errstate(invalid="ignore"):
        return np.asarray(sums[0] / sums[1])
