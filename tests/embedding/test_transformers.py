"""Tiny models in the format of transformers, against that library's own results."""

import json
import shutil
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file, save_file

import wsimil
from wsimil import InputError
from wsimil.embedding.encoder import load_as, load_encoder
from wsimil.embedding.engines import load_engine
from wsimil.embedding.presets import PRESETS
from wsimil.embedding.timing import Clock
from wsimil.settings import Inference
from wsimil.slides.synthetic import draw_slide
from wsimil.specs.recipe import EncoderSpec

TILES = np.stack(np.split(draw_slide((1024, 512), 0, lesion=True)[200:328], 8, axis=1))
SMALL = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}
VIT = SMALL | {"image_size": 32, "patch_size": 8, "intermediate_size": 64, "initializer_range": 0.2}
COLOURS = {"image_mean": [0.7, 0.5, 0.6], "image_std": [0.2, 0.3, 0.1]}
SQUARE = {"height": 32, "width": 32}


@pytest.fixture(scope="module")
def library():
    return pytest.importorskip("transformers")


@pytest.fixture(scope="module")
def models(library, tmp_path_factory):
    """Each model's folder, and a function that gives its features as its users compute them."""
    t, root, saved = library, tmp_path_factory.mktemp("models"), {}
    torch.manual_seed(0)

    def save(name, model, processor, features):
        model.eval().save_pretrained(root / name)
        processor.save_pretrained(root / name)
        inputs = processor([Image.fromarray(tile) for tile in TILES], return_tensors="pt")
        with torch.no_grad():
            saved[name] = root / name, features(model, inputs["pixel_values"])

    crop = t.BitImageProcessor(size={"shortest_edge": 37}, crop_size=SQUARE, resample=3, **COLOURS)
    plain = t.ViTImageProcessor(size=SQUARE)
    dino = t.Dinov2Model(t.Dinov2Config(**VIT))
    save("dinov2", dino, crop, lambda model, x: model(x).pooler_output)
    save("mean", dino, plain, lambda model, x: model(x).last_hidden_state)
    registers = t.Dinov2WithRegistersModel(t.Dinov2WithRegistersConfig(**VIT, use_swiglu_ffn=True))
    torch.nn.init.normal_(registers.embeddings.register_tokens)
    save("registers", registers, crop, lambda model, x: model(x).pooler_output)
    vit = t.ViTForImageClassification(t.ViTConfig(**VIT))
    save("vit", vit, plain, lambda model, x: model.vit(x).last_hidden_state[:, 0])
    resnet = t.ResNetModel(t.ResNetConfig(embedding_size=8, hidden_sizes=[8, 16], depths=[1, 1]))
    margin = t.ConvNextImageProcessor(size={"shortest_edge": 32}, crop_pct=0.875)
    save("resnet", resnet, margin, lambda model, x: model(x).pooler_output.flatten(1))
    text = SMALL | {"vocab_size": 8, "intermediate_size": 8}
    clip = t.CLIPModel(t.CLIPConfig(text_config=text, vision_config=VIT, projection_dim=16))
    save("clip", clip, crop, lambda m, x: m.visual_projection(m.vision_model(x).pooler_output))
    return saved


def worst_cosine(spec, expected, engine="torch"):
    loaded = load_engine(spec, Inference(engine=engine, precision="fp32"), "cpu", 1).engine
    found, mean = torch.from_numpy(loaded.encode(TILES, Clock())), expected.mean(0)
    return torch.cosine_similarity(found - mean, expected - mean).min()


@pytest.mark.parametrize("name", ["dinov2", "vit", "resnet", "clip"])
def test_a_model_gets_its_own_size_crop_filter_normalisation_and_pooling(models, name):
    folder, expected = models[name]
    assert worst_cosine(load_encoder(str(folder), None, None)[1], expected) > 0.9999


def test_a_transformer_runs_in_openvino(models):
    pytest.importorskip("wsimil.embedding.openvino_engine", reason="needs OpenVINO")
    folder, expected = models["dinov2"]
    assert worst_cosine(load_encoder(str(folder), None, None)[1], expected, "openvino") > 0.9999


