"""Choose, blend and calibrate a fold's candidates, from their inner validation results alone."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize
from scipy.special import log_softmax

from wsimil.training.moments import Floats

Labels = NDArray[np.int64]
_SCALES = (0.02, 5.0)
"""A scale stays positive, so that calibration never turns a ranking over."""


@dataclass(frozen=True)
class Blend:
    """The fold's logits are `scale × Σ weight × logits + shift`."""

    weights: dict[str, float]
    scale: float
    shift: list[float]
    losses: dict[str, float]
    """Each candidate's validation cross-entropy, after its own calibration."""


def calibrate(logits: Floats, labels: Labels) -> tuple[float, Floats, Floats]:
    """Return the scale and shift that fit best, and each case's loss with them.

    Targets are softened as in Platt's method, so that a few separable cases give no certainty.
    """
    classes = logits.shape[1]
    doubt = 1 / (np.bincount(labels, minlength=classes) + 2)[labels, None]
    targets = np.where(np.eye(classes, dtype=bool)[labels], 1 - doubt, doubt / (classes - 1))

    def losses(theta: Floats) -> Floats:
        return np.asarray(-(targets * log_softmax(theta[0] * logits + theta[1:], 1)).sum(1))

    bounds = [_SCALES] + [(-50, 50)] * classes
    start = np.array([0.5] + [0] * classes)
    theta = minimize(lambda t: losses(t).mean(), start, method="L-BFGS-B", bounds=bounds).x
    return float(theta[0]), theta[1:] - theta[1:].mean(), losses(theta)


def blend(logits: Mapping[str, Floats], labels: Labels) -> Blend:
    """Average the candidates that are not clearly worse than the best, and calibrate the average.

    Clearly means by over two standard errors of the paired difference in loss. On a small cohort
    the best is mostly the luckiest, and an average is the safer choice.
    """
    fits = {name: calibrate(values, labels) for name, values in logits.items()}
    best = min((losses for _, _, losses in fits.values()), key=np.mean)
    kept = {
        name: scale
        for name, (scale, _, losses) in fits.items()
        if (losses - best).mean() <= 2 * (losses - best).std() / np.sqrt(len(best))
    }
    weights = {name: scale / sum(kept.values()) for name, scale in kept.items()}
    mixed = np.sum([weight * logits[name] for name, weight in weights.items()], axis=0)
    scale, shift, _ = calibrate(mixed, labels)
    losses = {name: float(losses.mean()) for name, (_, _, losses) in fits.items()}
    return Blend(weights, scale, shift.tolist(), losses)


def call(probabilities: Floats, thresholds: list[float]) -> int:
    """Return the class whose probability is highest relative to its threshold.

    Thresholds sum to 1, so of two classes this is the one that passes its own.
    """
    return int(np.argmax(probabilities / np.array(thresholds)))
