"""Encoders that come with their own code: a lab's factory, and CONCH's package."""

import importlib
import json
import shutil
import site
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from safetensors.torch import save_file

import wsimil
from tests.making import QUICK
from wsimil import InputError
from wsimil.embedding.encoder import load_encoder
from wsimil.store.store import Store

FACTORY = "lab_encoder:build"


@pytest.fixture(scope="module")
def lab_encoder(client):
    """The lab's module, installed here and on the worker."""
    folder = str(Path(__file__).parents[1] / "lab")
    site.addsitedir(folder)
    client.run(site.addsitedir, folder)
    return importlib.import_module("lab_encoder")


@pytest.fixture(scope="module")
def own_study(lab_encoder, cohort, client, tmp_path_factory):
    """Naming a factory is enough to run it."""
    out = tmp_path_factory.mktemp("own")
    here = {"client": client, "engine": "torch", "precision": "fp32"}
    assert not wsimil.embed(cohort / "slides", out=out / "store", encoder=FACTORY, **here).failed
    quick = QUICK | {"model": "attnet", "folds": 2, "epochs": 1, "client": client}
    labels = cohort / "labels.csv"
    wsimil.train(out / "store", labels=labels, out=out / "model", trust_code=True, **quick)
    return out, here


def test_the_features_are_the_networks_own(lab_encoder):
    encoder, spec = load_encoder(FACTORY, None, None, trusted=True)
    tiles = encoder.probe()
    expected = lab_encoder.build()((tiles / 255 - 0.5) / 0.25).mean((2, 3))
    assert torch.allclose(encoder(tiles), expected, atol=1e-5)
    assert (spec.name[:6], spec.width, spec.code) == ("build-", 12, FACTORY)


def test_a_store_or_a_model_imports_it_only_with_the_flag(own_study, slides, tmp_path):
    (out, here), options = own_study, {"out": tmp_path / "results", "heatmaps": False}
    with pytest.raises(
        InputError, match=f"store's encoder .* needs to run {FACTORY}.*--trust-code"
    ):
        wsimil.embed(slides, out=out / "store", **here)
    with pytest.raises(InputError, match=f"model's encoder needs to run {FACTORY}.*--trust-code"):
        wsimil.predict(out / "model", slides, **options, **here)
    assert not wsimil.predict(out / "model", slides, trust_code=True, **options, **here).failed


def test_a_file_cannot_hide_its_code_or_trust_itself(study, slides, client, tmp_path, monkeypatch):
    model = shutil.copytree(study.path / "model", tmp_path / "model")
    manifest = json.loads((model / "model.json").read_text())
    manifest["recipe"]["encoder"] |= {"source": "lab_unasked:build", "trusted": True}
    (model / "model.json").write_text(json.dumps(manifest))
    (tmp_path / "lab_unasked.py").touch()
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(InputError, match="--trust-code"):
        wsimil.predict(model, slides, out=tmp_path / "results", client=client)
    assert "lab_unasked" not in sys.modules


def test_changed_code_is_noticed_under_the_same_weights(
    lab_encoder, own_study, slides, tmp_path, monkeypatch
):
    (out, here), network = own_study, lab_encoder.build()
    network[1] = torch.nn.Tanh()
    monkeypatch.setattr(lab_encoder, "build", lambda: network)
    with pytest.raises(InputError, match="gives other features than when"):
        wsimil.embed(slides, out=out / "store", encoder=FACTORY, **here)
    with pytest.raises(InputError, match="gives other features than when"):
        wsimil.predict(out / "model", slides, out=tmp_path / "results", trust_code=True, **here)


def test_random_weights_are_refused_and_a_file_can_give_them(lab_encoder, own_study, tmp_path):
    with pytest.raises(InputError, match="some are random"):
        wsimil.fetch(encoder="lab_encoder:untrained")
    save_file(lab_encoder.build().state_dict(), file := tmp_path / "w.safetensors")
    (name,) = wsimil.fetch(encoder="lab_encoder:untrained", weights=file)
    assert name[-8:] == Store(own_study[0] / "store").encoder(()).name[-8:]


def test_a_network_that_does_not_say_how_to_prepare_tiles_is_refused():
    with pytest.raises(InputError, match="attributes input_px, mean and std"):
        wsimil.fetch(encoder="torch.nn:Identity")


def test_conch_is_loaded_through_its_package_without_its_random_decoder(monkeypatch):
    class StandIn(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.visual, self.text_decoder = torch.nn.Linear(3, 512), torch.nn.Linear(2, 2)

        def encode_image(self, tiles, *, proj_contrast, normalize):
            assert (tiles.shape[-1], proj_contrast, normalize) == (448, False, False)
            return self.visual(tiles.mean((2, 3)))

    checkpoint = {"visual.weight": torch.ones(512, 3), "visual.bias": torch.ones(512)}

    def create(name, path, return_transform):
        assert (name, path) == ("conch_ViT-B-16", "hf_hub:MahmoodLab/conch")
        (model := StandIn()).load_state_dict(checkpoint, strict=False)
        return model

    monkeypatch.setitem(sys.modules, "conch.open_clip_custom", None)
    with pytest.raises(InputError, match=r"pip install git\+"):
        load_encoder("conch", None, None)
    package = SimpleNamespace(create_model_from_pretrained=create)
    monkeypatch.setitem(sys.modules, "conch.open_clip_custom", package)
    assert load_encoder("conch", None, None)[1] == load_encoder("conch", None, None)[1]
    del checkpoint["visual.bias"]
    with pytest.raises(InputError, match="would be random"):
        load_encoder("conch", None, None)
