"""Intervals hold the true figure as often as they say. `benchmarks/intervals.py` tries more."""

from functools import partial

import numpy as np
import pytest
from scipy import stats

from benchmarks.intervals import classes, coverage, regression, survival
from tests.evaluation.scoring import TWO, scored
from wsimil.evaluation import bootstrap
from wsimil.targets import intervals


@pytest.mark.parametrize(
    ("cohort", "headline"),
    [
        (partial(classes, auc=0.95), "auc"),
        (partial(regression, r=0.7, skewed=True), "pearson"),
        (partial(survival, effect=1), "c_index"),
    ],
)
def test_twenty_patients_are_enough(monkeypatch, cohort, headline):
    monkeypatch.setattr(bootstrap, "RESAMPLES", 100)
    assert coverage(cohort, 20, trials=200)[0][headline] >= 0.92


def test_a_perfect_score_has_an_interval():
    y = np.arange(20) % 2
    auc = bootstrap.estimate(TWO, scored(y, np.eye(2)[y]))["auc"]
    assert (auc.value, auc.high) == (1, 1)
    assert 0.75 < auc.low < 0.9


def test_a_large_cohorts_interval_is_as_narrow_as_delongs():
    target, cohort = classes(np.random.default_rng(0), 1000, auc=0.9)
    p, y = cohort.values[:, 1], cohort.labels
    in_order = p[y == 1, None] > p[y == 0]
    error = np.sqrt(in_order.mean(0).var() / 500 + in_order.mean(1).var() / 500)
    auc = bootstrap.estimate(target, cohort)["auc"]
    assert auc.high - auc.low == pytest.approx(2 * 1.96 * error, rel=0.1)


@pytest.mark.parametrize("n", [10, 20, 40])
def test_a_proportion_is_covered_whatever_its_value(n):
    found = [
        intervals.proportion(np.array([k / n]), patients=n, cases=n, exact=True)
        for k in range(n + 1)
    ]
    for truth in np.linspace(0.005, 0.995, 199):
        holding = [k for k, x in enumerate(found) if x.low <= truth <= x.high]
        assert stats.binom.pmf(holding, n, truth).sum() >= 0.92
