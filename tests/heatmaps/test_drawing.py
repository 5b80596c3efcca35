import json

import numpy as np
import openslide
import pytest
import shapely
import tifffile
from PIL import Image

from tests.making import GLASS, read_rows, tissue, write_leica, write_result, write_tiff
from wsimil.heatmaps.drawing import draw
from wsimil.heatmaps.lesions import froc, match
from wsimil.heatmaps.raster import paint, smoothed
from wsimil.heatmaps.regions import find_regions
from wsimil.outputs.tiles import read_placed_tiles
from wsimil.settings import Annotating, Drawing, Tiling, Tissue
from wsimil.slides.annotations import drawn_area
from wsimil.slides.formats import open_slide
from wsimil.specs.geometry import Box, Frame, Plane, lay_grid
from wsimil.tiling.layout import lay_tiles
from wsimil.viewer.opened import OpenResult


def extent(mask):
    rows, columns = np.nonzero(mask)
    return np.array([columns.min(), rows.min(), columns.max() + 1, rows.max() + 1])


@pytest.fixture(scope="module", params=[(0, 0), (1000, 2000)], ids=["odd sizes", "bounds"])
def marked(request, tmp_path_factory):
    """A 5003 × 3001 slide, drawn with the one tile hot that holds a marker in its far corner."""
    folder, origin = tmp_path_factory.mktemp("marker"), request.param
    pixels = np.full((3001, 5003, 3), GLASS, np.uint8)
    pixels[2048:, 4096:] = tissue(907, 953)
    pixels[2560:2816, 4608:4864] = (110, 40, 140)
    path = folder / "slide.tif"
    write_leica(path, pixels, origin) if any(origin) else write_tiff(path, pixels, colour=None)
    with open_slide(path) as slide:
        coords = lay_tiles(slide, 0.5, Tiling(), Tissue()).coords
        hot = [np.asarray(slide.read(tuple(xy), 0, (256, 256)))[..., 1].max() < 50 for xy in coords]
        plane = slide.plane.model_copy(update={"mpp": 0.5})
        result = write_result(folder / "s", coords, 256, hot, plane, path)
        draw(folder / "s", result, slide, Drawing(asap=True))
        yield folder / "s", result, slide, np.add([4608, 2560, 4864, 2816], origin * 2)


def test_the_marker_lands_on_its_tile_and_its_region(marked):
    folder, _, _, box = marked
    (tile,) = [row for row in read_rows(folder / "tiles.csv") if row["score_tumor"] == "1"]
    (region,) = read_rows(folder / "regions.csv")
    assert [int(tile[k]) for k in "xy"] == [int(region[k]) for k in "xy"] == box[:2].tolist()
    assert float(region["area_mm2"]) == pytest.approx(0.128**2, abs=1e-5)


def test_the_marker_and_its_colour_coincide_on_the_overlay(marked, tmp_path, monkeypatch):
    folder, result, slide, box = marked
    monkeypatch.setattr("wsimil.heatmaps.drawing.find_regions", lambda *_, **__: [])
    (tmp_path / "tiles.csv").write_bytes((folder / "tiles.csv").read_bytes())
    for opacity, colour in ((0, (110, 40, 140)), (1, (255, 235, 20))):
        draw(tmp_path, result, slide, Drawing(opacity=opacity))
        with Image.open(tmp_path / "overlay.png") as picture:
            frame = Frame(**json.loads(picture.text["wsimil.frame"]))
            shown = abs(np.asarray(picture)[: frame.height].astype(int) - colour).max(2) < 30
        assert abs(extent(shown) - frame.from_level0(box.reshape(2, 2)).ravel()).max() <= 1


def test_the_marker_is_in_place_in_both_pyramids(marked):
    folder, result, _, box = marked
    with openslide.OpenSlide(folder / "heatmap.tif") as heatmap:
        scale = float(heatmap.properties["openslide.mpp-x"]) / 0.5
        alpha = np.asarray(heatmap.read_region((0, 0), 0, heatmap.dimensions))[..., 3]
    assert abs(extent(alpha > 0) - box / scale).max() <= 1
    assert 0 <= alpha.shape[1] - result.plane.width / scale < 1
    likelihood = tifffile.imread(folder / "s_likelihood_map.tif")
    across, down = np.floor_divide(result.plane.whole[2:], likelihood.shape[::-1])
    assert across == down
    assert abs(extent(likelihood > 0.5) - box / across).max() <= 1


