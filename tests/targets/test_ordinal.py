"""Ordered classes."""

from dataclasses import replace

import numpy as np
import pytest
from sklearn.metrics import cohen_kappa_score

import wsimil
from tests.evaluation.scoring import scored
from tests.making import read_rows, write_table
from tests.reviewing import at, returned
from wsimil import settings as groups
from wsimil.cohort.plan import plan
from wsimil.cohort.sites import site_proof
from wsimil.evaluation.bootstrap import estimate
from wsimil.settings import Settings
from wsimil.targets.ordinal import Ordinal

GRADES = ["none", "low", "high", "carcinoma"]


def test_kappa_agrees_with_scikit_learn():
    rng = np.random.default_rng(0)
    labels = rng.integers(4, size=80)
    chosen = (labels + rng.integers(-1, 2, 80)).clip(0, 3)
    found = estimate(Ordinal(GRADES), scored(labels, np.eye(4)[chosen]))["kappa"]
    assert found.value == pytest.approx(cohen_kappa_score(labels, chosen, weights="quadratic"))
    assert found.low < found.value < found.high


def test_site_alone_earns_no_kappa():
    sites = np.arange(120) % 2
    labels = 2 * sites + np.random.default_rng(0).integers(2, size=120)
    of_site = replace(scored(labels, np.eye(4)[3 * sites]), sites=sites.astype(str))
    assert estimate(Ordinal(GRADES), of_site)["kappa"].value > 0.8
    guarded = site_proof(Ordinal(GRADES), of_site)
    assert estimate(Ordinal(GRADES), guarded)["kappa"].value == pytest.approx(0)


def classes_of(tmp_path, names, **settings):
    rows = [(f"s{n}", names[n % len(names)]) for n in range(20)]
    table = write_table(tmp_path / "l.csv", "slide,label", rows)
    chosen = Settings(groups.TRAIN, None, {"task": "ordinal"} | settings)
    return plan(table, [slide for slide, _ in rows], chosen).target.outputs


@pytest.mark.parametrize("names", [["-1", "2", "10"], ["G-1", "G-2", "G-10"], ["0+", "1+", "2+"]])
def test_numbered_classes_are_in_the_order_of_their_numbers(tmp_path, names):
    assert classes_of(tmp_path, names[::-1]) == names


def test_other_classes_need_their_order(tmp_path):
    assert classes_of(tmp_path, sorted(GRADES), classes=[g.upper() for g in GRADES]) == GRADES
    with pytest.raises(wsimil.InputError, match="--classes, the lowest first"):
        classes_of(tmp_path, GRADES)


def test_grades_are_learned_predicted_and_explained(tmp_path, client):
    rng, rows = np.random.default_rng(0), [(f"s{n}", GRADES[n % 4]) for n in range(40)]
    (tmp_path / "npy").mkdir()
    for n in range(40):
        bag = rng.normal(size=(20, 16))
        bag[:5, :4] += 3 * (n % 4)
        np.save(tmp_path / f"npy/s{n}.npy", bag)
    store = wsimil.import_features(tmp_path / "npy", out=tmp_path / "store").path
    labels = write_table(tmp_path / "l.csv", "slide,label", rows)
    settings = {"task": "ordinal", "classes": GRADES, "folds": 2, "inner_folds": 2, "epochs": 4}
    model = wsimil.train(store, labels=labels, out=tmp_path / "model", client=client, **settings)
    assert model.metrics["summary"].startswith("Weighted kappa of")
    assert model.metrics["slides"]["kappa"]["value"] > 0.85
    settings = {"labels": labels, "out_of_fold": True, "heatmaps": False, "client": client}
    found = wsimil.predict(model.path, store, out=tmp_path / "results", **settings)
    assert found.metrics["slides"]["kappa"] == pytest.approx(model.metrics["slides"]["kappa"])
    evidence = [float(row["evidence_high"]) for row in read_rows(found.path / "s2/tiles.csv")]
    assert set(np.argsort(evidence)[-5:]) == set(range(5))


def test_grades_get_a_map_and_a_review(study, cohort, client, tmp_path):
    grades = GRADES[:3]
    rows = [
        (row["slide_id"], grades[(row["label"] == "tumor") * (1 + n // 2 % 2)])
        for n, row in enumerate(read_rows(cohort / "labels.csv"))
    ]
    labels, store = write_table(tmp_path / "l.csv", "slide,label", rows), study.path / "store"
    settings = {"task": "ordinal", "classes": grades, "model": "linear", "client": client}
    settings |= {"folds": 3, "inner_folds": 2, "colour_augmentation": False}
    model = wsimil.train(store, labels=labels, out=tmp_path / "model", **settings).path
    results = wsimil.predict(model, store, out=tmp_path / "results", only="s01", client=client).path
    assert (results / "s01/overlay.png").exists()
    answer = returned(tmp_path / "back/a.json", results, "Ann", {"s01": {"answer": at(1, "low")}})
    assert [row["answer"] for row in wsimil.verdicts(results, answer).rows] == ["low"]
