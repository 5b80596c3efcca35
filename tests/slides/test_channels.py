"""Colours that are stored in unusual ways are read, and what is not 8-bit colour is refused."""

from contextlib import closing
from functools import partial

import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image

import wsimil
from tests.making import tissue
from tests.slides import writers
from tests.slides.writers import with_alpha, write_composite, write_ome, write_strips, write_zarr
from wsimil import SlideError
from wsimil.slides.formats import open_slide
from wsimil.slides.reader import CorruptPixelsError
from wsimil.slides.tiles import level_reader

PIXELS = tissue(320, 288)
TILED = {"tile": (256, 256), "resolution": (2e4, 2e4), "resolutionunit": "CENTIMETER"}
VIPS = (
    '<?xml version="1.0"?><OME xmlns="http://www.openmicroscopy.org/Schemas/OME/2016-06">'
    '<Image ID="Image:0"><Pixels DimensionOrder="XYCZT" ID="Pixels:0" SizeC="4" SizeT="1" '
    'SizeX="320" SizeY="288" SizeZ="1" Type="uint8"/></Image></OME>'
)


def write_bands(path, pixels):
    with tifffile.TiffWriter(path) as tiff:
        for band in pixels.transpose(2, 0, 1):
            tiff.write(band, **TILED, metadata=None, description=VIPS)
    return path


def write_grey_samples(path, pixels):
    tifffile.imwrite(path, pixels, photometric="minisblack", planarconfig="contig", **TILED)
    return path


def write_bgr_composite(path, pixels):
    tables = [np.outer(np.eye(3)[channel], range(256)).astype(np.uint8) for channel in (2, 1, 0)]
    return write_composite(path, pixels[..., ::-1], LUTs=tables)


def write_abgr(path, pixels):
    names = {"Channel": {"Name": ["Alpha", "Blue", "Green", "Red"]}}
    return write_ome(path, with_alpha(pixels)[..., ::-1], axes="CYX", steps=(1,), extra=names)


FOUR_CHANNELS = {
    "vips.ome.tif": write_bands,
    "pages.ome.tif": partial(write_ome, axes="CYX", steps=(1,)),
    "samples.tif": write_grey_samples,
    "imagej.tif": write_composite,
    "a.ome.zarr": write_zarr,
}
THREE_COLOURS = {
    "samples.tif": write_grey_samples,
    "imagej.tif": write_composite,
    "imagej-bgr.tif": write_bgr_composite,
    "abgr.ome.tif": write_abgr,
    "jpeg2000.tif": partial(write_strips, tile=(256, 256), compression="jpeg2000"),
    "axes.ome.zarr": partial(write_zarr, names=("band", "row", "column")),
}


def read(path):
    with open_slide(path) as slide:
        slide.require_whole()
        return np.asarray(slide.read((0, 0), 0, slide.levels[0].size))


@pytest.mark.parametrize("name", THREE_COLOURS)
def test_colours_are_read_however_they_are_stored(tmp_path, name):
    path = THREE_COLOURS[name](tmp_path / name, PIXELS)
    assert np.array_equal(read(path), PIXELS)
    with open_slide(path) as slide:
        assert slide.stated.mpp_x == 0.5


@pytest.mark.parametrize("name", FOUR_CHANNELS)
def test_a_fourth_channel_that_hides_nothing_is_alpha(tmp_path, name):
    pixels = with_alpha(PIXELS)
    assert np.array_equal(read(FOUR_CHANNELS[name](tmp_path / name, pixels)), PIXELS)
    pixels[:100] = 0
    found = read(FOUR_CHANNELS[name](tmp_path / name, pixels))
    assert (found[:100] == 255).all() and np.array_equal(found[100:], PIXELS[100:])


@pytest.mark.parametrize("name", FOUR_CHANNELS)
def test_a_fourth_stain_or_a_mask_is_not_alpha(tmp_path, name):
    mask = np.where(np.arange(320) % 64 < 32, 255, 0)
    for fourth in (PIXELS[..., 1], 0, mask):
        with pytest.raises(SlideError, match="has 4 channels of uint8"):
            read(FOUR_CHANNELS[name](tmp_path / name, with_alpha(PIXELS, fourth)))


