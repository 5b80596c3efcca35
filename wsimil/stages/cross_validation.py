"""Train every fold's members, blend them, and predict the cases that they never saw."""

import logging
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from wsimil.cluster.runner import run_tasks
from wsimil.cluster.task import Failure, Task
from wsimil.cohort.cohort import Case
from wsimil.cohort.splits import Fold
from wsimil.errors import WsimilError
from wsimil.models import NETWORKS
from wsimil.settings import Compute, Fitting
from wsimil.stages.member_job import HeldOutJob, MemberJob
from wsimil.stages.outcome import report_failure
from wsimil.store.store import Store
from wsimil.training.calibration import Blend, blend
from wsimil.training.candidates import Candidate
from wsimil.training.members import member_notes
from wsimil.training.moments import Floats, Moments
from wsimil.training.saved import MemberRecord

log = logging.getLogger(__name__)

_J = TypeVar("_J")
_R = TypeVar("_R")


@dataclass(frozen=True)
class TrainedFold:
    """A fold's ensemble, and how it came about."""

    fold: Fold
    blend: Blend
    members: list[MemberRecord]
    thresholds: list[float]
    curves: list[dict[str, Any]]


@dataclass(frozen=True)
class CrossValidation:
    """Everything that decides a model. Members are kept under its `key`, so a rerun resumes."""

    store: Store
    encoder: str
    out: Path
    key: str
    cases: list[Case]
    moments: list[Moments]
    folds: list[Fold]
    candidates: dict[str, Candidate]
    fitting: Fitting
    seed: int

    def _file(self, fold: int, inner: int, candidate: str) -> str:
        return f"members/{self.key}/fold{fold}-{inner}-{candidate}.safetensors"

    def fit(self, compute: Compute) -> list[TrainedFold]:
        """Fit the members that are missing, and blend each fold's."""
        slides, labels = [c.slides for c in self.cases], [c.label for c in self.cases]
        jobs = {}
        for f, fold in enumerate(self.folds):
            for inner, (train, val) in enumerate(fold.members):
                files = {self.out / self._file(f, inner, n): c for n, c in self.candidates.items()}
                if not all(map(member_notes, files)):
                    jobs[f"fold {fold.name}, member {inner}"] = MemberJob(
                        *(self.store, self.encoder, slides, labels, train, val),
                        Moments.pooled([self.moments[index] for index in train]),
                        *(files, self.fitting, (self.seed, f, inner)),
                    )
        if kept := sum(len(fold.members) for fold in self.folds) - len(jobs):
            log.info("Members kept from an earlier run: %d. Left to train: %d.", kept, len(jobs))
        all_or_nothing("train", MemberJob.run, jobs, compute)
        return [self._blend(f, fold) for f, fold in enumerate(self.folds)]

    def _blend(self, f: int, fold: Fold) -> TrainedFold:
        inners = range(len(fold.members))
        notes = {
            name: [member_notes(self.out / self._file(f, inner, name)) for inner in inners]
            for name in self.candidates
        }
        cases = sorted({case for _, val in fold.members for case in val})
        logits = {name: _by_case(own, cases) for name, own in notes.items()}
        counts = np.bincount([self.cases[case].label for case in fold.seen])
        if getattr(NETWORKS[next(iter(self.candidates.values())).network], "linear", True):
            mix = blend(logits, np.array([self.cases[case].label for case in cases]))
            # With calibrated probabilities, the class frequencies are the thresholds that give the
            # best balanced accuracy, and they are far steadier than a point on a small ROC curve.
            thresholds = counts / counts.sum()
        else:  # mi-Net's pooled probabilities stay as they are, and its loss balanced the classes
            mix = Blend(dict.fromkeys(logits, 1.0), 1.0, [0.0] * len(counts), {})
            thresholds = np.full(len(counts), 1 / len(counts))
        members = [
            MemberRecord(
                file=self._file(f, inner, name),
                network=self.candidates[name].network,
                options=self.candidates[name].options,
                fold=fold.name,
                weight=weight / (len(inners) * len(self.folds)),
                scale=mix.scale,
                shift=mix.shift,
            )
            for name, weight in mix.weights.items()
            for inner in inners
        ]
        curves = [
            {"candidate": name, **{key: own[key] for key in ("train_loss", "val_loss", "epoch")}}
            for name in mix.weights
            for own in notes[name]
        ]
        return TrainedFold(fold, mix, members, thresholds.tolist(), curves)

    def held_out(self, trained: list[TrainedFold], compute: Compute) -> list[Floats]:
        """Return each fold's probabilities for its test cases."""
        jobs = {
            f"fold {each.fold.name}": HeldOutJob(
                *(self.store, self.encoder, self.out, each.members),
                [self.cases[case].slides for case in each.fold.test],
            )
            for each in trained
        }
        found = all_or_nothing("score", HeldOutJob.run, jobs, compute)
        return [np.array(found[name]) for name in jobs]


def _by_case(notes: list[Any], cases: list[int]) -> Floats:
    """Return each case's validation logits. With a given validation set, all members have some."""
    found = defaultdict(list)
    for own in notes:
        for case, logits in own["logits"].items():
            found[int(case)].append(logits)
    return np.array([np.mean(found[case], 0) for case in cases])


def all_or_nothing(
    title: str, work: Callable[[_J, Task], _R], jobs: Mapping[str, _J], compute: Compute
) -> dict[str, _R]:
    """Run jobs that are all needed. The others finish before a failure is raised."""
    results, failed = {}, 0
    for name, result in run_tasks(title, work, jobs, compute, "model"):
        if isinstance(result, Failure):
            report_failure(name, result)
            failed += 1
        else:
            results[name] = result
    if failed:
        raise WsimilError(
            f"{failed} tasks of training failed. Finished members are kept: run again."
        )
    return results