def test_presets_take_a_downloaded_folder_and_pool_as_their_authors_do(models, monkeypatch):
    monkeypatch.setitem(PRESETS, "midnight", replace(PRESETS["midnight"], input_px=32))
    folder, tokens = models["mean"]
    spec = load_encoder("midnight", str(folder / "model.safetensors"), None)[1]
    assert worst_cosine(spec, torch.cat([tokens[:, 0], tokens[:, 1:].mean(1)], 1)) > 0.9999
    folder, expected = models["vit"]
    spec = load_encoder("phikon", str(folder / "model.safetensors"), None)[1]
    assert worst_cosine(spec, expected) > 0.9999


def test_weights_that_are_missing_or_left_over_are_refused(models, tmp_path):
    file = shutil.copytree(models["dinov2"][0], tmp_path / "model") / "model.safetensors"
    weights = {key: value.clone() for key, value in load_file(file).items()}
    save_file(weights | {"embeddings.register_tokens": torch.ones(1)}, file)
    with pytest.raises(InputError, match=r"no place .embeddings\.register_tokens"):
        load_encoder(str(file.parent), None, None)
    save_file({k: v for k, v in weights.items() if k != "layernorm.weight"}, file)
    with pytest.raises(InputError, match="would be random"):
        load_encoder(str(file.parent), None, None)


def test_a_processor_that_cannot_be_reproduced_is_refused(models, library, tmp_path):
    folder = shutil.copytree(models["vit"][0], tmp_path / "model")
    library.ViTImageProcessor(size=SQUARE, resample=0).save_pretrained(folder)
    with pytest.raises(InputError, match="does more than resize, crop and normalise"):
        load_encoder(str(folder), None, None)


def test_a_repositorys_code_runs_only_with_the_flag(models, tmp_path, monkeypatch):
    monkeypatch.setattr("transformers.dynamic_module_utils.HF_MODULES_CACHE", str(tmp_path))
    monkeypatch.setattr(sys, "path", list(sys.path))
    folder, ran = shutil.copytree(models["resnet"][0], tmp_path / "model"), tmp_path / "ran"
    (folder / "own.py").write_text(
        f"from transformers import ResNetModel\nopen({str(ran)!r}, 'w').close()\n"
        "class Own(ResNetModel):\n    pass\n"
    )
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | {"auto_map": {"AutoModel": "own.Own"}}))
    with pytest.raises(InputError, match="--trust-code"):
        wsimil.fetch(encoder=folder)
    assert not ran.exists()
    (name,) = wsimil.fetch(encoder=folder, trust_code=True)
    assert ran.exists()
    with pytest.raises(InputError, match="--trust-code"):
        load_as(EncoderSpec(name=name, width=32, source=str(folder)))


def test_a_missing_extra_gives_its_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "transformers", None)
    monkeypatch.setattr(sys, "executable", "/my lab/python")
    with pytest.raises(InputError, match=r'"/my lab/python" -m pip install "transformers>=5"$'):
        load_encoder("phikon", None, None)


def with_outdated_code(folder, name):
    """Make a folder name code of its own, which imports what transformers 5 has removed."""
    (folder / "own.py").write_text("import transformers.onnx\n")
    config = json.loads((folder / "config.json").read_text())
    own = {"model_type": "dinov2", "auto_map": {"AutoModel": f"own.{name}"}}
    (folder / "config.json").write_text(json.dumps(config | own))
    return str(folder / "model.safetensors")


def test_hibou_loads_without_its_own_code(models, tmp_path):
    saved, expected = models["registers"]
    folder = shutil.copytree(saved, tmp_path / "hibou")
    weights = with_outdated_code(folder, "Dinov2ModelWithRegisters")
    for source in (("hibou-b", weights), ("hibou-l", weights), (str(folder), None)):
        spec = load_encoder(*source, None)[1]
        assert spec.code is None and worst_cosine(spec, expected) > 0.9999


def test_code_that_cannot_be_imported_is_not_blamed_on_access(models, tmp_path, monkeypatch):
    monkeypatch.setattr("transformers.dynamic_module_utils.HF_MODULES_CACHE", str(tmp_path))
    monkeypatch.setattr(sys, "path", list(sys.path))
    weights = with_outdated_code(shutil.copytree(models["dinov2"][0], tmp_path / "model"), "Own")
    with pytest.raises(InputError, match=r"transformers\.onnx.*needs a library") as refusal:
        load_encoder("phikon", weights, None, trusted=True)
    assert "gated" not in str(refusal.value)
