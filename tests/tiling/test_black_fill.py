import numpy as np
import pytest
from PIL import Image

import wsimil
from tests.making import GLASS, tissue, write_tiff
from tests.slides.writers import write_picture
from wsimil import SlideError
from wsimil.settings import Tiling, Tissue
from wsimil.slides.formats import open_slide
from wsimil.tiling.layout import lay_tiles

SECTION = [[x, y] for y in (512, 768) for x in (512, 768)]


def masked(rim=0, black=0):
    pixels = np.full((1536, 1536, 3), black, np.uint8)
    pixels[512 - rim : 1024 + rim, 512 - rim : 1024 + rim] = GLASS
    pixels[512:1024, 512:1024] = tissue(512, 512)
    return pixels


def laid(path, **rules):
    with open_slide(path) as slide:
        return lay_tiles(slide, 0.5, Tiling(), Tissue(**rules))


@pytest.mark.parametrize("name", ["a.png", "a.jpg", "a.svs"])
@pytest.mark.parametrize(("rim", "black"), [(0, 0), (128, 0), (111, 0), (470, 0), (0, 12)])
def test_black_around_the_tissue_is_neither_fluorescence_nor_pen(tmp_path, name, rim, black):
    path = (write_tiff if name == "a.svs" else write_picture)(tmp_path / name, masked(rim, black))
    layout = laid(path)
    assert (layout.coords.tolist(), layout.removed["pen"], layout.warnings) == (SECTION, 0, [])
    assert laid(path, keep_pen=True).coords.tolist() == SECTION


def test_check_agrees(tmp_path):
    (row,) = wsimil.check(write_picture(tmp_path / "a.png", masked()), slide_mpp=0.5).rows
    assert (row["status"], row["n_tiles"], row["warnings"]) == ("ok", 4, "")


def test_the_corners_of_a_rotated_picture_and_holes_in_a_mask_get_no_tiles(tmp_path):
    picture = np.array(Image.fromarray(tissue(1536, 1536)).rotate(45))
    picture[512:768, 512:768] = 0
    layout = laid(write_picture(tmp_path / "a.png", picture))
    shares = picture.any(2).reshape(6, 256, 6, 256).mean((1, 3)).T
    kept = np.zeros((6, 6), bool)
    kept[tuple(layout.coords.T // 256)] = True
    assert kept[shares > 0.45].all() and not kept[shares < 0.2].any()
    assert layout.removed["pen"] == 0


def test_black_ink_on_glass_is_still_pen(tmp_path):
    pixels = masked(rim=512)
    pixels[1152:1408] = 0
    pixels[:, -32:] = GLASS
    assert laid(write_picture(tmp_path / "a.png", pixels)).removed["pen"] >= 6


@pytest.mark.parametrize("colour", [(0, 0, 1), (0.1, 1, 0.3), (1, 0.1, 1), (0.3, 0.4, 0.9)])
def test_fluorescence_on_pure_black_is_still_refused(tmp_path, colour):
    glow = masked()[..., :1] * np.array(colour)
    with pytest.raises(SlideError, match="as in fluorescence"):
        laid(write_picture(tmp_path / "a.png", glow.astype(np.uint8)))
