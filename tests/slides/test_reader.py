from pathlib import Path

import numpy as np
from PIL import Image

from tests.making import GLASS, tissue
from wsimil.settings import Tiling, Tissue
from wsimil.slides.reader import Level, SlideReader
from wsimil.slides.resolution import StatedResolution
from wsimil.slides.tiles import tile_reader
from wsimil.specs.geometry import Plane
from wsimil.tiling.layout import lay_tiles


class InMemory(SlideReader):
    """The least that a new kind of reader has to offer."""

    name, path, background, stated = "memory", Path("memory"), GLASS, StatedResolution(mpp_x=0.5)

    def __init__(self, pixels):
        self.image = Image.fromarray(pixels)
        self.plane = Plane(width=self.image.width, height=self.image.height)
        self.levels = [Level(size=self.image.size, downsample=1)]

    def read(self, corner, level, size, background=None):
        region = Image.new("RGB", size, background or self.background)
        region.paste(self.image, (-round(corner[0]), -round(corner[1])))
        return region


def test_tiles_are_laid_on_and_read_from_any_reader():
    pixels = np.full((1024, 1280, 3), GLASS, np.uint8)
    pixels[256:768, 512:1024] = tissue(512, 512)
    with InMemory(pixels) as slide:
        coords = lay_tiles(slide, 0.5, Tiling(), Tissue()).coords
        reader = tile_reader(slide, coords, 256, 1)
        reader.read(range(4), tiles := np.empty((4, 256, 256, 3), np.uint8))
    assert coords.tolist() == [[512, 256], [768, 256], [512, 512], [768, 512]]
    assert np.array_equal(tiles, [pixels[y : y + 256, x : x + 256] for x, y in coords])
