import json
import shutil

import pytest
import torch

from tests.making import save_tiny_encoder
from wsimil import InputError
from wsimil.embedding.encoder import Encoder, create, load_encoder
from wsimil.embedding.presets import PRESETS

WIDTHS = {"clam-resnet50": 1024, "uni": 1024, "virchow2": 2560}


@pytest.mark.parametrize("name", PRESETS)
def test_every_preset_builds_without_its_weights(name):
    with torch.device("meta"):
        encoder = Encoder(create(name, pretrained=False), PRESETS[name], None)
        px = PRESETS[name].input_px
        assert encoder(torch.empty(1, 3, px, px)).shape == (1, WIDTHS.get(name, 1536))
    assert PRESETS[name].licence


def test_the_name_follows_the_weights_and_the_stage_and_not_the_path(encoder, tmp_path):
    def name(folder, stage=None):
        return load_encoder(str(folder), None, stage)[1].name

    assert name(shutil.copytree(encoder, tmp_path / "moved")) == name(encoder)
    assert len({name(encoder), name(encoder, 2), name(save_tiny_encoder(tmp_path / "b", 1))}) == 3


def test_weights_are_never_random(encoder, tmp_path):
    shutil.copy(f"{encoder}/config.json", tmp_path)
    with pytest.raises(InputError, match="cannot be loaded"):
        load_encoder(str(tmp_path), None, None)
    torch.save({"other": torch.ones(1)}, tmp_path / "w.pth")
    with pytest.raises(InputError, match="would be random"):
        load_encoder("test_resnet", str(tmp_path / "w.pth"), None)


def test_a_weights_file_loads_without_a_network(encoder):
    by_file = load_encoder("test_resnet", f"{encoder}/model.safetensors", None)[1]
    assert by_file.digest == load_encoder(encoder, None, None)[1].digest


def test_a_transformer_keeps_its_own_size_and_normalisation(tmp_path):
    card = load_encoder(str(save_tiny_encoder(tmp_path, architecture="test_vit")), None, None)[1]
    own = json.loads((tmp_path / "config.json").read_text())["pretrained_cfg"]
    assert (card.input_px, list(card.mean)) == (own["input_size"][1], own["mean"])


def test_gated_weights_say_where_to_ask(monkeypatch):
    def refuse(*_, **__):
        raise OSError("401 Client Error")

    monkeypatch.setattr("timm.create_model", refuse)
    with pytest.raises(InputError, match=r"gated, under CC BY-NC-ND 4.0.*MahmoodLab/UNI"):
        create("UNI", pretrained=True)


def test_a_misspelt_name_gets_a_suggestion():
    with pytest.raises(InputError, match="Did you mean 'virchow2'"):
        create("virchov2", pretrained=True)
