"""Tell a label that shows in many of a bag's tiles from one that a few tiles decide."""

from collections.abc import Sequence

import numpy as np

from wsimil.arrays import Floats

_PENALTY_A_FEATURE = 0.05
_STANDARD_ERRORS = 3


def shows_in_means(means: Floats, strata: Sequence[int]) -> bool:
    """Say whether a ridge model of the bags' means predicts their strata, each left out in turn."""
    count, width = means.shape
    x = (means - means.mean(0, dtype=float)) / means.std(0).clip(min=1e-6)
    y = np.equal.outer(strata, np.unique(strata)).astype(float)
    y -= y.mean(0)
    left, singular, _ = np.linalg.svd(x, full_matrices=False)
    shrunk = left * singular**2 / (singular**2 + _PENALTY_A_FEATURE * width)
    leverage = 1 / count + (shrunk * left).sum(1, keepdims=True)
    predicted = y - (y - shrunk @ (left.T @ y)) / (1 - leverage)
    clear = _STANDARD_ERRORS / np.sqrt(count) * np.linalg.norm(predicted) * np.linalg.norm(y)
    return bool((predicted * y).sum() > clear)
