"""CLAM, TransMIL, a user's module, and every model with a single output."""

import pytest
import torch
from torch import nn
from torch.testing import assert_close

from wsimil.models import Ensemble, Member, transmil
from wsimil.models.clam import ClamSB
from wsimil.models.opaque import UserModule
from wsimil.models.registry import built_in_models, make_model

OTHERS = ["clam-sb", "transmil", "linear"]


def small(name, outputs):
    torch.manual_seed(0)
    return make_model(name, 6, outputs, {} if name == "linear" else {"widths": (16,)}).eval()


@pytest.mark.parametrize("name", built_in_models())
def test_a_values_evidence_adds_up_in_the_labels_units(name):
    model, bag = small(name, 1), torch.randn(11, 6)
    found = Ensemble([Member(model, scale=30, shift=100)]).explain(bag)
    assert_close(found.probabilities, 30 * model.run(bag[None]).outputs.mean(1)[0] + 100)
    assert_close(found.bias + found.evidence.sum(0), found.probabilities)
    assert_close(found.attention.sum(), torch.tensor(1.0))
    assert ((found.score > 0) & (found.score < 1)).all()


@pytest.mark.parametrize("name", OTHERS)
def test_padding_changes_nothing(name):
    model, bags = small(name, 3), torch.randn(2, 9, 6)
    mask = torch.arange(9) < torch.tensor([[9], [4]])
    padded = model(bags.where(mask[..., None], torch.nan), mask)
    assert_close(padded, torch.cat([model(bags[:1]), model(bags[1:, :4])]))


@pytest.mark.parametrize("classes", [2, 3])
def test_clams_instance_loss_is_that_of_the_paper(classes):
    torch.manual_seed(0)
    model, bag = ClamSB(6, classes, widths=(8,), dropout=0), torch.randn(1, 30, 6)
    h = model.instances(bag)[0][0]
    ranked = model.clusters(h[model.poolings[0].scores(h)[:, 0].argsort()])

    def svm(margins):
        return torch.logaddexp(margins, torch.ones(())).sub(margins).mean()

    own = svm(torch.cat([ranked[-8:, 1], -ranked[:8, 1]]))
    instance = own if classes == 2 else (own + svm(-ranked[-8:, 0]) + svm(-ranked[-8:, 2])) / 3
    of_bag = -model(bag)[0, 1].log()
    assert_close(0.7 * model.loss(bag, torch.tensor([1]))[0], 0.7 * of_bag + 0.3 * instance)


def test_nystrom_attention_is_near_the_exact_one(monkeypatch):
    model = small("transmil", 2)
    bag = torch.randn(1, 20, 6).repeat_interleave(60, 1)
    approximate = model.run(bag).outputs
    monkeypatch.setattr(transmil, "_EXACT_TOKENS", 2000)
    assert not torch.equal(approximate, model.run(bag).outputs)
    assert_close(approximate, model.run(bag).outputs, atol=0.02, rtol=0)


@pytest.mark.parametrize("tokens", [2, 17, 50])
def test_the_class_token_alone_is_that_of_the_whole_layer(tokens):
    layer = small("transmil", 2).second
    x = torch.randn(3, tokens, layer.qkv.in_features)
    assert_close(layer.class_token(x)[0], layer(x)[:, 0])


def test_transmil_encodes_positions_by_three_convolutions():
    model = small("transmil", 2)
    square = torch.randn(2, model.embed.out_features, 9, 9)
    added = sum(convolution(square) for convolution in model.positions)
    assert_close(model._with_positions(square), square + added)


def test_a_plain_module_gets_maps_from_its_tiles_alone():
    class Mean(nn.Linear):
        def forward(self, bag):
            return super().forward(bag.mean(1))

    bag, module = torch.randn(5, 6), Mean(6, 2)
    found = Ensemble([Member(UserModule(module))]).explain(bag)
    assert_close(found.probabilities, module(bag[None])[0].softmax(0))
    assert_close(found.score, module(bag[:, None]).softmax(1))
