"""Figures with confidence intervals, from a bootstrap over patients.

A resample is a row of weights on the cases, so that a thousand are computed at once.
"""

import numpy as np
from scipy.special import stdtr, stdtrit

from wsimil.base.arrays import Floats, Texts
from wsimil.outputs.metrics import Difference
from wsimil.targets.scored import Compared, Figures, Interval, Scored
from wsimil.targets.target import Target

RESAMPLES = 1000


def estimate(target: Target, scored: Scored, *, by_fold: bool = False) -> Figures:
    """Return the target's figures.

    With `by_fold`, or with folds that overlap, a figure is the mean of the folds' own.
    """
    scored = target.units(scored)
    averaged = by_fold or scored.overlapping
    intervals: dict[str, Interval | None] = dict.fromkeys(target.figure_titles)
    for name, values in resampled(target, scored, by_fold=by_fold).items():
        values = values[np.isfinite(values)]
        intervals[name] = target.interval(name, values, scored, averaged=averaged)
    return Figures(n=len(set(scored.ids)), patients=len(set(scored.patients)), **intervals)


def patient_weights(patients: Texts) -> Floats:
    """Return a row of ones, and then the resamples. The same patients get the same resamples."""
    names, patient_of = np.unique(patients, return_inverse=True)
    rng = np.random.default_rng(0)
    draws = rng.multinomial(len(names), np.full(len(names), 1 / len(names)), RESAMPLES)
    return np.vstack([np.ones(len(names)), draws])[:, patient_of]


def resampled(target: Target, scored: Scored, *, by_fold: bool = False) -> dict[str, Floats]:
    """Return each figure that is defined, and then its value, or NaN, in each resample."""
    weights, parts = patient_weights(scored.independent), [np.ones(len(scored.ids), bool)]
    if by_fold or scored.overlapping:
        parts = [scored.folds == fold for fold in np.unique(scored.folds)]
    by_part = [target.figures(scored[rows], weights[:, rows]) for rows in parts]
    found = {}
    withheld = target.figures_of_ranking if scored.compared is Compared.NOT_AT_ALL else ()
    for name in (name for name in target.figure_titles if name not in withheld):
        if defined := [part[name] for part in by_part if np.isfinite(part[name][0])]:
            found[name] = np.ma.masked_invalid(defined).mean(0).filled(np.nan)
    return found


def paired_differences(target: Target, first: Scored, second: Scored) -> dict[str, Difference]:
    """Return each figure of `first` minus that of `second`. Both must have the same patients."""
    ours, theirs = (resampled(target, target.units(each)) for each in (first, second))
    found, freedom = {}, max(1, len(set(first.independent)) // 2 - 1)
    for name in (name for name in ours if name in theirs):
        gaps = ours[name] - theirs[name]
        gap, error = float(gaps[0]), float(np.nanstd(gaps))
        p_value = float(abs(gap) < 1e-12)
        if error > 1e-12:
            p_value = 2 * stdtr(freedom, -abs(gap) / error)
        margin = stdtrit(freedom, 0.975) * error
        found[name] = Difference(value=gap, low=gap - margin, high=gap + margin, p_value=p_value)
    return found
