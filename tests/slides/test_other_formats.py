"""What is particular to OME-TIFF, OME-Zarr, pictures, CZI and VSI."""

import shutil
import sys

import numpy as np
import pytest
import tifffile
from PIL import Image

import wsimil
from tests.making import GLASS, tissue, write_tiff
from tests.slides.writers import (
    reduced,
    write_czi,
    write_ome,
    write_picture,
    write_subifds,
    write_vms,
    write_zarr,
)
from wsimil import SlideError
from wsimil.files.writing import write_jpeg
from wsimil.settings import Tiling, Tissue
from wsimil.slides.find import find_slides
from wsimil.slides.formats import open_slide
from wsimil.slides.ome import micrometres
from wsimil.slides.openslide_reader import OpenSlideReader
from wsimil.slides.reader import CorruptPixelsError
from wsimil.slides.source import Source, is_same_content
from wsimil.slides.staging import staged
from wsimil.slides.tiles import tile_level
from wsimil.tiling.layout import lay_tiles


def laid(path):
    with open_slide(path) as slide:
        return lay_tiles(slide, 0.5, Tiling(), Tissue())


def at(mpp, **others):
    return {"PhysicalSizeX": mpp, "PhysicalSizeY": mpp, **others}


def test_every_scene_is_tiled_and_no_label_is(tmp_path):
    first, second = tissue(768, 512), tissue(512, 256, seed=1)
    label, macro = (tissue(900, 900), {"Name": "label image"}), (tissue(300, 100), at(20))
    path = write_ome(tmp_path / "a.ome.tif", label, first, macro, (second, {"steps": (1, 2)}))
    layout = laid(path)
    assert len(layout.coords) == 8
    assert set(layout.coords[:, 0]) == {0, 256, 512, 2048, 2304}
    assert "2 scenes are laid side by side, at x = 0, 2048" in layout.warnings[0]
    assert "300 × 100 pixels is taken for an overview" in layout.warnings[1]
    with open_slide(path) as slide:
        for level, step in enumerate((1, 2, 4)):
            found = slide.read((2048 // step, 0), level, (512 // step, 256 // step))
            assert np.abs(np.asarray(found) - reduced(second, step).astype(int)).max() <= step // 4
        assert tile_level(slide, 256, 4) == 1  # the second scene has no level of its own at 4


def test_levels_that_are_listed_as_images_are_a_pyramid(tmp_path):
    pixels = tissue(1024, 512)
    path = write_ome(tmp_path / "a.ome.tif", pixels, (reduced(pixels, 4), at(2)), steps=(1,))
    with open_slide(path) as slide:
        assert (slide.downsamples, slide.plane.width, slide.warnings()) == ([1, 4], 1024, [])


def test_scenes_of_two_resolutions_are_refused(tmp_path):
    path = write_ome(tmp_path / "a.ome.tif", tissue(512, 512), (tissue(512, 300), at(0.25)))
    with pytest.raises(SlideError, match=r"scenes at 0.5 and at 0.25"):
        open_slide(path)


def test_a_level_of_odd_size_keeps_its_true_downsample(tmp_path):
    path = write_ome(tmp_path / "a.ome.tif", tissue(1279, 767), steps=(1, 3, 64))
    with open_slide(path) as slide:
        assert slide.downsamples == [1, 3, 64]


@pytest.mark.parametrize(
    ("length", "unit", "expected"),
    [
        (0.25, "\u03bcm", 0.25),
        ("2.5e-7", "m", 0.25),
        (2500, "Å", 0.25),
        (250, "Nanometres", 0.25),
        (1e-5, "inch", 0.254),
        (1, "pixel", None),
        (1, None, None),
        (0, "µm", None),
    ],
)
def test_units(length, unit, expected):
    assert micrometres(length, unit) == expected


def test_fluorescence_and_16_bits_are_refused_for_what_they_are(tmp_path):
    bright, dark = tissue(512, 512), tissue(512, 512) // 8
    planes, ome = dark.transpose(2, 0, 1), {"photometric": "minisblack", "ome": True}
    tifffile.imwrite(tmp_path / "two.ome.tif", planes[:2], metadata={"axes": "CYX"}, **ome)
    tifffile.imwrite(tmp_path / "deep.ome.tif", bright.astype(np.uint16) * 16, ome=True)
    write_ome(tmp_path / "dark.ome.tif", dark, axes="CYX")
    write_zarr(tmp_path / "dark.zarr", dark)
    Image.fromarray(bright[..., 0].astype(np.uint16)).save(tmp_path / "grey.png")
    failed = wsimil.check(sorted(tmp_path.iterdir()), slide_mpp=0.5).failed
    assert "2 channels of uint8" in failed["two.ome"]
    assert "3 channels of uint16" in failed["deep.ome"]
    assert "1 channel of uint16" in failed["grey"]
    assert "as in fluorescence" in failed["dark.ome"] and "as in fluorescence" in failed["dark"]


@pytest.mark.parametrize("name", ["a.png", "a.tif"])
def test_transparency_is_glass(tmp_path, name):
    pixels = np.dstack([tissue(64, 64), np.full((64, 64), 255, np.uint8)])
    pixels[:32] = 0
    Image.fromarray(pixels).save(tmp_path / name)
    with open_slide(tmp_path / name) as slide:
        found = np.asarray(slide.read((0, 0), 0, (64, 64)))
    assert (found[:32] == 255).all() and np.array_equal(found[32:], pixels[32:, :, :3])


def test_a_zarr_chunk_that_was_left_out_is_glass_and_one_that_was_lost_is_corrupt(tmp_path):
    pixels = tissue(1024, 512)
    pixels[:256, :256] = 0
    path = write_zarr(tmp_path / "a.zarr", pixels)
    assert not (path / "0/0.0.0").exists()
    for channel in range(3):
        (path / f"0/{channel}.1.3").unlink()
    with open_slide(path) as slide:
        assert slide.read((0, 0), 0, (256, 256)).getextrema() == ((255, 255),) * 3
        with pytest.raises(CorruptPixelsError, match="a chunk is missing"):
            slide.read((768, 256), 0, (8, 8))


def test_without_a_pyramid_a_missing_zarr_chunk_is_corrupt_where_tissue_runs_up_to_it(tmp_path):
    pixels = np.full((512, 1024, 3), GLASS, np.uint8)
    pixels[:, 512:] = tissue(512, 512)
    path = write_zarr(tmp_path / "a.zarr", pixels, steps=(1,))
    for chunk in [*path.glob("0/?.0.0"), *path.glob("0/?.1.3")]:
        chunk.unlink()
    with open_slide(path) as slide:
        assert slide.read((0, 0), 0, (256, 256)).getextrema() == ((255, 255),) * 3
        with pytest.raises(CorruptPixelsError, match="a chunk is missing"):
            slide.read((768, 256), 0, (8, 8))


def test_a_tiff_with_subifds_keeps_the_resolution_that_stored_slides_have(tmp_path):
    path = write_subifds(tmp_path / "a.tif", tissue(512, 512), resolution=(1e4 / 0.2527,) * 2)
    with open_slide(path) as slide, OpenSlideReader(path) as before:
        assert (slide.downsamples, slide.stated) == ([1, 2, 4], before.stated)
        assert (slide.reading_rules, before.reading_rules) == (2, 1)


def test_a_vms_is_all_its_files(tmp_path):
    pixels = tissue(1024, 512)
    write_vms(tmp_path / "slides/a.vms", pixels)
    (source,) = find_slides(tmp_path / "slides")
    with staged(source, tmp_path / "scratch", owner=tmp_path, tick=lambda: None) as copy:
        assert copy != source.path and len(laid(copy).coords) == 8
    before = source.fingerprint()
    write_vms(source.path, pixels[::-1])
    assert not is_same_content(before, source.fingerprint())
    list_alone = Source("a", shutil.copy(source.path, tmp_path / "a.txt")).fingerprint()
    assert is_same_content(list_alone, source.fingerprint())
    source.path.with_name("a_map2.jpg").unlink()
    with pytest.raises(SlideError, match=r"needs a_map2\.jpg beside it"):
        open_slide(source.path)


def ids(folder):
    return [source.id for source in find_slides(folder)]


def test_pictures_are_slides_only_where_they_are_not_strays(tmp_path, warned):
    pixels = tissue(64, 64)
    for name in ("a.png", "b.JPG", "a_thumb.jpg", "masks/a.png"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        write_picture(tmp_path / name, pixels)
    write_jpeg(tmp_path / "ours.jpg", Image.fromarray(pixels))
    assert ids(tmp_path) == ["a", "b"]
    assert "named like thumbnails or masks" in warned.pop()
    write_tiff(tmp_path / "a.svs", pixels)
    tifffile.imwrite(tmp_path / "a-label.tif", pixels)
    assert ids(tmp_path) == ["a"]
    assert "beside other slides are left out (1): b.JPG." in warned.pop()
    write_picture(tmp_path / "a1.png", pixels)
    assert ids(tmp_path) == ["a"] and "left out (2): a1.png" in warned.pop()
    assert ids([tmp_path / "a.svs", tmp_path / "b.JPG"]) == ["a", "b"]


def test_an_overlay_is_no_slide_under_any_name(study, cohort, tmp_path):
    shutil.copy(study.path / "results/s00/overlay.png", tmp_path / "figure 2.png")
    shutil.copy(study.path / "results/s00/heatmap.tif", tmp_path)
    write_picture(tmp_path / "core.png", tissue(64, 64))
    assert ids(tmp_path) == ["core"]
    with pytest.raises(SlideError, match="that wsimil drew"):
        open_slide(tmp_path / "figure 2.png")


def test_only_a_zarr_with_an_image_is_a_slide(store, tmp_path):
    shutil.copytree(store / "s00.zarr", tmp_path / "slides/features.zarr")
    write_zarr(tmp_path / "slides/image.zarr", tissue(64, 64))
    assert ids(tmp_path / "slides") == ids(tmp_path / "slides/image.zarr") == ["image"]


def test_a_missing_extra_gives_its_install_command(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "fastslide", None)
    with pytest.raises(SlideError, match='-m pip install "fastslide>='):
        open_slide(write_czi(tmp_path / "a.czi", tissue(64, 64)))


@pytest.mark.parametrize(
    ("name", "error"),
    [
        ("CMU-1-Small-Region.ome.zarr.zip", 0),
        ("cmu1-jpeg.ome.tif", 2),
        ("cmu1-jpeg2000.ome.tif", 2),
    ],
)
def test_bio_formats_copies_of_a_scan_have_its_pixels(data, name, error):
    paths = (data / "slides/CMU-1-Small-Region.svs", data / "slides/not_openslide" / name)
    with open_slide(paths[0]) as scan, open_slide(paths[1]) as copy:
        assert (copy.plane, copy.stated.mpp_x, copy.warnings()) == (scan.plane, 0.499, [])
        one, other = (np.asarray(s.read((900, 900), 0, (300, 300)), int) for s in (scan, copy))
    assert np.abs(one - other).mean() <= error


def test_qupaths_export_has_white_glass_under_another_name(data, tmp_path):
    path = shutil.copy(data / "slides/not_openslide/OS-2-ndpi.ome.tif", tmp_path / "renamed.tif")
    with open_slide(path) as slide:
        assert slide.stated.mpp_x == pytest.approx(0.2271, abs=1e-4)
        assert len(lay_tiles(slide, 0.2271, Tiling(), Tissue()).coords) == 16


def test_a_real_czi_and_vsi_open_and_are_refused_as_fluorescence(data):
    pytest.importorskip("fastslide")
    folder = data / "slides/not_openslide"
    failed = wsimil.check([folder / "RGB-8bit.czi", folder / "vsi"], mpp=1).failed
    assert "as in fluorescence" in failed["RGB-8bit"]
    assert "2 channels of uint16" in failed["vsi-ets-test-jpg2k"]
