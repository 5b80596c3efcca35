"""How far two sets of answers agree, with intervals from a bootstrap over patients."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from wsimil.arrays import Floats
from wsimil.files import Record
from wsimil.targets.scored import Interval

_RESAMPLES = 2000


class Agreement(Record):
    """Two sets of diagnoses, on the slides that both have."""

    n: int
    share: Interval
    kappa: Interval | None
    """Cohen's. It is undefined if both always give one and the same diagnosis."""


def _estimate(patients: Sequence[str], figure: Callable[[Floats], Floats]) -> Interval | None:
    """`figure` gives a value for each row of weights on the cases. The first row is all ones."""
    names, patient_of = np.unique(patients, return_inverse=True)
    rng = np.random.default_rng(0)
    draws = rng.multinomial(len(names), np.full(len(names), 1 / len(names)), _RESAMPLES)
    with np.errstate(invalid="ignore", divide="ignore"):
        values = figure(np.vstack([np.ones(len(names)), draws])[:, patient_of])
    if not np.isfinite(values[0]):
        return None
    low, high = np.quantile(values[np.isfinite(values)], [0.025, 0.975])
    return Interval(value=values[0], low=low, high=high)


def share(hits: Sequence[bool], patients: Sequence[str]) -> Interval:
    """Return the share of hits.

    A bootstrap of all hits, or of none, has no spread. The interval is then the exact binomial one
    for that many patients.
    """
    if len(set(hits)) == 1:
        bound = 0.025 ** (1 / len(set(patients)))
        return (
            Interval(value=1, low=bound, high=1)
            if hits[0]
            else Interval(value=0, low=0, high=1 - bound)
        )
    found = _estimate(patients, lambda weights: weights @ np.array(hits) / weights.sum(1))
    assert found
    return found


def agreement(
    one: Mapping[str, str], other: Mapping[str, str], patients: Mapping[str, str]
) -> Agreement | None:
    """Compare two mappings of slides to diagnoses. Returns None if they share no slide."""
    if not (slides := sorted(one.keys() & other.keys())):
        return None
    names = np.array(sorted({side[slide] for side in (one, other) for slide in slides}))
    first, second = (np.array([side[s] for s in slides])[:, None] == names for side in (one, other))
    same, of_slides = (first & second).any(1), [patients[slide] for slide in slides]

    def by_chance(weights: Floats) -> Floats:
        return np.asarray(((weights @ first) * (weights @ second)).sum(1) / weights.sum(1) ** 2)

    def kappa(weights: Floats) -> Floats:
        chance = by_chance(weights)
        return np.asarray((weights @ same / weights.sum(1) - chance) / (1 - chance))

    observed, found = share(same.tolist(), of_slides), _estimate(of_slides, kappa)
    if found and same.all():  # again there is no spread, so the share's bound is carried over
        chance = by_chance(np.ones((1, len(slides))))[0]
        found = Interval(value=1, low=max(-1, (observed.low - chance) / (1 - chance)), high=1)
    return Agreement(n=len(slides), share=observed, kappa=found)
