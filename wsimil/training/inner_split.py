"""Train every candidate network on the whole bags of one inner split, loading the bags once."""

from dataclasses import dataclass
from pathlib import Path

import torch

from wsimil.cohort.cohort import labels_of
from wsimil.outputs.members import save_member
from wsimil.settings import Fitting
from wsimil.store.moments import Moments
from wsimil.targets.target import Target
from wsimil.training.candidates import Candidate
from wsimil.training.colour_shifts import Shifts
from wsimil.training.costs import USUAL_EPOCHS, FoldCost
from wsimil.training.feeding import WholeBags
from wsimil.training.fit import Trainer
from wsimil.training.tasks import Cases, Worker
from wsimil.training.witness import witness_filters


@dataclass(frozen=True, kw_only=True)
class InnerSplit:
    """Training and validation cases. It holds no test case."""

    train: Cases
    val: Cases
    target: Target
    moments: Moments
    """The feature moments of the training cases alone."""
    shifts: Shifts
    files: dict[Path, Candidate]
    """The members that are missing, by where they are to be saved."""
    fitting: Fitting
    cost: FoldCost
    seed: int

    def run(self, worker: Worker) -> None:
        """Fit and save the members."""
        if worker.device == "cuda":
            torch.cuda.empty_cache()
            room = torch.cuda.mem_get_info()[0] // 2 - self.cost.working_bytes
        else:
            room = self.cost.spare_bytes(worker.memory)
        feeder = WholeBags(
            [part.bags(index) for part in (self.train, self.val) for index in part.by_index],
            self.moments,
            device=worker.device,
            room=room,
            sample_tiles=self.fitting.sample_tiles,
        )
        for position, path in enumerate(self.files):
            self._fit(path, feeder, worker, position)

    def _fit(self, path: Path, feeder: WholeBags, worker: Worker, position: int) -> None:
        cases = [*self.train.by_index.values(), *self.val.by_index.values()]
        train, val = range(len(self.train.by_index)), range(len(self.train.by_index), len(cases))
        trainer = Trainer(
            candidate=self.files[path],
            feeder=feeder,
            target=self.target,
            labels=self.target.training_labels(labels_of(cases), train),
            fitting=self.fitting,
            seed=self.seed,
            shifts=torch.tensor(self.shifts) / feeder.std,
        )

        def tick() -> None:
            share = len(trainer.history.val_loss) / min(self.fitting.epochs, USUAL_EPOCHS)
            worker.progress((position + min(share, 1)) / len(self.files))

        if self.files[path].start == "witness":
            strata = {case: cases[case].stratum for case in train}
            filters = witness_filters(feeder, strata, trainer.rng, tick)
            trainer.start_from_witnesses(filters, train, tick)
        trainer.fit(train, val, self.fitting.epochs, tick)
        outputs = dict(zip(self.val.by_index, trainer.history.outputs, strict=True))
        notes = trainer.history.member_notes(outputs)
        save_member(path, trainer.best, mean=feeder.mean, std=feeder.std, notes=notes)
