"""The tasks of training: read the bags, fit the members, and predict the held-out cases."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import dataclass
from typing import TypeVar

import torch

from wsimil.arrays import Floats
from wsimil.cluster.progress import Progress, watcher
from wsimil.cluster.runner import collect_tasks
from wsimil.cluster.task import Task
from wsimil.errors import SlideError, WsimilError
from wsimil.evaluation.slide_measures import fit_slide_measures
from wsimil.files import digest
from wsimil.outputs.distribution import SlideMeasures
from wsimil.settings import Compute
from wsimil.store.moments import Moments
from wsimil.store.shifts import FeatureShifts
from wsimil.store.store import Store
from wsimil.training.costs import require_memory
from wsimil.training.cross_validation import CrossValidation, TrainedFold
from wsimil.training.held_out import held_out_phase, held_out_predictions
from wsimil.training.schedule import Schedule
from wsimil.training.tasks import Phase, TrainingTask, Worker, batches

_J = TypeVar("_J")
_R = TypeVar("_R")
_MEASURED_SLIDES = 100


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
    jobs = {
        f"reading from {slides[0]} on": MomentsJob(
            store=work.features.store, encoder=work.features.encoder.name, slides=slides
        )
        for slides in batches({slide: len(work.features.bags[slide]) for slide in work.slides})
    }
    results = _run_all("read", MomentsJob.run, jobs, compute)
    found = {slide: result for name in jobs for slide, result in results[name].items()}
    moments = {slide: result for slide, result in found.items() if isinstance(result, Moments)}
    return moments, {slide: result for slide, result in found.items() if isinstance(result, str)}


def check_memory(work: CrossValidation, compute: Compute) -> None:
    """Ask a worker how much memory it has, and refuse training that would not fit."""
    (memory,) = _run_all("start", _memory_of, {"asking for its memory": None}, compute).values()
    require_memory(work.costs, memory)


def _memory_of(_: None, task: Task) -> int:
    return task.memory


def train_and_test(
    work: CrossValidation, moments: Mapping[str, Moments], compute: Compute
) -> tuple[list[TrainedFold], list[Floats]]:
    """Fit the missing members. Return each fold's ensemble, and its test cases' predictions."""
    with closing(_OverallProgress()) as progress:
        for phase in Schedule(work, moments).phases():
            with progress.during(phase):
                _run_all("train", _run_task, phase.tasks, compute)
        trained = work.blend_folds()
        phase = held_out_phase(work, trained)
        with progress.during(phase):
            _run_all("train", _run_task, phase.tasks, compute)
    return trained, held_out_predictions(work)


@dataclass(frozen=True, kw_only=True)
class MeasuresJob:
    """The training slides that new slides will be compared with."""

    store: Store
    encoder: str
    moments: dict[str, Moments]
    shifts: list[FeatureShifts]

    def run(self, task: Task) -> SlideMeasures:
        task.use_one_thread()
        bags = [self.store.bag(slide_id, self.encoder) for slide_id in self.moments]
        return fit_slide_measures(bags, list(self.moments.values()), self.shifts, task.tick)


def measure_training_slides(
    work: CrossValidation, moments: Mapping[str, Moments], compute: Compute
) -> SlideMeasures:
    """Describe one slide each of a sample of the training patients."""
    of_patients = {patient: slide for slide, patient in work.training_slides.items()}
    job = MeasuresJob(
        store=work.features.store,
        encoder=work.features.encoder.name,
        moments={
            s: moments[s] for s in sorted(of_patients.values(), key=digest)[:_MEASURED_SLIDES]
        },
        shifts=[shifts for slide, shifts in work.shifts.items() if slide in work.training_slides],
    )
    (measures,) = _run_all("describe", MeasuresJob.run, {"describing": job}, compute).values()
    return measures


def _run_task(job: TrainingTask, task: Task) -> None:
    task.use_one_thread()
    torch.set_flush_denormal(True)
    job.run(
        Worker(
            device=task.device(), memory=task.memory, progress=lambda share: task.tick(share=share)
        )
    )


class _OverallProgress:
    """One bar for all phases, in percent of the estimated work, so that its time left is of use."""

    def __init__(self) -> None:
        self._show, self._progress, self._done = watcher.get(), Progress("train", 100), 0.0

    @contextmanager
    def during(self, phase: Phase) -> Iterator[None]:
        def show(tasks: Progress) -> None:
            done = self._done + phase.seconds * (tasks.finished + tasks.partly) / tasks.total
            percent = 100 * done / (self._done + phase.seconds + phase.seconds_after or 1)
            self._progress.finished, self._progress.partly = int(percent), percent % 1
            self._show(self._progress)

        token = watcher.set(show)
        try:
            yield
        finally:
            watcher.reset(token)
        self._done += phase.seconds

    def close(self) -> None:
        self._progress.over = True
        self._show(self._progress)


def _run_all(
    title: str, work: Callable[[_J, Task], _R], jobs: Mapping[str, _J], compute: Compute
) -> dict[str, _R]:
    """Run jobs that are all needed. The others finish before a failure is raised."""
    results, failed = collect_tasks(title, work, jobs, compute, kind="model")
    if failed:
        raise WsimilError(f"{len(failed)} training tasks failed. Finished work is kept: run again.")
    return results
