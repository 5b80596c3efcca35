import numpy as np
import pytest
import shapely
from PIL import Image

from tests.making import GLASS, tissue, write_leica, write_tiff
from wsimil import SlideError
from wsimil.settings import Tiling, Tissue
from wsimil.slides.formats import open_slide
from wsimil.tiling.layout import lay_tiles
from wsimil.tiling.tissue import find_tissue


def laid(path, mpp=0.5, tiling=None, regions=None, **rules):
    with open_slide(path) as slide:
        return lay_tiles(slide, mpp, tiling or Tiling(), Tissue(**rules), regions=regions)


def on_glass(width, height, box):
    pixels, (x, y, w, h) = np.full((height, width, 3), GLASS, np.uint8), box
    pixels[y : y + h, x : x + w] = tissue(w, h)
    return pixels


def square(x, y, tiles):
    return [[x + 256 * i, y + 256 * j] for j in range(tiles) for i in range(tiles)]


def test_two_scanners_give_the_same_physical_tiles(tmp_path):
    pixels = on_glass(1536, 1280, (512, 256, 512, 512))
    at_20x = laid(write_tiff(tmp_path / "a.tif", pixels))
    at_40x = laid(write_tiff(tmp_path / "b.tif", pixels.repeat(2, 0).repeat(2, 1), 0.25), 0.25)
    assert at_20x.coords.tolist() == (at_40x.coords // 2).tolist() == square(512, 256, 2)
    assert (at_20x.edge, at_40x.edge) == (256, 512)


def test_bounds_are_not_subtracted(tmp_path):
    path = write_leica(tmp_path / "a.scn", on_glass(1536, 1280, (512, 256, 512, 512)), (1000, 2000))
    assert laid(path).coords.tolist() == square(1512, 2256, 2)


def test_an_unscanned_half_gets_no_tiles(tmp_path):
    absent = [index for index in range(16) if index % 4 > 1]
    layout = laid(write_tiff(tmp_path / "a.tif", tissue(1024, 1024), levels=[1], absent=absent))
    assert (len(layout.coords), layout.coords[:, 0].max()) == (8, 256)


@pytest.mark.parametrize("ink", [(40, 130, 90), (30, 60, 170), (25, 25, 30), (225, 30, 40)])
def test_pen_is_dropped_and_pale_tissue_kept(tmp_path, ink):
    pixels = np.full((1024, 2560, 3), GLASS, np.uint8)
    pixels[:, :1024] = 255 - (255 - tissue(1024, 1024)) // 3
    pixels[:, 1536:2048] = ink
    layout = laid(path := write_tiff(tmp_path / "a.tif", pixels))
    assert layout.coords.tolist() == square(0, 0, 4)
    assert layout.removed["pen"] == 8
    assert len(laid(path, keep_pen=True).coords) >= 16


def test_regions_limit_the_tiles_and_a_large_loss_is_warned_of(tmp_path):
    path = write_tiff(tmp_path / "a.tif", tissue(1024, 1024))
    layout = laid(path, regions=shapely.box(200, 200, 800, 800))
    assert layout.coords.tolist() == square(256, 256, 2)
    assert layout.warnings == ["12 of 16 tiles removed as outside regions"]


@pytest.mark.parametrize(
    ("mpp", "tiling", "cause"),
    [(4, Tiling(), "too coarse"), (0.1, Tiling(), "smaller than one tile")],
)
def test_a_slide_that_cannot_give_the_tiles_says_why(tmp_path, mpp, tiling, cause):
    with pytest.raises(SlideError, match=cause):
        laid(write_tiff(tmp_path / "a.tif", tissue(600, 600)), mpp, tiling)


@pytest.mark.parametrize(("name", "least"), [("pen_black", 0), ("pen_green", 0.25)])
def test_real_pen_is_not_tissue(data, name, least):
    pixels = np.asarray(Image.open(data / f"thumbnails/{name}.png").convert("RGB"))
    pen = np.asarray(Image.open(data / f"thumbnails/{name}_mask.png").convert("L")) > 127
    found = find_tissue(pixels)
    assert found.tissue[pen].mean() < 0.1
    assert least <= found.tissue[~pen].mean() < least + 0.1


def test_a_tiny_blank_picture_is_not_a_hole_to_fill():
    assert not find_tissue(np.full((8, 16, 3), 243, np.uint8)).tissue.any()
