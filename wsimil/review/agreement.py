"""How far two sets of answers agree, with 95 % intervals that count patients and not slides."""

from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray
from scipy import stats

from wsimil.base.arrays import Floats
from wsimil.files.records import Record
from wsimil.targets.scored import Interval

_DRAWS = 4000
_TAIL = 0.025


class Agreement(Record):
    """Two sets of diagnoses, on the slides that both have."""

    n: int
    share: Interval
    kappa: Interval | None
    """Cohen's. It is undefined if both always give one and the same diagnosis."""


def _by_patient(values: NDArray[np.generic], patients: Sequence[str]) -> Floats:
    """Sum the cases' rows for each patient."""
    names, patient_of = np.unique(patients, return_inverse=True)
    sums = np.zeros((len(names), *values.shape[1:]))
    np.add.at(sums, patient_of, values)
    return sums


def share(hits: Sequence[bool], patients: Sequence[str]) -> Interval:
    """Return the share of hits, with Clopper and Pearson's exact interval.

    Where patients have several cases, it is taken at the effective sample size: the number of
    independent cases that would vary as much, which lies between those of patients and of cases.
    """
    value = float(np.mean(hits))
    residuals = _by_patient(np.array(hits) - value, patients)
    size = float(len(residuals))
    if 1 < size < len(hits) and (variance := (residuals**2).sum() / len(hits) ** 2) > 1e-12:
        for_few = stats.t.ppf(_TAIL, len(hits) - 1) / stats.t.ppf(_TAIL, size - 1)
        size = max(size, min(len(hits), value * (1 - value) / variance) * for_few**2)
    yes, no = value * size, (1 - value) * size
    return Interval(
        value=value,
        low=stats.beta.ppf(_TAIL, yes, no + 1) if yes else 0,
        high=stats.beta.ppf(1 - _TAIL, yes + 1, no) if no else 1,
    )


def _kappa(sums: Floats) -> Floats:
    """`sums` has the agreements, and then each side's count of each diagnosis, in its last axis."""
    first, second = np.split(sums[..., 1:], 2, -1)
    total = first.sum(-1)
    chance = (first * second).sum(-1) / total**2
    return np.asarray((sums[..., 0] / total - chance) / (1 - chance))


def _kappa_interval(of_patients: Floats, slides: int) -> Interval:
    """Take a Bayesian bootstrap over patients, with one more patient.

    That patient disagrees for the lower bound, and agrees for the upper one. For a share this gives
    the exact binomial interval, and so it holds where there are few disagreements, or none.
    """
    count, diagnoses = len(of_patients), of_patients.shape[1] // 2
    weights = np.random.default_rng(0).exponential(size=(_DRAWS, count + 1))
    drawn, extra = weights[:, :-1] @ of_patients, weights[:, -1:] * slides / count
    spread = np.full(2 * diagnoses, 1 / diagnoses)
    value = float(_kappa(of_patients.sum(0)))
    low = np.quantile(_kappa(drawn + extra * np.r_[0, spread]), _TAIL)
    high = np.quantile(_kappa(drawn + extra * np.r_[1, spread]), 1 - _TAIL)
    return Interval(value=value, low=min(low, value), high=min(max(high, value), 1))


def agreement(
    one: Mapping[str, str], other: Mapping[str, str], patients: Mapping[str, str]
) -> Agreement | None:
    """Compare two mappings of slides to diagnoses. Returns None if they share no slide."""
    if not (slides := sorted(one.keys() & other.keys())):
        return None
    names = np.array(sorted({side[slide] for side in (one, other) for slide in slides}))
    first, second = (np.array([side[s] for s in slides])[:, None] == names for side in (one, other))
    same, of_slides = (first & second).any(1), [patients[slide] for slide in slides]
    of_patients = _by_patient(np.column_stack([same, first, second]), of_slides)
    return Agreement(
        n=len(slides),
        share=share(same.tolist(), of_slides),
        kappa=_kappa_interval(of_patients, len(slides)) if len(names) > 1 else None,
    )
