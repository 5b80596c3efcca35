import numpy as np
import pytest
import torch
from torch.testing import assert_close
from wsimil.training.candidates import Candidate

import wsimil
from tests.making import write_bags
from wsimil.settings import Fitting
from wsimil.store.moments import Moments
from wsimil.store.store import Store
from wsimil.targets.classes import Classes
from wsimil.training import feeding
from wsimil.training.fit import Trainer


@pytest.fixture
def bags(tmp_path, monkeypatch):
    monkeypatch.setattr("wsimil.store.arrays._MOST_ROWS", 7)
    folder = write_bags(tmp_path / "npy", {f"s{n}": n % 2 for n in range(6)})
    store = Store(wsimil.import_features(folder, out=tmp_path / "store").path)
    return [store.bag(slide_id, "imported") for slide_id in store.ids()]


def trained(bags, room):
    moments = Moments.pooled([Moments.of(bag) for bag in bags])
    trainer = Trainer(
        candidate=Candidate(network="gattnet", options={"dropout": 0}, noise=0),
        feeder=feeding.WholeBags([[bag] for bag in bags], moments, device="cpu", room=room),
        target=Classes(["a", "b"]),
        labels=[0, 1] * 3,
        fitting=Fitting(),
        seed=0,
    )
    losses = [trainer.epoch(range(6), lambda: None) for _ in range(2)]
    _, outputs = trainer.validate(trainer.average, range(6), lambda: None)
    return torch.tensor(losses), torch.tensor(outputs)


def test_held_streamed_and_chunked_bags_train_alike(bags, monkeypatch):
    held = trained(bags, 2**40)
    assert_close(trained(bags, 0), held, rtol=0, atol=0)
    monkeypatch.setattr("wsimil.store.tensors._WHOLE_VALUES", 0)
    monkeypatch.setattr(feeding, "_STEP_ROWS", 0)
    assert_close(trained(bags, 0), held, rtol=0, atol=1e-4)


def test_pooled_moments_are_those_of_all_tiles(bags):
    tiles = np.concatenate([bag.read() for bag in bags]).astype(float)
    moments = Moments.pooled([Moments.of(bag) for bag in bags])
    assert moments.mean == pytest.approx(tiles.mean(0))
    assert moments.std == pytest.approx(tiles.std(0))
