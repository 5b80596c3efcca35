import numpy as np
import pytest
import torch
from torch.testing import assert_close

import wsimil
from tests.making import write_bags
from wsimil.models.inputs import InputTransform
from wsimil.specs.training_recipe import TrainingRecipe
from wsimil.store.moments import Moments
from wsimil.store.store import Store
from wsimil.store.tensors import load_stored, stored_chunks
from wsimil.targets.classes import Classes
from wsimil.training import feeder
from wsimil.training.fit import Trainer


@pytest.fixture
def bags(tmp_path, monkeypatch):
    monkeypatch.setattr("wsimil.store.arrays._MOST_ROWS", 7)
    folder = write_bags(tmp_path / "npy", {f"s{n}": n % 2 for n in range(6)})
    store = Store(wsimil.import_features(folder, out=tmp_path / "store").path)
    return [store.bag(slide_id, "imported") for slide_id in store.ids()]


def trained(bags, room):
    transform = InputTransform(mean=torch.zeros(16), std=torch.ones(16))
    trainer = Trainer(
        recipe=TrainingRecipe(network="gattnet", options={"dropout": 0}, noise=0),
        feeder=feeder.Feeder(
            feeder.whole_bags([[bag] for bag in bags], transform, room=room), None
        ),
        objective=Classes(["a", "b"]),
        labels=[0, 1] * 3,
        shifts=torch.empty(0, 16),
        seed=0,
        tick=lambda: None,
    )
    trainer.fit(range(6), range(6), 2)
    return torch.tensor([trainer.history.train_loss, trainer.history.val_loss])


def test_held_streamed_and_chunked_bags_train_alike(bags, monkeypatch):
    monkeypatch.setattr(feeder, "_STEP_ROWS", 0)
    held = trained(bags, 2**40)
    assert_close(trained(bags, 0), held, rtol=0, atol=0)
    monkeypatch.setattr("wsimil.store.tensors.WHOLE_VALUES", 0)
    assert_close(trained(bags, 0), held, rtol=0, atol=1e-4)


def test_each_row_knows_its_place_and_its_centre(study):
    store = Store(study.path / "store")
    bags = [store.bag(slide, store.encoder(()).name) for slide in ("s00", "s01")]
    loaded = load_stored(bags)
    centres = np.concatenate([(bag.coords() + 64) * 0.5 for bag in bags])
    assert loaded.rows[0].tolist() == list(range(len(centres)))
    assert loaded.coords_um[0].numpy() == pytest.approx(centres)
    assert stored_chunks(bags)[-1]().rows[0, -1] == len(centres) - 1


def test_pooled_moments_are_those_of_all_tiles(bags):
    tiles = np.concatenate([bag.read() for bag in bags]).astype(float)
    moments = Moments.pooled([Moments.of(bag) for bag in bags])
    assert moments.mean == pytest.approx(tiles.mean(0))
    assert moments.std == pytest.approx(tiles.std(0))