def test_qupath_gets_the_marker_from_the_bounds_and_gives_it_back(marked):
    folder, result, _, box = marked
    tiles = json.loads((folder / "tiles.geojson").read_text())["features"]
    (hot,) = [t for t in tiles if t["properties"]["measurements"]["score_tumor"] == 1]
    assert hot["properties"]["objectType"] == "tile"
    assert shapely.geometry.shape(hot["geometry"]).bounds == (4608, 2560, 4864, 2816)
    for name in ("regions.geojson", "s.xml"):
        assert drawn_area(folder / name, result.plane, Annotating()).bounds == tuple(box)


def test_the_marker_and_its_colour_coincide_in_the_viewer(marked):
    folder, result, slide, box = marked
    opened = OpenResult(
        folder=folder,
        result=result,
        tiles=read_placed_tiles(folder, result),
        slide=slide,
        name="tumor",
    )
    column, row = box[:2] // 2048
    shown, heat = (np.asarray(opened.picture(k, -3, column, row)) for k in (None, "score"))
    expected = (box / 8 - np.tile([column, row], 2) * 256).clip(0, 256)
    assert abs(extent(shown[..., 1] < 60) - expected).max() <= 1
    assert abs(extent(heat[..., 3] > 0) - expected).max() <= 1
    assert opened.values_at(*box[:2])["Score for tumor"] == 1
    assert opened.values_at(*box[2:])["Score for tumor"] == 0


@pytest.mark.parametrize("seed", range(5))
def test_overlapping_tiles_off_the_grid_are_averaged(seed):
    rng = np.random.default_rng(seed)
    coords, values = rng.integers(0, 290, (40, 2)), rng.random(40)
    total, count = np.zeros((2, 300, 300))
    for (x, y), value in zip(coords, values, strict=True):
        total[y : y + 37, x : x + 37] += value
        count[y : y + 37, x : x + 37] += 1
    painted = paint(Frame(0, 0, 1, 300, 300), coords, 37, values)
    assert np.array_equal(np.isnan(painted), count == 0)
    assert painted[count > 0] == pytest.approx(total[count > 0] / count[count > 0], abs=1e-5)
    assert np.array_equal(np.isnan(smoothed(painted, 5)), count == 0)


def placed(tmp_path, picture):
    score = np.array([[float(c) / 9 for c in line] for line in picture.split()])
    width, height = 10 * score.shape[1], 10 * score.shape[0]
    coords, plane = lay_grid(Box(0, 0, width, height), 10), Plane(width=width, height=height)
    return read_placed_tiles(tmp_path, write_result(tmp_path, coords, 10, score.ravel(), plane))


def test_a_ring_and_tiles_that_meet_at_a_corner_are_valid_regions(tmp_path):
    ring, corner = find_regions(placed(tmp_path, "999090 909009 999000"), "tumor", predicted=True)
    assert [(r.shape.is_valid, r.shape.area) for r in (ring, corner)] == [(True, 800), (True, 200)]
    assert (len(ring.shape.interiors), ring.evidence_share) == (1, pytest.approx(0.8))


def test_a_calm_slide_has_no_region(tmp_path):
    assert find_regions(placed(tmp_path, "012 301"), "tumor", predicted=False) == []


def test_scores_against_lesions_in_a_worked_case(tmp_path):
    lesions = shapely.MultiPolygon([shapely.box(0, 0, 20, 10), shapely.box(40, 0, 50, 10)])
    found = match(placed(tmp_path, "9800100070"), "tumor", lesions)
    assert (found.tile_auc, found.dice) == pytest.approx((20 / 21, 2 / 3))
    assert froc([found]).at["1"] == 0.5
    assert found.false_positives == pytest.approx([7 / 9])
