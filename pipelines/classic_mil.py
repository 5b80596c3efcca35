"""The classic MIL table: MUSK1, MUSK2, Fox, Tiger and Elephant, by the MI-Net authors' protocol.

    python pipelines/classic_mil.py FOLDER --out classic

FOLDER holds musk1.npz and the others, each with `features` (instances, D), `bag` (the bag of each
instance) and `label`. Every run of ten folds is one Dask task, and finished runs are kept in OUT.
"""

import argparse
import json
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import dask
import numpy as np
import pandas as pd
import torch
from distributed import Client, as_completed
from sklearn.model_selection import KFold, StratifiedKFold
from torch import nn

from wsimil.models import NETWORKS, Network

# The authors' learning rate and Keras L2 factor for each set.
RECIPES = {
    "musk1": (5e-4, 0.005),
    "musk2": (5e-4, 0.03),
    "fox": (1e-4, 0.01),
    "tiger": (5e-4, 0.005),
    "elephant": (1e-4, 0.005),
}
ROWS_A_STEP = 128
ROWS = {name: (name, {}) for name in NETWORKS} | {
    f"minet {pooling}": ("minet", {"pooling": pooling}) for pooling in ("mean", "lse")
}


class Protocol(NamedTuple):
    """By default, the authors'."""

    folds: int
    epochs: int
    bags_per_step: int
    stratified: bool
    scale_on_training: bool


class StackedLinear(nn.Module):
    def __init__(self, layers: Sequence[nn.Module]) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.stack([x.get_parameter("weight").T for x in layers]))
        biases = [x.get_parameter("bias")[None] for x in layers if x.bias is not None]
        self.bias = nn.Parameter(torch.stack(biases)) if biases else None

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        rows = x.reshape(len(self.weight), -1, x.shape[-1])
        y = rows @ self.weight if self.bias is None else self.bias.baddbmm(rows, self.weight)
        return y.reshape(*x.shape[:-1], -1)


def side_by_side(networks: Sequence[Network]) -> Network:
    """Turn the first of M identical networks into one that splits a batch among them.

    One small bag per step is mostly overhead, which the M networks then share. The result offers
    `forward` and `loss` on batches of M × n bags, of which network i gets the i-th n. Sum the
    losses to train each on its own.
    """
    first = networks[0]
    for name, module in list(first.named_modules()):
        if isinstance(module, nn.Linear):
            first.set_submodule(name, StackedLinear([n.get_submodule(name) for n in networks]))
    return first


def load(path: Path) -> tuple[list[torch.Tensor], torch.Tensor]:
    """Return the bags and their labels."""
    data = np.load(path)
    features, bag = torch.from_numpy(data["features"]).float(), data["bag"]
    bags = [features[bag == index] for index in np.unique(bag)]
    return bags, torch.from_numpy(data["label"] > 0).long()


