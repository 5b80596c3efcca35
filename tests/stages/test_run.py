import json
import shutil

import numpy as np
import pandas as pd
import pytest
from scipy.special import softmax

import wsimil
from tests.making import QUICK, messages, read_rows, save_tiny_encoder, write_table, write_tiff
from wsimil import InputError
from wsimil.slides.synthetic import draw_slide, write_slide


def test_a_study_learns_and_writes_the_promised_files(study):
    assert not study.failed
    assert study.metrics["slides"]["auc"]["value"] > 0.9
    names = ["model/model.json", "model/metrics.json", "model/report.html", "store/masks/s01.jpg"]
    names += [f"results/{name}" for name in ("results.json", "patients.csv", "report.html")]
    drawings = ("overlay.png", "heatmap.tif", "tiles.geojson", "regions.geojson", "regions.csv")
    names += [f"results/s01/{name}" for name in drawings]
    assert [name for name in names if not (study.path / name).exists()] == []


def test_each_slide_is_drawn_by_the_members_that_never_saw_it(study):
    trained, drawn = (pd.read_csv(study.path / d / "predictions.csv") for d in ("model", "results"))
    assert trained.fold.tolist() == drawn.fold.tolist()
    assert trained.p_tumor.to_numpy() == pytest.approx(drawn.p_tumor.to_numpy(), abs=1e-5)


def test_the_tiles_add_up_to_the_prediction(study):
    tiles = pd.read_csv(study.path / "results/s01/tiles.csv")
    result = json.loads((study.path / "results/s01/slide.json").read_text())
    assert (
        tiles[["x", "y"]].to_numpy().tolist()
        == wsimil.Bags(study.path / "store")[1]["coords"].tolist()
    )
    assert tiles.attention.sum() == pytest.approx(1, abs=1e-4)
    logits = tiles[["evidence_normal", "evidence_tumor"]].sum().to_numpy() + result["bias"]
    assert softmax(logits)[1] == pytest.approx(study.table.p_tumor[1], abs=1e-4)


def test_a_second_run_does_nothing_again(study, cohort, fast):
    def times():
        patterns = ("store/*.zarr/**/c.*", "model/members/*/*", "results/*/overlay.png")
        return {
            file: file.stat().st_mtime_ns for each in patterns for file in study.path.glob(each)
        }

    before = times()
    again = wsimil.run(
        cohort / "slides", labels=cohort / "labels.csv", out=study.path, **fast, **QUICK
    )
    assert (times(), again.rows) == (before, study.rows)


def test_a_slide_that_is_no_longer_given_leaves_the_study(study, cohort, fast, tmp_path, caplog):
    shutil.copytree(study.path / "store", tmp_path / "store")
    given = sorted((cohort / "slides").iterdir())[1:]
    again = wsimil.run(given, labels=cohort / "labels.csv", out=tmp_path, **fast, **QUICK)
    assert (again.metrics["slides"]["n"], again.failed) == (11, {})
    assert "s00" not in again.table.slide_id.tolist()
    assert "left out (1): s00" in caplog.text
    assert len(wsimil.Bags(tmp_path / "store")) == 12


def test_a_studys_folder_points_to_the_part_that_is_meant(study):
    with pytest.raises(InputError, match=r"Did you mean .*store\?"):
        wsimil.status(study.path)


def test_bad_labels_are_refused_before_any_embedding(cohort, fast, tmp_path):
    with pytest.raises(InputError, match="too few for 9 folds"):
        wsimil.run(cohort / "slides", labels=cohort / "labels.csv", out=tmp_path, folds=9, **fast)
    assert not list(tmp_path.iterdir())


def test_external_validation_hides_nothing(study, cohort, client, tmp_path):
    slides = tmp_path / "slides"
    for n in range(4):
        write_slide(slides / f"new{n}.tif", draw_slide((1280, 1024), 50 + n, lesion=n % 2 == 1))
    shutil.copy(cohort / "slides/s01.tif", slides / "renamed.tif")
    brown = draw_slide((1280, 1024), 9, lesion=False).astype(int)
    write_tiff(
        slides / "odd.tif", (245 - (245 - brown) * [2, 1.7, 3.5]).clip(0, 255).astype(np.uint8)
    )
    (slides / "empty.svs").touch()
    rows = [(f"new{n}", "p0" if n == 0 else n, ("Normal", "TUMOR")[n % 2]) for n in range(4)]
    rows += [("empty", "e", "tumor"), ("absent", "a", "tumor")]
    labels = write_table(tmp_path / "l.csv", "slide,patient,label", rows)
    outcome = wsimil.predict(
        study.path / "model", slides, labels=labels, out=tmp_path / "r", client=client
    )
    found = {row["slide_id"]: row for row in read_rows(outcome.path / "predictions.csv")}
    assert (found["empty"]["status"], list(outcome.failed)) == ("failed", ["empty"])
    assert "seen in training, as s01" in found["renamed"]["warnings"]
    assert "another slide of this patient" in found["new0"]["warnings"]
    assert "unlike the training slides" in found["odd"]["warnings"]
    assert found["new2"]["warnings"] == ""
    assert (outcome.metrics["slides"]["n"], outcome.metrics["slides"]["auc"]["value"]) == (3, 1)
    assert outcome.metrics["thresholds"] == study.metrics["thresholds"]
    assert "Labelled slides that were not found (1): absent." in messages(outcome.metrics)


def test_a_model_refuses_other_features_and_says_what_differs(study, slides, fast, tmp_path):
    other = {
        "encoder": str(save_tiny_encoder(tmp_path / "e", 1)),
        "tile_px": 256,
        "engine": "torch",
    }
    store = wsimil.embed(slides, out=tmp_path / "store", **fast | other).path
    with pytest.raises(InputError, match=r"256 px tiles.*not 128 px.*the encoder.*digest"):
        wsimil.predict(study.path / "model", store, out=tmp_path / "r")


def test_moved_slides_are_found_again_and_a_wrong_one_is_refused(study, slides, client, tmp_path):
    out = wsimil.predict(study.path / "model", slides, out=tmp_path / "r", client=client).path
    before = {file: file.read_bytes() for file in out.glob("s0*/*")}
    moved = shutil.move(slides, tmp_path / "moved")
    lost = wsimil.heatmap(out, map="evidence", client=client)
    assert all("--slides" in row["warnings"] for row in lost.rows)
    assert sorted(lost.failed) == ["s00", "s01", "s02"]
    assert {file: file.read_bytes() for file in out.glob("s0*/*")} == before
    shutil.copy(moved / "s00.tif", moved / "s02.tif")
    again = wsimil.heatmap(out, slides=moved, map="attention", smoothing=1, client=client)
    assert list(again.failed) == ["s02"]
    assert "not the file that was embedded" in again.failed["s02"]
    assert json.loads((out / "s01/drawing.json").read_text())["title"] == "Attention"
    assert (out / "s01/overlay.png").exists()


@pytest.mark.parametrize(
    ("settings", "said"),
    [
        ({"map": "evidense"}, "Did you mean 'evidence'"),
        ({"show_class": "x"}, "no class 'x'"),
        ({"map": "concept_99"}, "no concept_99"),
    ],
)
def test_a_map_that_there_is_not_is_refused(results, settings, said):
    with pytest.raises(InputError, match=said):
        wsimil.heatmap(results, **settings)
