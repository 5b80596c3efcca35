"""Tests against chance, and their correction for several tests."""

from collections.abc import Sequence

import numpy as np
from scipy.stats import mannwhitneyu, spearmanr

from wsimil.targets.class_figures import comparable_probabilities, evaluated_classes
from wsimil.targets.regression_figures import comparable_values
from wsimil.targets.scored import Scored
from wsimil.targets.target import Target


def p_value_against_chance(target: Target, scored: Scored) -> float:
    """Return a one-sided p-value, with each patient counted once.

    It is Mann and Whitney's for two classes, the smallest of those times their number for more, and
    that of Spearman's correlation for regression.
    """
    classes = target.task == "classes"
    values = comparable_probabilities(scored) if classes else comparable_values(scored)[:, None]
    _, first, index = np.unique(scored.patients, return_index=True, return_inverse=True)
    own = scored.labels == scored.labels[first][index]  # a patient counts with their first label
    means = np.column_stack(
        [np.bincount(index, v * own) / np.bincount(index, own) for v in values.T]
    )
    labels = scored.labels[first]
    if classes:
        tested = [c for c in evaluated_classes(scored) if 0 < (labels == c).mean() < 1]
        found = [
            mannwhitneyu(means[labels == c, c], means[labels != c, c], alternative="greater").pvalue
            for c in tested
        ]
        return float(min([1, *(len(found) * p for p in found)]))
    return float(np.nan_to_num(spearmanr(means[:, 0], labels, alternative="greater").pvalue, nan=1))


def holm(p_values: Sequence[float]) -> list[float]:
    """Adjust p-values so that the chance of any false finding among them is kept."""
    order, count = np.argsort(p_values), len(p_values)
    rising = np.maximum.accumulate(np.array(p_values)[order] * np.arange(count, 0, -1))
    return [float(p) for p in rising.clip(max=1)[np.argsort(order)]]
