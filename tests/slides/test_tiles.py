import numpy as np
import openslide
import pytest
import tifffile
from PIL import Image

from tests.making import spoil_tiles, tissue, write_leica, write_tiff
from wsimil import SlideError
from wsimil.slides.formats import open_slide
from wsimil.slides.tiles import TileReader, tile_level, tile_reader
from wsimil.specs.geometry import Box, lay_grid

PIXELS = tissue(1100, 900) ^ np.random.default_rng(0).integers(0, 32, (900, 1100, 3), np.uint8)


def reference(path, coords, level, px):
    with openslide.OpenSlide(path) as slide:
        regions = [slide.read_region(tuple(xy), level, (px, px)) for xy in coords.tolist()]
    white = Image.new("RGBA", (px, px), "white")
    return np.stack([Image.alpha_composite(white, region).convert("RGB") for region in regions])


def stored_pixels(path, page, coords, downsample, px):
    """Cut tiles from tifffile's decoding of a level."""
    level = np.pad(
        tifffile.imread(path, key=page), ((0, 999), (0, 999), (0, 0)), constant_values=255
    )
    corners = (coords / downsample).round().astype(int)
    return np.stack([level[y : y + px, x : x + px] for x, y in corners])


def downsample_of(path, level):
    with openslide.OpenSlide(path) as slide:
        return slide.level_downsamples[level]


def in_blocks(slide, coords, edge, downsample):
    return TileReader(slide, coords, edge, tile_level(slide, edge, downsample))


def read(path, coords, edge, downsample=1, make=tile_reader):
    with open_slide(path) as slide:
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
    for make, used in ((tile_reader, "jpeg"), (in_blocks, "openslide")):
        tiles, corrupt, reader = read(path, coords, 259, make=make)
        assert (corrupt, reader) == ([], used)
        assert np.array_equal(tiles, expected)


@pytest.mark.parametrize(("make", "used"), [(tile_reader, "jpeg"), (in_blocks, "openslide")])
@pytest.mark.parametrize(("offset", "edge"), [(0, 400), (3, 401)])
def test_corners_between_a_levels_pixels_are_rounded(tmp_path, make, used, offset, edge):
    path = write_tiff(tmp_path / "a.svs", PIXELS)
    coords = np.vstack([lay_grid(Box(offset, 0, 1000, 900), edge), [[1099, 899]]])
    tiles, _, reader = read(path, coords, edge, 4, make)
    assert reader == used
    assert np.array_equal(tiles, stored_pixels(path, 1, coords, 4, 100))


def write_odd_pyramid(path, compression, samples=3):
    """Write two levels, whose downsample is a little over 2."""
    pixels = np.dstack([PIXELS, np.full(PIXELS.shape[:2], 255, np.uint8)])[:899, :1099, :samples]
    aperio = path.suffix == ".svs"
    with tifffile.TiffWriter(path) as tiff:
        for index, level in enumerate((pixels, pixels[1::2, 1::2])):
            tiff.write(
                level,
                tile=(128, 128),
                compression=compression,
                subfiletype=0 if aperio else index,
                description="Aperio Library\nx|MPP = 0.25" if aperio else None,
                metadata=None,
            )
    return path


@pytest.mark.parametrize(
    ("name", "compression", "used"),
    [
        ("a.svs", "jpeg", "jpeg"),
        ("a.tif", "jpeg", "jpeg"),
        ("a.svs", 33005, "tiff"),
        ("a.tif", "zlib", "tiff"),
        ("a.tif", "lzw", "tiff"),
        ("a.tif", None, "tiff"),
    ],
)
def test_a_downsample_that_is_not_whole_does_not_blur(tmp_path, name, compression, used):
    path = write_odd_pyramid(tmp_path / name, compression)
    coords, downsample = lay_grid(Box(0, 0, 1099, 899), 263), downsample_of(path, 1)
    tiles, corrupt, reader = read(path, coords, 263, 2)
    assert 2 < downsample < 2.01
    assert (corrupt, reader) == ([], used)
    assert np.array_equal(tiles, stored_pixels(path, 1, coords, downsample, 131))


def test_the_pixels_beside_an_absent_tile_stay_sharp(tmp_path):
    path, coords = write_odd_pyramid(tmp_path / "a.tif", "jpeg"), np.array([[401, 301]])
    expected = stored_pixels(path, 1, coords, downsample_of(path, 1), 100)
    with tifffile.TiffFile(path, mode="r+") as tiff:
        counts = [0 if i == 7 else n for i, n in enumerate(tiff.pages[1].databytecounts)]
        tiff.pages[1].tags["TileByteCounts"].overwrite(counts)
    tiles, corrupt, _ = read(path, coords, 200, 2)
    assert not corrupt
    assert np.array_equal(tiles[0, :, :56], expected[0, :, :56])
    assert (tiles[0, :, 56:] == 255).all()


def test_a_finer_level_is_read_where_a_levels_pixels_cannot_be_had(tmp_path):
    path = write_odd_pyramid(tmp_path / "a.tif", "zlib", samples=4)
    tiles, _, _ = read(path, np.array([[301, 201]]), 200, 2)
    assert np.array_equal(tiles[0], PIXELS[201:401, 301:501])
    with pytest.raises(SlideError, match="without blurring"):
        read(path, np.array([[0, 0]]), 9000, 2)


def test_stored_tiles_in_other_colours_than_openslides_are_not_used(tmp_path, monkeypatch):
    path = write_odd_pyramid(tmp_path / "a.tif", "jpeg")
    monkeypatch.setattr(
        "wsimil.slides.stored_tiles._decode_jpeg", lambda *_: PIXELS[:128, :128, ::-1]
    )
    assert read(path, np.array([[301, 201]]), 200, 2)[2] == "openslide"


def test_a_real_jpeg_2000_level_is_not_blurred(data):
    path, coords = (
        data / "slides/tcga-cr-7395-01a-01-ts1.svs",
        lay_grid(Box(1000, 999, 2000, 999), 512),
    )
    expected = stored_pixels(path, 2, coords, downsample_of(path, 1), 256)
    assert np.array_equal(read(path, coords, 512, 2)[0], expected)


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


@pytest.mark.parametrize("make", [tile_reader, in_blocks])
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
