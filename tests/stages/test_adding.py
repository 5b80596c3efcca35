"""`predict` adds to the results of the same model, and discards others only on request."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

import wsimil
from tests.making import QUICK, read_rows, write_bags, write_table
from wsimil import InputError
from wsimil.files.ownership import claim
from wsimil.outputs.biomarkers import BiomarkerManifest
from wsimil.outputs.results import ResultsManifest

TINY = QUICK | {"epochs": 1, "model": "attnet", "start": "random"}


def files(folder):
    found = (file for file in folder.rglob("[!.]*") if file.is_file() and file.suffix != ".log")
    return {file: file.read_bytes() for file in found}


def column(folder, name):
    return {row["slide_id"]: row[name] for row in read_rows(folder / "predictions.csv")}


@pytest.fixture(scope="module")
def bags(client, tmp_path_factory):
    """Stores `train`, `a` and `b`, a table for each, and a model of slides and one of patients."""
    folder = tmp_path_factory.mktemp("adding")
    for seed, (name, count) in enumerate({"train": 12, "a": 4, "b": 4}.items()):
        write_bags(folder / f"{name}-npy", {f"{name}{n}": n // 2 % 2 for n in range(count)}, seed)
        wsimil.import_features(folder / f"{name}-npy", out=folder / name)
        rows = [(f"{name}{n}", f"{name}-{n // 2}", n // 2 % 2, name) for n in range(count)]
        write_table(folder / f"{name}.csv", "slide,patient,label,arm", rows)
    for bag in ("slide", "patient"):
        options = {"labels": folder / "train.csv", "out": folder / bag, "client": client}
        wsimil.train(folder / "train", bag=bag, **options, **TINY)
    return folder


@pytest.fixture
def predict(bags, client, tmp_path):
    def predict(store, model="slide", out="results", **settings):
        options = {"out": tmp_path / out, "heatmaps": False, "client": client}
        return wsimil.predict(bags / model, bags / store, **options, **settings)

    return predict


def test_two_batches_give_the_tables_and_metrics_of_both(bags, predict):
    first = predict("a", labels=bags / "a.csv", subgroups="arm", threshold=0.3)
    before = files(first.path / "a0")
    both = predict("b", labels=bags / "b.csv", subgroups="arm")
    assert both.rows[:4] == first.rows
    assert files(first.path / "a0") == before
    assert (both.metrics["slides"]["n"], both.metrics["patients"]["n"]) == (8, 4)
    assert both.metrics["thresholds"] == first.metrics["thresholds"]
    assert len(read_rows(both.path / "patients.csv")) == 4
    assert all(name in both.report.read_text() for name in ("a3", "b3"))
    manifest = ResultsManifest.read(both.path)
    assert [manifest.find_store(both.path, row).name for row in manifest.slides] == [*"aaaabbbb"]

    unlabelled = predict("b", only="b0")
    assert unlabelled.rows == both.rows
    for part in ("slides", "patients", "subgroups"):
        assert unlabelled.metrics[part] == both.metrics[part]


def test_a_later_table_labels_earlier_slides_and_shows_their_overlap(predict, tmp_path):
    predict("a")
    rows = [("a0", "train-0", 0), ("a2", "new", 1), ("b0", "newer", 0)]
    out = predict("b", labels=write_table(tmp_path / "l.csv", "slide,patient,label", rows)).path
    assert [s for s, label in column(out, "label").items() if label] == ["a0", "a2", "b0"]
    assert [s for s, said in column(out, "warnings").items() if "seen in" in said] == ["a0"]


def test_only_takes_ids_and_tables_and_other_labelled_slides_are_not_missed(
    bags, predict, tmp_path
):
    table = write_table(tmp_path / "some.csv", "slide_id", [["a1.npy"], ["A2"]])
    outcome = predict("a", only=["a0", table], labels=bags / "a.csv")
    assert outcome.table.slide_id.tolist() == ["a0", "a1", "a2"]
    assert "a3" not in json.dumps(outcome.metrics["warnings"])
    with pytest.raises(InputError, match=r"match no slide.*a9"):
        predict("a", out="new", only="a9")
    assert not (tmp_path / "new").exists()


def test_a_patients_later_slide_is_pooled_with_the_earlier_one(bags, predict):
    options = {"model": "patient", "labels": bags / "a.csv"}
    predict("a", only="a0", **options)
    assert predict("a", only="a1", **options).rows == predict("a", out="all", **options).rows[:2]


def test_an_interrupted_run_loses_no_row_or_label(bags, predict, monkeypatch):
    out = predict("train", labels=bags / "train.csv").path
    labels = column(out, "label")
    with monkeypatch.context() as patch:
        patch.setattr("wsimil.jobs.prediction.collect_tasks", lambda *_, **__: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            predict("train", only="train0", out_of_fold=True)
    assert len(ResultsManifest.read(out).predicted) == 11
    predict("train", only="train0")
    assert (column(out, "label"), set(column(out, "status").values())) == (labels, {"done"})


def test_other_results_go_only_with_replace_and_reviews_stay(predict, tmp_path, caplog):
    out = predict("a").path
    (review := out / "a0/verdicts.json").write_text("{}")
    before = files(out)
    with pytest.raises(InputError, match=r"another model.*--replace"):
        predict("b", model="patient")
    namesake = write_bags(tmp_path / "npy", {"a0": 1}, seed=9)
    with pytest.raises(InputError, match=r"other scans with the same ids \(1\): a0"):
        predict(wsimil.import_features(namesake, out=tmp_path / "store").path)
    assert files(out) == before
    assert len(predict("b", model="patient", replace=True).rows) == 4
    assert list(files(out / "a0")) == [review]
    assert "replaced, as --replace asks" in caplog.text


def test_a_retrained_model_goes_on_in_its_results(bags, predict, tmp_path, caplog):
    model = shutil.copytree(bags / "slide", tmp_path / "model")
    before = predict("a", model=model).table.p_1
    shutil.copytree(bags / "patient", model, dirs_exist_ok=True)
    assert not predict("a", model=model).table.p_1.equals(before)
    assert "since it has been retrained" in caplog.text


def test_two_runs_cannot_share_a_folder(predict, tmp_path):
    with claim(tmp_path / "results"), ThreadPoolExecutor(1) as other:
        assert "Another run is writing" in str(other.submit(predict, "a").exception())


@pytest.mark.parametrize("whose", ["the user's", "wsimil's"])
def test_the_label_table_is_never_replaced(whose, bags, predict, tmp_path):
    (table := tmp_path / "results/patients.csv").parent.mkdir()
    options = {"labels": table}
    if whose == "wsimil's":
        predict("a", labels=bags / "a.csv")
        options["slide_table"] = write_table(tmp_path / "s.csv", "slide,patient", [("a0", "a-0")])
    else:
        shutil.copy(bags / "a.csv", table)
    before = table.read_bytes()
    with pytest.raises(InputError, match=r"its own input.*patients.csv"):
        predict("a", **options)
    assert table.read_bytes() == before


def test_a_users_annotations_survive_and_earlier_drawings_stay(study, client, tmp_path):
    def predict(slide_id, **settings):
        options = {"out": tmp_path, "only": slide_id, "client": client, **settings}
        return wsimil.predict(study.path / "model", study.path / "store", **options)

    mine = [tmp_path / name for name in ("s01/s01.xml", "s02/regions.geojson", "patients.csv")]
    for file in mine:
        file.parent.mkdir(exist_ok=True)
        file.write_text("mine")
    predict("s01", map="attention")
    before = files(tmp_path / "s01")
    with pytest.raises(InputError, match=r"did not write.*s02/regions.geojson"):
        predict("s02")
    assert not predict("s03").failed
    assert files(tmp_path / "s01") == before
    assert json.loads((tmp_path / "s03/drawing.json").read_text())["title"] == "Attention"
    assert "s01.xml" in wsimil.heatmap(tmp_path, asap=True, client=client).failed["s01"]
    assert [file.read_text() for file in mine] == ["mine"] * 3


def test_one_models_results_stay_in_the_overview_when_another_is_predicted(bags, predict, tmp_path):
    for name in ("label", "arm"):
        shutil.copytree(bags / "slide", tmp_path / "models" / name)
    BiomarkerManifest.of(["label", "arm"]).write(tmp_path / "models")
    predict("a", model=tmp_path / "models")
    table = predict("b", model=tmp_path / "models", label_column="label").table
    assert (table.label_p_1.count(), table.arm_p_1.count()) == (8, 4)
