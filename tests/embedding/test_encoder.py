import argparse
import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
import timm
import torch
from PIL import Image
from safetensors.torch import load_file, save_file

import wsimil
from tests.making import save_tiny_encoder, tissue
from wsimil import InputError
from wsimil.embedding.encoder import Encoder, load_as, load_encoder
from wsimil.embedding.pixels import resized
from wsimil.embedding.presets import PRESETS, tiling_warning
from wsimil.embedding.specs import choose_encoders, identify, with_trained_tiling
from wsimil.embedding.timm_loader import create
from wsimil.jobs.embedding import fill_store
from wsimil.settings import EMBED, Settings, Tiling
from wsimil.slides.find import find_slides
from wsimil.specs.recipe import EncoderSpec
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


@pytest.mark.parametrize(
    ("settings", "tile_px"),
    [
        ({"encoder": "virchow"}, 224),
        ({"encoder": ["resnet18", "virchow2", "bioptimus/H-optimus-0"]}, 224),
        ({"encoder": ["uni", "virchow2"]}, 256),
        ({}, 256),
        ({"encoder": "virchow", "mpp": 0.5}, 256),
        ({"encoder": ["uni", "virchow"], "tile_px": 240}, 240),
    ],
)
def test_a_new_store_gets_the_tiles_that_its_presets_were_trained_on(tmp_path, settings, tile_px):
    tiling = with_trained_tiling(Settings(EMBED, None, settings), tmp_path)[Tiling]
    assert (tiling.mpp, tiling.tile_px) == (0.5, tile_px)


def test_presets_of_two_sizes_need_two_stores_and_a_store_keeps_its_tiling(tmp_path):
    chosen = Settings(EMBED, None, {"encoder": ["uni", "virchow"]})
    with pytest.raises(InputError, match="uni on 128 µm, virchow on 112 µm"):
        with_trained_tiling(chosen, tmp_path)
    Store.prepare(tmp_path, Tiling(tile_px=100))
    assert not with_trained_tiling(chosen, tmp_path)[Tiling].given()


def with_filter(encoder, folder, interpolation):
    file = shutil.copytree(encoder, folder) / "config.json"
    config = json.loads(file.read_text())
    config["pretrained_cfg"]["interpolation"] = interpolation
    file.write_text(json.dumps(config))
    return str(folder)


@pytest.mark.parametrize("interpolation", ["bilinear", "bicubic"])
def test_a_timm_model_gets_its_own_filter(encoder, tmp_path, interpolation):
    folder = with_filter(encoder, tmp_path / "e", interpolation)
    ours, spec = load_encoder(folder, None, None)
    model = timm.create_model(f"local-dir:{folder}", pretrained=True, num_classes=0).eval()
    whole = timm.data.resolve_model_data_config(model) | {"crop_pct": 1}
    tiles = np.stack([tissue(100, 100, seed) for seed in range(4)])
    inputs = [timm.data.create_transform(**whole)(Image.fromarray(tile)) for tile in tiles]
    found = ours(resized(torch.from_numpy(tiles), spec.input_px, spec.interpolation).float())
    assert (spec.interpolation or "bilinear") == interpolation
    torch.testing.assert_close(found, model(torch.stack(inputs)), atol=2e-4, rtol=1e-3)


@pytest.mark.parametrize("is_preset", [False, True])
def test_a_store_of_bilinear_features_keeps_them_and_a_new_one_gets_another_name(
    encoder, slides, fast, tmp_path, monkeypatch, warned, is_preset
):
    encoder = with_filter(encoder, tmp_path / "e", "bicubic")
    fast = fast | {"encoder": encoder}
    new = identify(encoder, None, None)
    old = identify(encoder, None, None, like=new.model_copy(update={"interpolation": None}))
    assert (new.digest, new.interpolation) == (old.digest, "bicubic") and new.name != old.name
    assert load_as(old).preset.interpolation == "bilinear"
    store = tmp_path / "store"
    fill_store(store, find_slides(slides / "s00.tif"), Settings(EMBED, None, fast), encoders=[old])
    if is_preset:
        own = {"mean": old.mean, "std": old.std, "input_px": old.input_px, "options": {}}
        tiny = replace(PRESETS["virchow"], architecture="test_resnet", **own)
        monkeypatch.setitem(PRESETS, "tiny", replace(tiny, patch_tokens_from=None))
        named = {"encoder": "tiny", "weights": f"{encoder}/model.safetensors"}
        assert choose_encoders(Settings(EMBED, None, named), store)[0].name == old.name
    else:
        assert not wsimil.embed(slides, out=store, **fast).failed
        assert list(Store(store).encoders()) == [old.name]
    assert any("goes on with that" in each for each in warned)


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
    folder, _ = with_keys(encoder, tmp_path / "b", prefix="backbone.")
    with pytest.raises(InputError, match=r"under 'backbone\.'"):
        load_encoder(*folder, None)


def under(prefix, weights):
    return {prefix + key: value for key, value in weights.items()}


HEAD = {"head.mlp.0.weight": torch.ones(8, 4)}
CHECKPOINTS = {
    "DINO": lambda used, other: {
        "epoch": 100,
        "args": argparse.Namespace(arch="resnet"),
        "student": under("module.backbone.", other) | under("module.", HEAD),
        "teacher": under("backbone.", used) | HEAD,
        "optimizer": {"state": {0: {"exp_avg": torch.ones(1)}}},
    },
    "DINOv2": lambda used, other: {
        "model": under("student.backbone.", other) | under("teacher.backbone.", used)
    },
    "MoCo": lambda used, other: {
        "state_dict": under("module.encoder_q.", used) | under("module.encoder_k.", other)
    },
    "Lightning": lambda used, other: {"state_dict": under("model.net.", used) | HEAD},
    "nested": lambda used, other: {"epoch": 3, "model_state_dict": under("module.", used)},
}


@pytest.mark.parametrize("kind", CHECKPOINTS)
def test_the_network_is_found_in_a_training_runs_checkpoint(encoder, tmp_path, kind):
    used = load_file(f"{encoder}/model.safetensors")
    other = {key: value + 1 for key, value in used.items()}
    torch.save(CHECKPOINTS[kind](used, other), file := tmp_path / "w.pth")
    assert load_encoder("test_resnet", str(file), 2)[1].digest == (
        load_encoder(encoder, None, 2)[1].digest
    )


def test_a_checkpoint_with_two_equal_claims_or_a_richer_network_is_refused(encoder, tmp_path):
    used, file = load_file(f"{encoder}/model.safetensors"), str(tmp_path / "w.pth")
    torch.save({"left": used, "right": used}, file)
    with pytest.raises(InputError, match=r"several copies.*'left\.', 'right\.'"):
        load_encoder("test_resnet", file, None)
    torch.save({"teacher": used | {"layer1.1.conv1.weight": torch.ones(1)}}, file)
    with pytest.raises(InputError, match=r"no place .layer1\.1"):
        load_encoder("test_resnet", file, None)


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
