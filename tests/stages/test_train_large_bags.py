"""Bags that are longer than a short list."""

import json
import shutil

import numpy as np
import pytest
import torch
from safetensors.numpy import load_file

import wsimil
from tests.making import write_table
from wsimil import InputError
from wsimil.cluster.progress import watcher
from wsimil.cluster.runner import collect_tasks
from wsimil.models import NETWORKS, AttNet
from wsimil.outputs.members import load_ensemble, member_notes
from wsimil.outputs.model import ModelManifest

BRIEF = {"folds": 2, "inner_folds": 2, "epochs": 5}
ONE_FOLD = {"fold_column": "part", "folds": None}


@pytest.fixture(scope="module")
def bags(tmp_path_factory):
    """Every second bag has a lesion, of 3 or of 60 tiles in 1,500."""
    folder, rng = tmp_path_factory.mktemp("large"), np.random.default_rng(0)
    (folder / "npy").mkdir()
    for n in range(24):
        bag = rng.normal(size=(1500, 32))
        bag[rng.choice(1500, n % 2 * (3 if n % 4 == 1 else 60)), :4] += 6
        np.save(folder / f"npy/s{n:02}.npy", bag.astype(np.float16))
    wsimil.import_features(folder / "npy", out=folder / "store")
    rows = [(f"s{n:02}", "ab"[n % 2], "train" if n < 12 else "test") for n in range(24)]
    write_table(folder / "labels.csv", "slide_id,label,part", rows)
    return folder


def train(bags, out, client, **settings):
    options = {"labels": bags / "labels.csv", "out": out, "client": client}
    return wsimil.train(bags / "store", **options, **BRIEF | settings)


@pytest.fixture(scope="module")
def model(bags, client):
    return train(bags, bags / "model", client)


def members_of_fold_0(outcome):
    listed = json.loads((outcome.path / "model.json").read_text())["members"]
    own = [member for member in listed if member["fold"] == "0"]
    weights = [load_file(outcome.path / member.pop("file")) for member in own]
    return own, [{name: w.tobytes() for name, w in each.items()} for each in weights]


def test_short_lists_find_three_tiles_and_the_report_says_how(model):
    assert model.metrics["slides"]["auc"]["value"] > 0.95
    assert "used a short list for each bag, made again after epoch 4" in model.metrics["methods"]
    assert "networks were dropped" in model.metrics["methods"]
    assert len(list((model.path / "members").iterdir())) == 1


def test_calibration_and_predictions_use_every_tile(model, bags):
    def bag(case):
        return torch.from_numpy(np.load(bags / f"npy/s{int(case):02}.npy"))

    records = [m for m in ModelManifest.read(model.path).members if m.fold == "0"]
    ensemble = load_ensemble(model.path, records, "cpu")
    member = ensemble.members[0]
    for case, logits in member_notes(model.path / records[0].file)["logits"].items():
        exact = member.network.run(((bag(case) - member.mean) / member.std)[None]).outputs
        assert logits == pytest.approx(exact[0, 0].tolist(), abs=1e-4)
    for row in model.table.query("fold == '0'").itertuples():
        assert row.p_b == pytest.approx(float(ensemble.predict(bag(row.slide_id[1:]))[1]))


def test_a_folds_members_owe_nothing_to_its_test_cases(model, bags, client, tmp_path):
    changed = shutil.copytree(bags, tmp_path / "changed", ignore=shutil.ignore_patterns("model"))
    for slide_id in model.table.query("fold == '0'").slide_id:
        np.save(changed / f"npy/{slide_id}.npy", np.full((5, 32), 40, np.float32))
    wsimil.import_features(changed / "npy", out=changed / "store")
    second = train(changed, tmp_path / "second", client)
    assert "large in folds 0," in second.metrics["methods"]
    assert members_of_fold_0(model) == members_of_fold_0(second)


def test_interruptions_and_other_batches_change_nothing(model, bags, client, tmp_path, monkeypatch):
    monkeypatch.setattr("wsimil.training.tasks._BATCH_TILES", 12_000)
    done, phases = [], set()

    def run_a_few(title, work, jobs, compute, **options):
        """Stop the run half way through each phase, once."""
        kinds = {(type(job), getattr(job, "round", 0)) for job in jobs.values()}
        if stops := title == "train" and not kinds <= phases:
            jobs = dict(list(jobs.items())[::-2])
            phases.update(kinds)
        results = collect_tasks(title, work, jobs, compute, **options)
        for name, job in jobs.items() if title == "train" else ():
            cases = getattr(job, "folds_of", [name])
            done.extend((type(job), getattr(job, "round", 0), case) for case in cases)
        if stops:
            raise KeyboardInterrupt
        return results

    monkeypatch.setattr("wsimil.jobs.training.collect_tasks", run_a_few)
    for _ in range(8):  # ridge, prepare, two scans, two rounds, validate, test
        with pytest.raises(KeyboardInterrupt):
            train(bags, tmp_path, client)
    assert train(bags, tmp_path, client).rows == model.rows
    assert len(done) == len(set(done)), "finished work was done again"


def test_one_bar_covers_all_phases(bags, client, tmp_path):
    seen = []
    token = watcher.set(lambda p: seen.append((p, p.finished)) if p.title == "train" else None)
    train(bags, tmp_path, client, model="minet", epochs=1, **ONE_FOLD)
    watcher.reset(token)
    assert len({id(progress) for progress, _ in seen}) == 1
    assert (seen[0][1], seen[-1][1], seen[-1][0].over) == (0, 100, True)


@pytest.mark.parametrize("name", sorted(NETWORKS.keys() - {"minet"}))
def test_every_network_learns_from_short_lists(bags, client, tmp_path, name):
    outcome = train(bags, tmp_path, client, model=name, learning_rate=0.003, **ONE_FOLD)
    assert "short list" in outcome.metrics["methods"]
    assert outcome.metrics["slides"]["auc"]["value"] > 0.9


def test_bags_stay_whole_if_asked_or_if_the_model_needs_them(bags, client, tmp_path, monkeypatch):
    settings = {"model": "attnet", "widths": [8], "epochs": 1, "start": "random", **ONE_FOLD}
    asked = train(bags, tmp_path / "asked", client, whole_bags=True, **settings)
    monkeypatch.setattr(AttNet, "short_lists", False)
    needed = train(bags, tmp_path / "needed", client, **settings)
    assert "short list" not in asked.metrics["methods"]
    assert asked.rows == needed.rows


def test_training_that_cannot_fit_is_refused_before_it_starts(bags, client, tmp_path, monkeypatch):
    monkeypatch.setattr("wsimil.training.costs._IDLE_BYTES", 2**50)
    with pytest.raises(InputError, match=r"needs about [\d.]+ GiB for each worker"):
        train(bags, tmp_path, client)
    assert not (tmp_path / "members").exists()
