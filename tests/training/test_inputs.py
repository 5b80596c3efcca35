"""Whether a label shows in the bags' means, which decides on the Wiener filter."""

import numpy as np
import pytest

from wsimil.cohort.cohort import Case
from wsimil.training.inputs import signal_in_means


def cases(labels, slides=1):
    blank = {"id": "", "slides": (), "patient": "", "site": "", "fold": ""}
    return [
        Case(**blank, group=str(n), label=label, stratum=label)
        for n, label in enumerate(labels)
        for _ in range(slides)
    ]


@pytest.mark.parametrize(
    ("count", "width", "strata", "slides"), [(48, 1024, 2, 3), (300, 40, 4, 1)]
)
def test_a_label_that_moves_the_means_is_found_and_patients_own_offsets_are_not(
    count, width, strata, slides
):
    for seed in range(10):
        rng, labels = np.random.default_rng(seed), np.arange(count) % strata
        noise = rng.normal(5, 1, (count, width)).repeat(slides, 0)
        noise += rng.normal(0, 0.2, noise.shape)
        noise[:, 0] = 0
        moved = noise + 0.5 * rng.normal(size=(strata, width))[labels.repeat(slides)]
        assert signal_in_means(moved, cases(labels, slides)) > 3
        assert signal_in_means(noise, cases(labels, slides)) < 3


def test_too_few_bags_or_equal_ones_show_nothing():
    assert signal_in_means(np.eye(4)[[0, 1, 0, 1]], cases([0, 1, 0, 1])) < 3
    assert signal_in_means(np.ones((40, 8)), cases([0, 1] * 20)) < 3
