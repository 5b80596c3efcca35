"""A model that is not a `Network` is trained and explained through `BagModel` alone."""

import numpy as np
import pytest
import torch
from torch import nn
from wsimil.training.candidates import Candidate
from wsimil.training.feeding import WholeBags

import wsimil
from tests.making import write_bags
from wsimil.evaluation.faithfulness import area, faithfulness
from wsimil.models import NETWORKS, Ensemble, Member
from wsimil.models.bag_model import BagModel, BagOutputs, TileMaps
from wsimil.settings import Fitting
from wsimil.store.moments import Moments
from wsimil.store.store import Store
from wsimil.targets.classes import Classes
from wsimil.training.fit import Trainer


class MeanOfTiles(BagModel):
    def __init__(self, features, classes):
        super().__init__()
        self.linear_layer = nn.Linear(features, classes)

    def run(self, x, mask=None):
        mask = torch.ones(x.shape[:2]) if mask is None else mask
        mean = (x * mask[..., None]).sum(1) / mask.sum(1, keepdim=True)
        return BagOutputs(outputs=self.linear_layer(mean)[:, None])

    def tile_maps(self, chunks):
        alone = self.linear_layer(torch.cat([load() for load in chunks]))
        return TileMaps(
            outputs=alone.mean(0, keepdim=True),
            alone=alone[:, None],
            attention=torch.full([len(alone)], 1 / len(alone)),
            evidence=(alone - self.linear_layer.bias) / len(alone),
            bias=self.linear_layer.bias,
        )


def test_another_kind_of_model_trains_and_is_explained(tmp_path, monkeypatch):
    monkeypatch.setitem(NETWORKS, "mean", MeanOfTiles)
    folder = write_bags(tmp_path / "npy", {f"s{n:02}": n % 2 for n in range(20)})
    store = Store(wsimil.import_features(folder, out=tmp_path / "store").path)
    bags = [store.bag(slide_id, "imported") for slide_id in store.ids()]
    feeder = WholeBags([[bag] for bag in bags], Moments.of(bags[0]), device="cpu", room=2**40)
    trainer = Trainer(
        candidate=Candidate(network="mean", noise=0),
        feeder=feeder,
        target=Classes(["a", "b"]),
        labels=[0, 1] * 10,
        fitting=Fitting(learning_rate=0.05),
        seed=0,
    )
    trainer.fit(range(14), range(14, 20), 10, lambda: None)
    margins = np.diff(trainer.history.outputs)[:, 0]
    assert margins[1::2].min() > margins[::2].max()

    ensemble = Ensemble([Member(trainer.best, feeder.mean, feeder.std)])
    bag = torch.from_numpy(bags[15].read())
    explained = ensemble.explain(bag)
    assert explained.probabilities == pytest.approx(ensemble.predict(bag), abs=1e-5)
    assert set(explained.evidence[:, 1].topk(3).indices.tolist()) == {0, 1, 2}
    curves = faithfulness(ensemble, bag, 1, lambda: None).curves
    assert area(curves["evidence"]) < area(curves["random"])
