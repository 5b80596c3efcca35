"""Figures with confidence intervals, from a bootstrap over patients.

A resample is a row of weights on the cases, so that a thousand are computed at once.
"""

import numpy as np
from scipy.special import ndtr, ndtri

from wsimil.arrays import Floats, Texts
from wsimil.outputs.metrics import Difference
from wsimil.targets.scored import Figures, Flags, Interval, Scored
from wsimil.targets.target import Target

RESAMPLES = 1000
_Z = float(ndtri(0.975))


def estimate(target: Target, scored: Scored, *, by_fold: bool = False) -> Figures:
    """Return the target's figures.

    With `by_fold`, or with folds that overlap, a figure is the mean of the folds' own.
    """
    scored = target.units(scored)
    proportions = target.proportions(scored)
    intervals: dict[str, Interval | None] = dict.fromkeys(target.figure_titles)
    for name, values in resampled(target, scored, by_fold=by_fold).items():
        values = values[np.isfinite(values)]
        if name in proportions:
            among = None if by_fold or scored.overlapping else proportions[name]
            intervals[name] = _wilson(values, scored.patients, among)
        else:
            intervals[name] = percentile_interval(values)
    return Figures(n=len(set(scored.ids)), patients=len(set(scored.patients)), **intervals)


def patient_weights(patients: Texts) -> Floats:
    """Return a row of ones, and then the resamples. The same patients get the same resamples."""
    names, patient_of = np.unique(patients, return_inverse=True)
    rng = np.random.default_rng(0)
    draws = rng.multinomial(len(names), np.full(len(names), 1 / len(names)), RESAMPLES)
    return np.vstack([np.ones(len(names)), draws])[:, patient_of]


def resampled(target: Target, scored: Scored, *, by_fold: bool = False) -> dict[str, Floats]:
    """Return each figure that is defined, and then its value, or NaN, in each resample."""
    weights, parts = patient_weights(scored.patients), [np.ones(len(scored.ids), bool)]
    if by_fold or scored.overlapping:
        parts = [scored.folds == fold for fold in np.unique(scored.folds)]
    by_part = [target.figures(scored[rows], weights[:, rows]) for rows in parts]
    found = {}
    for name in target.figure_titles:
        if defined := [part[name] for part in by_part if np.isfinite(part[name][0])]:
            found[name] = np.ma.masked_invalid(defined).mean(0).filled(np.nan)
    return found


def percentile_interval(values: Floats) -> Interval:
    """Return a figure's interval, given the figure and then its resamples."""
    low, high = np.nanquantile(values, [0.025, 0.975])
    return Interval(value=values[0], low=low, high=high)


def paired_differences(target: Target, first: Scored, second: Scored) -> dict[str, Difference]:
    """Return each figure of `first` minus that of `second`. Both must have the same patients."""
    ours, theirs = (resampled(target, target.units(each)) for each in (first, second))
    found = {}
    for name in (name for name in ours if name in theirs):
        gaps = ours[name] - theirs[name]
        gap, error = float(gaps[0]), float(np.nanstd(gaps))
        p_value = 2 * ndtr(-abs(gap) / error) if error > 1e-12 else float(abs(gap) < 1e-12)
        found[name] = Difference(
            value=gap, low=gap - _Z * error, high=gap + _Z * error, p_value=p_value
        )
    return found


def _wilson(values: Floats, patients: Texts, among: Flags | None) -> Interval:
    """Return Wilson's interval, which keeps a width at 100 %.

    Where cases are not independent, it takes as many as would give the bootstrap's variance.
    """
    share, own = values[0], patients if among is None else patients[among]
    n = float(len(set(own)))
    if (among is None or n < len(own)) and values.var() > 1e-12:
        n = min(len(own), share * (1 - share) / values.var()) or n
    centre = (share + _Z**2 / (2 * n)) / (1 + _Z**2 / n)
    margin = _Z * np.sqrt(share * (1 - share) / n + _Z**2 / (4 * n**2)) / (1 + _Z**2 / n)
    return Interval(value=share, low=max(0, centre - margin), high=min(1, centre + margin))
