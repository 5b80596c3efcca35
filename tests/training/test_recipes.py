"""A network's recipe does not depend on how it was named."""

import sys

import pytest

from wsimil import InputError
from wsimil import settings as groups
from wsimil.settings import Settings
from wsimil.training.recipes import AUTO, recipes_for


def recipe(model, **settings):
    (found,) = recipes_for(Settings(groups.TRAIN, None, {"model": model} | settings)).values()
    return found


def test_named_networks_share_one_recipe():
    names = ["abmil", "minet", "clam-sb", "wsimil.models:GAttNet", "tests.own_network:Squeezed"]
    steps = [recipe(name).model_dump(exclude={"network", "options", "code"}) for name in names]
    assert all(each == steps[0] for each in steps)


def test_a_network_of_auto_can_be_trained_alone():
    options = ["widths=256,", "dropout=0.25"]
    alone = recipe("abmil", model_option=options, noise=AUTO[1].noise, start="random")
    of_auto = recipes_for(Settings(groups.TRAIN, None, {}))["gated-attnet"]
    assert alone.model_dump_json() == of_auto.model_dump_json()


@pytest.mark.parametrize(
    ("model", "typed", "options"),
    [
        ("clam-sb", "subtyping=True", {"subtyping": True}),
        ("minet", ["pooling = lse", "r=2.5"], {"pooling": "lse", "r": 2.5}),
        ("attnet", ["widths=8,4", "attention-width=3"], {"widths": [8, 4], "attention_width": 3}),
        ("attnet", "widths=8", {"widths": [8]}),
    ],
)
def test_options_are_read_as_typed(model, typed, options):
    assert recipe(model, model_option=typed).options.items() >= options.items()


@pytest.mark.parametrize(
    ("typed", "said"), [("dropuot=0", "Did you mean 'dropout'"), ("dropout", "should be key=value")]
)
def test_an_option_that_cannot_be_used_is_refused(typed, said):
    with pytest.raises(InputError, match=said):
        recipe("minet", model_option=typed)


def test_a_users_network_is_known_by_what_it_computes(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def code(comment, pooling):
        (tmp_path / "lab_pooling.py").write_text(f"def pool(x): return x.{pooling}(1)")
        (tmp_path / "lab_net.py").write_text(
            f"# {comment}\nfrom lab_pooling import pool\nfrom torch import nn\n"
            "class Net(nn.Linear):\n  def forward(self, x): return super().forward(pool(x))"
        )
        found = recipe("lab_net:Net").code
        del sys.modules["lab_net"], sys.modules["lab_pooling"]
        return found

    assert code("one", "mean") == code("another", "mean") != code("one", "amax")
