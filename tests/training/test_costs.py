import pytest
from wsimil.training.costs import USUAL_LAYERS, fold_costs, require_memory

from wsimil import InputError
from wsimil.cohort.splits import Fold
from wsimil.training.estimate import estimate_training

FOLD = Fold(name="0", test=list(range(800, 1000)), members=[(range(600), range(600, 800))] * 4)


def cost(tiles, **changes):
    shape = {"strata": 2, "width": 1024, "layers": USUAL_LAYERS, "epochs": 40, "whole_bags": False}
    return fold_costs([FOLD], tiles, **shape | changes)[0]


def test_a_folds_test_cases_do_not_decide_how_it_trains():
    assert not cost([100] * 800 + [10**6] * 200).short_lists
    assert cost([2000] * 800 + [1] * 200).short_lists


@pytest.mark.parametrize("whole_bags", [False, True])
def test_a_thousand_real_slides_fit_in_two_gib_and_not_in_one(whole_bags):
    real = cost([20_000] * 1000, whole_bags=whole_bags)
    require_memory([real], 2 * 2**30)
    assert real.spare_bytes(2 * 2**30) < 2**29
    with pytest.raises(InputError, match=r"a worker has 1\.0 GiB\. Use fewer --workers"):
        require_memory([real], 2**30)


def test_check_estimates_without_labels_and_warns_of_too_little_memory(caplog):
    def seconds(slides):
        tiles = {f"s{n}": 10_000 for n in range(slides)}
        return estimate_training(tiles, None, cores=2, memory=2**29)["training_cpu_seconds"][0]

    assert 2 < seconds(400) / seconds(100) <= 4
    assert "too little to train" in caplog.text
    assert estimate_training({"s": 5}, None, cores=2, memory=2**34) == {}