def epoch(
    train: tuple[np.ndarray, ...], sizes: np.ndarray, most: int, rng: np.random.Generator
) -> list[np.ndarray]:
    """Return the bags that the folds see at each step, (folds, `most` or fewer).

    Every fold meets its bags in a random order, but all meet bags of like size together, which
    saves padding. A fold with one bag fewer than the others sees one twice.
    """
    filled = [np.resize(rng.permutation(bags), max(map(len, train))) for bags in train]
    left = np.stack([bags[np.argsort(-sizes[bags], kind="stable")] for bags in filled])
    steps = []
    while left.size:
        n = np.clip(ROWS_A_STEP // sizes[left[:, 0]].max(), 1, most)
        steps.append(left[:, :n])
        left = left[:, n:]
    return [steps[index] for index in rng.permutation(len(steps))]


def cross_validate(path: Path, row: str, run: int, protocol: Protocol) -> list[list[float]]:
    """Return each fold's test accuracy after each epoch."""
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)  # weight decay drives dead units into slow denormal numbers
    torch.manual_seed(run)
    rng = np.random.default_rng(run)
    bags, labels = load(path)
    sizes = np.array([len(bag) for bag in bags])
    padded = torch.nn.utils.rnn.pad_sequence(bags, batch_first=True)
    real = torch.arange(padded.shape[1]) < torch.from_numpy(sizes)[:, None]
    splitter = (StratifiedKFold if protocol.stratified else KFold)(
        protocol.folds, shuffle=True, random_state=run
    )
    train, test = zip(*splitter.split(sizes, labels), strict=True)
    scaled_on = train if protocol.scale_on_training else [range(len(bags))]
    seen = [torch.cat([bags[index] for index in fold]) for fold in scaled_on]
    mean, std, low, high = (
        torch.stack([statistic(rows, 0) for rows in seen])[:, None, None]
        for statistic in (torch.mean, torch.std, torch.amin, torch.amax)
    )
    gain = torch.where(std > 1e-6, 1 / std, 0)
    name, options = ROWS[row]
    network = side_by_side([NETWORKS[name](padded.shape[2], **options) for _ in train])

    def batch(chosen: np.ndarray) -> tuple[torch.Tensor, torch.Tensor]:
        longest = sizes[chosen].max()
        x = padded[chosen, :longest]
        if not network.training:
            # A feature that barely varies in training would put a test bag thousands of SDs out.
            x.clamp_(low, high)
        return x.sub_(mean).mul_(gain).flatten(0, 1), real[chosen.ravel(), :longest]

    rate, l2 = RECIPES[path.stem]
    groups = [
        {"params": [p for name, p in network.named_parameters() if name.endswith(kind)]}
        for kind in ("weight", "bias")
    ]
    optimiser = torch.optim.SGD(groups, rate, momentum=0.9, nesterov=True, fused=True)
    weights, biases = optimiser.param_groups
    tested = np.stack([np.resize(fold, max(map(len, test))) for fold in test])
    bags_seen, accuracies = 0, []
    for _ in range(protocol.epochs):
        network.train()
        for chosen in epoch(train, sizes, protocol.bags_per_step, rng):
            # A step of n bags sums n gradients and n decays, so it goes as far as n steps of one.
            weights["lr"] = biases["lr"] = rate / (1 + 1e-4 * bags_seen)
            weights["weight_decay"] = 2 * l2 * chosen.shape[1]
            bags_seen += chosen.shape[1]
            x, mask = batch(chosen)
            optimiser.zero_grad()
            network.loss(x, labels[chosen.ravel()], mask).sum().backward()
            optimiser.step()
        network.eval()
        with torch.no_grad():
            called = [network(*batch(chosen[:, None])).argmax(1) for chosen in tested.T]
        right = (torch.stack(called, dim=1) == labels[tested]).numpy()
        accuracies.append(
            [float(own[: len(fold)].mean()) for own, fold in zip(right, test, strict=True)]
        )
    return accuracies


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--sets", nargs="+", choices=RECIPES, default=list(RECIPES))
    parser.add_argument("--networks", nargs="+", choices=ROWS, default=list(ROWS))
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("--folds", type=int, default=10)
    parser.add_argument("--epochs", type=int, default=50)
    parser.add_argument("--bags-per-step", type=int, default=1, help="more is faster")
    parser.add_argument("--stratified", action="store_true", help="stratify the folds")
    parser.add_argument("--scale-on-training", action="store_true", help="and not on all bags")
    parser.add_argument("--scheduler", help="address of a running Dask scheduler")
    args = parser.parse_args()
    paths = [args.folder.resolve() / f"{name}.npz" for name in args.sets]
    if missing := [str(path) for path in paths if not path.is_file()]:
        parser.error(f"not found: {', '.join(missing)}. Choose the sets you have with --sets.")

    args.out.mkdir(parents=True, exist_ok=True)
    protocol = Protocol(*(getattr(args, name) for name in Protocol._fields))
    runs = {
        args.out / "_".join(map(str, [row, path.stem, *protocol, f"run{run}.json"])): (
            path,
            row,
            run,
        )
        for run in range(args.runs)
        for row in args.networks
        for path in paths
    }
    local = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    local["security"] = True  # TLS with throwaway keys, so that other users cannot connect
    # Dask's default gives freed memory back at once, and every step would fault it in again.
    keep = {f"MALLOC_{name}_THRESHOLD_": 2**30 for name in ("TRIM", "MMAP")}
    dask.config.set({"distributed.nanny.pre-spawn-environ": keep})
    with Client(args.scheduler) if args.scheduler else Client(**local) as client:
        files = {
            client.submit(cross_validate, *job, protocol, priority=-job[2]): file
            for file, job in runs.items()
            if not file.exists()
        }
        for future, accuracies in as_completed(files, with_results=True):
            part = files[future].with_suffix(".part")
            part.write_text(json.dumps(accuracies))
            part.replace(files[future])
            print(f"{files[future].stem}: {np.mean(accuracies[-1]):.3f}", flush=True)

    found = pd.DataFrame(
        {
            "network": row,
            "set": path.stem,
            "run": run,
            "accuracy": by_epoch[-1].mean(),
            "best": by_epoch.mean(1).max(),
        }
        for file, (path, row, run) in runs.items()
        for by_epoch in [np.array(json.loads(file.read_text()))]
    )
    table = found.pivot_table("accuracy", "network", "set", sort=False)
    by_run = found.pivot_table("accuracy", "network", "run", sort=False)
    table["mean"], table["standard error"] = by_run.mean(axis=1), by_run.sem(axis=1)
    # This one is chosen on the test folds, and only shows how much such a choice would add.
    table["mean at the best epoch"] = found.groupby("network").best.mean()
    table.to_csv(args.out / "table.csv", float_format="%.3f")
    print(table.round(3).to_string())


if __name__ == "__main__":
    main()
