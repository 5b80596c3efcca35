"""Figures with confidence intervals, from a bootstrap over patients.

A resample is a row of weights on the cases, so that a thousand are computed at once.
"""

import numpy as np

from wsimil.targets.scored import Figures, Interval, Scored
from wsimil.targets.target import Target

RESAMPLES = 1000


def estimate(target: Target, scored: Scored, *, by_fold: bool = False) -> Figures:
    """Return the target's figures.

    With `by_fold`, or with folds that overlap, a figure is the mean of the folds' own.
    """
    patients, patient_of = np.unique(scored.patients, return_inverse=True)
    rng = np.random.default_rng(0)
    draws = rng.multinomial(len(patients), np.full(len(patients), 1 / len(patients)), RESAMPLES)
    weights = np.vstack([np.ones(len(patients)), draws])[:, patient_of]
    parts = [np.ones(len(scored.ids), bool)]
    if by_fold or scored.overlapping:
        parts = [scored.folds == fold for fold in np.unique(scored.folds)]
    by_part = [target.figures(scored[rows], weights[:, rows]) for rows in parts]
    intervals: dict[str, Interval | None] = dict.fromkeys(target.figure_titles)
    for name in intervals:
        if defined := [part[name] for part in by_part if np.isfinite(part[name][0])]:
            values = np.ma.masked_invalid(defined).mean(0).compressed()
            low, high = np.quantile(values, [0.025, 0.975])
            intervals[name] = Interval(value=values[0], low=low, high=high)
    return Figures(n=len(set(scored.ids)), patients=len(patients), **intervals)


def headline(target: Target, figures: Figures) -> Interval | None:
    """Return the target's main figure."""
    return figures[next(iter(target.figure_titles))]
