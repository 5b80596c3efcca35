"""Estimators for right-censored times. A label is a row of (time, event)."""

import numpy as np

from wsimil.base.arrays import Floats
from wsimil.targets.scored import Interval, Labels

_Z_95 = 1.959964
_LARGEST_LOG_HAZARD_RATIO = 8


def _risk_sets(labels: Labels) -> tuple[Labels, Floats, Labels]:
    """Return each case's index among the distinct times, and each time's events and risk set."""
    _, index, counts = np.unique(labels[:, 0], return_inverse=True, return_counts=True)
    return index, np.bincount(index, labels[:, 1]).astype(float), counts[::-1].cumsum()[::-1]


def cumulative_hazard(labels: Labels, times: Floats) -> Floats:
    """Return the Nelson–Aalen estimate at some times."""
    _, events, at_risk = _risk_sets(labels)
    steps = np.r_[0, (events / at_risk).cumsum()]
    return np.asarray(steps[np.searchsorted(np.unique(labels[:, 0]), times, "right")])


def kaplan_meier(labels: Labels) -> tuple[Floats, Floats]:
    """Return the distinct times from 0 on, and the share that survives each."""
    _, events, at_risk = _risk_sets(labels)
    return np.r_[0, np.unique(labels[:, 0])], np.r_[1, (1 - events / at_risk).cumprod()]


def inverse_censoring_weights(labels: Labels) -> Floats:
    """Return, for each event, one over the chance of being still uncensored at its time."""
    index, events, at_risk = _risk_sets(labels)
    censored = np.bincount(index, 1 - labels[:, 1])
    uncensored = (1 - censored / (at_risk - events).clip(min=1)).cumprod()[index]
    return np.asarray(labels[:, 1] / np.where(uncensored > 0, uncensored, np.inf))


def cox_loss(risks: Floats, labels: Labels) -> tuple[float, Floats]:
    """Return the negative log partial likelihood, with Efron's rule for ties, and its gradient."""
    index, events, _ = _risk_sets(labels)
    event, centred = labels[:, 1], risks - risks.max()
    hazards = np.exp(centred)
    at_risk = np.bincount(index, hazards)[::-1].cumsum()[::-1]
    tied = np.bincount(index, hazards * event)
    # One term for each event: its time, and the share of the events at that time that came before.
    times = np.repeat(np.arange(len(events)), events.astype(int))
    before = (np.arange(len(times)) - (events.cumsum() - events)[times]) / events[times]
    sums = (at_risk[times] - before * tied[times]).clip(min=1e-300)
    exposure = np.bincount(times, 1 / sums, len(events)).cumsum()[index]
    spared = np.bincount(times, before / sums, len(events))[index]
    return float(np.log(sums).sum() - event @ centred), hazards * (
        exposure - event * spared
    ) - event


def cox_coefficient(x: Floats, labels: Labels, bounds: tuple[float, float]) -> float:
    """Fit a Cox model with one covariate."""
    from scipy.optimize import minimize_scalar

    options = {"xatol": 1e-8}
    fit = minimize_scalar(lambda b: cox_loss(b * x, labels)[0], bounds=bounds, options=options)
    return float(fit.x)


def hazard_ratio(group: Floats, labels: Labels) -> Interval | None:
    """Return that of group 1 against group 0, with Wald's interval, unless it is unbounded."""
    limit, step = _LARGEST_LOG_HAZARD_RATIO, 1e-4
    beta = cox_coefficient(group, labels, (-limit, limit))
    below, above = (cox_loss((beta + d) * group, labels)[1] @ group for d in (-step, step))
    information = (above - below) / (2 * step)
    if abs(beta) > limit - 0.1 or information < 1e-6:
        return None
    low, value, high = np.exp(beta + np.array([-_Z_95, 0, _Z_95]) / np.sqrt(information))
    return Interval(value=value, low=low, high=high)
