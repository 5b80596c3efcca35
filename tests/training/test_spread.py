"""Whether a label shows in the bags' means."""

import numpy as np
import pytest
from wsimil.training.spread import shows_in_means


@pytest.mark.parametrize(("count", "width", "strata"), [(48, 1024, 2), (300, 40, 4)])
def test_a_label_that_moves_the_means_is_found_and_noise_is_not(count, width, strata):
    for seed in range(10):
        rng, labels = np.random.default_rng(seed), np.arange(count) % strata
        noise = rng.normal(5, 1, (count, width)).astype(np.float32)
        noise[:, 0] = 0
        moved = noise + 0.5 * rng.normal(size=(strata, width))[labels]
        assert shows_in_means(moved, labels.tolist())
        assert not shows_in_means(noise, labels.tolist())


def test_too_few_bags_or_equal_ones_show_nothing():
    assert not shows_in_means(np.eye(4)[[0, 1, 0, 1]], [0, 1, 0, 1])
    assert not shows_in_means(np.ones((40, 8)), [0, 1] * 20)
