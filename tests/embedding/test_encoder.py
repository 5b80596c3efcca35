import json
import shutil
from dataclasses import replace

import pytest
import timm
import torch
from safetensors.torch import load_file, save_file

import wsimil
from tests.making import save_tiny_encoder
from wsimil import InputError
from wsimil.embedding.encoder import Encoder, load_as, load_encoder
from wsimil.embedding.presets import PRESETS, tiling_warning
from wsimil.embedding.timm_loader import create
from wsimil.recipe import EncoderSpec
from wsimil.settings import Tiling
from wsimil.store.store import Store

WIDTHS = {"clam-resnet50": 2048, "uni": 1024, "virchow": 2560, "virchow2": 2560}


@pytest.mark.parametrize("name", [name for name in PRESETS if PRESETS[name].library == "timm"])
def test_every_timm_preset_builds_without_its_weights(name):
    with torch.device("meta"):
        encoder = Encoder(create(name, pretrained=False), PRESETS[name])
        px = PRESETS[name].input_px
        assert encoder(torch.empty(1, 3, px, px)).shape == (1, WIDTHS.get(name, 1536))
    assert PRESETS[name].licence


@pytest.mark.parametrize(
    ("source", "tiling", "advice"),
    [
        ("uni", Tiling(), None),
        (
            "virchow",
            Tiling(),
            "112 µm, and these are 128 µm. To match it, use --mpp 0.5 --tile-px 224",
        ),
        ("paige-ai/Virchow", Tiling(tile_px=224), None),
        ("virchow2", Tiling(mpp=1), None),
        (
            "virchow2",
            Tiling(mpp=4),
            "56 to 448 µm, and these are 1024 µm. To match it, use --mpp 2 ",
        ),
        ("resnet18.a1_in1k", Tiling(mpp=4), None),
    ],
)
def test_a_tiling_that_does_not_suit_a_preset_is_named(source, tiling, advice):
    found = tiling_warning(EncoderSpec(name="e", width=1, source=source), tiling)
    assert advice in found if advice else found is None


def test_a_corrected_preset_gets_a_new_name_and_stored_features_keep_theirs(
    encoder, store, cohort, client, monkeypatch, warned
):
    stored, weights = Store(store).encoder(()), f"{encoder}/model.safetensors"
    own = {"mean": stored.mean, "std": stored.std, "input_px": stored.input_px}
    corrected = replace(PRESETS["virchow"], architecture="test_resnet", options={}, **own)
    monkeypatch.setitem(PRESETS, "tiny", replace(corrected, patch_tokens_from=None))
    new = load_encoder("tiny", weights, None)[1]
    assert (new.digest, new.interpolation) == (stored.digest, "bicubic") and new.name != stored.name
    old = stored.model_copy(update={"source": "tiny", "weights": weights})
    assert load_as(old).preset.interpolation == "bilinear"
    outcome = wsimil.embed(
        cohort / "slides", out=store, encoder="tiny", weights=weights, client=client
    )
    assert not outcome.failed and list(Store(store).encoders()) == [stored.name]
    assert "goes on with that" in warned[0] and "trained on tiles of 112 µm" in warned[1]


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


@pytest.mark.parametrize(
    ("options", "key"),
    [
        ({"depth": 8}, "blocks.6"),
        ({"qk_norm": True}, "_norm"),
    ],
)
def test_weights_of_a_richer_network_are_refused(tmp_path, options, key):
    save_file(timm.create_model("test_vit", **options).state_dict(), tmp_path / "w.safetensors")
    with pytest.raises(InputError, match=f"no place.*{key}"):
        load_encoder("test_vit", str(tmp_path / "w.safetensors"), None)


def with_keys(encoder, folder, added=(), dropped=(), prefix=""):
    """Copy the tiny encoder's folder, with other keys in its checkpoint."""
    file = shutil.copytree(encoder, folder) / "model.safetensors"
    weights = {prefix + k: v.clone() for k, v in load_file(file).items() if k not in dropped}
    save_file(weights | {key: torch.ones(1) for key in added}, file)
    return [(str(folder), None), ("test_resnet", str(file))]


@pytest.mark.parametrize("key", ["layer1.1.conv1.weight", "projector.0.weight", "fc_norm.weight"])
def test_left_over_keys_are_refused_in_a_file_and_in_a_folder(encoder, tmp_path, key):
    for source, weights in with_keys(encoder, tmp_path / "e", added=[key]):
        with pytest.raises(InputError, match=f"no place .{key}"):
            load_encoder(source, weights, 2)


def test_a_classifier_and_the_stages_cut_off_may_be_left_over(encoder, tmp_path):
    added = ["fc.0.weight", "classifier.bias", "layer4.1.conv1.weight"]
    expected = load_encoder(encoder, None, 2)[1].digest
    for source, weights in with_keys(encoder, tmp_path / "e", added):
        assert load_encoder(source, weights, 2)[1].digest == expected
        with pytest.raises(InputError, match=r"no place .layer4\.1"):
            load_encoder(source, weights, None)


def test_missing_keys_are_refused_in_a_folder_too_and_a_prefix_is_named(encoder, tmp_path):
    for source, weights in with_keys(encoder, tmp_path / "a", dropped=["bn1.weight"]):
        with pytest.raises(InputError, match="would be random"):
            load_encoder(source, weights, None)
    for source, weights in with_keys(encoder, tmp_path / "b", prefix="backbone."):
        with pytest.raises(InputError, match=r"under 'backbone\.'"):
            load_encoder(source, weights, None)


def test_a_weights_file_loads_without_a_network(encoder):
    by_file = load_encoder("test_resnet", f"{encoder}/model.safetensors", None)[1]
    assert by_file.digest == load_encoder(encoder, None, None)[1].digest


def test_a_transformer_keeps_its_own_size_and_normalisation(tmp_path):
    spec = load_encoder(str(save_tiny_encoder(tmp_path, architecture="test_vit")), None, None)[1]
    own = json.loads((tmp_path / "config.json").read_text())["pretrained_cfg"]
    assert (spec.input_px, list(spec.mean)) == (own["input_size"][1], own["mean"])


def test_gated_weights_say_where_to_ask(monkeypatch):
    def refuse(*_, **__):
        raise OSError("401 Client Error")

    monkeypatch.setattr("timm.create_model", refuse)
    with pytest.raises(InputError, match=r"gated, under CC BY-NC-ND 4.0.*MahmoodLab/UNI"):
        create("UNI", pretrained=True)


def test_a_misspelt_name_gets_a_suggestion():
    with pytest.raises(InputError, match="Did you mean 'virchow2'"):
        create("virchov2", pretrained=True)