@pytest.mark.parametrize("coding", ["YCbCr", "RGB"])
def test_jpeg_2000_has_true_colours_in_either_coding_under_the_same_tags(tmp_path, coding):
    stored = np.asarray(Image.fromarray(PIXELS).convert(coding))
    path = write_strips(tmp_path / "a.tif", stored, tile=(32, 32), compression=33004)
    with open_slide(path) as slide:
        tiles = np.empty((1, 256, 256, 3), np.uint8)
        with closing(level_reader(slide, np.array([[0, 0]]), 256, 0)) as reader:
            reader.read(range(1), tiles)
    assert np.abs(tiles[0] - PIXELS[:256, :256].astype(int)).mean() < 2


def test_a_lost_chunk_of_alpha_does_not_hide_tissue(tmp_path):
    path = write_zarr(tmp_path / "a.ome.zarr", with_alpha(PIXELS))
    (path / "0/3.0.0").unlink()
    with pytest.raises(CorruptPixelsError, match="a chunk is missing"):
        read(path)


@pytest.mark.parametrize("layout", [{}, {"tile": (16, 16)}, {"ome": True}])
@pytest.mark.parametrize(
    ("kind", "stored"), [("assocalpha", [128, 64, 0]), ("unassalpha", [255, 128, 0])]
)
def test_half_transparent_orange_is_laid_on_white(tmp_path, layout, kind, stored):
    pixels = np.full((32, 32, 4), (*stored, 128), np.uint8)
    path = write_strips(tmp_path / "a.tif", pixels, extrasamples=[kind], **layout)
    assert np.abs(read(path) - np.array([255, 191, 127])).max() <= 1


def test_a_palette_with_a_transparent_colour_is_read(tmp_path):
    picture = Image.fromarray(tissue(1100, 64)).quantize(16)
    picture.save(tmp_path / "a.png", transparency=3)
    is_clear = np.asarray(picture)[..., None] == 3
    assert np.array_equal(read(tmp_path / "a.png"), np.where(is_clear, 255, picture.convert("RGB")))


def test_grey_and_16_bits_are_refused_whichever_library_opens_them(tmp_path):
    grey, deep = PIXELS[..., 1], PIXELS.astype(np.uint16) * 16
    tifffile.imwrite(tmp_path / "grey.tif", grey, **TILED)
    tifffile.imwrite(tmp_path / "inverse.tif", grey, photometric="miniswhite", **TILED)
    tifffile.imwrite(tmp_path / "grey-aperio.svs", grey, description="Aperio |MPP = 0.5", **TILED)
    tifffile.imwrite(tmp_path / "deep.tif", deep, **TILED)
    (tmp_path / "deep-picture.png").write_bytes(imagecodecs.png_encode(deep))
    (tmp_path / "grey-alpha.png").write_bytes(imagecodecs.png_encode(deep[..., :2].copy()))
    writers.write_czi(tmp_path / "deep-zeiss.czi", deep, dimension=b"S")
    ramp = (grey - np.arange(320) // 4).astype(np.uint8)
    Image.fromarray(ramp).convert("RGB").save(tmp_path / "as-rgb.jpg")
    tifffile.imwrite(tmp_path / "pages.tif", PIXELS.transpose(2, 0, 1), photometric="minisblack")
    causes = {
        **dict.fromkeys(("grey", "inverse", "grey-aperio"), "1 channel of uint8"),
        **dict.fromkeys(("deep", "deep-picture", "deep-zeiss"), "3 channels of uint16"),
        "grey-alpha": "1 channel of uint16",
        "as-rgb": "it is grey",
        "pages": "holds 3 images",
    }
    failed = wsimil.check(sorted(tmp_path.iterdir()), slide_mpp=0.5).failed
    assert {name: cause for name, cause in causes.items() if cause not in failed[name]} == {}
