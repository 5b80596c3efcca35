"""The tasks of training: read the bags, fit the members, and predict the held-out cases."""

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import numpy as np
import torch

from wsimil.arrays import Floats
from wsimil.cluster.runner import collect_tasks
from wsimil.cluster.task import Task
from wsimil.errors import SlideError, WsimilError
from wsimil.outputs.members import load_ensemble
from wsimil.outputs.model import MemberRecord
from wsimil.settings import Compute
from wsimil.store.moments import Moments
from wsimil.store.store import Store
from wsimil.store.tensors import load_stored
from wsimil.training.cross_validation import CrossValidation, TrainedFold
from wsimil.training.inner_split import InnerSplit

log = logging.getLogger(__name__)

_J = TypeVar("_J")
_R = TypeVar("_R")
_SLIDES_PER_JOB = 50


@dataclass(frozen=True, kw_only=True)
class MomentsJob:
    """Read some bags once. This gives their moments, and finds damage before training starts."""

    store: Store
    encoder: str
    slides: list[str]

    def run(self, task: Task) -> dict[str, Moments | str]:
        """Return each slide's moments, or why it has none."""
        found: dict[str, Moments | str] = {}
        for slide_id in self.slides:
            try:
                found[slide_id] = Moments.of(self.store.bag(slide_id, self.encoder))
            except SlideError as error:
                found[slide_id] = str(error)
            task.tick()
        return found


def read_moments(
    work: CrossValidation, compute: Compute
) -> tuple[dict[str, Moments], dict[str, str]]:
    """Return the moments of each labelled slide, and the cause for each one that is damaged."""
    slides, jobs = work.slides, {}
    for start in range(0, len(slides), _SLIDES_PER_JOB):
        jobs[f"reading from {slides[start]} on"] = MomentsJob(
            store=work.features.store,
            encoder=work.features.encoder.name,
            slides=slides[start : start + _SLIDES_PER_JOB],
        )
    results = _run_all("read", MomentsJob.run, jobs, compute)
    found = {slide: result for name in jobs for slide, result in results[name].items()}
    moments = {slide: result for slide, result in found.items() if isinstance(result, Moments)}
    return moments, {slide: result for slide, result in found.items() if isinstance(result, str)}


def _fit_split(split: InnerSplit, task: Task) -> None:
    task.use_one_thread()
    torch.set_flush_denormal(True)
    split.fit_missing(
        device=task.device(), memory=task.memory, progress=lambda share: task.tick(share=share)
    )


def train_folds(
    work: CrossValidation, moments: Mapping[str, Moments], compute: Compute
) -> list[TrainedFold]:
    """Fit the members that are missing, and blend each fold's."""
    splits = work.unfinished_splits(moments)
    if kept := sum(len(fold.members) for fold in work.plan.folds) - len(splits):
        log.info("Members kept from an earlier run: %d. Left to train: %d.", kept, len(splits))
    _run_all("train", _fit_split, splits, compute)
    return work.blend_folds()


@dataclass(frozen=True, kw_only=True)
class HeldOutJob:
    """Predict a fold's test cases with its finished ensemble."""

    store: Store
    encoder: str
    folder: Path
    members: list[MemberRecord]
    cases: list[tuple[str, ...]]
    """The slides of each test case."""

    def run(self, task: Task) -> list[list[float]]:
        """Return each case's probabilities."""
        task.use_one_thread()
        ensemble, found = load_ensemble(self.folder, self.members, task.device()), []
        for slides in self.cases:
            bag = load_stored([self.store.bag(slide, self.encoder) for slide in slides])
            found.append(ensemble.predict(bag, task.tick).tolist())
        return found


def predict_held_out(
    work: CrossValidation, trained: Sequence[TrainedFold], compute: Compute
) -> list[Floats]:
    """Return each fold's predictions for its test cases."""
    jobs = {
        f"fold {each.fold.name}": HeldOutJob(
            store=work.features.store,
            encoder=work.features.encoder.name,
            folder=work.out,
            members=each.members,
            cases=[work.plan.cases[index].slides for index in each.fold.test],
        )
        for each in trained
    }
    results = _run_all("score", HeldOutJob.run, jobs, compute)
    return [np.array(results[name]) for name in jobs]


def _run_all(
    title: str, work: Callable[[_J, Task], _R], jobs: Mapping[str, _J], compute: Compute
) -> dict[str, _R]:
    """Run jobs that are all needed. The others finish before a failure is raised."""
    results, failed = collect_tasks(title, work, jobs, compute, kind="model")
    if failed:
        raise WsimilError(
            f"{len(failed)} training tasks failed. Finished members are kept: run again."
        )
    return results
