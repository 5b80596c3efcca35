"""Choose, blend and calibrate a fold's candidates, from their validation outputs alone."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from wsimil.base.arrays import Floats
from wsimil.specs.training_recipe import LINEAR
from wsimil.targets.objective import Calibration, Objective
from wsimil.targets.scored import Labels

DROPPED_ABOVE = 1.25
"""A candidate is dropped early only if its loss is over this many times the best one's."""
_LEAST_GAIN = 1e-3


@dataclass(frozen=True, kw_only=True)
class Blend:
    """A fold's outputs are the calibration of `Σ weight × outputs`."""

    weights: dict[str, float]
    calibration: Calibration
    losses: dict[str, float]
    """Each candidate's validation loss, after its own calibration."""
    validation_outputs: Floats
    """The calibrated outputs for the validation cases."""


def blend(
    objective: Objective, outputs: Mapping[str, Floats], labels: Labels, *, linear: bool = True
) -> Blend:
    """Average the candidates that are not clearly worse than the best, and calibrate the average.

    Clearly means by over two standard errors of the paired difference in loss. On a small cohort
    the best is mostly the luckiest, and an average is the safer choice.
    """
    fits = {name: objective.calibrate(own, labels, linear=linear) for name, own in outputs.items()}
    losses = {name: fit.losses for name, fit in fits.items() if fit.losses is not None}
    if not losses:  # a network without logits is never blended with another
        ((name, fit),) = fits.items()
        own = objective.outputs_of(outputs[name].clip(min=1e-7))
        return Blend(weights={name: 1.0}, calibration=fit, losses={}, validation_outputs=own)
    best = min(losses.values(), key=np.mean)
    scales = {
        name: fits[name].scale for name, loss in losses.items() if not _clearly_worse(loss, best)
    }
    if LINEAR in scales and len(scales) > 1:
        if losses[LINEAR].mean() > DROPPED_ABOVE * best.mean():  # it would blur the heatmaps
            del scales[LINEAR]
        else:  # the networks resemble each other, and together count as much as it does
            scales[LINEAR] *= len(scales) - 1
    weights = {name: scale / sum(scales.values()) for name, scale in scales.items()}
    mixed = np.sum([weight * outputs[name] for name, weight in weights.items()], axis=0)
    calibration = objective.calibrate(mixed, labels, linear=True)
    return Blend(
        weights=weights,
        calibration=calibration,
        validation_outputs=calibration.scale * mixed + calibration.shift,
        losses={name: float(loss.mean()) for name, loss in losses.items()},
    )


def has_learned(objective: Objective, outputs: Floats, labels: Labels) -> bool:
    """Say whether validation outputs beat guessing, by about one standard error of their effect."""
    fitted, guessed = (
        objective.calibrate(x, labels, linear=True).losses for x in (outputs, 0 * outputs)
    )
    assert fitted is not None and guessed is not None
    gains = guessed - fitted
    # For an effect of z standard errors, the mean gain is z / 2 of its own.
    return bool(gains.mean() > max(_LEAST_GAIN, gains.std() / np.sqrt(len(gains)) / 2))


def by_case(outputs: Iterable[Mapping[int, list[float]]], cases: Sequence[int]) -> Floats:
    """Return each case's outputs, averaged over the members that validated on it."""
    found = defaultdict(list)
    for member in outputs:
        for case, values in member.items():
            found[case].append(values)
    return np.array([np.mean(found[case], 0) for case in cases])


def _clearly_worse(losses: Floats, best: Floats) -> bool:
    gaps = losses - best
    return bool(gaps.mean() > 2 * gaps.std() / np.sqrt(len(gaps)))
