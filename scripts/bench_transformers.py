"""Compare a transformers model in wsimil with that library's own pipeline, on the same pixels.

    python scripts/bench_transformers.py SLIDE --encoder facebook/dinov2-small

The contenders take turns, so that a machine's drift falls on all. Rates are per second of the
clock, on all cores, and per CPU second.
"""

import argparse
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial
from pathlib import Path

import numpy as np
import torch
import transformers
from measuring import centred_cosine
from PIL import Image

from wsimil.cluster.allocation import cores
from wsimil.embedding.engines import load_engine
from wsimil.embedding.specs import identify
from wsimil.embedding.timing import Clock
from wsimil.models.hardware import cpu_has_bf16
from wsimil.settings import Inference, Tiling, Tissue
from wsimil.slides.formats import open_slide
from wsimil.slides.tiles import tile_reader
from wsimil.tiling.layout import lay_tiles


def tiles_of(path, count):
    with open_slide(path) as slide:
        mpp = slide.stated.mpp_x
        layout = lay_tiles(slide, mpp, Tiling(), Tissue())
        coords = layout.coords[np.linspace(0, len(layout.coords) - 1, count).astype(int)]
        with closing(tile_reader(slide, coords, layout.edge, Tiling().mpp / mpp)) as reader:
            reader.read(range(count), tiles := np.empty((count, reader.px, reader.px, 3), np.uint8))
    return tiles


def theirs(pipeline, threads, tiles, batch):
    torch.set_num_threads(threads)
    images = [Image.fromarray(tile) for tile in tiles]
    return torch.cat(pipeline(images, pool=True, return_tensors=True, batch_size=batch))


def ours(engine, threads, tiles):
    torch.set_num_threads(1)
    with ThreadPoolExecutor(threads) as pool:
        parts = pool.map(lambda part: engine.encode(part, Clock()), np.array_split(tiles, threads))
        return torch.from_numpy(np.concatenate(list(parts)))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("slide", type=Path)
    parser.add_argument("--encoder", default="facebook/dinov2-small")
    parser.add_argument("--tiles", type=int, default=48)
    parser.add_argument("--cores", type=int, default=cores())
    args = parser.parse_args()
    tiles, spec = tiles_of(args.slide, args.tiles), identify(args.encoder, None, None)
    pipeline = transformers.pipeline("image-feature-extraction", args.encoder, device="cpu")
    contenders = {
        f"pipeline, batches of {batch}": partial(theirs, pipeline, args.cores, batch=batch)
        for batch in (1, 16)
    }
    for precision in ("fp32", "bf16") if cpu_has_bf16() else ("fp32",):
        for name in ("openvino", "torch"):
            loaded = load_engine(
                spec, Inference(engine=name, precision=precision), "cpu", args.cores
            )
            contenders[f"wsimil, {name}, {precision}"] = partial(ours, loaded.engine, args.cores)
    features, seconds = defaultdict(list), defaultdict(lambda: np.zeros(2))
    for encode in contenders.values():
        encode(tiles[: args.cores])
    for part in np.array_split(tiles, -(-len(tiles) // 16)):
        for name, encode in contenders.items():
            start = np.array([time.perf_counter(), time.process_time()])
            features[name].append(encode(part))
            seconds[name] += (time.perf_counter(), time.process_time()) - start
    first = next(iter(contenders))
    for name in contenders:
        median, worst = centred_cosine(torch.cat(features[name]), torch.cat(features[first]))
        rates, times = len(tiles) / seconds[name], seconds[first] / seconds[name]
        print(
            f"{name}: {rates[0]:.1f} tiles/s ({times[0]:.2f}×), {rates[1]:.1f} per CPU second "
            f"({times[1]:.2f}×); centred cosine {median:.5f}, worst {worst:.5f}"
        )


if __name__ == "__main__":
    main()
