"""Fit a fold's linear members, from the means of its bags."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from wsimil.arrays import Floats
from wsimil.models.mean_linear import MeanLinear
from wsimil.outputs.members import save_member
from wsimil.targets.ridge import FEATURE_PENALTIES, Ridge, RidgeProblem
from wsimil.targets.scored import Labels
from wsimil.targets.target import Target
from wsimil.training.colour_shifts import BAG_STRENGTH, SHIFTED_SHARE, Shifts
from wsimil.training.tasks import Worker


@dataclass(frozen=True, kw_only=True)
class FitRidge:
    """A fold's training and validation cases. It holds no test case."""

    target: Target
    cases: list[int]
    means: Floats
    labels: Labels
    """Both are in the order of `cases`."""
    splits: list[tuple[list[int], list[int]]]
    shifts: Shifts
    files: list[Path]
    """Where each split's member is saved."""

    def run(self, worker: Worker) -> None:
        row_of = {case: row for row, case in enumerate(self.cases)}
        rows = [
            ([row_of[c] for c in train], [row_of[c] for c in val]) for train, val in self.splits
        ]
        noise = BAG_STRENGTH * SHIFTED_SHARE**0.5 * self.shifts
        problem = RidgeProblem(target=self.target, x=self.means, labels=self.labels, noise=noise)
        chosen = problem.validate(rows, FEATURE_PENALTIES)
        for file, ridge, (_, val) in zip(self.files, chosen.models, rows, strict=True):
            outputs = ridge(self.means[val]).tolist()
            by_case = {str(self.cases[row]): own for row, own in zip(val, outputs, strict=True)}
            mean, std = (torch.from_numpy(x).float() for x in (ridge.mean, ridge.std))
            notes = {"penalty": chosen.penalty, "logits": by_case}
            save_member(file, _as_network(ridge), mean=mean, std=std, notes=notes)
            worker.tick()


def _as_network(ridge: Ridge) -> MeanLinear:
    network, both = MeanLinear(*ridge.weight.shape), np.vstack([ridge.weight, ridge.bias])
    if both.shape[1] == 2:  # two classes share one output
        both = np.diff(both)
    weight, bias = torch.from_numpy(both[:-1].T), torch.from_numpy(both[-1])
    network.heads[0].linear.load_state_dict({"weight": weight, "bias": bias})
    return network
