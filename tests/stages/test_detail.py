import numpy as np
import pytest
import shapely

import wsimil
from tests.making import read_rows, write_result
from wsimil.cluster.runner import collect_tasks
from wsimil.heatmaps.detail import border_rows, cell_scores, shifted_tiles
from wsimil.heatmaps.lesions import match
from wsimil.heatmaps.maps import Map
from wsimil.heatmaps.regions import find_regions
from wsimil.jobs.detail import detail_jobs
from wsimil.outputs import keys
from wsimil.outputs.detail import Detail
from wsimil.outputs.results import ResultsManifest, SlideResult
from wsimil.outputs.tiles import read_placed_tiles
from wsimil.settings import HEATMAP, Compute, Drawing, Settings
from wsimil.specs.geometry import Box, Frame, Plane, lay_grid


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


def test_shifted_tiles_are_scored_as_stored_ones(study, cohort, client, tmp_path):
    slide, folder = cohort / "slides/s01.tif", tmp_path / "s01"
    wsimil.predict(study.path / "model", slide, out=tmp_path, stain="reinhard", client=client)
    manifest, chosen = ResultsManifest.read(tmp_path), Settings(HEATMAP, None, {"client": client})
    asked = manifest.model_copy(update={"drawing": Drawing(detail=2)})
    tiles = read_placed_tiles(folder, SlideResult.require(folder))
    coords, jobs = tiles.coords[::3], detail_jobs(tmp_path, asked, {}, chosen)
    again, failed = collect_tasks(
        "again", lambda job, task: job.scores(coords, task), jobs, chosen[Compute], kind="embed"
    )
    assert not failed
    assert again["s01"][:, 1] == pytest.approx(tiles.columns["score_tumor"][::3], abs=0.01)


def test_detail_moves_the_outline_and_changes_no_prediction(study, cohort, client, tmp_path):
    folder = tmp_path / "s01"
    wsimil.predict(study.path / "model", cohort / "slides/s01.tif", out=tmp_path, client=client)
    files = [folder / "tiles.csv", folder / "slide.json", tmp_path / "predictions.csv"]
    before, coarse = [file.read_bytes() for file in files], read_rows(folder / "regions.csv")
    assert not wsimil.heatmap(tmp_path, detail=2, client=client).failed
    assert [file.read_bytes() for file in files] == before
    assert read_rows(folder / "regions.csv")[0]["area_mm2"] != coarse[0]["area_mm2"]
    chosen = Settings(HEATMAP, None, {"client": client})
    assert not detail_jobs(tmp_path, ResultsManifest.read(tmp_path), {}, chosen)
