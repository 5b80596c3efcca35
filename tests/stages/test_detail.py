import numpy as np
import pytest
import shapely

import wsimil
from tests.making import read_rows, write_result
from wsimil.geometry import Box, Frame, Plane, lay_grid
from wsimil.heatmaps.detail import border_rows, cell_scores, shifted_tiles
from wsimil.heatmaps.lesions import match
from wsimil.heatmaps.maps import Map
from wsimil.heatmaps.regions import find_regions
from wsimil.outputs import keys
from wsimil.outputs.detail import Detail
from wsimil.outputs.results import SlideResult
from wsimil.outputs.tiles import read_placed_tiles
from wsimil.settings import Drawing


@pytest.mark.parametrize(("edge", "n"), [(256, 4), (253, 3), (100, 2)])
def test_an_outline_follows_a_lesion_that_the_score_follows(tmp_path, edge, n):
    lesion = shapely.Point(6.3 * edge, 5.9 * edge).buffer(3.1 * edge)

    def score(corners):
        return shapely.area(shapely.box(*corners.T, *(corners + edge).T) & lesion) / edge**2

    coords, plane = lay_grid(Box(7, 0, 12 * edge, 12 * edge), edge), Plane(width=9999, height=9999)
    result = write_result(tmp_path, coords, edge, score(coords), plane)
    coarse = read_placed_tiles(tmp_path, result)
    rows = border_rows(coarse, find_regions(coarse, "tumor", predicted=True))
    assert 6 * 12 + 6 not in rows  # the lesion's middle costs nothing
    corners = np.r_[coords, shifted := shifted_tiles(coarse, rows, n)]
    scores = cell_scores(coarse, rows, n, scored=(corners, score(corners))).tolist()
    key = keys.detail_key(result.key, "tumor", n)
    Detail(key=key, name="tumor", n=n, rows=rows, scores=scores, shifted_tiles=len(shifted)).write(
        tmp_path
    )

    fine = read_placed_tiles(tmp_path, result, Drawing(detail=n))
    before, after = (match(tiles, "tumor", lesion).dice for tiles in (coarse, fine))
    assert 1 - after < 0.7 * (1 - before)
    (region,) = find_regions(fine, "tumor", predicted=True)
    assert region.shape.centroid.distance(lesion.centroid) < edge / 10
    painted = Map.of(fine, "score", "tumor").painted(Frame.covering(plane.whole, 10), fine)
    assert (painted >= 0.5).sum() * 100 == pytest.approx(region.shape.area, rel=0.04)


def test_detail_changes_outlines_but_no_prediction_and_is_computed_once(results, client):
    files = [results / name for name in ("s01/tiles.csv", "s01/slide.json", "predictions.csv")]
    before, coarse = [file.read_bytes() for file in files], read_rows(results / "s01/regions.csv")
    assert not wsimil.heatmap(results, detail=2, client=client).failed
    assert [file.read_bytes() for file in files] == before
    assert read_rows(results / "s01/regions.csv")[0]["area_mm2"] != coarse[0]["area_mm2"]

    # Shifted tiles score as stored ones do: the cells of a tile go with that tile's own score.
    tiles = read_placed_tiles(
        results / "s01", SlideResult.require(results / "s01"), Drawing(detail=2)
    )
    own = tiles.columns["score_tumor"][tiles.detail.rows]
    assert np.corrcoef(own, np.mean(tiles.detail.scores, 1))[0, 1] > 0.9

    written = (results / "s01/detail.json").stat().st_mtime_ns
    assert not wsimil.heatmap(results, detail=2, client=client).failed
    assert (results / "s01/detail.json").stat().st_mtime_ns == written
