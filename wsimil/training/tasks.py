"""What all tasks of training share: their cases, their worker, and the phases that they form."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Protocol, TypeVar

import numpy as np

from wsimil.cohort.cohort import Case
from wsimil.store.bag import Bag
from wsimil.store.store import Store

_K = TypeVar("_K")
_BATCH_TILES = 100_000
_BATCH_CASES = 200


@dataclass(frozen=True, kw_only=True)
class Worker:
    """What a running task may use."""

    device: str
    memory: int
    progress: Callable[[float], None]
    """Takes the share of the task that is done. It never moves back."""

    def tick(self) -> None:
        """Say that the task is alive."""
        self.progress(0)


class TrainingTask(Protocol):
    """A small record that any worker can run. Its results are files."""

    def run(self, worker: Worker) -> None: ...


@dataclass(frozen=True, kw_only=True)
class Phase:
    """Tasks that can run at the same time, by a name for the log."""

    tasks: Mapping[str, TrainingTask]
    seconds: float
    """Their estimated time on one core."""
    seconds_after: float
    """That of all later phases."""


@dataclass(frozen=True, kw_only=True)
class Cases:
    """Some cases, by their index in the cohort, and where their features are."""

    store: Store
    encoder: str
    by_index: dict[int, Case]

    def bags(self, index: int) -> list[Bag]:
        """Open the bags of a case's slides."""
        return [self.store.bag(slide, self.encoder) for slide in self.by_index[index].slides]


def batches(sizes: Mapping[_K, int]) -> list[list[_K]]:
    """Group bags into tasks of a few seconds each, given their numbers of tiles."""
    groups: list[list[_K]] = []
    tiles = 0
    for key, size in sizes.items():
        if not groups or tiles + size > _BATCH_TILES or len(groups[-1]) == _BATCH_CASES:
            groups.append([])
            tiles = 0
        groups[-1].append(key)
        tiles += size
    return groups


def seed_of(*parts: int) -> int:
    """Return a seed that depends on all of these numbers."""
    return int(np.random.SeedSequence(parts).generate_state(1)[0])
