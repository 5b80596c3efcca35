"""Train every candidate network on one inner split, loading the bags once."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from wsimil.cohort.cohort import Case
from wsimil.outputs.members import member_notes, save_member
from wsimil.settings import Fitting
from wsimil.store.moments import Moments
from wsimil.store.store import Store
from wsimil.targets.target import Target
from wsimil.training.candidates import Candidate
from wsimil.training.feeding import Feeder
from wsimil.training.fit import Trainer, fit


@dataclass(frozen=True, kw_only=True)
class InnerSplit:
    """Training and validation cases, by their index in the cohort. It holds no test case."""

    store: Store
    encoder: str
    target: Target
    train: dict[int, Case]
    val: dict[int, Case]
    moments: Moments
    """The feature moments of the training cases alone."""
    files: dict[Path, Candidate]
    """Where each candidate's member is saved."""
    fitting: Fitting
    seed: tuple[int, ...]

    def fit_missing(self, *, device: str, memory: int, progress: Callable[[float], None]) -> None:
        """Fit and save the candidates that have no file yet. `progress` gets the share done."""
        cases = [*self.train.values(), *self.val.values()]
        bags = [[self.store.bag(slide, self.encoder) for slide in case.slides] for case in cases]
        feeder = Feeder(bags, self.moments, device, memory)
        train, val = range(len(self.train)), range(len(self.train), len(cases))
        for done, (path, candidate) in enumerate(self.files.items()):
            if member_notes(path) is not None:
                continue
            tick = partial(progress, done / len(self.files))
            trainer = Trainer(
                candidate=candidate,
                feeder=feeder,
                target=self.target,
                labels=[case.label for case in cases],
                fitting=self.fitting,
                seed=int(np.random.SeedSequence(self.seed).generate_state(1)[0]),
            )
            if candidate.start == "witness":
                trainer.start_from_witnesses(train, tick)
            network, notes = fit(trainer, train, val, epochs=self.fitting.epochs, tick=tick)
            notes["logits"] = dict(zip(map(str, self.val), notes["logits"], strict=True))
            save_member(path, network, mean=feeder.mean, std=feeder.std, notes=notes)
