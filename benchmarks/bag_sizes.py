"""The networks on small, large and million-tile bags, on one core.

python -m benchmarks.bag_sizes musk1.npz
"""

import ctypes
import sys
import tempfile
import threading
import time
import timeit
from pathlib import Path

import numpy as np
import psutil
import torch

import wsimil
from wsimil.models import NETWORKS, Ensemble, Member
from wsimil.models.inputs import InputTransform
from wsimil.specs.training_recipe import TrainingRecipe
from wsimil.store.store import Store
from wsimil.store.tensors import load_stored
from wsimil.targets.classes import Classes
from wsimil.training.feeder import Feeder, whole_bags
from wsimil.training.fit import Trainer

UNCHANGED = InputTransform(mean=torch.zeros(1024), std=torch.ones(1024))
ROWS = np.random.default_rng(0).standard_normal((10_000, 1024)).astype(np.float16)


def stored(folder, sizes):
    (folder / "npy").mkdir(parents=True)
    for index, size in enumerate(sizes):
        np.save(folder / "npy" / f"{index:02}.npy", np.tile(ROWS, (size // len(ROWS), 1)))
    store = Store(wsimil.import_features(folder / "npy", out=folder / "store").path)
    return [store.bag(slide_id, "imported") for slide_id in store.ids()]


def measured(work, *arguments):
    """Return the seconds, and the peak GB above the idle process."""
    ctypes.CDLL(None).malloc_trim(0)
    process, start = psutil.Process(), time.monotonic()
    peak = idle = process.memory_info().rss
    (thread := threading.Thread(target=work, args=arguments)).start()
    while thread.is_alive():
        peak = max(peak, process.memory_info().rss)
        thread.join(0.02)
    return time.monotonic() - start, (peak - idle) / 1e9


def epoch_of(name, bags):
    """Return a function that trains a network once on some of these bags, whole."""
    trainer = Trainer(
        recipe=TrainingRecipe(network=name, projection=None, sampling=None),
        feeder=Feeder(whole_bags([[bag] for bag in bags], UNCHANGED, room=2**33), None),
        objective=Classes(["a", "b"]),
        labels=[n % 2 for n in range(len(bags))],
        shifts=torch.empty(0, 1024),
        seed=0,
        tick=lambda: None,
    )
    return lambda cases: trainer.epoch(cases, lambda _, bag: bag)


def musk(path):
    """Predict all of MUSK1, in three batches of bags of like size."""
    data = np.load(path)
    bags = sorted(
        (torch.tensor(data["features"][data["bag"] == n]).float() for n in set(data["bag"])),
        key=len,
    )
    steps = []
    for part in (bags[:64], bags[64:88], bags[88:]):
        x = torch.nn.utils.rnn.pad_sequence(part, batch_first=True)
        steps.append((x, torch.arange(x.shape[1]) < torch.tensor([len(b) for b in part])[:, None]))
    networks = [make(166).eval() for make in NETWORKS.values()]
    with torch.inference_mode():  # in turns, so that a machine's slow spell falls on all alike
        rounds = [
            [timeit.timeit(lambda n=n: [n(*s) for s in steps], number=5) for n in networks]
            for _ in range(100)
        ]
    times = np.percentile(rounds, [50, 0], axis=0).T * 1000 / (5 * len(bags))
    for name, (median, best) in zip(NETWORKS, times, strict=True):
        print(f"{name}: {median:.4f} ms a MUSK1 bag, at best {best:.4f}", flush=True)


def million(folder):
    bags = stored(folder, [100_000, 1_000_000])
    for name, make in NETWORKS.items():
        ensemble, epoch = Ensemble([Member(make(1024).eval())]), epoch_of(name, bags)
        explain = [measured(ensemble.explain, load_stored([bag])) for bag in bags]
        step = [measured(epoch, [case]) for case in (0, 1)]
        said = (
            f"{what} {large[0]:.1f} s ({large[0] / small[0]:.1f}× of 100,000), {large[1]:.2f} GB"
            for what, (small, large) in (("explained in", explain), ("a step takes", step))
        )
        print(f"{name}, a million tiles:", "; ".join(said), flush=True)


def plain_epoch(network, optimiser, files):
    for index, file in enumerate(files):
        optimiser.zero_grad()
        network.loss(torch.load(file)[None], torch.tensor([index % 2])).sum().backward()
        optimiser.step()


def epochs(folder):
    bags = stored(folder, [10_000] * 12)
    for file in (files := [folder / f"{index}.pt" for index in range(12)]):
        torch.save(torch.from_numpy(ROWS).float(), file)
    for name in ("minet", "gattnet"):
        network, epoch = NETWORKS[name](1024), epoch_of(name, bags)
        optimiser = torch.optim.Adam(network.parameters())
        plain = min(measured(plain_epoch, network, optimiser, files)[0] for _ in range(2))
        first, later = (measured(epoch, range(12))[0] for _ in range(2))
        print(f"{name}: an epoch is {plain / later:.1f}× as fast; the first {plain / first:.1f}×")


if __name__ == "__main__":
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as folder:
        musk(sys.argv[1])
        epochs(Path(folder) / "epochs")
        million(Path(folder) / "million")
