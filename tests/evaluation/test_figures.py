from dataclasses import replace

import numpy as np
import pytest
from scipy.special import expit
from sklearn import metrics

from tests.evaluation.scoring import TWO, scored
from wsimil.evaluation.bootstrap import estimate
from wsimil.targets.class_figures import calibration_error
from wsimil.targets.classes import Classes


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("seed", range(3))
def test_figures_agree_with_scikit_learn_even_with_ties(classes, seed):
    rng = np.random.default_rng(seed)
    y = rng.integers(classes, size=80)
    p = rng.integers(1, 5, (80, classes)) + np.eye(classes)[y]
    p /= p.sum(1, keepdims=True)
    found, truth = estimate(Classes(list("abc")[:classes]), scored(y, p)), np.eye(classes)[y]
    own = slice(classes == 2, None)
    expected = {
        "auc": metrics.roc_auc_score(truth[:, own], p[:, own]),
        "average_precision": metrics.average_precision_score(truth[:, own], p[:, own]),
        "balanced_accuracy": metrics.balanced_accuracy_score(y, p.argmax(1)),
        "sensitivity": metrics.recall_score(y, p.argmax(1), average=None)[own].mean(),
    }
    assert {name: found[name].value for name in expected} == pytest.approx(expected)


def test_copies_of_a_patients_slide_do_not_narrow_the_interval():
    rng = np.random.default_rng(0)
    y, p, patients = rng.integers(2, size=40), rng.dirichlet([1, 1], 40), np.arange(40).astype(str)
    copied = scored(y.repeat(5), p.repeat(5, 0), patients.repeat(5))
    assert dict(estimate(TWO, copied)["auc"]) == pytest.approx(
        dict(estimate(TWO, scored(y, p))["auc"])
    )


def test_one_class_gives_no_auc():
    assert estimate(TWO, scored(np.ones(5, int), np.tile([0.2, 0.8], (5, 1))))["auc"] is None


def test_a_withheld_call_counts_in_the_auc_and_in_no_proportion():
    y, p = np.array([0, 0, 1, 1, 1]), np.array([0.1, 0.7, 0.9, 0.4, 0.3])
    found = estimate(TWO, replace(scored(y, np.stack([1 - p, p], 1)), called=p != 0.3))
    assert found["auc"].value == pytest.approx(4 / 6)
    assert found["sensitivity"].value == 1 / 2


def test_the_calibration_error_of_a_worked_case():
    p = np.array([[0.15, 0.85]] * 4 + [[0.75, 0.25]] * 4)
    error = calibration_error(scored(np.array([1, 1, 1, 0, 1, 0, 0, 0]), p))
    assert error == pytest.approx(0.05)


def test_the_folds_priors_do_not_reach_the_pooled_auc():
    """Both folds see the same evidence. The one with more positives was trained on fewer."""
    rng = np.random.default_rng(0)
    y = np.r_[rng.random(200) < 0.8, rng.random(200) < 0.2].astype(int)
    evidence, prior = rng.normal(0.3 * y, 1), np.repeat([0.2, 0.8], 200)
    p = expit(evidence + np.log(prior / (1 - prior)))
    pooled = replace(
        scored(y, np.stack([1 - p, p], 1)),
        folds=np.repeat(["0", "1"], 200),
        priors=np.stack([1 - prior, prior], 1),
    )
    assert metrics.roc_auc_score(y, p) < 0.35
    assert estimate(TWO, pooled)["auc"].value == pytest.approx(metrics.roc_auc_score(y, evidence))
