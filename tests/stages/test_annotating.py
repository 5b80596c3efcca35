"""Annotations that limit tiling, exclude tiles, or are the truth for a heatmap."""

import json
import shutil

import pytest
import shapely

import wsimil
from wsimil import InputError
from wsimil.viewer.review import Review


@pytest.fixture
def left(tmp_path):
    """A folder that annotates the left part of s01."""
    (tmp_path / "drawn").mkdir()
    geometry = shapely.geometry.mapping(shapely.box(0, 0, 512, 1024))
    feature = {"type": "Feature", "geometry": geometry, "properties": {"classification": "Fold"}}
    (tmp_path / "drawn/s01.geojson").write_text(json.dumps([feature]))
    return tmp_path / "drawn"


def test_regions_limit_tiling(slides, left, fast, tmp_path):
    outcome = wsimil.embed(slides, out=tmp_path / "store", regions=left, **fast)
    assert wsimil.Bags(outcome.path)["s01"]["coords"][:, 0].max() == 384
    assert "no file of regions" in outcome.rows[0]["warnings"]


def test_exclusion_drops_rows_and_can_be_taken_back(store, left):
    before = wsimil.Bags(store)["s01"]
    wsimil.exclude(store, left, region_classes="fold")
    kept = before["coords"][:, 0] >= 512
    assert wsimil.Bags(store)["s01"]["features"].equal(before["features"][kept])
    wsimil.exclude(store, clear=True)
    assert wsimil.Bags(store)["s01"]["features"].equal(before["features"])
    with pytest.raises(InputError, match="Choose --region-classes from: Fold"):
        wsimil.exclude(store, left, region_classes="pen")


def test_an_exclusion_makes_a_prediction_stale(study, store, left, client, tmp_path):
    def tiles():
        options = {"out": tmp_path / "results", "heatmaps": False, "client": client}
        return wsimil.predict(study.path / "model", store, **options).rows[1]["n_tiles"]

    before = tiles()
    wsimil.exclude(store, left)
    assert tiles() == len(wsimil.Bags(store)["s01"]["coords"]) < before


def test_artefacts_of_another_stores_slides_are_named(results, store):
    review = Review(results, {})
    review.mark(1, next(iter(review.regions(1))), "artefact", "")
    shutil.rmtree(store / "s01.zarr")
    with pytest.raises(InputError, match=r"not in this store \(1\): s01. The results came from"):
        wsimil.exclude(store, results)


def test_artefacts_count_after_other_slides_were_predicted_into_their_folder(results, store):
    review = Review(results, {})
    review.mark(1, next(iter(review.regions(1))), "artefact", "")
    review.manifest.model_copy(update={"slides": review.manifest.slides[2:]}).write(results)
    assert [row["slide_id"] for row in wsimil.exclude(store, results).rows] == ["s01"]


def test_a_map_scores_well_against_its_own_regions_and_is_faithful(results, client, tmp_path):
    (tmp_path / "truth").mkdir()
    for name in ("s01", "s03"):
        shutil.copy(results / name / "regions.geojson", tmp_path / f"truth/{name}.geojson")
    outcome = wsimil.evaluate(results, truth=tmp_path / "truth", faithfulness=True, client=client)
    truth, dropping = outcome.metrics["truth"], outcome.metrics["faithfulness"]
    assert truth["n"] == 8  # these two, and the six that are labelled normal
    assert truth["tile_auc"] > 0.95
    areas = dropping["by_call"]["tumor"]["areas"]
    assert areas["evidence"] < areas["random"]
    assert 0 < dropping["member_correlation"] <= 1
    assert dropping["summary"] in outcome.report.read_text().replace("&#39;", "'")
