import numpy as np
import pytest
import torch
from torch.testing import assert_close

import wsimil
from tests.making import write_bags
from wsimil.settings import Fitting
from wsimil.store.moments import Moments
from wsimil.store.store import Store
from wsimil.targets.classes import Classes
from wsimil.training import feeding
from wsimil.training.candidates import Candidate
from wsimil.training.fit import Trainer


@pytest.fixture
def bags(tmp_path, monkeypatch):
    monkeypatch.setattr("wsimil.store.arrays._MOST_ROWS", 7)
    folder = write_bags(tmp_path / "npy", {f"s{n}": n % 2 for n in range(6)})
    store = Store(wsimil.import_features(folder, out=tmp_path / "store").path)
    return [store.bag(slide_id, "imported") for slide_id in store.ids()]


def trained(bags, memory):
    moments = Moments.pooled([Moments.of(bag) for bag in bags])
    feeder = feeding.Feeder([[bag] for bag in bags], moments, "cpu", memory)
    candidate = Candidate(network="gattnet", options={"dropout": 0}, noise=0)
    trainer = Trainer(
        candidate=candidate,
        feeder=feeder,
        target=Classes(["a", "b"]),
        labels=[0, 1] * 3,
        fitting=Fitting(),
        seed=0,
    )
    losses = [trainer.epoch(range(6), lambda: None) for _ in range(2)]
    return torch.tensor(losses), trainer.validate(range(6), lambda: None)[1]


def test_held_streamed_and_chunked_bags_train_alike(bags, monkeypatch):
    held = trained(bags, 2**40)
    assert_close(trained(bags, 0), held, rtol=0, atol=0)
    monkeypatch.setattr("wsimil.store.tensors._WHOLE_VALUES", 0)
    monkeypatch.setattr(feeding, "_STEP_ROWS", 0)
    assert_close(trained(bags, 0), held, rtol=0, atol=1e-2)


def test_pooled_moments_are_those_of_all_tiles(bags):
    tiles = np.concatenate([bag.read() for bag in bags]).astype(float)
    moments = Moments.pooled([Moments.of(bag) for bag in bags])
    assert moments.mean == pytest.approx(tiles.mean(0))
    assert moments.std == pytest.approx(tiles.std(0))
