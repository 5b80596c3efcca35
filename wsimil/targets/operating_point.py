"""Thresholds that reach a sensitivity or a specificity, for two classes."""

import math
from collections.abc import Sequence

import numpy as np

from wsimil.base.arrays import Floats
from wsimil.base.errors import InputError
from wsimil.settings import OperatingPoint
from wsimil.targets.scored import Labels
from wsimil.targets.target import Target

_MARGIN = 1e-6


def check_operating_point(point: OperatingPoint, target: Target) -> None:
    """Refuse an operating point that cannot be set."""
    if point.sensitivity and point.specificity:
        raise InputError("One threshold cannot set both --sensitivity and --specificity. Give one.")
    if point.asked and len(target.outputs) != 2:
        raise InputError(f"--{point.asked[0]} needs two classes. Leave it out, or see --classes.")


def thresholds_at(point: OperatingPoint, probabilities: Floats, labels: Labels) -> list[float]:
    """Return the thresholds at which new cases are expected to reach the operating point.

    A new case is equally likely to take any place among the n validation cases of its class. So a
    threshold that cuts k of them off is expected to lose up to (k + 1) / (n + 1) of new ones.
    """
    assert point.asked
    name, share = point.asked
    kept = int(name == "sensitivity")
    scores = probabilities[:, kept]
    own = np.sort(scores[labels == kept])
    lowest = own[max(0, math.floor((1 - share) * (len(own) + 1) + 1e-9) - 1)]
    next_lower = scores[scores < lowest].max(initial=0)
    cut = float(np.clip((lowest + next_lower) / 2, _MARGIN, 1 - _MARGIN))
    return [1 - cut, cut] if kept else [cut, 1 - cut]


def mean_on_logit_scale(thresholds: Sequence[Sequence[float]]) -> list[float]:
    """Average the folds' thresholds as an ensemble averages their logits."""
    odds = np.exp(np.log(thresholds).mean(0))
    return [float(each) for each in odds / odds.sum()]


def given_thresholds(threshold: float, target: Target) -> list[float]:
    """Return the thresholds that `--threshold` stands for."""
    if target.task == "survival":
        return [threshold]
    if len(target.outputs) != 2:
        raise InputError("--threshold is for two classes, or for risk groups. Leave it out.")
    if not 0 < threshold < 1:
        raise InputError(f"--threshold is a probability, between 0 and 1; got {threshold:g}.")
    return [1 - threshold, threshold]
