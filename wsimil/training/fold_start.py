"""What a fold's members share before they train on short lists: a projection, and witnesses."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import torch
from torch import Tensor

from wsimil.arrays import Floats
from wsimil.store.moments import Moments
from wsimil.store.tensors import stored_chunks
from wsimil.training.colour_shifts import Shifts
from wsimil.training.projection import Projection, fit_projection
from wsimil.training.sizes import WITNESS_TILES
from wsimil.training.spread import shows_in_means
from wsimil.training.tasks import Cases, Worker
from wsimil.training.witness import WitnessSearch, in_turns, thinning
from wsimil.training.workspace import Workspace, write_tensors

_SAMPLED_CASES = 96
_SAMPLED_TILES = 24_000


@dataclass(frozen=True, kw_only=True)
class FoldStart:
    """A fold's projection, and each inner split's witness filters, (splits, strata, rank)."""

    projection: Projection
    filters: Tensor
    shifts: Tensor
    """The projected colour shifts, (shifts, rank)."""

    @classmethod
    def load(cls, workspace: Workspace, fold: int, device: str) -> Self:
        saved = workspace.read_tensors(workspace.fold_start(fold))
        tensors = {name: tensor.to(device, copy=True) for name, tensor in saved.items()}
        filters, shifts = tensors.pop("filters"), tensors.pop("shifts")
        return cls(projection=Projection(**tensors), filters=filters, shifts=shifts)


@dataclass(frozen=True, kw_only=True)
class PrepareFold:
    """Fit the projection, and search each split's training bags."""

    fold: int
    seen: Cases
    """The fold's training and validation cases. The task holds no test case."""
    sizes: dict[int, int]
    moments: Moments
    means: Floats
    """Each case's mean feature, in the order of `sizes`."""
    shifts: Shifts
    training: list[list[int]]
    """The training cases of each inner split."""
    workspace: Workspace
    seed: int

    def run(self, worker: Worker) -> None:
        torch.manual_seed(self.seed)
        rng = np.random.default_rng(self.seed)
        sample = self._sample(rng, worker)
        shifts = torch.tensor(self.shifts).to(worker.device)
        undone = shifts if self._can_spare_colour() else shifts[:0]
        projection, whitening = fit_projection(
            sample, self.moments, self.means, undone, worker.device
        )
        mean, std, axes = projection.mean, projection.std, projection.axes
        whiten = Projection(mean=mean, std=std, axes=axes @ whitening)
        chosen = self._searched_cases(rng)
        bags, step = [], thinning(sum(self.sizes[case] for case in chosen))
        for case in chosen:
            chunks = stored_chunks(self.seen.bags(case))
            bags.append(torch.cat([whiten(read()[::step].to(worker.device)) for read in chunks]))
            worker.progress(0.2 + 0.3 * len(bags) / len(chosen))
        search = WitnessSearch(bags, [self._strata[case] for case in chosen], rng, worker.tick)
        filters = torch.stack([search.filters(np.isin(chosen, train)) for train in self.training])
        tensors = {"mean": mean, "std": std, "axes": axes, "filters": filters @ whitening.T}
        tensors["shifts"] = shifts / std @ axes
        write_tensors(self.workspace.fold_start(self.fold), tensors)

    @cached_property
    def _strata(self) -> dict[int, int]:
        return {index: case.stratum for index, case in self.seen.by_index.items()}

    def _can_spare_colour(self) -> bool:
        """Undoing colour changes also weakens true cues, and a lesion of two tiles needs all."""
        strata = [self._strata[case] for case in self.sizes]
        return bool(len(self.shifts)) and shows_in_means(self.means, strata)

    def _sample(self, rng: np.random.Generator, worker: Worker) -> Iterator[Tensor]:
        """Yield random tiles from one random chunk each of some cases."""
        cases = rng.permutation(list(self.sizes))[:_SAMPLED_CASES]
        for done, case in enumerate(cases):
            chunks = stored_chunks(self.seen.bags(case))
            rows = chunks[rng.integers(len(chunks))]()
            yield rows[rng.permutation(len(rows))[: _SAMPLED_TILES // len(cases)]]
            worker.progress(0.2 * done / len(cases))

    def _searched_cases(self, rng: np.random.Generator) -> list[int]:
        """Sample the strata equally, up to a limit on tiles. Each split gets a case of each."""
        turns = in_turns(self._strata, rng)
        needed = {
            next(i for i in (*turns, *train) if self._strata[i] == stratum and i in train)
            for train in self.training
            for stratum in {self._strata[case] for case in train}
        }
        cases = [*sorted(needed), *(case for case in turns if case not in needed)]
        within = int((np.cumsum([self.sizes[case] for case in cases]) <= WITNESS_TILES).sum())
        return cases[: max(len(needed), within)]
