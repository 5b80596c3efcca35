"""Figures of merit, with intervals from a bootstrap over patients.

A resample is a row of weights on the cases, so that a thousand are computed at once.
"""

from dataclasses import dataclass, fields
from typing import Any

import numpy as np
from numpy.typing import NDArray

from wsimil.training.calibration import Labels
from wsimil.training.moments import Floats

RESAMPLES = 1000
_BINS = 10
Texts = NDArray[np.str_]


@dataclass(frozen=True)
class Scored:
    """Predictions with their truth, one row for each."""

    ids: Texts
    patients: Texts
    sites: Texts
    folds: Texts
    labels: Labels
    probabilities: Floats
    called: Labels

    def __getitem__(self, rows: NDArray[Any]) -> "Scored":
        return Scored(*(getattr(self, field.name)[rows] for field in fields(self)))

    @property
    def overlapping(self) -> bool:
        """Whether a case is tested in several folds, as in CLAM's splits. Then none are pooled."""
        return len(set(self.ids)) < len(self.ids)

    @property
    def judged_classes(self) -> list[int]:
        """The positive class of two; else each class that is present, against the rest."""
        return [1] if self.probabilities.shape[1] == 2 else sorted(set(self.labels.tolist()))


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


def _figures(scored: Scored, weights: Floats) -> dict[str, Floats]:
    def rate(called: NDArray[np.bool_], among: NDArray[np.bool_]) -> Floats:
        return np.asarray((weights @ (called & among)) / (weights @ among))

    labels, called, judged = scored.labels, scored.called, scored.judged_classes
    with np.errstate(invalid="ignore", divide="ignore"):
        auc, precision = np.mean(
            [_ranking(scored.probabilities[:, c], labels == c, weights) for c in judged], axis=0
        )
        recalls = [rate(called == c, labels == c) for c in np.unique(labels)]
        return {
            "auc": auc,
            "average_precision": precision,
            "balanced_accuracy": np.mean(recalls, 0) if len(recalls) > 1 else auc,
            "sensitivity": np.mean([rate(called == c, labels == c) for c in judged], 0),
            "specificity": np.mean([rate(called != c, labels != c) for c in judged], 0),
        }


def estimate(scored: Scored, *, by_fold: bool = False) -> dict[str, Any]:
    """Return each figure as `value`, `low` and `high` (95 %), or None where it is undefined.

    With `by_fold`, or folds that overlap, a figure is the mean of the folds' own.
    """
    patients, patient_of = np.unique(scored.patients, return_inverse=True)
    rng = np.random.default_rng(0)
    draws = rng.multinomial(len(patients), np.full(len(patients), 1 / len(patients)), RESAMPLES)
    weights = np.vstack([np.ones(len(patients)), draws])[:, patient_of]
    parts = [np.ones(len(scored.ids), bool)]
    if by_fold or scored.overlapping:
        parts = [scored.folds == fold for fold in np.unique(scored.folds)]
    each = [_figures(scored[rows], weights[:, rows]) for rows in parts]
    found: dict[str, Any] = {"n": len(set(scored.ids)), "patients": len(patients)}
    for name in each[0]:
        defined = [figures[name] for figures in each if np.isfinite(figures[name][0])]
        found[name] = None
        if defined:
            values = np.ma.masked_invalid(defined).mean(0).compressed()
            low, high = np.quantile(values, [0.025, 0.975])
            found[name] = {"value": float(values[0]), "low": float(low), "high": float(high)}
    return found


def reliability(scored: Scored) -> tuple[Floats, Floats, Floats]:
    """Return each filled bin's mean probability, observed frequency and count.

    The probability is the positive class's or, with more classes, the likeliest one's.
    """
    classes = scored.probabilities.shape[1]
    top = np.ones_like(scored.labels) if classes == 2 else scored.probabilities.argmax(1)
    said = scored.probabilities[np.arange(len(top)), top]
    bins = np.minimum((said * _BINS).astype(int), _BINS - 1)
    count, mean, seen = (np.bincount(bins, w, _BINS) for w in (None, said, scored.labels == top))
    filled = count > 0
    return mean[filled] / count[filled], seen[filled] / count[filled], count[filled].astype(float)


def calibration_error(scored: Scored) -> float:
    """Return the expected calibration error, over ten equal bins."""
    said, seen, count = reliability(scored)
    return float(np.average(abs(said - seen), weights=count))
