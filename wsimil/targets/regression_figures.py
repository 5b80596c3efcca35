"""Metrics of regression, computed for many rows of case weights at once."""

import numpy as np
from numpy.typing import NDArray

from wsimil.base.arrays import Floats
from wsimil.targets import intervals
from wsimil.targets.scored import Flags, Interval, Scored


def figures(scored: Scored, weights: Floats) -> dict[str, Floats]:
    """Return each metric for each row of `weights`."""
    labels, values = scored.labels, scored.values[:, 0]
    shares = weights / weights.sum(1, keepdims=True).clip(min=1)
    ranked, blocks = comparable_values(scored), scored.comparable()
    spread = (shares * _centred(labels, shares) ** 2).sum(1)
    with np.errstate(invalid="ignore", divide="ignore"):
        return {
            "pearson": _correlation(ranked, labels, shares, blocks),
            "spearman": _correlation(
                _ranks(ranked, weights), _ranks(labels, weights), shares, blocks
            ),
            "r2": np.where(
                _varies(labels, shares), 1 - shares @ (values - labels) ** 2 / spread, np.nan
            ),
            "mae": np.where(shares.any(1), shares @ abs(values - labels), np.nan),
        }


def interval(name: str, values: Floats, scored: Scored) -> Interval:
    """Return a metric's interval, given the metric and then its resamples."""
    patients = len(set(scored.independent))
    if name == "mae":
        return intervals.error(values, patients)
    if name == "r2":
        return intervals.explained_variance(values, patients)
    return intervals.correlation(values, patients - len(scored.comparable()) + 1)


def comparable_values(scored: Scored) -> Floats:
    """Return values that can be correlated across folds.

    A fold whose test labels are high was trained on lower ones, so pooled predictions of pure noise
    correlate negatively. This gives all folds the same mean label.
    """
    offsets = scored.priors[:, 0] - scored.priors[0, 0]
    return np.asarray(scored.values[:, 0] - offsets)


def _centred(x: Floats, shares: Floats) -> Floats:
    return np.asarray(x - (shares * x).sum(1, keepdims=True))


def _varies(x: Floats, shares: Floats) -> Flags:
    """Say for each row whether the weighted values differ by more than rounding."""
    highest, lowest = (np.where(shares > 0, sign * x, -np.inf).max(1) for sign in (1, -1))
    return np.asarray(highest + lowest > 1e-12 * abs(x).max())


def _correlation(x: Floats, y: Floats, shares: Floats, blocks: list[NDArray[np.intp]]) -> Floats:
    """Return Pearson's r within blocks. Constant labels have none, and constant values zero."""
    a, b = np.zeros((2, *shares.shape))
    varies = np.zeros((2, len(shares)), bool)
    for rows in blocks:
        own = shares[:, rows] / shares[:, rows].sum(1, keepdims=True).clip(min=1e-300)
        a[:, rows], b[:, rows] = _centred(x[..., rows], own), _centred(y[..., rows], own)
        varies |= [_varies(x[..., rows], own), _varies(y[..., rows], own)]
    r = (shares * a * b).sum(1) / np.sqrt((shares * a * a).sum(1) * (shares * b * b).sum(1))
    return np.where(varies[1], np.where(varies[0], r, 0), np.nan)


def _ranks(x: Floats, weights: Floats) -> Floats:
    """Return each case's rank in each resample, with ties at their mean rank."""
    order = np.argsort(x, kind="stable")
    _, starts, group = np.unique(x[order], return_index=True, return_inverse=True)
    counts = np.add.reduceat(weights[:, order], starts, 1)
    return np.asarray((counts.cumsum(1) - counts / 2)[:, group[np.argsort(order)]])
