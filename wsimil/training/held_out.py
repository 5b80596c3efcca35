"""Predict each fold's test cases with its finished ensemble, on every tile."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from wsimil.arrays import Floats
from wsimil.files import write_json
from wsimil.outputs.members import load_ensemble
from wsimil.outputs.model import MemberRecord
from wsimil.store.tensors import load_stored
from wsimil.training.cross_validation import CrossValidation, TrainedFold
from wsimil.training.tasks import Cases, Phase, Worker, batches


@dataclass(frozen=True, kw_only=True)
class PredictHeldOut:
    """A batch of one fold's test cases."""

    cases: Cases
    folder: Path
    members: list[MemberRecord]
    file: Path

    def run(self, worker: Worker) -> None:
        ensemble, predictions = load_ensemble(self.folder, self.members, worker.device), []
        for done, case in enumerate(self.cases.by_index):
            worker.progress(done / len(self.cases.by_index))
            bag = load_stored(self.cases.bags(case))
            predictions.append(ensemble.predict(bag, worker.tick).tolist())
        write_json(self.file, predictions)


def held_out_phase(work: CrossValidation, trained: Sequence[TrainedFold]) -> Phase:
    """Return the tasks for the test cases that have no prediction yet."""
    tasks, seconds = {}, 0.0
    for fold, each in enumerate(trained):
        for file, cases in _batches(work, fold).items():
            if not file.exists():
                name = f"fold {each.fold.name}, testing from {work.plan.cases[cases[0]].id} on"
                tasks[name] = PredictHeldOut(
                    cases=work.cases(cases), folder=work.out, members=each.members, file=file
                )
                share = len(cases) / len(each.fold.test)
                seconds += share * work.costs[fold].testing(len(each.members))
    return Phase(tasks=tasks, seconds=seconds, seconds_after=0)


def held_out_predictions(work: CrossValidation) -> list[Floats]:
    """Return each fold's predictions for its test cases, once the tasks have run."""
    return [
        np.concatenate([work.workspace.read_json(file) for file in _batches(work, fold)])
        for fold in range(len(work.plan.folds))
    ]


def _batches(work: CrossValidation, fold: int) -> dict[Path, list[int]]:
    sizes = {case: work.sizes[case] for case in work.plan.folds[fold].test}
    return {work.workspace.held_out(fold, cases[0]): cases for cases in batches(sizes)}
