"""`wsimil embed` against the usual loop, LazySlide and its own engine, in one run.

    python -m benchmarks.embedding SLIDES --lazyslide ENV/bin/python

Every contender is a fresh process, timed with its start-up, on the same tiles and weights. The
slow ones can be given a part of the slides with --every; they are then compared by tiles a second
after their start-up, which favours them.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import torch

import wsimil
from benchmarks.measuring import UsualTiles, centred_cosine, watch, wsimil_command
from wsimil.cluster.allocation import cores
from wsimil.embedding.engines import load_engine
from wsimil.embedding.pixels import resized
from wsimil.embedding.timing import Clock
from wsimil.settings import Inference
from wsimil.slides.formats import open_slide
from wsimil.slides.tiles import tile_reader
from wsimil.store.store import Store

USUAL = """
import sys, time, pathlib, timm, torch
from benchmarks import measuring
store, out, *ids = sys.argv[1:]
start = time.monotonic()
torch.save(measuring.usual_loop(pathlib.Path(store), ids), out)
print(time.monotonic() - start)
"""
LAZYSLIDE = """
import json, sys, time, timm, torch, lazyslide, wsidata, numpy
from torchvision.transforms import v2
start = time.monotonic()
net = timm.create_model("resnet50.a1_in1k", pretrained=True, features_only=True, out_indices=(3,))
class Encoder(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.net = net
    def forward(self, x):
        return self.net(x)[0].mean((2, 3))
steps = [v2.ToImage(), v2.Resize(224), v2.ToDtype(torch.float32, scale=True)]
steps.append(v2.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)))
for path, edge, coords in json.load(open(sys.argv[1])):
    wsi = wsidata.open_wsi(path, reader="openslide", store=None)
    spec = wsidata.TileSpec.from_wsidata(wsi, tile_px=edge)
    wsidata.io.add_tiles(wsi, "tiles", numpy.array(coords), spec, numpy.zeros(len(coords), int))
    lazyslide.tl.feature_extraction(
        wsi, Encoder().eval(), transform=v2.Compose(steps), model_name="r", device="cpu", pbar=False
    )
    assert wsi.tables["r_tiles"].shape == (len(coords), 1024)
print(time.monotonic() - start)
"""


def timed(command, whole):
    """Return a contender's seconds: all of them, or those after its imports."""
    start = time.monotonic()
    ran = subprocess.run(command, cwd=Path(__file__).parents[1], stdout=subprocess.PIPE, check=True)
    return time.monotonic() - start if whole else float(ran.stdout.split()[-1])


def engine_rate(store, precision):
    spec = store.encoder(())
    engine = load_engine(spec, Inference(precision=precision), "cpu", cores()).engine
    tiles = np.random.default_rng(0).integers(256, size=(8, 224, 224, 3), dtype=np.uint8)
    start = time.monotonic()
    with ThreadPoolExecutor(cores()) as threads:
        list(threads.map(lambda _: engine.encode(tiles, Clock()), range(25 * cores())))
    return 200 * cores() / (time.monotonic() - start)


def reading_rates(store, slide_id):
    """Return tiles a second on one core, read and resized: ours, and the usual loop's."""
    torch.set_num_threads(1)
    usual, start = UsualTiles(store.root, slide_id), time.monotonic()
    for row in range(len(usual)):
        usual[row]
    middle, record = time.monotonic(), usual.record
    with open_slide(Path(record.path)) as slide:
        reader = tile_reader(slide, usual.coords, record.tile_px_level0, 0.5 / record.mpp)
        for first in range(0, len(usual), 8):
            rows = range(first, min(first + 8, len(usual)))
            reader.read(rows, tiles := np.empty((len(rows), reader.px, reader.px, 3), np.uint8))
            resized(torch.from_numpy(tiles), 224)
        reader.close()
    return len(usual) / (time.monotonic() - middle), len(usual) / (middle - start)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("slides", type=Path)
    parser.add_argument("--lazyslide", help="the Python of an environment that has LazySlide")
    parser.add_argument("--every", type=int, default=1, help="give the slow ones each n-th slide")
    parser.add_argument("--precisions", nargs="+", default=["auto", "fp32"])
    parser.add_argument("--keep", type=Path, help="a new folder in which to keep the stores")
    args = parser.parse_args()
    wsimil.fetch()
    with tempfile.TemporaryDirectory() as folder:
        work, ours = (args.keep or Path(folder) / "stores").absolute(), {}
        work.mkdir()
        for precision in args.precisions:
            flags = ("--out", work / precision, "--precision", precision, "--device", "cpu")
            ours[precision] = watch(wsimil_command("embed", args.slides, *flags))
            assert ours[precision].status == 0
        store = Store(work / precision)
        tiles = {slide_id: store.slide(slide_id) for slide_id in store.ids()}
        some, whole = store.ids()[:: args.every], args.every == 1
        commands = {"usual loop": [sys.executable, "-c", USUAL, store.root, work / "usual", *some]}
        if args.lazyslide:
            listed = [
                (tiles[s].path, tiles[s].tile_px_level0, store.coords(s).tolist()) for s in some
            ]
            (work / "tiles.json").write_text(json.dumps(listed))
            commands["LazySlide"] = [args.lazyslide, "-c", LAZYSLIDE, work / "tiles.json"]
        count, total = (sum(tiles[s].n_tiles for s in ids) for ids in (some, tiles))
        theirs = {name: count / timed(command, whole) for name, command in commands.items()}
        print(*(f"{name}: {rate:.1f} tiles/s on {count} tiles" for name, rate in theirs.items()))
        reference = torch.load(work / "usual")
        for precision, run in ours.items():
            rate, bags = total / run.seconds, wsimil.Bags(work / precision)
            limit = engine_rate(store, precision)
            cosines = np.min([centred_cosine(bags[s]["features"], reference[s]) for s in some], 0)
            print(
                f"wsimil, {precision}: {rate:.1f} tiles/s on {total} tiles, {run.gb:.2f} GB",
                *(f"{rate / other:.2f} times {name}" for name, other in theirs.items()),
                f"{rate / limit:.0%} of its engine's {limit:.1f}",
                "centred cosine: median {:.4f}, worst {:.4f}".format(*cosines),
                sep="; ",
            )
        for slide_id in store.ids()[:3]:
            fast, usual = reading_rates(store, slide_id)
            print(
                f"reading {slide_id}: {fast:.0f} against {usual:.0f} tiles/s, {fast / usual:.1f}×"
            )


if __name__ == "__main__":
    main()
