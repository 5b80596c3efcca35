"""Labels that the tissue says nothing about earn no headline, however a cohort leaks.

Each patient's bags share an offset, which a model can memorise, and so does each site's.
"""

import json
import re
import shutil

import numpy as np
import pytest

import wsimil
from tests.making import messages, read_rows, write_table

PATIENTS, WIDTH = 60, 96
TASKS = {
    "classes": ({}, 0.5),
    "regression": ({"task": "regression", "label_column": "value"}, 0),
    "survival": ({"task": "survival"}, 0.5),
}
SITE_LEVELS = np.array([-1.3, 1.3, -1, 1, -0.7, 0.7])


def write_study(folder, ids, *, copy_noise=None, sites=0, signal=0, seed=0):
    """Write a store and its labels. `ids` gives a patient's pairs of slide and patient ids."""
    rng, rows = np.random.default_rng(seed), []
    (folder / "bags").mkdir(parents=True)
    colour = np.random.default_rng(0).normal(size=WIDTH)
    for n in range(PATIENTS):
        level, own = SITE_LEVELS[n % sites] if sites else 0, rng.normal()
        bag = (offset := rng.normal(size=WIDTH) + 2 * level * colour) + rng.normal(size=(12, WIDTH))
        for slide, patient in ids(n):
            if copy_noise is None:
                bag = offset + rng.normal(size=(12, WIDTH))
            features = rng.permutation(bag) + (copy_noise or 0) * rng.normal(size=bag.shape)
            features[:, :24] += signal * own
            np.save(folder / f"bags/{slide}.npy", features.astype(np.float32))
            value, site = level + own, f"site {n % sites}" if sites else ""
            rows.append(
                (slide, patient, site, int(value > 0), value, np.exp(-value), int(n % 4 > 0))
            )
    write_table(folder / "labels.csv", "slide,patient,site,label,value,time,event", rows)
    return wsimil.import_features(folder / "bags", out=folder / "store").path


def train(folder, client, **settings):
    settings = {"model": "linear", "inner_folds": 2, "client": client} | settings
    labels = folder / "labels.csv"
    return wsimil.train(folder / "store", labels=labels, out=folder / "model", **settings)


def headline(outcome):
    """Return the figure with which the summary begins, and its interval."""
    found = re.match(
        r"[\w -]+ of (\S+) \(95 % interval (\S+) to (\S+)\)", outcome.metrics["summary"]
    )
    return map(float, found.groups())


def one_each(n):
    return [(f"s{n}", f"p{n}")]


LEAKS = {
    "converted copies": (lambda n: [(f"s{n}", f"p{n}"), (f"t{n}", f"q{n}")], {"copy_noise": 0.05}),
    "spellings": (lambda n: [(f"s{n}", f"H-{n:03}"), (f"t{n}", f"h{n}")], {}),
    "barcodes": (lambda n: [(f"{k}_{n}", f"TCGA-AA-{n:04}-01Z-00-DX{k}") for k in (1, 2)], {}),
}


@pytest.mark.parametrize(("leak", "task"), list(zip(LEAKS, TASKS, strict=True)))
def test_one_patient_under_two_ids_is_in_one_fold(tmp_path, client, leak, task):
    (ids, options), (settings, chance) = LEAKS[leak], TASKS[task]
    write_study(tmp_path, ids, **options)
    outcome = train(tmp_path, client, **settings)
    folds = outcome.table.set_index("slide_id").fold
    assert all(len({folds[slide] for slide, _ in ids(n)}) == 1 for n in range(PATIENTS))
    assert list(headline(outcome))[1] < chance
    before = (tmp_path / "model/model.json").stat().st_mtime_ns
    train(tmp_path, client, **settings)
    assert (tmp_path / "model/model.json").stat().st_mtime_ns == before


@pytest.mark.parametrize(("sites", "task"), [(6, "classes"), (2, "regression"), (6, "survival")])
def test_site_earns_no_headline_and_hides_no_signal(tmp_path, client, sites, task):
    settings, chance = TASKS[task]
    write_study(tmp_path / "noise", one_each, sites=sites)
    found = train(tmp_path / "noise", client, **settings)
    assert list(headline(found))[1] < chance
    assert ("folds by site" in found.metrics["summary"]) == (sites == 6)
    name = next(name for name in found.metrics["slides"] if name not in ("n", "patients"))
    assert found.metrics["site_predicts_label"]["low"] > chance
    assert found.metrics["site_predicts_label"] == found.metrics["baselines"]["site_alone"][name]
    assert "Pooled over sites" in found.report.read_text(encoding="utf-8")
    write_study(tmp_path / "signal", one_each, sites=sites, signal=2)
    assert list(headline(train(tmp_path / "signal", client, **settings)))[1] > chance


