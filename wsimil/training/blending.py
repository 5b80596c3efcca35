"""Choose, blend and calibrate a fold's candidates, from their validation outputs alone."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from wsimil.arrays import Floats
from wsimil.targets.scored import Labels
from wsimil.targets.target import Calibration, Target


@dataclass(frozen=True, kw_only=True)
class Blend:
    """A fold's outputs are the calibration of `Σ weight × outputs`."""

    weights: dict[str, float]
    calibration: Calibration
    losses: dict[str, float]
    """Each candidate's validation loss, after its own calibration."""


def blend(
    target: Target, outputs: Mapping[str, Floats], labels: Labels, *, linear: bool = True
) -> Blend:
    """Average the candidates that are not clearly worse than the best, and calibrate the average.

    Clearly means by over two standard errors of the paired difference in loss. On a small cohort
    the best is mostly the luckiest, and an average is the safer choice.
    """
    fits = {name: target.calibrate(own, labels, linear=linear) for name, own in outputs.items()}
    losses = {name: fit.losses for name, fit in fits.items() if fit.losses is not None}
    if not losses:  # a network without logits is never blended with another
        ((name, fit),) = fits.items()
        return Blend(weights={name: 1.0}, calibration=fit, losses={})
    best = min(losses.values(), key=np.mean)
    scales = {
        name: fits[name].scale
        for name, loss in losses.items()
        if (loss - best).mean() <= 2 * (loss - best).std() / np.sqrt(len(best))
    }
    weights = {name: scale / sum(scales.values()) for name, scale in scales.items()}
    mixed = np.sum([weight * outputs[name] for name, weight in weights.items()], axis=0)
    return Blend(
        weights=weights,
        calibration=target.calibrate(mixed, labels, linear=True),
        losses={name: float(loss.mean()) for name, loss in losses.items()},
    )
