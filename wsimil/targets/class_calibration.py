"""Calibrate class probabilities and set their thresholds, on validation cases."""

import numpy as np

from wsimil.base.arrays import Floats
from wsimil.targets.objective import Calibration
from wsimil.targets.scored import Labels

_SCALES = (0.02, 5.0)
"""A scale stays positive, so that calibration never reverses a ranking."""


def calibrate_logits(logits: Floats, labels: Labels) -> Calibration:
    """Fit a scale and a shift by Platt's method, whose soft targets avoid false certainty.

    The calibrated probabilities have the class balance of these targets as their prior. That prior
    is the threshold with the best balanced accuracy, and is far steadier than a point on a small
    ROC curve.
    """
    from scipy.optimize import minimize
    from scipy.special import log_softmax

    classes = logits.shape[1]
    smoothing = 1 / (np.bincount(labels, minlength=classes) + 2)[labels, None]
    is_label = np.eye(classes, dtype=bool)[labels]
    targets = np.where(is_label, 1 - smoothing, smoothing / (classes - 1))

    def losses(theta: Floats) -> Floats:
        return np.asarray(-(targets * log_softmax(theta[0] * logits + theta[1:], 1)).sum(1))

    bounds = [_SCALES] + [(-50, 50)] * classes
    start = np.array([0.5] + [0] * classes)
    theta = minimize(lambda t: losses(t).mean(), start, method="L-BFGS-B", bounds=bounds).x
    return Calibration(
        scale=float(theta[0]),
        shift=(theta[1:] - theta[1:].mean()).tolist(),
        priors=targets.mean(0).round(12).tolist(),
        losses=losses(theta),
    )


def threshold_probabilities(outputs: Floats, labels: Labels) -> Calibration:
    """Leave mi-Net's pooled probabilities as they are, with thresholds midway between classes."""
    clipped = outputs.clip(min=1e-7)
    probabilities = clipped / clipped.sum(1, keepdims=True)
    class_means = [probabilities[labels == label].mean(0) for label in np.unique(labels)]
    return Calibration(
        scale=1.0,
        shift=[0.0] * outputs.shape[1],
        priors=np.mean(class_means, 0).tolist(),
        losses=None,
    )
