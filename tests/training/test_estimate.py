import pytest

from wsimil import InputError
from wsimil.settings import Splitting
from wsimil.specs.training_recipe import TrainingRecipe
from wsimil.training.estimate import Memory, estimate_training

SAMPLED = TrainingRecipe(network="minet")
WHOLE = TrainingRecipe(network="minet", projection=None, sampling=None)


@pytest.mark.parametrize("recipe", [SAMPLED, WHOLE])
def test_a_thousand_real_slides_fit_in_two_gib_and_not_in_one(recipe):
    real = Memory(recipe=recipe, sizes=[20_000] * 1000, width=1024)
    real.require(2 * 2**30)
    assert real.spare_bytes(2 * 2**30) < 2**29
    with pytest.raises(InputError, match=r"a worker has 1\.0 GiB\. Use fewer --workers"):
        real.require(2**30)


def test_a_network_that_takes_a_bag_whole_needs_room_for_it():
    shape = {"recipe": WHOLE, "sizes": [500_000], "width": 1024}
    Memory(**shape).require(4 * 2**30)
    with pytest.raises(InputError, match="takes a bag whole, and the largest has 500,000 tiles"):
        Memory(**shape, chunkable=False).require(4 * 2**30)


def test_check_estimates_without_labels_and_warns_of_too_little_memory(caplog):
    def seconds(slides):
        found = estimate_training([10_000] * slides, Splitting(), cores=2, memory=2**29)
        return found["training_cpu_seconds"][0]

    assert 2 < seconds(400) / seconds(100) <= 4
    assert "too little to train" in caplog.text
    assert estimate_training([5], Splitting(), cores=2, memory=2**34) == {}
