import numpy as np
import pytest
from scipy.special import expit, softmax

from wsimil.targets.classes import Classes
from wsimil.training.selection import blend

TWO = Classes(["a", "b"])


def test_calibration_undoes_overconfidence_and_a_blend_leaves_out_noise():
    rng = np.random.default_rng(0)
    z = rng.normal(0, 2, 3000)
    y, logits = (rng.random(3000) < expit(z)).astype(int), np.outer(z, [-0.5, 0.5])
    assert TWO.calibrate(4 * logits, y, linear=True).scale == pytest.approx(0.25, abs=0.03)
    assert blend(TWO, {"good": logits, "noise": rng.permutation(logits)}, y).weights == {"good": 1}


def test_a_blend_shares_its_weight_between_equals_and_favours_the_better_model():
    rng = np.random.default_rng(0)
    z = rng.normal(0, 2, 60)
    y, logits = (rng.random(60) < expit(z)).astype(int), np.outer(z, [-0.5, 0.5])
    assert blend(TWO, {"a": logits, "b": logits}, y).weights == {"a": 0.5, "b": 0.5}
    blurred = np.outer(z + rng.normal(0, 0.8, 60), [-0.5, 0.5])
    chosen = blend(TWO, {"sharp": logits, "blurred": blurred}, y)
    assert chosen.losses["sharp"] < chosen.losses["blurred"]
    assert 0 < chosen.weights["blurred"] < chosen.weights["sharp"]


@pytest.mark.parametrize("share", [0.1, 0.5, 0.8])
def test_the_threshold_lies_midway_between_the_classes_whatever_their_balance(share):
    rng = np.random.default_rng(0)
    y = (rng.random(5000) < share).astype(int)
    fit = TWO.calibrate(np.outer(rng.normal(2 * y + 2, 1), [-0.5, 0.5]), y, linear=True)
    around_midway = softmax(fit.scale * np.outer([2.9, 3.1], [-0.5, 0.5]) + fit.shift, 1)
    assert [TWO.decide(p, fit.priors) for p in around_midway] == ["a", "b"]


def test_a_rare_class_is_predicted_at_its_own_threshold():
    assert [TWO.decide([1 - p, p], [0.9, 0.1]) for p in (0.05, 0.15)] == ["a", "b"]
