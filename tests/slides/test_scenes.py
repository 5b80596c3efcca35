"""Which of a file's images are scenes, and which are only smaller copies of one."""

import numpy as np
import pytest
import shapely
from PIL import Image

from tests.making import GLASS, tissue
from tests.slides.writers import reduced, write_czi, write_flattened, write_ome
from wsimil import SlideError
from wsimil.settings import Tiling, Tissue
from wsimil.slides.formats import open_slide
from wsimil.specs.geometry import Box
from wsimil.tiling.layout import lay_tiles

NO_RESOLUTION = {"PhysicalSizeX": None, "PhysicalSizeY": None}


def section(edge, seed=0):
    """Return tissue in the middle of glass, with grain that shows at every level."""
    pixels, grain = np.full((edge, edge, 3), GLASS, np.uint8), tissue(edge // 4, edge // 4, seed)
    pixels[edge // 4 : -edge // 4, edge // 4 : -edge // 4] = grain.repeat(2, 0).repeat(2, 1)
    return pixels


def at(mpp):
    return {"PhysicalSizeX": mpp, "PhysicalSizeY": mpp}


def laid(path, regions=None):
    with open_slide(path) as slide:
        return lay_tiles(slide, 0.5, Tiling(), Tissue(), regions=regions)


@pytest.mark.parametrize("steps", [(2, 4), (3, 9), (4, 16)])
@pytest.mark.parametrize("stated", [at(0.5), NO_RESOLUTION])
def test_flattened_levels_are_a_pyramid_whatever_resolution_they_state(tmp_path, steps, stated):
    pixels = section(1024)
    levels = [(reduced(pixels, step), stated) for step in steps]
    path = write_ome(tmp_path / "a.ome.tif", pixels, *levels, steps=(1,))
    with open_slide(path) as slide:
        assert (slide.downsamples, slide.plane.width, slide.reading_rules) == ([1, *steps], 1024, 2)
    layout = laid(path)
    assert (len(layout.coords), layout.warnings) == (4, [])


def test_each_flattened_scene_gets_its_own_levels(tmp_path):
    first, second = section(512), section(1024, seed=1)
    own = [(reduced(p, step), at(0.5 * step)) for p in (first, second) for step in (1, 2, 4)]
    for path in (
        write_flattened(tmp_path / "czi.ome.tif", first, second),
        write_ome(tmp_path / "leica.ome.tif", *own, steps=(1,)),
    ):
        with open_slide(path) as slide:
            assert slide.scenes == [Box(0, 0, 512, 512), Box(2048, 0, 1024, 1024)]
            assert np.array_equal(slide.read((0, 0), 2, (128, 128)), reduced(first, 4))
            assert np.array_equal(slide.read((512, 0), 2, (256, 256)), reduced(second, 4))


@pytest.mark.parametrize("size", [(0.5, "µm"), (None, None)])
@pytest.mark.parametrize("edge", [256, 512, 768])
def test_a_smaller_scene_of_the_same_shape_is_no_level(tmp_path, edge, size):
    scenes = section(1024), section(edge, seed=1)
    with open_slide(write_ome(tmp_path / "a.ome.tif", *scenes, steps=(1,), size=size)) as slide:
        assert [scene.width for scene in slide.scenes] == [1024, edge]
        assert slide.reading_rules == 1


def test_thumbnails_and_padded_or_shifted_levels_are_not_tiled(tmp_path):
    pixels = section(1024)
    copies = {
        "thumbnail": np.asarray(Image.fromarray(pixels).resize((383, 383))),
        "padded": np.pad(reduced(pixels, 2), ((0, 64), (0, 0), (0, 0)), constant_values=255),
        "shifted": np.roll(reduced(pixels, 2), (3, -3), (0, 1)),
    }
    for name, copy in copies.items():
        with open_slide(write_ome(tmp_path / "a.ome.tif", pixels, copy, steps=(1,))) as slide:
            assert (slide.plane.width, slide.warnings()) == (1024, []), name
            assert slide.downsamples == ([1, 2] if name == "shifted" else [1])


def test_a_large_image_that_alone_has_no_resolution_is_not_dropped(tmp_path, monkeypatch):
    monkeypatch.setattr("wsimil.slides.scenes._OVERVIEW_PX", 100_000)
    path = write_ome(tmp_path / "a.ome.tif", section(1024), (tissue(512, 256), NO_RESOLUTION))
    with pytest.raises(SlideError, match="resolution of only some of its scenes"):
        open_slide(path)


def test_the_scenes_of_a_czi_keep_their_places_and_qupaths_view_is_explained(tmp_path):
    pixels = tissue(512, 768)
    layout = laid(write_czi(tmp_path / "a.czi", pixels, pixels, dimension=b"S"))
    assert set(layout.coords[:, 0]) == {0, 256, 1024, 1280}
    assert "2 scenes keep their places on the glass; QuPath" in layout.warnings[0]
    assert laid(write_czi(tmp_path / "one.czi", pixels, dimension=b"S")).warnings == []


def test_regions_that_may_belong_to_any_scene_are_refused(tmp_path):
    pixels = tissue(512, 256)
    czi = write_czi(tmp_path / "a.czi", pixels, pixels, dimension=b"S")
    for path in (czi, write_ome(tmp_path / "a.ome.tif", pixels, pixels)):
        with pytest.raises(SlideError, match="do not say which they were drawn on"):
            laid(path, shapely.box(0, 0, 256, 256))
    assert laid(czi, shapely.box(1000, 0, 1256, 256)).coords.tolist() == [[1024, 0]]
