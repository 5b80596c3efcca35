"""What the report says is what the predictions did."""

import numpy as np

from tests.evaluation.scoring import TWO, scored
from wsimil.evaluation.bootstrap import estimate
from wsimil.evaluation.class_details import class_details

LABELS = np.repeat([0, 1], 10)
P = np.r_[[0.1] * 6, [0.6] * 4, [0.4], [0.9] * 9]
SCORED = scored(LABELS, np.column_stack([1 - P, P]))


def test_the_summary_gives_sensitivity_and_specificity_their_own_values():
    assert "sensitivity is 90% and specificity 60%" in TWO.summary(SCORED, estimate(TWO, SCORED))


def test_the_confusion_matrix_has_labels_in_its_rows():
    assert class_details(SCORED, ["a", "b"], [0.5, 0.5]).confusion == [[6, 4], [1, 9]]
