"""Stored features go only when the user asks, or when the same file has changed."""

import json
import shutil

import pytest
import shapely
import zarr
from PIL import Image

import wsimil
from tests.making import contents, tissue, write_tiff
from wsimil import InputError


@pytest.mark.parametrize(
    ("settings", "said"),
    [
        ({"min_tissue": 0.9}, "--min-tissue is 0.25, not 0.9"),
        ({"keep_pen": True}, "--keep-pen is off, not on"),
        ({"regions": "drawn"}, "made without --regions"),
        ({"min_focus": 0}, "--min-focus is 0.04, not 0"),
        ({"stain": "reinhard"}, "--stain is none, not reinhard"),
    ],
)
def test_other_settings_need_replace(settings, said, cohort, store, fast, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "drawn").mkdir()
    outline = {"type": "Feature", "geometry": shapely.geometry.mapping(shapely.box(0, 0, 640, 640))}
    (tmp_path / "drawn/s01.geojson").write_text(json.dumps(outline))
    before = contents(store), (store / "store.json").read_bytes()
    with pytest.raises(InputError, match=rf"{said} \(1\): s01.*--replace"):
        wsimil.embed(cohort / "slides/s01.tif", out=store, **fast, **settings)
    assert (contents(store), (store / "store.json").read_bytes()) == before


def test_another_scan_needs_replace_and_a_copy_or_a_changed_file_does_not(
    slides, store, client, tmp_path, warned
):
    def tile(source, **settings):
        return wsimil.tile(source, out=store, client=client, **settings)

    tile(slides)  # copies of the study's
    assert len(wsimil.Bags(store)) == 12
    other = write_tiff(tmp_path / "other/s00.tif", tissue(512, 512))
    with pytest.raises(InputError, match=r"another scan with the same id.*s00.*--replace"):
        tile(other)
    assert (len(wsimil.Bags(store)), warned) == (12, [])
    shutil.copy(other, slides / "s01.tif")
    tile(slides)
    tile(other, replace=True)
    assert wsimil.Bags(store).ids[0] == "s02"
    logged = "".join(file.read_text() for file in store.glob("logs/*"))
    assert "discarded: the slide's file has changed (1): s01" in logged
    assert "discarded: they are of another scan" in logged


def test_lost_coordinates_are_repaired_and_the_features_stay(cohort, store, client):
    before = contents(store)
    (store / "s01.zarr/coords/c.0.0").unlink()
    assert not wsimil.tile(cohort / "slides/s01.tif", out=store, client=client).failed
    assert contents(store) == before


def test_a_users_zarr_data_in_a_store_stay(cohort, store, fast):
    shutil.rmtree(store / "s00.zarr")
    paths = [store / "s00.zarr", store / "s01.zarr/features/pca", store / "s01.zarr/clusters"]
    for path in paths:
        zarr.create_array(path, shape=(2, 2), dtype="int8")[:] = 7
    slides = sorted(cohort.glob("slides/*.tif"))[:2]
    outcome = wsimil.embed(slides, out=store, min_tissue=0.9, replace=True, **fast)
    assert [row["status"] for row in outcome.rows] == ["failed", "done"]
    assert "s00.zarr is not wsimil's" in outcome.failed["s00"]
    assert [zarr.open_array(path)[:].sum() for path in paths] == [28] * 3


def test_a_contact_sheet_never_replaces_the_slides(client, tmp_path):
    Image.fromarray(tissue(512, 512)).save(core := tmp_path / "core.jpg")
    before = core.read_bytes()
    with pytest.raises(InputError, match=r"its own input.*core\.jpg"):
        wsimil.check(tmp_path, contact_sheet=tmp_path, slide_mpp=0.5, client=client)
    assert core.read_bytes() == before


def test_run_does_not_train_on_the_old_features_of_a_slide_that_now_fails(
    study, cohort, fast, tmp_path, monkeypatch
):
    def train_on(features, *_, **__):
        raise SystemExit(sorted(features.failed))

    slides = shutil.copytree(cohort / "slides", tmp_path / "slides")
    shutil.copytree(study.path / "store", tmp_path / "store")
    wsimil.tile(slides, out=tmp_path / "store", client=fast["client"])
    (slides / "s00.tif").write_text("no longer a slide")
    (slides / "s01.tif").unlink()
    (slides / "s01.tif").symlink_to(tmp_path / "unmounted/s01.tif")
    monkeypatch.setattr("wsimil.stages.run.train_on", train_on)
    with pytest.raises(SystemExit, match=r"\['s00'\]"):
        wsimil.run(slides, labels=cohort / "labels.csv", out=tmp_path, folds=3, **fast)
