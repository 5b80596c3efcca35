"""What a fold's members share before they train on short lists."""

import numpy as np
import pytest
import torch
from wsimil.training.fold_start import FoldStart, PrepareFold
from wsimil.training.tasks import Cases, Worker

import wsimil
from wsimil.cohort.cohort import Case
from wsimil.store.moments import Moments
from wsimil.store.store import Store
from wsimil.training.workspace import Workspace

BAGS, TILES, WIDTH = 40, 200, 32


@pytest.mark.parametrize(("marked_tiles", "undone"), [(TILES, True), (1, False)])
def test_colour_shifts_are_undone_unless_a_few_tiles_decide(marked_tiles, undone, tmp_path):
    rng = np.random.default_rng(0)
    bags = rng.normal(size=(BAGS, TILES, WIDTH)).astype(np.float32)
    bags[1::2, :marked_tiles, :8] += 2
    (tmp_path / "bags").mkdir()
    cases = {}
    for index, bag in enumerate(bags):
        name, label = f"s{index}", index % 2
        np.save(tmp_path / "bags" / f"{name}.npy", bag)
        cases[index] = Case(
            group=str(index),
            id=name,
            slides=(name,),
            patient=name,
            label=label,
            stratum=label,
            site="",
            fold="",
        )
    store = Store(wsimil.import_features(tmp_path / "bags", out=tmp_path / "store").path)
    (encoder,), workspace = store.encoders(), Workspace(folder=tmp_path)
    shifts = (10 * rng.normal(size=(50, 1)) * np.eye(WIDTH)[-1]).astype(np.float32)
    PrepareFold(
        fold=0,
        seen=Cases(store=store, encoder=encoder, by_index=cases),
        sizes=dict.fromkeys(cases, TILES),
        moments=Moments(tiles=BAGS * TILES, mean=bags.mean((0, 1)), variance=bags.var((0, 1))),
        means=bags.mean(1),
        shifts=shifts,
        training=[list(cases)],
        workspace=workspace,
        seed=0,
    ).run(Worker(device="cpu", memory=2**30, progress=lambda _: None))
    left = FoldStart.load(workspace, 0, "cpu").shifts.norm() / torch.tensor(shifts).norm()
    assert float(left) == pytest.approx(0 if undone else 1, abs=0.05)
