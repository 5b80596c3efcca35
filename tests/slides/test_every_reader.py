"""One suite that every kind of reader passes."""

import shutil
import subprocess
import sys
from contextlib import closing
from importlib.util import find_spec

import numpy as np
import pytest
from PIL import Image

import wsimil
from tests.making import GLASS, tissue
from tests.slides.writers import KINDS
from wsimil.slides.find import find_slides, source_at
from wsimil.slides.formats import open_slide
from wsimil.slides.tiles import level_reader
from wsimil.store.store import Store

MARKERS = {(16, 32): (200, 20, 20), (496, 240): (20, 160, 20), (752, 592): (20, 20, 200)}
"""Squares of 32 px: near the origin, across four stored tiles, and in the far corner."""
NAMES = [name for name in KINDS if find_spec("fastslide") or not name.endswith(".czi")]
LOSSY = ("jpeg.ome.tif", "jpeg-strips.tif", "photo.jpg")


@pytest.fixture(scope="module")
def pixels():
    picture = np.full((640, 800, 3), GLASS, np.uint8)
    picture[128:512, 128:640] = tissue(512, 384)
    for (x, y), colour in MARKERS.items():
        picture[y : y + 32, x : x + 32] = colour
    return picture


@pytest.fixture(scope="module")
def folder(pixels, tmp_path_factory):
    folder = tmp_path_factory.mktemp("kinds")
    for name in NAMES:
        KINDS[name][0](folder / name, pixels)
    return folder


@pytest.mark.parametrize("name", NAMES)
def test_markers_land_on_their_pixels_at_every_level(folder, name):
    with open_slide(folder / name) as slide:
        slide.require_whole()
        assert (slide.name, len(slide.levels)) == KINDS[name][1:]
        assert (slide.plane.width, slide.plane.height) == (800, 640)
        for level, step in enumerate(slide.downsamples):
            whole = np.asarray(slide.read((0, 0), level, slide.levels[level].size)).astype(int)
            for corner, colour in MARKERS.items():
                found = np.argwhere(np.abs(whole - colour).max(2) < 45)[:, ::-1]
                assert np.array_equal((found.min(0) + found.max(0) + 1) * step / 2 - 16, corner)


@pytest.mark.parametrize("name", NAMES)
def test_tiles_are_the_files_pixels_and_white_off_the_slide(folder, pixels, name):
    coords = np.array([[0, 0], [200, 130], [500, 130], [700, 600]])
    padded = np.pad(pixels, ((0, 300), (0, 300), (0, 0)), constant_values=255)
    with open_slide(folder / name) as slide, closing(level_reader(slide, coords, 300, 0)) as reader:
        tiles = np.empty((4, 300, 300, 3), np.uint8)
        assert reader.read(range(4), tiles) == []
        before = np.asarray(slide.read((-10, -10), 0, (20, 20), (1, 2, 3)))
    error = np.abs(tiles.astype(int) - [padded[y : y + 300, x : x + 300] for x, y in coords])
    assert error.mean() < 1 if name in LOSSY else not error.any()
    assert (before[:10] == (1, 2, 3)).all() and (before[10:, 10:] > 230).all()


@pytest.mark.parametrize("name", NAMES)
def test_the_resolution_is_the_stated_one(folder, name):
    with open_slide(folder / name) as slide:
        expected = None if slide.name == "pillow" else pytest.approx(0.5)
        assert (slide.stated.mpp_x, slide.stated.mpp_y) == (expected, expected)


def cut_off(path, share):
    if path.is_dir():
        files = sorted(file for file in path.rglob("*") if file.is_file() and file.name[0] != ".")
        for file in files[int(len(files) * share * 0.7) :]:
            file.unlink()
    else:
        path.write_bytes(path.read_bytes()[: int(path.stat().st_size * share)])


def test_all_kinds_give_one_bag_and_a_cut_off_file_fails_alone(folder, fast, tmp_path):
    slides = shutil.copytree(folder, tmp_path / "slides")
    for name in NAMES:
        for share in (0, 0.4, 0.7):
            copy = shutil.copytree if (slides / name).is_dir() else shutil.copy
            cut_off(copy(slides / name, slides / f"cut-{share}-{name}"), share)
    files = sorted(slides.iterdir())
    outcome = wsimil.embed(files, out=tmp_path / "store", slide_mpp=0.5, **fast)
    assert set(outcome.failed) == {s.id for s in find_slides(files) if s.id.startswith("cut-")}
    assert [cause for cause in outcome.failed.values() if "again" not in cause] == []
    assert [cause for cause in outcome.failed.values() if "unexpected" in cause] == []
    store = Store(outcome.path)
    bags = {name: store.bag(source_at(folder / name).id, store.encoder(()).name) for name in NAMES}
    for name, bag in bags.items():
        assert np.array_equal(bag.coords(), bags["aperio.svs"].coords())
        assert name in LOSSY or bag.features.checksum == bags["aperio.svs"].features.checksum


def test_no_reader_imports_torch(folder):
    code = (
        "import sys, pathlib, wsimil.slides.reader_main as main\n"
        "for path in pathlib.Path(sys.argv[1]).iterdir():\n"
        "    main.open_slide(path).read((0, 0), 0, (8, 8))\n"
        "assert 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code, folder], check=True)


def test_a_zarr_folder_is_drawn_and_viewed_after_it_has_moved(study, folder, client, tmp_path):
    from wsimil.viewer.review import Review

    work = tmp_path / "before"
    shutil.copytree(folder / "folder.ome.zarr", work / "slides/a.ome.zarr")
    assert not wsimil.predict(
        study.path / "model", work / "slides", out=work / "results", client=client
    ).failed
    results = work.rename(tmp_path / "after") / "results"
    assert not wsimil.heatmap(results, opacity=0.3, client=client).failed
    picture = Review(results, {}).slide(0).picture(None, 0, 0, 0)
    assert picture.getpixel((30, 40)) == MARKERS[16, 32]


def test_colour_profiles_are_offered(pixels, tmp_path):
    from PIL import ImageCms

    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    Image.fromarray(pixels).save(tmp_path / "a.png", icc_profile=profile)
    KINDS["interleaved.ome.tif"][0](tmp_path / "a.ome.tif", pixels, iccprofile=profile)
    for path in tmp_path.iterdir():
        with open_slide(path) as slide:
            assert slide.icc_profile() == profile
