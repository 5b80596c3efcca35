"""The phases of training, in order. Each lists only the tasks whose files are missing.

The linear members come first. A fold of small bags then has one phase, in which each inner split
trains on whole bags. A fold of large bags is prepared, goes through rounds of a scan and some
epochs on short lists, and is finished.
"""

import logging
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping

import numpy as np

from wsimil.errors import some
from wsimil.ownership import remove
from wsimil.store.moments import Moments
from wsimil.training.blending import by_case, far_behind
from wsimil.training.cross_validation import CrossValidation
from wsimil.training.fit import History
from wsimil.training.fold_start import PrepareFold
from wsimil.training.inner_split import InnerSplit
from wsimil.training.ridge_members import FitRidge
from wsimil.training.rounds import FinishSplit, Trained, TrainRound, read_history
from wsimil.training.scanning import ScanCases
from wsimil.training.sizes import last_epochs, sampled_tiles
from wsimil.training.tasks import Phase, batches, seed_of
from wsimil.training.workspace import MemberId

log = logging.getLogger(__name__)


class Schedule:
    """A phase depends on the files of the phases before, so run each before asking for the next."""

    def __init__(self, work: CrossValidation, moments: Mapping[str, Moments]) -> None:
        self._work, self._workspace = work, work.workspace
        self._moments, self._folds = work.case_moments(moments), work.plan.folds
        self._rounds = len(last_epochs(work.fitting.epochs))
        self._contenders = [
            [name for name in work.contenders(fold) if name in work.networks]
            for fold in range(len(self._folds))
        ]
        wanted = [m for f, names in enumerate(self._contenders) for m in work.members(f, names)]
        self._missing = [member for member in wanted if not work.is_saved(member)]
        self._kept = len(wanted) - len(self._missing)
        folds = {member.fold for member in self._missing}
        self._listed = sorted(fold for fold in folds if work.costs[fold].short_lists)
        self._active = [m for f in self._listed for m in work.members(f, self._contenders[f])]
        """The members that train on short lists, and have not stopped or been dropped."""
        self._last_round: dict[MemberId, int] = {}

    def phases(self) -> Iterator[Phase]:
        """Yield the phases, until every member that a fold needs is saved."""
        if self._kept:
            left = len(self._missing)
            log.info("Members kept from an earlier run: %d. Left to train: %d.", self._kept, left)
        elif self._workspace.folder.exists():
            log.info("Training goes on from an earlier run.")
        yield self._ridge()
        yield self._whole_bags()
        yield self._prepare()
        for round_ in range(self._rounds):
            members = [m for m in self._active if not self._workspace.history(m, round_).exists()]
            training = self._train(members, round_)
            yield self._scan(members, round_, training.seconds + training.seconds_after)
            yield training
            remove(self._workspace.lists(round_))
            self._end_round(round_)
        yield self._finish()

    def _ridge(self) -> Phase:
        """It takes no time to speak of, so it does not move the progress bar."""
        work, tasks = self._work, {}
        for number, fold in enumerate(self._folds):
            members = work.members(number, work.candidates.keys() - work.networks.keys())
            if not all(map(work.is_saved, members)):
                tasks[f"fold {fold.name}, linear"] = FitRidge(
                    target=work.plan.target,
                    cases=fold.seen,
                    means=np.array([self._moments[case].mean for case in fold.seen]),
                    labels=work.plan.labels[fold.seen],
                    splits=fold.members,
                    shifts=work.colour_shifts(fold.seen),
                    files=[work.out / work.member_file(member) for member in members],
                )
        return Phase(tasks=tasks, seconds=0, seconds_after=1)

    def _whole_bags(self) -> Phase:
        work, tasks, seconds = self._work, {}, 0.0
        whole = [member for member in self._missing if member.fold not in self._listed]
        for (fold, split), members in _by_split(whole).items():
            train, val = self._folds[fold].members[split]
            tasks[self._name(members[0])] = InnerSplit(
                train=work.cases(train),
                val=work.cases(val),
                target=work.plan.target,
                moments=Moments.pooled([self._moments[index] for index in train]),
                shifts=work.colour_shifts(train),
                files={
                    work.out / work.member_file(m): work.candidates[m.candidate] for m in members
                },
                fitting=work.fitting,
                cost=work.costs[fold],
                seed=seed_of(work.splitting.seed, fold, split),
            )
            seconds += work.costs[fold].whole_training(len(members))
        after = sum(work.costs[fold].preparing() for fold in self._listed) + self._seconds_from(0)
        return Phase(tasks=tasks, seconds=seconds, seconds_after=after)

    def _prepare(self) -> Phase:
        work, tasks, seconds = self._work, {}, 0.0
        for fold in (f for f in self._listed if not self._workspace.fold_start(f).exists()):
            seen = self._folds[fold].seen
            tasks[f"fold {self._folds[fold].name}, preparing"] = PrepareFold(
                fold=fold,
                seen=work.cases(seen),
                sizes={case: work.sizes[case] for case in seen},
                moments=Moments.pooled([self._moments[case] for case in seen]),
                means=np.array([self._moments[case].mean for case in seen], np.float32),
                shifts=work.colour_shifts(seen),
                training=[train for train, _ in self._folds[fold].members],
                workspace=self._workspace,
                seed=seed_of(work.splitting.seed, fold),
            )
            seconds += work.costs[fold].preparing()
        return Phase(tasks=tasks, seconds=seconds, seconds_after=self._seconds_from(0))

    def _scan(self, members: list[MemberId], round_: int, after: float) -> Phase:
        work, seconds = self._work, 0.0
        folds_of: dict[int, list[int]] = defaultdict(list)
        sampled = {}
        for fold, count in Counter(member.fold for member in members).items():
            seen = self._folds[fold].seen
            missing = [c for c in seen if not self._workspace.lists_of(c, fold, round_).exists()]
            for case in missing:
                folds_of[case].append(fold)
            sampled[fold] = sampled_tiles(len(seen))
            seconds += work.costs[fold].scanning(count, round_) * len(missing) / len(seen)
        tasks = {
            f"listing tiles from {work.plan.cases[cases[0]].id} on": ScanCases(
                cases=work.cases(cases),
                folds_of={case: folds_of[case] for case in cases},
                members=members,
                candidates=work.candidates,
                outputs=len(work.plan.target.outputs),
                sampled=sampled,
                round=round_,
                workspace=self._workspace,
                seed=work.splitting.seed,
            )
            for cases in batches({case: work.sizes[case] for case in sorted(folds_of)})
        }
        return Phase(tasks=tasks, seconds=seconds, seconds_after=after)

    def _train(self, members: list[MemberId], round_: int) -> Phase:
        work, tasks = self._work, {}
        for member in members:
            train, val = self._folds[member.fold].members[member.split]
            tasks[f"{self._name(member)}, {member.candidate}"] = TrainRound(
                member=member,
                candidate=work.candidates[member.candidate],
                target=work.plan.target,
                train={case: work.plan.cases[case].label for case in train},
                val={case: work.plan.cases[case].label for case in val},
                fitting=work.fitting,
                round=round_,
                workspace=self._workspace,
                seed=seed_of(work.splitting.seed, member.fold, member.split, round_),
            )
        seconds = sum(work.costs[member.fold].list_training(1, round_) for member in members)
        after = self._seconds_from(round_ + 1)
        return Phase(tasks=tasks, seconds=seconds, seconds_after=after)

    def _end_round(self, round_: int) -> None:
        """Note which members have stopped and, after the first round, drop the losers."""
        histories = {m: read_history(self._workspace, m, round_) for m in self._active}
        if round_ == 0:
            for fold in self._listed:
                self._drop_losers(fold, histories)
        self._last_round |= dict.fromkeys(self._active, round_)
        self._active = [
            member
            for member, history in histories.items()
            if not history.stopped and member.candidate in self._contenders[member.fold]
        ]

    def _drop_losers(self, fold: int, histories: Mapping[MemberId, History]) -> None:
        cases, labels = self._work.validation(fold)
        splits, outputs = self._folds[fold].members, {}
        for name in self._contenders[fold]:
            of_members = (
                dict(zip(splits[member.split][1], histories[member].outputs, strict=True))
                for member in self._work.members(fold, [name])
            )
            outputs[name] = by_case(of_members, cases)
        if losers := far_behind(self._work.plan.target, outputs, labels):
            log.info("Fold %s drops %s, as far behind.", self._folds[fold].name, some(losers))
            self._contenders[fold] = [name for name in outputs if name not in losers]

    def _finish(self) -> Phase:
        work, tasks, seconds = self._work, {}, 0.0
        unsaved = [
            member
            for member in self._missing
            if member.fold in self._listed and member.candidate in self._contenders[member.fold]
        ]
        for (fold, split), members in _by_split(unsaved).items():
            trained = [
                Trained(
                    member=member,
                    candidate=work.candidates[member.candidate],
                    last_round=self._last_round[member],
                    file=work.out / work.member_file(member),
                )
                for member in members
            ]
            tasks[f"{self._name(members[0])}, validating"] = FinishSplit(
                trained=trained,
                val=work.cases(self._folds[fold].members[split][1]),
                outputs=len(work.plan.target.outputs),
                dropped=[name for name in work.networks if name not in self._contenders[fold]],
                workspace=self._workspace,
            )
            seconds += work.costs[fold].validating(len(members))
        return Phase(tasks=tasks, seconds=seconds, seconds_after=self._testing_seconds())

    def _seconds_from(self, first: int) -> float:
        """Estimate the rounds from the `first` on, and all that follows them."""
        seconds = self._testing_seconds()
        for fold in self._listed:
            cost, active = self._work.costs[fold], sum(m.fold == fold for m in self._active)
            for round_ in range(first, self._rounds if active else 0):
                count = active * (self._surviving_share(fold) if round_ else 1)
                seconds += cost.scanning(count, round_) + cost.list_training(count, round_)
            seconds += cost.validating(self._expected_members(fold))
        return seconds

    def _testing_seconds(self) -> float:
        costs = enumerate(self._work.costs)
        return sum(cost.testing(self._expected_members(fold)) for fold, cost in costs)

    def _expected_members(self, fold: int) -> float:
        return len(self._work.members(fold, self._contenders[fold])) * self._surviving_share(fold)

    def _surviving_share(self, fold: int) -> float:
        """Until the first round has ended, expect half of the other candidates to be dropped."""
        return 1 if self._last_round else (1 + 1 / max(1, len(self._contenders[fold]))) / 2

    def _name(self, member: MemberId) -> str:
        return f"fold {self._folds[member.fold].name}, member {member.split}"


def _by_split(members: list[MemberId]) -> dict[tuple[int, int], list[MemberId]]:
    groups = defaultdict(list)
    for member in members:
        groups[member.fold, member.split].append(member)
    return groups
