import copy

import numpy as np
import pytest
import torch
from torch.testing import assert_close
from wsimil.training.blending import far_behind
from wsimil.training.candidates import Candidate
from wsimil.training.projection import fit_projection
from wsimil.training.shortlists import ListMaker, ShortList, ShortLists, picker

from wsimil.models import NETWORKS
from wsimil.settings import Fitting
from wsimil.store.moments import Moments
from wsimil.targets.classes import Classes
from wsimil.training.fit import Trainer, run_step

VARIANTS = [(name, {}) for name in NETWORKS] + [("minet", {"pooling": p}) for p in ("mean", "lse")]


def listed(bag, network, chunk_rows):
    filters = torch.eye(bag.shape[1])[:1]
    maker = ListMaker({"own": picker(filters, network)}, torch.randperm(len(bag))[:512].sort()[0])
    for rows in bag.split(chunk_rows):
        maker.add(rows)
    return maker


@pytest.mark.parametrize(("name", "options"), VARIANTS)
def test_a_weight_counts_as_that_many_copies_of_a_tile(name, options):
    torch.manual_seed(0)
    network, x = NETWORKS[name](8, 3, **options).eval(), torch.randn(1, 5, 8)
    counts = torch.tensor([1, 7, 0, 30, 2])
    copies = x.repeat_interleave(counts, 1)
    assert_close(network.run(x, counts[None].float()).outputs, network.run(copies).outputs)


@pytest.mark.parametrize(("name", "options"), VARIANTS)
@torch.no_grad()
def test_a_short_list_gives_nearly_the_whole_bags_output_and_a_sample_does_not(name, options):
    torch.manual_seed(0)
    network, bag = NETWORKS[name](8, widths=(16, 16), **options).eval(), torch.randn(6000, 8)
    bag[[10, 3000, 5999]] *= 10
    maker = listed(bag, network, 1000)
    feeder = ShortLists([ShortList.of(maker.top["own"], maker.sample, len(bag))], "cpu")
    assert feeder.load(0).weights.sum() == pytest.approx(len(bag))
    assert_close(maker.sample.rows, bag[maker.sample.places])
    assert_close(maker.top["own"].rows, bag[maker.top["own"].places])
    whole = network.run(bag[None]).outputs
    assert_close(run_step(network, [feeder.load(0)]).outputs, whole, atol=0.03, rtol=0.01)
    if name == "minet" and not options:
        assert (network.run(maker.sample.rows[None]).outputs - whole).abs().max() > 0.3


@pytest.mark.parametrize("size", [1, 40, 300])
@torch.no_grad()
def test_a_small_bag_among_large_ones_is_kept_whole(size):
    torch.manual_seed(0)
    network, bag = NETWORKS["attnet"](8).eval(), torch.randn(size, 8)
    maker = listed(bag, network, 100)
    feeder = ShortLists([ShortList.of(maker.top["own"], maker.sample, size)], "cpu")
    assert_close(run_step(network, [feeder.load(0)]).outputs, network.run(bag[None]).outputs)
    drawn = feeder.draw(0, feeder.load(0), np.random.default_rng(0))
    assert drawn.weights.sum() == pytest.approx(size)


def test_the_projection_keeps_a_faint_shift_of_whole_bags_and_folds_into_the_first_layer():
    torch.manual_seed(0)
    tiles = torch.randn(4000, 150) @ torch.randn(150, 400) + 0.1 * torch.randn(4000, 400) + 50
    moments = Moments(tiles=4000, mean=tiles.mean(0).numpy(), variance=tiles.var(0).numpy())
    shift = torch.linalg.svd((tiles - tiles.mean(0)) / tiles.std(0), full_matrices=False).Vh[-1]
    means = tiles.mean(0) + 0.01 * torch.randn(20, 1) * shift * tiles.std(0)
    sample, no_shifts = tiles.split(1000), torch.empty(0, 400)
    projection, whitening = fit_projection(sample, moments, means.numpy(), no_shifts, "cpu")
    assert projection.axes.shape == (400, 192)
    assert (shift @ projection.axes).norm() > 0.99
    assert_close((projection(tiles) @ whitening).T.cov(), torch.eye(128), atol=0.01, rtol=0)

    thin, wide = NETWORKS["gattnet"](192).eval(), NETWORKS["gattnet"](400).eval()
    wide.load_state_dict(projection.folded(thin.state_dict()))
    standardised = (tiles - tiles.mean(0)) / tiles.std(0)
    assert_close(wide(standardised[None]), thin(projection(tiles)[None]), atol=1e-4, rtol=0)


def test_the_projection_undoes_a_colour_shift_that_shows_outside_the_leading_components():
    torch.manual_seed(0)
    tiles = torch.randn(4000, 128) @ torch.randn(128, 400) + 0.1 * torch.randn(4000, 400)
    moments = Moments(tiles=4000, mean=tiles.mean(0).numpy(), variance=tiles.var(0).numpy())
    known, new = (3 * torch.randn(600, 8) @ torch.randn(8, 400)).split(300)

    def moved_by_new_shifts(shifts):
        projection, _ = fit_projection([tiles], moments, tiles[:20].numpy(), shifts, "cpu")
        own = projection(tiles[:300])
        return (projection(tiles[:300] + new) - own).norm(), own.norm()

    (moved, kept), (plainly_moved, whole) = map(moved_by_new_shifts, (known, known[:0]))
    assert moved < 0.05 * plainly_moved
    assert kept > 0.95 * whole


def test_a_restored_trainer_goes_on_as_if_it_had_never_stopped():
    torch.manual_seed(0)
    lists = [ShortList(torch.randn(200, 8), 20, 1000) for _ in range(6)]

    def trainer(seed):
        return Trainer(
            candidate=Candidate(network="attnet", options={"dropout": 0}, noise=0),
            feeder=ShortLists(lists, "cpu"),
            target=Classes(["a", "b"]),
            labels=[0, 1] * 3,
            fitting=Fitting(),
            seed=seed,
        )

    first, second = trainer(0), trainer(1)
    first.fit(range(4), [4, 5], 2, lambda: None)
    state = {name: tensor.clone() for name, tensor in first.state().items()}
    second.restore(state, copy.deepcopy(first.history))
    for each in (first, second):
        each.rng = np.random.default_rng(5)
        each.fit(range(4), [4, 5], 4, lambda: None)
    assert first.history == second.history
    assert_close(first.state(), second.state(), atol=0, rtol=0)


def test_a_candidate_is_dropped_only_if_it_is_behind_both_clearly_and_far():
    rng, labels = np.random.default_rng(0), np.arange(4000) % 2
    noise = rng.normal(size=len(labels))
    outputs = {
        name: np.outer(separation * (labels - 0.5) + noise, [-1, 1])
        for name, separation in {"best": 2, "close": 1.8, "far": 0.3}.items()
    }
    assert far_behind(Classes(["a", "b"]), outputs, labels) == ["far"]
    few = {name: values[:4] for name, values in outputs.items()}
    assert far_behind(Classes(["a", "b"]), few, labels[:4]) == []
