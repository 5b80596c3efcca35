import os
import subprocess
import sys

import numpy as np
import pytest
import timm
import torch
from PIL import Image, ImageFilter

from wsimil.embedding.encoder import load_encoder
from wsimil.embedding.engines import load_engine
from wsimil.embedding.pixels import sharpness
from wsimil.embedding.timing import Clock, explain_time
from wsimil.embedding.torch_engine import TorchEngine
from wsimil.settings import Inference
from wsimil.slides.synthetic import draw_slide

PICTURE = draw_slide((1024, 1024), 1, lesion=True)
TILES = PICTURE.reshape(4, 256, 4, 256, 3).swapaxes(1, 2).reshape(16, 256, 256, 3).copy()
GPU = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


def worst_cosine(features, encoder):
    """Compare with plain timm on tiles that PIL resized, both less the reference's mean."""
    model = timm.create_model(f"local-dir:{encoder}", pretrained=True, num_classes=0).eval()
    small = np.stack([Image.fromarray(t).resize((64, 64), Image.BILINEAR) for t in TILES]) / 255
    x = (small - model.pretrained_cfg["mean"]) / model.pretrained_cfg["std"]
    expected = model(torch.from_numpy(x).float().permute(0, 3, 1, 2)).detach()
    centre = expected.mean(0)
    return torch.cosine_similarity(torch.from_numpy(features) - centre, expected - centre).min()


@pytest.mark.parametrize(
    ("engine", "device", "precision", "least"),
    [
        ("torch", "cpu", "fp32", 0.999),
        ("torch", "cpu", "auto", 0.97),
        ("openvino", "cpu", "fp32", 0.999),
        ("openvino", "cpu", "auto", 0.97),
        pytest.param("torch", "cuda", "fp32", 0.999, marks=GPU),
        pytest.param("torch", "cuda", "auto", 0.97, marks=GPU),
    ],
)
def test_every_engine_keeps_the_features(encoder, engine, device, precision, least):
    if engine == "openvino":
        pytest.importorskip("wsimil.embedding.openvino_engine", reason="needs OpenVINO")
    spec = load_encoder(encoder, None, None)[1]
    loaded = load_engine(spec, Inference(engine=engine, precision=precision), device, 1).engine
    assert loaded.name == engine
    assert worst_cosine(loaded.encode(TILES, Clock()), encoder) > least


def test_a_model_that_openvino_cannot_take_runs_in_torch_and_says_so(encoder, monkeypatch):
    def refuse(*_):
        raise RuntimeError("an odd layer")

    monkeypatch.setattr("wsimil.embedding.engines._openvino", refuse)
    loaded = load_engine(load_encoder(encoder, None, 1)[1], Inference(), "cpu", 1)
    assert loaded.engine.name == "torch"
    assert "OpenVINO cannot take it: an odd layer" in loaded.note


def test_running_out_of_memory_shrinks_the_batch_and_padding_changes_nothing(encoder):
    def small_memory(_, inputs):
        if len(inputs[0]) > 3:
            raise torch.OutOfMemoryError

    engine = TorchEngine(load_encoder(encoder, None, None)[0], "cpu", "fp32", 1, 1)
    engine.batch, engine._fixed_shape = 12, True  # as on a GPU
    engine._encoder.register_forward_pre_hook(small_memory)
    assert worst_cosine(engine.encode(TILES, Clock()), encoder) > 0.999
    assert engine.batch == 3


def test_openvino_opens_no_socket_and_leaves_no_identifier(encoder, tmp_path):
    pytest.importorskip("wsimil.embedding.openvino_engine", reason="needs OpenVINO")
    code = f"""
import os, sys
def watch(event, arguments):
    if event in ("socket.connect", "socket.getaddrinfo", "socket.sendto", "os.fork"):
        os._exit(9)
sys.addaudithook(watch)
from wsimil.embedding.specs import identify
from wsimil.embedding.openvino_engine import OpenVinoEngine
OpenVinoEngine(identify({encoder!r}, None, None), "fp32", 1)
"""
    own = {"HOME": str(tmp_path), "XDG_CACHE_HOME": str(tmp_path / "cache"), "PATH": os.defpath}
    assert subprocess.run([sys.executable, "-c", code], env=own).returncode == 0
    assert not (tmp_path / "intel").exists()


@pytest.mark.parametrize("mpp", [0.25, 0.5, 1.14])
def test_focus_is_judged_at_one_physical_scale(mpp):
    def judged(picture):
        px = round(256 / mpp)
        return sharpness(np.array(picture.resize((px, px), Image.BILINEAR))[None], 256)[0]

    sharp = Image.fromarray(PICTURE[256:768, 256:768])
    assert (
        judged(sharp.filter(ImageFilter.GaussianBlur(16))) < Inference().min_focus < judged(sharp)
    )


def test_the_time_report_names_what_would_help():
    assert "more cores" in explain_time(Clock(reading=9000, encoding=1000), on_gpu=True)
    assert "a GPU would help" in explain_time(Clock(reading=1000, encoding=9000), on_gpu=False)
