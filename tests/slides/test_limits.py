"""Small files that declare absurd sizes are refused, and large pictures need little memory."""

import subprocess
import sys

import numpy as np
import pytest
import tifffile
import zarr
from PIL import Image

from tests.making import tissue, write_tiff
from tests.slides.writers import write_ome, write_picture, write_vms
from wsimil import SlideError
from wsimil.slides.formats import open_slide

BILLION = 10**9


def opened(path):
    with open_slide(path) as slide:
        slide.require_whole()
        return slide.plane.width


def ome_with(path, old, new):
    text = tifffile.tiffcomment(write_ome(path, tissue(64, 64)))
    assert old in text
    tifffile.tiffcomment(path, text.replace(old, new).encode())
    return path


@pytest.mark.parametrize(("axis", "size"), [("Z", 1), ("T", 1), ("C", 3)])
def test_a_billion_planes_of_an_ome_tiff_are_refused(tmp_path, axis, size):
    path = ome_with(tmp_path / "a.ome.tif", f'Size{axis}="{size}"', f'Size{axis}="{BILLION}"')
    with pytest.raises(SlideError, match="more planes than the limit"):
        opened(path)


def test_an_ome_tiff_has_the_planes_that_are_both_declared_and_there(tmp_path):
    path = tmp_path / "a.ome.tif"
    assert opened(ome_with(path, 'PlaneCount="1"', f'PlaneCount="{BILLION}"')) == 64
    elsewhere = 'PlaneCount="1"><UUID FileName="b.ome.tif">urn:uuid:0</UUID></TiffData>'
    for old, new in (('SizeZ="1"', 'SizeZ="2"'), ('PlaneCount="1"/>', elsewhere)):
        with pytest.raises(SlideError, match="lacks images"):
            opened(ome_with(path, old, new))


@pytest.mark.parametrize(("slices", "said"), [(BILLION, "more planes"), (9, "9 focal planes")])
def test_planes_that_only_imagejs_metadata_list_are_counted(tmp_path, slices, said):
    text = f"ImageJ=1.54\nimages={slices}\nslices={slices}\n"
    tifffile.imwrite(tmp_path / "a.tif", tissue(64, 64), description=text, metadata=None)
    with pytest.raises(SlideError, match=said):
        opened(tmp_path / "a.tif")


@pytest.mark.parametrize(
    ("name", "edge", "said"),
    [("Tile", 65_536, "in one piece"), ("Image", 1_900_000, "pieces"), ("Image", 9999, "fewer")],
)
def test_absurd_tiles_of_a_tiff_are_refused(tmp_path, name, edge, said):
    path = write_tiff(tmp_path / "a.svs", tissue(64, 64), levels=(1,))
    with tifffile.TiffFile(path, mode="r+") as tiff:
        for side in ("Width", "Length"):
            tiff.pages[0].tags[name + side].overwrite(edge)
    with pytest.raises(SlideError, match=said):
        opened(path)


def test_too_many_pages_are_refused(tmp_path, monkeypatch):
    monkeypatch.setattr("wsimil.base.limits.IMAGES_A_FILE", 3)
    assert opened(write_tiff(tmp_path / "a.svs", tissue(64, 64), levels=(1, 2, 4))) == 64
    with pytest.raises(SlideError, match="more pages than the limit of 3"):
        opened(write_tiff(tmp_path / "a.svs", tissue(64, 64), levels=(1, 2, 4, 8)))


@pytest.mark.parametrize(
    ("shape", "chunks", "levels", "said"),
    [
        ((BILLION, 3, 512, 512), (1, 1, 256, 256), 1, "pieces, over the limit"),
        ((BILLION, 3, 512, 512), (BILLION, 1, 256, 256), 1, "in one piece"),
        ((1, 3, 512, 512), (1, 1, 10**5, 10**5), 1, "in one piece"),
        ((1, 3, 512, 512), (1, 1, 1, 1), 1, "larger chunks"),
        ((1, 3, 512, 512), (1, 1, 256, 256), 10_000, "more levels"),
        ((1, 3, 250_000, 250_000), (1, 1, 128, 128), 1, "no pixels"),
    ],
)
def test_absurd_zarrs_are_refused(tmp_path, shape, chunks, levels, said):
    group = zarr.open_group(tmp_path / "a.zarr", mode="w")
    group.create_array("0", shape=shape, chunks=chunks, dtype="uint8")
    group.attrs["multiscales"] = [{"axes": list("zcyx"), "datasets": [{"path": "0"}] * levels}]
    with pytest.raises(SlideError, match=said):
        opened(tmp_path / "a.zarr")


def test_a_vms_of_a_billion_jpegs_is_refused(tmp_path):
    path = write_vms(tmp_path / "a.vms", tissue(256, 64))
    path.write_text(path.read_text().replace("Columns=2", f"Columns={BILLION}"))
    with pytest.raises(SlideError, match="more JPEGs than the limit"):
        opened(path)


def test_a_progressive_jpeg_has_a_lower_limit(tmp_path, monkeypatch):
    monkeypatch.setattr("wsimil.base.limits.PROGRESSIVE_JPEG_PX", 1000)
    assert opened(write_picture(tmp_path / "a.jpg", tissue(64, 64))) == 64
    Image.fromarray(tissue(64, 64)).save(tmp_path / "a.jpg", progressive=True)
    with pytest.raises(SlideError, match=r"progressive.*jpegtran"):
        opened(tmp_path / "a.jpg")


@pytest.mark.parametrize("name", ["a.png", "a.jpg"])
def test_a_picture_of_several_chunks_has_pillows_pixels(tmp_path, name):
    path = write_picture(tmp_path / name, tissue(1100, 1030))
    with open_slide(path) as slide, Image.open(path) as picture:
        assert np.array_equal(slide.read((0, 0), 0, picture.size), picture)


def test_a_picture_without_room_to_decode_it_names_the_folder(tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path / "absent"))
    with pytest.raises(SlideError, match=r"absent.*Set TMPDIR"):
        opened(write_picture(tmp_path / "a.png", tissue(64, 64)))


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak memory from /proc")
@pytest.mark.parametrize("suffix", ["png", "jpg"])
def test_checking_four_large_pictures_takes_less_memory_than_one_has(tmp_path, suffix):
    path, pixels = tmp_path / f"a.{suffix}", np.tile(tissue(500, 500), (10, 10, 1))
    Image.fromarray(pixels).save(path, compress_level=1)
    code = """
import pathlib, re, sys
from wsimil.settings import Tiling
from wsimil.slides.source import Source
from wsimil.tiling.inspection import inspect_slides
def peak():
    return 1024 * int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
before, sources = peak(), [Source(name, pathlib.Path(sys.argv[1])) for name in "abcd"]
checks = inspect_slides(sources, Tiling(), slide_mpp=0.5, threads=4)
assert not any(check.cause for check in checks.values())
print(peak() - before)
"""
    assert int(subprocess.check_output([sys.executable, "-c", code, path])) < pixels.nbytes
