"""Read each case once, and make the short lists of all members of all folds from it."""

from dataclasses import dataclass

import numpy as np
import torch

from wsimil.models import Network
from wsimil.store.tensors import stored_chunks
from wsimil.training.candidates import Candidate
from wsimil.training.fit import restored
from wsimil.training.fold_start import FoldStart
from wsimil.training.shortlists import Listed, ListMaker, Picker, ShortList, picker
from wsimil.training.tasks import Cases, Worker
from wsimil.training.workspace import MemberId, Workspace, write_tensors

_SAMPLE = "sample"


@dataclass(frozen=True, kw_only=True)
class ScanCases:
    """The folds share each read, and none of the arithmetic."""

    cases: Cases
    folds_of: dict[int, list[int]]
    """The folds that need each case."""
    members: list[MemberId]
    candidates: dict[str, Candidate]
    outputs: int
    sampled: dict[int, int]
    """Each fold's number of random tiles."""
    round: int
    workspace: Workspace
    seed: int

    @torch.no_grad()
    def run(self, worker: Worker) -> None:
        needed = {fold for folds in self.folds_of.values() for fold in folds}
        starts = {fold: FoldStart.load(self.workspace, fold, worker.device) for fold in needed}
        pickers = {fold: self._pickers(fold, start) for fold, start in starts.items()}
        for done, (case, folds) in enumerate(self.folds_of.items()):
            bags, makers = self.cases.bags(case), {}
            size = sum(map(len, bags))
            for fold in folds:
                rng = np.random.default_rng([self.seed, fold, self.round, case])
                sample = np.sort(rng.permutation(size)[: self.sampled[fold]])
                makers[fold] = ListMaker(pickers[fold], torch.from_numpy(sample).to(worker.device))
            for read in stored_chunks(bags):
                rows = read().to(worker.device)
                for fold, maker in makers.items():
                    maker.add(starts[fold].projection(rows))
                    worker.progress(done / len(self.folds_of))
            for fold, maker in makers.items():
                tensors = {"size": torch.tensor(size)}
                for name, listed in {_SAMPLE: maker.sample, **maker.top}.items():
                    tensors |= {f"{name}.places": listed.places, f"{name}.rows": listed.rows.half()}
                write_tensors(self.workspace.lists_of(case, fold, self.round), tensors)

    def _pickers(self, fold: int, start: FoldStart) -> dict[str, Picker]:
        pickers = {}
        for member in (member for member in self.members if member.fold == fold):
            filters, network = start.filters[member.split], None
            if self.round:
                state = self.workspace.read_tensors(self.workspace.state(member, self.round - 1))
                made = self.candidates[member.candidate].make(filters.shape[1], self.outputs)
                network = restored(made, state, "average").to(filters.device)
            assert network is None or isinstance(network, Network)
            pickers[_list_name(member, self.round)] = picker(filters, network)
        return pickers


def read_list(workspace: Workspace, member: MemberId, case: int, round_: int) -> ShortList:
    """Return a member's short list of a case."""
    tensors = workspace.read_tensors(workspace.lists_of(case, member.fold, round_))
    top, sample = (
        Listed(tensors[f"{name}.places"], tensors[f"{name}.rows"])
        for name in (_list_name(member, round_), _SAMPLE)
    )
    return ShortList.of(top, sample, int(tensors["size"]))


def _list_name(member: MemberId, round_: int) -> str:
    """In the first round no network is trained yet, so a split's candidates share their lists."""
    return str(member) if round_ else f"split{member.split}"