def test_only_patients_who_are_new_to_the_model_are_scored(tmp_path, client):
    store = write_study(tmp_path, one_each, signal=2)
    rows = read_rows(tmp_path / "labels.csv")
    header = ",".join(rows[0])
    write_table(tmp_path / "labels.csv", header, [row.values() for row in rows[:30]])
    model = train(tmp_path, client).path
    (more := tmp_path / "more").mkdir()
    np.save(more / "copy.npy", np.load(tmp_path / "bags/s0.npy") + 0.02)
    wsimil.import_features(more, out=store)
    rows[30]["patient"], rows[31]["patient"] = "P-01", "other"
    rows.append(rows[31] | {"slide": "copy"})

    def predict(rows, out):
        table = write_table(tmp_path / f"{out}.csv", header, [row.values() for row in rows])
        settings = {"heatmaps": False, "client": client}
        return wsimil.predict(model, store, labels=table, out=tmp_path / out, **settings).metrics

    mixed, clean = predict(rows, "mixed"), predict(rows[32:60], "clean")
    assert mixed["slides"] == clean["slides"]
    assert clean["slides"]["n"] == 28
    assert "on their patients (33)" in " ".join(messages(mixed))
    assert "training" not in " ".join(messages(clean))
    assert predict(rows[:30], "seen") is None


def test_a_model_that_learned_nothing_calls_nothing(tmp_path, client):
    (tmp_path / "bags").mkdir()
    for n in range(24):  # every bag has the same mean, which is all that a linear model sees
        half = np.random.default_rng(n).integers(-9, 9, (6, 8))
        np.save(tmp_path / f"bags/s{n}.npy", np.vstack([half, -half]).astype(np.float32))
    write_table(tmp_path / "labels.csv", "slide,label", [(f"s{n}", n % 3) for n in range(24)])
    store = wsimil.import_features(tmp_path / "bags", out=tmp_path / "store").path
    model = train(tmp_path, client, folds=2)
    assert set(model.table.prediction) == {"uncertain"}
    assert model.metrics["slides"]["sensitivity"] is None
    found = wsimil.predict(model.path, store, out=tmp_path / "new", heatmaps=False, client=client)
    assert set(found.table.prediction) == {"uncertain"}
    assert found.table.p_0.notna().all()


def test_a_slide_without_a_call_has_no_regions(study, client, tmp_path):
    model = shutil.copytree(study.path / "model", tmp_path / "model")
    manifest = json.loads((model / "model.json").read_text())
    (model / "model.json").write_text(json.dumps(manifest | {"learned": False}))
    found = wsimil.predict(
        model, study.path / "store", out=tmp_path / "new", only="s01", client=client
    )
    assert read_rows(study.path / "results/s01/regions.csv")
    assert not read_rows(found.path / "s01/regions.csv")


def test_a_slide_that_is_out_of_distribution_stays_out_of_its_patients_mean(tmp_path, client):
    store = write_study(tmp_path, one_each, signal=2)
    model = train(tmp_path, client, folds=2).path
    (more := tmp_path / "more").mkdir()
    for name, level in (("usual", 0), ("odd", 30)):
        np.save(more / f"{name}.npy", np.random.default_rng(level).normal(level, 1, (12, WIDTH)))
    wsimil.import_features(more, out=store)
    table = write_table(
        tmp_path / "new.csv", "slide,patient,label", [("usual", "x", 0), ("odd", "x", 0)]
    )
    settings = {"only": table, "heatmaps": False, "client": client}
    found = wsimil.predict(model, store, labels=table, out=tmp_path / "new", **settings)
    (patient,) = read_rows(found.path / "patients.csv")
    assert float(patient["p_1"]) == found.table.set_index("slide_id").p_1["usual"]
    assert patient["warnings"] == "out of distribution, and left out: odd"


def test_a_finished_model_is_refused_for_another_label_and_kept_for_the_same(tmp_path, client):
    store = write_study(tmp_path, one_each, signal=2)
    first = train(tmp_path, client, folds=2)
    key = json.loads((first.path / "model.json").read_text())["key"]
    with pytest.raises(wsimil.InputError, match=r"finished model of 'label'.*--replace"):
        train(tmp_path, client, folds=2, label_column="event")
    train(tmp_path, client, folds=2, seed=1)
    settings = {"out_of_fold": True, "heatmaps": False, "client": client}
    kept = wsimil.predict(first.path / "earlier" / key, store, out=tmp_path / "kept", **settings)
    assert kept.table.p_1.tolist() == pytest.approx(first.table.p_1.tolist())
    train(tmp_path, client, folds=2, label_column="event", replace=True)
    assert [folder.name for folder in (first.path / "earlier").iterdir()] == [key]
