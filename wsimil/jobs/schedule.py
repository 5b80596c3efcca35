"""The jobs of training, phase by phase. Each phase lists only the jobs whose files are missing.

A fold is prepared. Then, in each round, its tiles are chosen and its networks train on them for
some epochs. Last, the networks are saved. Training on whole bags has one round, with every tile.
"""

import logging
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from wsimil.files.ownership import remove
from wsimil.jobs.fitting import (
    FitNetwork,
    FitRidge,
    PrepareFold,
    SampleTiles,
    SaveNetworks,
    TrainingJob,
    read_history,
)
from wsimil.store.moments import Moments
from wsimil.training.cases import batches
from wsimil.training.cross_validation import CrossValidation
from wsimil.training.sampling import sample_size
from wsimil.training.workspace import MemberId

log = logging.getLogger(__name__)

_FITTING_SHARE = 0.7
"""Of a round's time, roughly."""


@dataclass(frozen=True)
class Phase:
    """Jobs that can run at the same time, by a name for the log."""

    jobs: Mapping[str, TrainingJob]
    share: float
    """Of the progress bar. The shares of all phases add up to 1."""


class Schedule:
    """A phase depends on the files of the phases before, so run each before asking for the next."""

    def __init__(self, work: CrossValidation, moments: Mapping[str, Moments]) -> None:
        self._work, self._workspace, self._folds = work, work.workspace, work.plan.folds
        self._moments = work.case_moments(moments)
        self._batches = batches(dict(enumerate(work.sizes)))
        wanted = [m for fold in range(len(self._folds)) for m in work.members(fold, work.recipes)]
        self._missing = [member for member in wanted if not work.is_saved(member)]
        self._kept = len(wanted) - len(self._missing)

    def phases(self) -> Iterator[Phase]:
        """Yield the phases, until every network is saved."""
        work, workspace = self._work, self._workspace
        if self._kept:
            left = len(self._missing)
            log.info("Networks kept from an earlier run: %d. Left to train: %d.", self._kept, left)
        elif workspace.folder.exists():
            log.info("Training goes on from an earlier run.")
        active = [member for member in self._missing if member.recipe in work.networks]
        yield Phase(self._ridge() | self._prepare(active), 0.1)
        rounds = max((len(each.last_epochs()) for each in work.networks.values()), default=1)
        last_rounds: dict[MemberId, int] = {}
        for round_ in range(rounds):
            due = [member for member in active if not workspace.history(member, round_).exists()]
            sampling = self._sample(active, round_) if due else {}
            yield Phase(sampling, 0.8 * (1 - _FITTING_SHARE) / rounds)
            yield Phase(self._fit(due, round_), 0.8 * _FITTING_SHARE / rounds)
            remove(workspace.samples_folder(round_))
            last_rounds |= dict.fromkeys(active, round_)
            active = [m for m in active if not read_history(workspace, m, round_).stopped]
        yield Phase(self._save(last_rounds), 0.1)

    def _shared(self, cases: Iterable[int]) -> dict[str, Any]:
        return {
            "cases": self._work.cases(cases),
            "recipes": self._work.recipes,
            "objective": self._work.plan.target,
            "workspace": self._workspace,
            "seed": self._work.splitting.seed,
        }

    def _ridge(self) -> dict[str, TrainingJob]:
        work = self._work
        due = {(m.fold, m.recipe) for m in self._missing if m.recipe not in work.networks}
        return {
            f"fold {fold.name}, {name}": FitRidge(
                **self._shared(fold.seen),
                name=name,
                means=np.array([self._moments[case].mean for case in fold.seen]),
                shifts=work.colour_shifts(fold.seen),
                splits=fold.members,
                files=[work.out / work.member_file(m) for m in work.members(number, [name])],
            )
            for number, name in sorted(due)
            for fold in [self._folds[number]]
        }

    def _prepare(self, members: list[MemberId]) -> dict[str, TrainingJob]:
        due = {m.fold for m in members if not self._workspace.start(m.fold).exists()}
        return {
            f"fold {fold.name}, preparing": PrepareFold(
                **self._shared(fold.seen),
                fold=number,
                moments=Moments.pooled([self._moments[case] for case in fold.seen]),
                means=np.array([self._moments[case].mean for case in fold.seen], np.float32),
                shifts=self._work.colour_shifts(fold.seen),
                undoes_colour=self._work.undoes_colour(fold, self._moments),
                splits=fold.members,
            )
            for number, fold in enumerate(self._folds)
            if number in due
        }

    def _sample(self, members: list[MemberId], round_: int) -> dict[str, TrainingJob]:
        if not (sampling := self._work.recipes[members[0].recipe].sampling):
            return {}
        seen = {fold: set(self._folds[fold].seen) for fold in {member.fold for member in members}}
        jobs: dict[str, TrainingJob] = {}
        for batch in self._batches:
            cases_of = {
                fold: cases.intersection(batch)
                for fold, cases in seen.items()
                if cases.intersection(batch)
                and not self._workspace.samples(round_, fold, batch[0]).exists()
            }
            if cases_of:
                jobs[f"choosing tiles from {self._work.plan.cases[batch[0]].id} on"] = SampleTiles(
                    **self._shared(batch),
                    members=members,
                    cases_of=cases_of,
                    sampled={fold: sample_size(sampling, len(seen[fold])) for fold in cases_of},
                    round=round_,
                )
        return jobs

    def _fit(self, members: list[MemberId], round_: int) -> dict[str, TrainingJob]:
        jobs: dict[str, TrainingJob] = {}
        for member in members:
            train, val = self._folds[member.fold].members[member.split]
            own = {*train, *val}
            jobs[f"{self._name(member)}, {member.recipe}"] = FitNetwork(
                **self._shared([*train, *val]),
                member=member,
                training_cases=len(train),
                round=round_,
                sample_files=[
                    self._workspace.samples(round_, member.fold, batch[0])
                    for batch in self._batches
                    if own.intersection(batch)
                ],
                memory=self._work.memory[member.recipe],
            )
        return jobs

    def _save(self, last_rounds: Mapping[MemberId, int]) -> dict[str, TrainingJob]:
        by_split = defaultdict(list)
        for member in last_rounds:
            by_split[member.fold, member.split].append(member)
        return {
            f"{self._name(members[0])}, validating": SaveNetworks(
                **self._shared(self._folds[fold].members[split][1]),
                last_rounds={member: last_rounds[member] for member in members},
                files={m: self._work.out / self._work.member_file(m) for m in members},
            )
            for (fold, split), members in by_split.items()
        }

    def _name(self, member: MemberId) -> str:
        return f"fold {self._folds[member.fold].name}, inner split {member.split}"
