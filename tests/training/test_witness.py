import numpy as np
import pytest
import torch

from wsimil.specs.training_recipe import WitnessStart
from wsimil.training.witness import _filters, _probe


def search(bags, classes, among, seed):
    rng, start = np.random.default_rng(seed), WitnessStart()
    probes = [_probe(start, bags, np.equal(classes, c), rng, lambda: None) for c in (0, 1)]
    return _filters(start, bags, probes, among)


@pytest.mark.parametrize("seed", range(3))
def test_a_tile_that_all_own_bags_have_beats_a_rare_and_extreme_one(seed):
    torch.manual_seed(seed)
    bags, own = [torch.randn(50, 16) for _ in range(30)], np.arange(30) < 15
    for bag in bags[:15]:
        bag[0, 0] = 8
    for bag in bags[:5]:
        bag[1:4, 1] = 60
    assert search(bags, own, np.ones(30, bool), seed)[1, 0] > 0.95


def test_a_shared_search_gives_a_member_nothing_from_its_validation_bags():
    def filters(validation_value):
        torch.manual_seed(0)
        bags = [torch.randn(50, 16) for _ in range(12)]
        for bag in bags[8:]:
            bag[:25] = validation_value
        return search(bags, [0, 1] * 6, np.arange(12) < 8, 0)

    assert torch.equal(filters(1), filters(-9))
