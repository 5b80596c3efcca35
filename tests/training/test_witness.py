import numpy as np
import pytest
import torch

from wsimil.training.witness import _signature


@pytest.mark.parametrize("seed", range(3))
def test_a_tile_that_all_own_bags_have_beats_a_rare_and_extreme_one(seed):
    torch.manual_seed(seed)
    bags, own = [torch.randn(50, 16) for _ in range(30)], np.arange(30) < 15
    for bag in bags[:15]:
        bag[0, 0] = 8
    for bag in bags[:5]:
        bag[1:4, 1] = 60
    signature, _ = _signature(bags, own, np.random.default_rng(seed), lambda: None)
    assert signature[0] > 0.95
