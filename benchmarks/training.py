"""All of `wsimil train` on bags of a real slide's size: its CPU time, memory and reads.

    python -m benchmarks.training BAGS --out WORK --seeds 0 1 2

BAGS is from `benchmarks.cohorts`. The unit of time is a plain epoch: one pass of a one-thread fp32
gated-attention loop over the same bags, timed in the same run. It needs Linux.
"""

import argparse
import os
import shutil
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import psutil
import torch
from torch import nn

import wsimil
from benchmarks.measuring import wsimil_command
from wsimil.outputs.members import load_ensemble
from wsimil.outputs.model import ModelManifest

TIMED_BAGS = 40
EXPLAINED_TILES = 20_000


@dataclass(frozen=True, kw_only=True)
class Usage:
    """Of a command and all its children."""

    cpu_seconds: float
    wall_seconds: float
    peak_bytes: int
    """Resident at one time, with shared pages counted once."""
    read_bytes: int
    """From files and sockets, whether or not they were cached."""


def measure(command, environment):
    """Run a command, and sample its processes. Workers are killed, so `wait` would miss some."""
    start, cpu, read, peak = time.monotonic(), {}, {}, 0
    with psutil.Popen(command, env=os.environ | environment) as run:
        while run.poll() is None:
            with suppress(psutil.Error):
                resident = 0
                for process in (run, *run.children(recursive=True)):
                    times = process.cpu_times()
                    cpu[process.pid] = times.user + times.system
                    read[process.pid] = process.io_counters().read_chars
                    resident += process.memory_full_info().pss
                peak = max(peak, resident)
            time.sleep(0.5)
    if run.returncode:
        raise SystemExit(f"Training ended with status {run.returncode}.")
    return Usage(
        cpu_seconds=sum(cpu.values()),
        wall_seconds=time.monotonic() - start,
        peak_bytes=peak,
        # A parent that has waited for its children is credited with their reads too.
        read_bytes=max(read.pop(run.pid), sum(read.values())),
    )


class GatedAttention(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.embed, self.head = nn.Linear(width, 512), nn.Linear(512, 1)
        self.v, self.u, self.w = nn.Linear(512, 256), nn.Linear(512, 256), nn.Linear(256, 1)

    def forward(self, bag):
        h = self.embed(bag).relu()
        attention = self.w(self.v(h).tanh() * self.u(h).sigmoid()).softmax(0)
        return self.head(attention.T @ h)


def plain_epoch(files):
    """Return the CPU seconds, without reading. Of many bags, the first ones are timed."""
    shapes = [np.load(file, mmap_mode="r").shape for file in files]
    network, seconds = GatedAttention(shapes[0][1]), 0
    optimiser = torch.optim.Adam(network.parameters(), 1e-4)
    for index, file in enumerate(files[:TIMED_BAGS]):
        bag, label = torch.from_numpy(np.load(file)).float(), torch.tensor([[index % 2.0]])
        start = time.process_time()
        optimiser.zero_grad()
        nn.functional.binary_cross_entropy_with_logits(network(bag), label).backward()
        optimiser.step()
        seconds += time.process_time() - start
    tiles = [rows for rows, _ in shapes]
    return seconds * sum(tiles) / sum(tiles[:TIMED_BAGS])


def time_explaining(model, files):
    manifest = ModelManifest.read(model)
    ensemble = load_ensemble(model, manifest.members, manifest.target, "cpu")
    rows = np.concatenate([np.load(file) for file in files[:10]])
    bag = torch.from_numpy(np.resize(rows, (EXPLAINED_TILES, rows.shape[1])))
    for work in (ensemble.predict, ensemble.explain):
        start = time.process_time()
        work(bag)
        seconds = time.process_time() - start
        print(
            f"{work.__name__}, {len(bag):,} tiles, {len(ensemble.members)} members: {seconds:.1f} s"
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bags", type=Path)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--seeds", nargs="+", type=int, default=[0])
    parser.add_argument("--memory", type=int, help="MiB to allow, as a SLURM job's limit")
    args, flags = parser.parse_known_args()  # the other flags go to `wsimil train`
    torch.set_num_threads(1)
    files = sorted((args.bags / "bags").glob("*.npy"))
    store = wsimil.import_features(args.bags / "bags", out=args.out / "store").path
    store_bytes = sum(file.stat().st_size for file in store.rglob("*") if file.is_file())
    plain = plain_epoch(files)
    print(f"{len(files)} bags, {store_bytes / 1e9:.1f} GB. A plain epoch takes {plain:.1f} s.")
    for seed in args.seeds:
        shutil.rmtree(model := args.out / f"model-{seed}", ignore_errors=True)
        options = ["--labels", args.bags / "labels.csv", "--out", model, "--seed", seed, *flags]
        used = measure(
            wsimil_command("train", store, *options),
            {"SLURM_MEM_PER_NODE": str(args.memory)} if args.memory else {},
        )
        print(
            f"seed {seed}: {used.cpu_seconds:.0f} CPU s, {used.cpu_seconds / plain:.1f} plain "
            f"epochs, {used.wall_seconds:.0f} s by the clock, {used.peak_bytes / 2**30:.2f} GiB, "
            f"{used.read_bytes / store_bytes:.1f} times the store read",
            flush=True,
        )
    time_explaining(model, files)


if __name__ == "__main__":
    main()
