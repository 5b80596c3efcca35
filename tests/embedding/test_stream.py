"""The path from slides to features, fed as a GPU is, with an engine that only averages colours."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial
from queue import SimpleQueue

import numpy as np
import torch

from tests.making import tissue, write_tiff
from wsimil.embedding.batches import Batcher, Prepared, batcher_for
from wsimil.embedding.engines import Loaded
from wsimil.embedding.reading import plan_reading
from wsimil.embedding.stream import FeatureStream, SlideTiles
from wsimil.embedding.timing import Clock
from wsimil.embedding.torch_engine import gpu_batch_sizes
from wsimil.slides.formats import open_slide
from wsimil.slides.reader_pool import reader_pool
from wsimil.slides.reader_process import SlideFile
from wsimil.specs.geometry import Box, lay_grid


class MeanColour:
    def __init__(self):
        self.batches = []

    def prepare(self, tiles, clock, colours):
        return torch.from_numpy(tiles.mean((1, 2))).float()

    def run(self, pieces, clock):
        self.batches.append(sum(map(len, pieces)))
        return torch.cat(pieces).numpy()


def as_gpu(engine, batch):
    return Loaded(
        engine=engine, encoder="", on_gpu=True, job_tiles=batch, threads=2, first_precision=""
    )


def slide(path, across, px):
    """Return a lossless slide of 5 rows of tiles, and each tile's mean colour."""
    pixels = tissue(across * px, 5 * px, seed=across)
    coords = lay_grid(Box(0, 0, across * px, 5 * px), px)
    with open_slide(write_tiff(path, pixels, colour=None)) as opened:
        plan = plan_reading(opened, None, edge=px, downsample=1)
    file = SlideFile(path=path, timeout=60)
    tiles = SlideTiles(file=file, plan=plan, coords=coords, tile_um=128, min_focus=0)
    return tiles, np.float16([pixels[y : y + px, x : x + px].mean((0, 1)) for x, y in coords])


def features(tiles, loaded):
    parts = FeatureStream(tiles, [loaded], reader_pool(2)).parts(Clock(), lambda _: None)
    return np.concatenate([part.features[0] for part, _ in parts])


def test_slides_of_any_size_share_batches_and_get_their_rows_in_order(tmp_path):
    shapes = [(61, 16), (3, 64), (7, 32), (33, 16), (1, 128)]
    slides, expected = zip(*(slide(tmp_path / f"{s[0]}.tif", *s) for s in shapes), strict=True)
    loaded = as_gpu(engine := MeanColour(), batch=16)
    with ThreadPoolExecutor(len(slides)) as threads:
        found = list(threads.map(partial(features, loaded=loaded), slides))
    for ours, theirs in zip(found, expected, strict=True):
        assert np.array_equal(ours, theirs)
    assert max(engine.batches) == 16
    assert sum(engine.batches) == 525


def test_batches_are_filled_across_slides_while_any_is_being_read():
    batcher = Batcher([as_gpu(engine := MeanColour(), batch=16)])
    batcher.begin_span()
    for _ in range(5):
        results = SimpleQueue()
        batcher.add(Prepared(rows=range(7), inputs=[torch.ones(7, 3)], results=results))
    batcher.end_span()
    batcher._threads.shutdown()
    assert sorted(engine.batches) == [3, 16, 16]


def test_an_incomplete_batch_has_few_shapes_and_little_padding():
    for tiles in range(1, 300):
        sizes = list(gpu_batch_sizes(tiles, 128))
        assert set(sizes) <= {128, 32, 8}
        assert 0 <= sum(sizes) - tiles < 8


def test_a_slide_ends_while_another_is_stuck_in_its_reader(tmp_path):
    tiles, expected = slide(tmp_path / "a.tif", 5, 32)
    loaded = as_gpu(MeanColour(), batch=16)
    batcher_for([loaded]).begin_span()
    assert np.array_equal(features(tiles, loaded), expected)
