"""A model that is not a `Network` is trained and explained through `BagModel` alone."""

import h5py
import numpy as np
import pytest
import torch

import wsimil
from tests.making import write_bags, write_table
from wsimil.evaluation.faithfulness import area, faithfulness
from wsimil.outputs.members import load_ensemble
from wsimil.outputs.model import ModelManifest


def test_another_kind_of_model_trains_and_is_explained(tmp_path, client):
    signals = {f"s{n:02}": n % 2 for n in range(20)}
    store = wsimil.import_features(write_bags(tmp_path / "npy", signals), out=tmp_path / "store")
    labels = write_table(tmp_path / "l.csv", "slide,label", signals.items())
    settings = {"folds": 2, "inner_folds": 2, "epochs": 10, "learning_rate": 0.05, "client": client}
    name = "tests.own_network:MeanOfTiles"
    found = wsimil.train(store.path, labels=labels, out=tmp_path / "model", model=name, **settings)
    assert found.metrics["slides"]["auc"]["value"] > 0.95

    manifest = ModelManifest.read(found.path)
    ensemble = load_ensemble(found.path, manifest.members, manifest.target, "cpu")
    bag = torch.from_numpy(np.load(tmp_path / "npy/s15.npy"))
    explained = ensemble.explain(bag)
    assert explained.probabilities == pytest.approx(ensemble.predict(bag), abs=1e-5)
    assert set(explained.evidence[:, 1].topk(3).indices.tolist()) == {0, 1, 2}
    curves = faithfulness(ensemble, bag, 1, lambda: None).curves
    assert area(curves["evidence"]) < area(curves["random"])


def test_a_network_can_learn_what_only_coordinates_show(tmp_path, client):
    """Every bag has the same tiles. The label says on which side the bright ones lie."""
    rng, rows = np.random.default_rng(0), []
    (tmp_path / "h5").mkdir()
    for n in range(16):
        x = rng.permutation(120)
        bright = (x < 60) == n % 2
        with h5py.File(tmp_path / f"h5/s{n}.h5", "w") as file:
            file["features"] = rng.normal(size=(120, 8)) + 2 * bright[:, None]
            file["coords"] = np.column_stack([256 * x, 0 * x])
        rows.append((f"s{n}", n % 2))
    placed = {"tile_px_level0": 256, "slide_mpp": 0.5}
    store = wsimil.import_features(tmp_path / "h5", out=tmp_path / "store", **placed).path
    labels = write_table(tmp_path / "l.csv", "slide,label", rows)
    settings = {"folds": 2, "inner_folds": 2, "epochs": 5, "learning_rate": 0.05, "client": client}
    name = "tests.own_network:LeftAgainstRight"
    model = wsimil.train(store, labels=labels, out=tmp_path / "model", model=name, **settings)
    settings = {"trust_code": True, "heatmaps": False, "client": client}
    found = wsimil.predict(model.path, store, out=tmp_path / "results", **settings).table
    assert model.metrics["slides"]["auc"]["value"] == 1
    assert sorted(zip(found.slide_id, map(int, found.prediction), strict=True)) == sorted(rows)
