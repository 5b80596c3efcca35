"""What the benchmarks share: the usual loop, watched processes and large sparse slides."""

import subprocess
import sys
import time
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import openslide
import psutil
import tifffile

from wsimil.slides.synthetic import draw_slide
from wsimil.specs.geometry import coarsest_level
from wsimil.store.store import Store


class Watched(NamedTuple):
    status: int
    seconds: float
    gb: float
    """The peak resident memory of the largest process."""
    files: int


def wsimil_command(*arguments):
    return [sys.executable, "-m", "wsimil", *map(str, arguments)]


def watch(command, **options):
    """Run a command, and sample it and its children."""
    start, peak, files = time.monotonic(), 0, 0
    with psutil.Popen(command, stderr=subprocess.DEVNULL, **options) as run:
        while run.poll() is None:
            with suppress(psutil.Error):
                for process in (run, *run.children(recursive=True)):
                    peak, files = (
                        max(peak, process.memory_info().rss),
                        max(files, process.num_fds()),
                    )
            time.sleep(0.1)
    return Watched(run.returncode, time.monotonic() - start, peak / 1e9, files)


class UsualTiles:
    """A store's tiles as most pipelines read them: a `read_region` each, and PIL's resize.

    These are the reference pixels: each tile starts at the level's nearest pixel. OpenSlide cannot
    reach that pixel if the downsample is not whole, so tifffile then decodes the level.
    """

    def __init__(self, store, slide_id):
        from torchvision import transforms

        self.record, self.coords = Store(store).slide(slide_id), Store(store).coords(slide_id)
        self.slide = self.level_pixels = None
        steps = [transforms.Resize(224), transforms.ToTensor()]
        steps.append(transforms.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)))
        self.prepare = transforms.Compose(steps)

    def __len__(self):
        return len(self.coords)

    def __getitem__(self, row):
        from PIL import Image

        self.slide = self.slide or openslide.OpenSlide(self.record.path)
        level = coarsest_level(self.slide.level_downsamples, 0.5 / self.record.mpp)
        downsample = self.slide.level_downsamples[level]
        px = round(self.record.tile_px_level0 / downsample)
        x, y = (round(value / downsample) for value in self.coords[row].tolist())
        if not downsample.is_integer():
            return self.prepare(Image.fromarray(self.stored_pixels(level, x, y, px)))
        region = self.slide.read_region((x * int(downsample), y * int(downsample)), level, (px, px))
        if region.getchannel("A").getextrema()[0] < 255:
            region = Image.alpha_composite(Image.new("RGBA", region.size, "white"), region)
        return self.prepare(region.convert("RGB"))

    def stored_pixels(self, level, x, y, px):
        """Cut a tile from a level of an Aperio or generic TIFF, which is decoded whole."""
        if self.level_pixels is None:
            shape = (*self.slide.level_dimensions[level][::-1], 3)
            with tifffile.TiffFile(self.record.path) as tiff:
                page = next(page for page in tiff.pages if page.is_tiled and page.shape == shape)
                self.level_pixels = page.asarray(out="memmap")
        tile = np.full((px, px, 3), 255, np.uint8)
        part = self.level_pixels[y : y + px, x : x + px]
        tile[: part.shape[0], : part.shape[1]] = part
        return tile


def usual_loop(store, ids, encoder="resnet50.a1_in1k", device="cpu", loaders=0):
    """Return each slide's features, from eager fp32 in batches of 32. They are the reference."""
    import timm
    import torch

    model = timm.create_model(encoder, pretrained=True, features_only=True, out_indices=(3,))
    model.eval().to(device)
    found = {}
    with torch.inference_mode():
        for slide_id in ids:
            tiles = torch.utils.data.DataLoader(
                UsualTiles(store, slide_id), 32, num_workers=loaders
            )
            found[slide_id] = torch.cat([model(x.to(device))[0].mean((2, 3)).cpu() for x in tiles])
    return found


def centred_cosine(features, reference):
    """Return the median and the worst cosine, with the reference's mean taken from both."""
    import torch

    cosine = torch.cosine_similarity(features - reference.mean(0), reference - reference.mean(0))
    return float(cosine.median()), float(cosine.min())


def write_large_slide(path, width, height, tissue_px):
    """Write a slide of any size in seconds: glass, and one tile repeated up to `tissue_px`."""
    import imagecodecs

    tile = draw_slide((1024, 1024), 0, lesion=False)[384:640, 384:640]
    tissue, glass = (imagecodecs.jpeg_encode(x, 60) for x in (tile, np.full_like(tile, 243)))
    with tifffile.TiffWriter(path, bigtiff=True) as tiff:
        for step in (1, 4, 16, 64):
            corners = np.mgrid[0 : height // step : 256, 0 : width // step : 256].reshape(2, -1).T
            inside = (corners * step < tissue_px[::-1]).all(1)
            tiff.write(
                (tissue if there else glass for there in inside),
                shape=(height // step, width // step, 3),
                dtype="uint8",
                tile=(256, 256),
                compression="jpeg",
                photometric="ycbcr",
                subfiletype=int(step > 1),
                resolution=(2e4 / step, 2e4 / step),
                resolutionunit="CENTIMETER",
                metadata=None,
            )
    return path
