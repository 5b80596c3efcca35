"""The one suite that every network and pooling passes."""

import inspect
from functools import partial

import pytest
import torch
from torch.testing import assert_close

from pipelines.classic_mil import side_by_side
from wsimil.models import NETWORKS, Ensemble, Member, explain
from wsimil.models.inputs import InputTransform
from wsimil.outputs.members import load_ensemble, save_member
from wsimil.outputs.model import MemberRecord
from wsimil.targets.classes import Classes

WIDTH = 7
VARIANTS = [
    (name, options)
    for name, make in NETWORKS.items()
    for options in (
        [{"pooling": "max"}, {"pooling": "mean"}, {"pooling": "lse", "r": 2.5}]
        if "pooling" in inspect.signature(make).parameters
        else [{}]
    )
] + [("gattnet", {"phi": False}), ("gattnet", {"concepts": 1})]


@pytest.fixture(params=VARIANTS, ids=str)
def variant(request):
    return request.param


@pytest.fixture(params=[2, 3])
def make(request, variant):
    def made(seed=0):
        torch.manual_seed(seed)
        network = NETWORKS[variant[0]](WIDTH, request.param, widths=(6, 6), **variant[1])
        for weights in network.parameters():
            weights.data += 0.2 * torch.randn_like(weights)
        return network.double().eval()

    return made


def bag(size, seed=1):
    return torch.randn(size, WIDTH, generator=torch.Generator().manual_seed(seed)).double()


def in_chunks(x, rows):
    return [partial(torch.clone, part) for part in x.split(rows)]


def test_the_order_of_instances_changes_nothing(make):
    network, x, order = make(), bag(9), torch.randperm(9)
    assert_close(network(x[None]), network(x[order][None]))
    assert_close(explain(network, x).evidence[order], explain(network, x[order]).evidence)


def test_batching_and_padding_change_nothing(make):
    network, bags, labels = make(), [bag(1), bag(8, 2), bag(3, 3)], torch.tensor([0, 1, 1])
    x = torch.nn.utils.rnn.pad_sequence(bags, batch_first=True, padding_value=torch.nan)
    mask = ~x[..., 0].isnan()
    assert_close(network(x, mask), torch.cat([network(b[None]) for b in bags]))
    alone = [network.loss(b[None], label[None]) for b, label in zip(bags, labels, strict=True)]
    assert_close(network.loss(x, labels, mask), torch.cat(alone))


def test_a_pooling_on_its_own_ignores_what_bags_are_padded_with(make):
    pooling, h = make().poolings[0], bag(5)[None, :, :6]
    padded = torch.cat([h, torch.full((1, 2, 6), torch.nan)], 1)
    assert_close(pooling(padded, ~padded[..., 0].isnan()), pooling(h))


@pytest.mark.parametrize("x", [bag(1), bag(5) * 1e5, bag(4) * 0, bag(1).expand(6, -1)])
def test_odd_bags_stay_finite_and_their_attention_sums_to_one(make, x):
    network = make().float()
    network.loss(x[None].float(), torch.tensor([1])).sum().backward()
    assert all(w.grad.isfinite().all() for w in network.parameters() if w.grad is not None)
    found = explain(network, x)
    assert all(part.isfinite().all() for part in found if part is not None)
    assert found.attention.sum().item() == pytest.approx(1, abs=1e-4)


def test_the_explanation_adds_up(make):
    network, x = make(), bag(11)
    found = explain(network, x)
    assert_close(found.probabilities, network(x[None])[0])
    assert found.attention.min() >= 0
    assert found.attention.sum().item() == pytest.approx(1)
    assert_close(found.score, network(x[:, None]))
    assert_close(found.bias + found.evidence.sum(0), found.logit)


def test_the_explanation_of_an_ensemble_adds_up(make):
    calibration = {"scale": 0.7, "shift": 0.3} if make().linear else {}
    transform = InputTransform(mean=torch.tensor(0.5).to(bag(1)), std=torch.tensor(2.0))
    members = [Member(make(0), transform, weight=3, **calibration), Member(make(1))]
    ensemble, x = Ensemble(members), bag(11)
    found = ensemble.explain(x)
    first, second = explain(make(0), (x - 0.5) / 2).logit, explain(make(1), x).logit
    assert_close(found.logit, 0.75 * (members[0].scale * first + members[0].shift) + 0.25 * second)
    assert_close(found.bias + found.evidence.sum(0), found.logit)
    assert_close(found.probabilities, ensemble.predict(x))
    assert_close(found.score[4], ensemble.predict(x[4:5]))
    assert found.attention.sum().item() == pytest.approx(1)


def test_chunks_give_the_explanation_and_the_gradients_of_the_whole_bag(make):
    network, x, label = make(), bag(10), torch.tensor([1])
    x[7] = x[1]  # a tie, across two chunks
    assert_close(explain(network, in_chunks(x, 3)), explain(network, x))
    weights = list(network.parameters())
    whole = torch.autograd.grad(network.loss(x[None], label).sum(), weights)
    loss = network.classification_loss(network.run_chunks(in_chunks(x, 3)), label)
    assert_close(torch.autograd.grad(loss.sum(), weights), whole)


def test_saving_and_loading_gives_the_same_outputs(make, variant, tmp_path):
    network, x = make().float(), bag(6).float()
    mean, std, classes = x.mean(0), x.std(0), network(x[None]).shape[1]
    save_member(tmp_path / "m", Member(network, InputTransform(mean=mean, std=std)), {})
    options = {"options": {"widths": (6, 6), **variant[1]}, "shift": [0] * classes}
    record = MemberRecord(file="m", network=variant[0], fold="0", weight=1, scale=1, **options)
    loaded = load_ensemble(tmp_path, [record], Classes(list("abc"[:classes])), "cpu")
    assert_close(loaded.explain(x), explain(network, (x - mean) / std))


def test_networks_side_by_side_give_what_each_gives_alone(make):
    x = torch.stack([bag(5, seed) for seed in range(4)])
    alone = torch.cat([make(0)(x[:2]), make(1)(x[2:])])
    assert_close(side_by_side([make(0), make(1)])(x), alone)


def test_mi_net_blends_only_with_itself():
    with pytest.raises(ValueError, match="only with itself"):
        Ensemble([Member(NETWORKS[name](3)) for name in ("instance", "minet")])
