"""Metrics of regression, computed for many rows of case weights at once."""

import numpy as np

from wsimil.arrays import Floats
from wsimil.targets.scored import Scored


def figures(scored: Scored, weights: Floats) -> dict[str, Floats]:
    """Return each metric for each row of `weights`."""
    labels, values = scored.labels, scored.values[:, 0]
    shares = weights / weights.sum(1, keepdims=True).clip(min=1)
    ranked = comparable_values(scored)
    spread = (shares * _centred(labels, shares) ** 2).sum(1)
    with np.errstate(invalid="ignore", divide="ignore"):
        return {
            "pearson": _correlation(ranked, labels, shares),
            "spearman": _correlation(_ranks(ranked, weights), _ranks(labels, weights), shares),
            "r2": np.where(
                _varies(labels, shares), 1 - shares @ (values - labels) ** 2 / spread, np.nan
            ),
            "mae": np.where(shares.any(1), shares @ abs(values - labels), np.nan),
        }


def comparable_values(scored: Scored) -> Floats:
    """Return values that can be correlated across folds.

    A fold whose test labels are high was trained on lower ones, so pooled predictions of pure noise
    correlate negatively. This gives all folds the same mean label.
    """
    offsets = scored.priors[:, 0] - scored.priors[0, 0]
    return np.asarray(scored.values[:, 0] - offsets)


def _centred(x: Floats, shares: Floats) -> Floats:
    return np.asarray(x - (shares * x).sum(1, keepdims=True))


def _varies(x: Floats, shares: Floats) -> Floats:
    """Say for each row whether the weighted values differ by more than rounding."""
    highest, lowest = (np.where(shares > 0, sign * x, -np.inf).max(1) for sign in (1, -1))
    return np.asarray(highest + lowest > 1e-12 * abs(x).max())


def _correlation(x: Floats, y: Floats, shares: Floats) -> Floats:
    """Return Pearson's r. Constant labels have none, and constant predictions have zero."""
    a, b = _centred(x, shares), _centred(y, shares)
    r = (shares * a * b).sum(1) / np.sqrt((shares * a * a).sum(1) * (shares * b * b).sum(1))
    return np.where(_varies(y, shares), np.where(_varies(x, shares), r, 0), np.nan)


def _ranks(x: Floats, weights: Floats) -> Floats:
    """Return each case's rank in each resample, with ties at their mean rank."""
    order = np.argsort(x, kind="stable")
    _, starts, group = np.unique(x[order], return_index=True, return_inverse=True)
    counts = np.add.reduceat(weights[:, order], starts, 1)
    return np.asarray((counts.cumsum(1) - counts / 2)[:, group[np.argsort(order)]])
