"""Metrics of classification, computed for many rows of case weights at once."""

import numpy as np
from numpy.typing import NDArray

from wsimil.arrays import Floats
from wsimil.targets.scored import Flags, Labels, Scored

_BINS = 10


def predicted(probabilities: Floats, thresholds: Floats) -> Labels:
    """Return the class whose probability is highest relative to its threshold.

    Thresholds sum to 1, so of two classes this is the one that exceeds its threshold.
    """
    return np.asarray(np.argmax(probabilities / thresholds, -1))


def comparable_probabilities(scored: Scored) -> Floats:
    """Return probabilities that can be ranked across folds.

    Each fold was calibrated with a prior of its own. A fold whose test cases are mostly
    positive was trained mostly on negatives, so pooling raw probabilities ranks pure noise well
    below 0.5. By Bayes' rule, this gives all folds the same prior.
    """
    if (scored.priors == scored.priors[0]).all():
        return scored.values
    rescaled = scored.values * scored.priors.mean(0) / scored.priors
    # Rounding keeps ties, such as those of a baseline that can only predict its prior.
    return np.asarray(rescaled / rescaled.sum(1, keepdims=True)).round(12)


def evaluated_classes(scored: Scored) -> list[int]:
    """Return the positive class of two; else each class that is present, to be taken in turn."""
    return [1] if scored.values.shape[1] == 2 else sorted(set(scored.labels.tolist()))


def figures(scored: Scored, weights: Floats, only: int | None = None) -> dict[str, Floats]:
    """Return each metric for each row of `weights`.

    Each class is taken against the rest. The result is their mean, or the metrics of `only` one.
    """

    def rate(hit: NDArray[np.bool_], among: NDArray[np.bool_]) -> Floats:
        return np.asarray((weights @ (hit & among)) / (weights @ among))

    labels, classes = scored.labels, evaluated_classes(scored) if only is None else [only]
    chosen, scores = predicted(scored.values, scored.thresholds), comparable_probabilities(scored)
    with np.errstate(invalid="ignore", divide="ignore"):
        auc, precision = np.mean([_ranking(scores[:, c], labels == c, weights) for c in classes], 0)
        recalls = [rate(chosen == c, labels == c) for c in np.unique(labels)]
        if only is not None:
            recalls = [rate(chosen == only, labels == only), rate(chosen != only, labels != only)]
        return {
            "auc": auc,
            "average_precision": precision,
            "balanced_accuracy": np.mean(recalls, 0) if len(recalls) > 1 else auc,
            "sensitivity": np.mean([rate(chosen == c, labels == c) for c in classes], 0),
            "specificity": np.mean([rate(chosen != c, labels != c) for c in classes], 0),
            "ppv": np.mean([rate(labels == c, chosen == c) for c in classes], 0),
            "npv": np.mean([rate(labels != c, chosen != c) for c in classes], 0),
        }


def proportions(scored: Scored, only: int | None = None) -> dict[str, Flags | None]:
    """Return the cases that each proportion is taken of, or None for a mean over classes."""
    classes = evaluated_classes(scored) if only is None else [only]
    labelled = scored.labels == classes[0]
    chosen = predicted(scored.values, scored.thresholds) == classes[0]
    among = {"sensitivity": labelled, "specificity": ~labelled, "ppv": chosen, "npv": ~chosen}
    own = {name: cases if len(classes) == 1 else None for name, cases in among.items()}
    return own | {"balanced_accuracy": None}


def _ranking(score: Floats, positive: NDArray[np.bool_], weights: Floats) -> tuple[Floats, Floats]:
    """Return the AUC and the average precision for each row of weights."""
    order = np.argsort(-score, kind="stable")
    ties = np.flatnonzero(np.r_[True, np.diff(score[order]) != 0])
    hits, misses = (
        np.add.reduceat((weights * s)[:, order], ties, 1) for s in (positive, ~positive)
    )
    found, wrong = hits.cumsum(1), misses.cumsum(1)
    auc = (misses * (found - hits / 2)).sum(1) / (found[:, -1] * wrong[:, -1])
    precision = (hits * found / np.maximum(found + wrong, 1e-9)).sum(1) / found[:, -1]
    return auc, np.where(wrong[:, -1] > 0, precision, np.nan)


def reliability(scored: Scored) -> tuple[Floats, Floats, Floats]:
    """Return each filled bin's mean probability, observed frequency and count.

    The probability is the positive class's or, with more classes, the likeliest one's.
    """
    classes = scored.values.shape[1]
    top = np.ones_like(scored.labels) if classes == 2 else scored.values.argmax(1)
    stated = scored.values[np.arange(len(top)), top]
    bins = np.minimum((stated * _BINS).astype(int), _BINS - 1)
    count, mean, observed = (
        np.bincount(bins, w, _BINS) for w in (None, stated, scored.labels == top)
    )
    filled = count > 0
    return (
        mean[filled] / count[filled],
        observed[filled] / count[filled],
        count[filled].astype(float),
    )


def calibration_error(scored: Scored) -> float:
    """Return the expected calibration error, over ten equal bins."""
    stated, observed, count = reliability(scored)
    return float(np.average(abs(stated - observed), weights=count))
