import numpy as np
import openslide
import pytest
from PIL import Image

from tests.making import spoil_tiles, tissue, write_leica, write_tiff
from wsimil.geometry import Box, lay_grid
from wsimil.slides.slide import Slide
from wsimil.slides.tiles import OpenSlideReader, tile_reader

PIXELS = tissue(1100, 900) ^ np.random.default_rng(0).integers(0, 32, (900, 1100, 3), np.uint8)


def reference(path, coords, level, px):
    with openslide.OpenSlide(path) as slide:
        regions = [slide.read_region(tuple(xy), level, (px, px)) for xy in coords.tolist()]
    white = Image.new("RGBA", (px, px), "white")
    return np.stack([Image.alpha_composite(white, region).convert("RGB") for region in regions])


def read(path, coords, edge, downsample=1, make=tile_reader):
    with Slide(path) as slide:
        reader = make(slide, coords, edge, downsample)
        out = np.empty((len(coords), reader.px, reader.px, 3), np.uint8)
        corrupt = reader.read(range(len(coords)), out)
        reader.close()
    return out, corrupt, reader.name


@pytest.mark.parametrize("name", ["a.svs", "a.tif"])
@pytest.mark.parametrize("colour", ["rgb", "ycbcr"])
@pytest.mark.parametrize("stored", [240, 256])
def test_both_readers_give_the_reference_pixels(tmp_path, name, colour, stored):
    path = write_tiff(tmp_path / name, PIXELS, tile=stored, colour=colour)
    off_grid = np.random.default_rng(1).integers(0, 900, (8, 2))
    coords = np.vstack([lay_grid(Box(0, 0, 1100, 900), 259), off_grid])
    expected = reference(path, coords, 0, 259)
    for make, used in ((tile_reader, "jpeg"), (OpenSlideReader, "openslide")):
        tiles, corrupt, reader = read(path, coords, 259, make=make)
        assert (corrupt, reader) == ([], used)
        assert np.array_equal(tiles, expected)


@pytest.mark.parametrize(("offset", "used"), [(0, "jpeg"), (3, "openslide")])
def test_a_coarser_level_is_read_directly_only_on_its_own_pixels(tmp_path, offset, used):
    path = write_tiff(tmp_path / "a.svs", PIXELS)
    coords = lay_grid(Box(offset, 0, 1000, 900), 400)
    tiles, _, reader = read(path, coords, 400, downsample=4)
    assert reader == used
    assert np.abs(tiles.astype(int) - reference(path, coords, 1, 100)).max() <= 1


def test_an_absent_tile_is_background_and_not_black(tmp_path):
    path, coords = (
        write_tiff(tmp_path / "a.tif", PIXELS, absent=[1]),
        np.array([[128, 0], [600, 0]]),
    )
    tiles, corrupt, _ = read(path, coords, 256)
    assert not corrupt
    assert (tiles[0, :, 128:] == 255).all()
    assert np.array_equal(tiles, reference(path, coords, 0, 256))


def test_other_codings_and_formats_go_through_openslide(tmp_path):
    lossless = write_tiff(tmp_path / "a.tif", PIXELS, colour=None)
    leica = write_leica(tmp_path / "a.scn", PIXELS, (1000, 2000))
    for path, corner in ((lossless, [10, 20]), (leica, [1010, 2020])):
        tiles, _, reader = read(path, np.array([corner]), 256)
        assert reader == "openslide"
        assert np.array_equal(tiles[0], PIXELS[20:276, 10:266])


@pytest.mark.parametrize("make", [tile_reader, OpenSlideReader])
def test_a_corrupt_tile_costs_only_itself(tmp_path, make):
    path, coords = write_tiff(tmp_path / "a.svs", PIXELS), lay_grid(Box(0, 0, 1024, 512), 256)
    expected = reference(path, coords, 0, 256)
    spoil_tiles(path, [2])
    tiles, corrupt, _ = read(path, coords, 256, make=make)
    assert corrupt == [2]
    assert np.array_equal(np.delete(tiles, 2, 0), np.delete(expected, 2, 0))


def test_a_real_aperio_scan_with_shared_tables_is_read_directly(data):
    path, coords = data / "slides/CMU-1-Small-Region.svs", lay_grid(Box(0, 0, 2220, 2967), 257)
    tiles, _, reader = read(path, coords, 257)
    assert reader == "jpeg"
    assert np.array_equal(tiles, reference(path, coords, 0, 257))
