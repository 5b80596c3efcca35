"""The tasks of training: survey the bags, fit members, and predict the held-out cases."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from wsimil.cluster.task import Task
from wsimil.errors import SlideError
from wsimil.settings import Fitting
from wsimil.store.store import Store
from wsimil.training.candidates import Candidate
from wsimil.training.moments import Moments
from wsimil.training.saved import MemberRecord


@dataclass(frozen=True)
class SurveyJob:
    """Read some bags once: it gives their moments, and finds damage before hours are spent."""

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


@dataclass(frozen=True)
class MemberJob:
    """One inner split. Its candidates share the bags, which are read and standardised once."""

    store: Store
    encoder: str
    slides: list[tuple[str, ...]]
    """Of each case."""
    labels: list[int]
    train: list[int]
    val: list[int]
    moments: Moments
    """Of the training cases alone."""
    files: dict[Path, Candidate]
    fitting: Fitting
    seed: tuple[int, ...]

    def run(self, task: Task) -> None:
        """Fit and save the candidates that have no file yet."""
        import torch

        from wsimil.training.feeding import Feeder
        from wsimil.training.fit import Trainer, fit
        from wsimil.training.members import member_notes, save_member

        torch.set_num_threads(1)  # the order of sums, and so the result, follows the thread count
        torch.set_flush_denormal(True)
        cases = [*self.train, *self.val]
        bags = [[self.store.bag(slide, self.encoder) for slide in self.slides[i]] for i in cases]
        feeder = Feeder(bags, self.moments, task.device(), task.memory)
        labels, seed = [self.labels[i] for i in cases], np.random.SeedSequence(self.seed)
        train, val = range(len(self.train)), range(len(self.train), len(cases))
        for done, (path, candidate) in enumerate(self.files.items()):
            task.tick(share=done / len(self.files))
            if member_notes(path) is None:
                trainer = Trainer(
                    candidate, feeder, labels, self.fitting, int(seed.generate_state(1)[0])
                )
                if candidate.start == "witness":
                    trainer.start_from_witnesses(train, task.tick)
                network, notes = fit(trainer, train, val, self.fitting.epochs, task.tick)
                notes["logits"] = dict(zip(map(str, self.val), notes["logits"], strict=True))
                save_member(path, network, feeder.mean, feeder.std, notes)


@dataclass(frozen=True)
class HeldOutJob:
    """Predict a fold's test cases with its finished ensemble."""

    store: Store
    encoder: str
    folder: Path
    members: list[MemberRecord]
    slides: list[tuple[str, ...]]
    """Of each test case."""

    def run(self, task: Task) -> list[list[float]]:
        """Return each case's probabilities."""
        import torch

        from wsimil.training.feeding import load_stored
        from wsimil.training.members import load_ensemble

        torch.set_num_threads(1)
        ensemble, found = load_ensemble(self.folder, self.members, task.device()), []
        for slides in self.slides:
            bag = load_stored([self.store.bag(slide, self.encoder) for slide in slides])
            found.append(ensemble.predict(bag, task.tick).tolist())
        return found
