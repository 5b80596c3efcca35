"""Train a member for one round on its short lists, and finish it on every tile."""

from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np

from wsimil.files import write_json
from wsimil.models import Member
from wsimil.outputs.members import save_member
from wsimil.settings import Fitting
from wsimil.store.tensors import load_stored
from wsimil.targets.target import Label, Target
from wsimil.training.candidates import Candidate
from wsimil.training.fit import History, Trainer, restored
from wsimil.training.fold_start import FoldStart
from wsimil.training.scanning import read_list
from wsimil.training.shortlists import ShortLists
from wsimil.training.sizes import last_epochs
from wsimil.training.tasks import Cases, Worker
from wsimil.training.workspace import MemberId, Workspace, write_tensors


def read_history(workspace: Workspace, member: MemberId, round_: int) -> History:
    """Return a member's history at the end of a round."""
    return History(**workspace.read_json(workspace.history(member, round_)))


@dataclass(frozen=True, kw_only=True)
class TrainRound:
    """One member's epochs between two scans. It reads short lists, and not the store."""

    member: MemberId
    candidate: Candidate
    target: Target
    train: dict[int, Label]
    val: dict[int, Label]
    fitting: Fitting
    round: int
    workspace: Workspace
    seed: int

    def run(self, worker: Worker) -> None:
        member, workspace, lists = self.member, self.workspace, []
        for case in (*self.train, *self.val):
            lists.append(read_list(workspace, member, case, self.round))
            worker.tick()
        train, val = range(len(self.train)), range(len(self.train), len(lists))
        labels = np.array([*self.train.values(), *self.val.values()])
        start = FoldStart.load(workspace, member.fold, worker.device)
        trainer = Trainer(
            candidate=self.candidate,
            feeder=ShortLists(lists, worker.device),
            target=self.target,
            labels=self.target.training_labels(labels, train),
            fitting=self.fitting,
            seed=self.seed,
            shifts=start.shifts,
        )
        if self.round:
            state = workspace.read_tensors(workspace.state(member, self.round - 1))
            trainer.restore(state, read_history(workspace, member, self.round - 1))
        elif self.candidate.start == "witness":
            trainer.start_from_witnesses(start.filters[member.split], train, worker.tick)
        trainer.fit(train, val, last_epochs(self.fitting.epochs)[self.round], worker.tick)
        write_tensors(workspace.state(member, self.round), trainer.state())
        write_json(workspace.history(member, self.round), asdict(trainer.history))


@dataclass(frozen=True, kw_only=True)
class Trained:
    """A member whose training has ended."""

    member: MemberId
    candidate: Candidate
    last_round: int
    file: Path


@dataclass(frozen=True, kw_only=True)
class FinishSplit:
    """Save a split's members, with their exact outputs on all tiles of the validation cases."""

    trained: list[Trained]
    val: Cases
    outputs: int
    dropped: list[str]
    """The fold's candidates that were dropped."""
    workspace: Workspace

    def run(self, worker: Worker) -> None:
        start = FoldStart.load(self.workspace, self.trained[0].member.fold, worker.device)
        mean, std = start.projection.mean, start.projection.std
        members = []
        for each in self.trained:
            state = self.workspace.read_tensors(self.workspace.state(each.member, each.last_round))
            thin = each.candidate.make(start.filters.shape[2], self.outputs)
            weights = restored(thin, state, "best").to(worker.device).state_dict()
            network = each.candidate.make(len(mean), self.outputs).to(worker.device).eval()
            network.load_state_dict(start.projection.folded(weights))
            members.append(Member(network=network, mean=mean, std=std))
        outputs: list[dict[int, list[float]]] = [{} for _ in members]
        for done, case in enumerate(self.val.by_index):
            bag = load_stored(self.val.bags(case))
            for member, by_case in zip(members, outputs, strict=True):
                by_case[case] = member.outputs(bag)[0].mean(0).tolist()
                worker.progress(done / len(self.val.by_index))
        for each, member, by_case in zip(self.trained, members, outputs, strict=True):
            history = read_history(self.workspace, each.member, each.last_round)
            notes = history.member_notes(by_case) | {"dropped": self.dropped}
            save_member(each.file, member.network, mean=mean, std=std, notes=notes)
