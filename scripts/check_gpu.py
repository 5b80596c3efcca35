"""Check a GPU, with no network: features, training and prediction against the CPU, and speeds.

    python scripts/check_gpu.py

The encoder is a ResNet-50 with seeded random weights, which is as much work as the real one.
`--device cpu --tiles 100` tries the script itself on a machine without a GPU.
"""

import argparse
import logging
import sys
import tempfile
import time
from pathlib import Path

import timm
import torch
from measuring import centred_cosine, usual_loop, write_large_slide
from timm.models._hub import save_for_hf

import wsimil
from wsimil.cluster.allocation import cores
from wsimil.slides.synthetic import draw_slide, write_slide

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--device", default="cuda")
parser.add_argument("--tiles", type=int, default=50_000, help="of each of eight timed slides")
args, failures = parser.parse_args(), []
logging.basicConfig(level=logging.WARNING, format="%(message)s")


def timed(title, work, *arguments, **settings):
    start = time.monotonic()
    outcome = work(*arguments, **settings)
    print(f"{title}: {(seconds := time.monotonic() - start):.1f} s", flush=True)
    return outcome, seconds


def expect(title, value, least):
    print(f"{'ok  ' if value >= least else 'FAIL'} {title}: {value:.4f}, at least {least}")
    failures.extend([] if value >= least else [title])


with tempfile.TemporaryDirectory() as folder:
    work = Path(folder)
    torch.manual_seed(0)
    save_for_hf(timm.create_model("resnet50"), str(work / "net"), safe_serialization=True)
    here = {"encoder": str(work / "net"), "device": args.device}
    for n in range(12):
        write_slide(work / f"slides/{n}.tif", draw_slide((1280, 1024), n, lesion=n % 2 == 1))
    (work / "labels.csv").write_text("slide,label\n" + "".join(f"{n},{n % 2}\n" for n in range(12)))

    reference = None
    for precision, least in (("fp32", 0.999), ("auto", 0.97)):
        store = work / precision
        options = {"out": store, "precision": precision, **here}
        timed(f"embed, {precision}", wsimil.embed, work / "slides", **options)
        reference = reference or usual_loop(store, ["1"], f"local-dir:{work / 'net'}")
        worst = centred_cosine(wsimil.Bags(store)["1"]["features"], reference["1"])[1]
        expect(f"worst centred cosine, {precision}", worst, least)

    said, on_cpu = {}, work / "cpu"
    for device in dict.fromkeys(("cpu", args.device)):
        options = {"labels": work / "labels.csv", "folds": 3, "inner_folds": 2, "device": device}
        model, _ = timed(f"train, {device}", wsimil.train, store, out=work / device, **options)
        expect(f"out-of-fold AUC, {device}", model.metrics["slides"]["auc"]["value"], 0.9)
        options = {"out": work / f"{device}-results", "heatmaps": False, "device": device}
        said[device], _ = timed(f"predict, {device}", wsimil.predict, on_cpu, store, **options)
    gap = (said["cpu"].table.p_1 - said[args.device].table.p_1).abs().max()
    expect("agreement of one model's predictions", 1 - gap, 0.999)

    size = (256 * 100, 256 * (args.tiles // 100))
    write_large_slide(work / "large.tif", *size, size)
    (work / "large").mkdir()
    for n in range(8):
        (work / f"large/{n}.tif").symlink_to(work / "large.tif")
    logging.getLogger("wsimil").addHandler(said := logging.StreamHandler(sys.stdout))
    said.setLevel(logging.INFO)
    _, seconds = timed("embed", wsimil.embed, work / "large", out=work / "big", **here)
    ours = 8 * args.tiles / seconds
    loop = (work / "big", ["0"], f"local-dir:{work / 'net'}", args.device, cores())
    usual = args.tiles / timed("the usual loop, one slide", usual_loop, *loop)[1]
    print(f"{ours:,.0f} tiles/s, {ours / usual:.1f}× the usual loop with {cores()} loaders")
sys.exit(f"Failed: {failures}" if failures else 0)
