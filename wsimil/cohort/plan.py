"""From a label table and the slides that exist to a target, cases and folds."""

import logging
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from wsimil.cohort.cohort import Case, Cohort, labels_of, load_cohort, make_cases, order_classes
from wsimil.cohort.labels import LabelRequest
from wsimil.cohort.leakage import refuse_leaks
from wsimil.cohort.numbers import is_number
from wsimil.cohort.positive_class import order_pair
from wsimil.cohort.spelling import lookalikes
from wsimil.cohort.split_files import match_splits
from wsimil.cohort.splits import Fold, make_folds
from wsimil.errors import InputError, counted
from wsimil.settings import Settings, Splitting
from wsimil.targets.kinds import target_for
from wsimil.targets.scored import Labels
from wsimil.targets.target import Target
from wsimil.warning import WarningKind, WarningRecord, warning

log = logging.getLogger(__name__)

_MOST_NUMBERED_CLASSES = 10


@dataclass(frozen=True, kw_only=True)
class Plan:
    """A cohort's target, cases and folds. One whose folds leak cannot be made."""

    cohort: Cohort
    target: Target
    cases: list[Case]
    folds: list[Fold]
    splitting: Splitting
    warnings: list[WarningRecord]
    """About the labels and the folds, for the top of the report."""

    def __post_init__(self) -> None:
        self._check_leakage()

    @cached_property
    def labels(self) -> Labels:
        return labels_of(self.cases)

    def describe(self) -> list[str]:
        """Describe the labels and, if patients are known, that none leaks."""
        bags = f"{len(self.cases)} labelled bags: {self.target.describe(self.labels)}"
        unknown = set(self.cohort.without_patient)
        known = {case.patient for case in self.cases if case.slides[0] not in unknown}
        if not known:
            return [bags]
        members = self._check_leakage()
        leakage = (
            f"Leakage check: none of the {len(known)} patients is on two sides of any of the "
            f"{len(self.folds)} folds (training, validation and test cases of {members} members "
            "compared). A patient who is tested in one fold trains in the others, which is no leak."
        )
        if self.splitting.group_by == "site":
            leakage += " No test site is used for training or validation in its fold."
        if unchecked := sum(case.slides[0] in unknown for case in self.cases):
            leakage += f" {unchecked} slides have no patient id, and could not be checked."
        return [bags, leakage]

    def log_summary(self) -> None:
        """Log what `describe` says."""
        for line in self.describe():
            log.info("%s", line)

    def _check_leakage(self) -> int:
        """Refuse a leak in any member of any fold, and return the number of members checked."""
        for fold in self.folds:
            for train, val in fold.members:
                parts = {"train": train, "val": val, "test": fold.test}
                refuse_leaks(fold.name, parts, self.cases, self.splitting.group_by)
        return sum(len(fold.members) for fold in self.folds)


def plan(
    labels: Path, slide_ids: Collection[str], chosen: Settings, lost: Collection[str] = ()
) -> Plan:
    """Match labels to slides and split them, leaving the `lost` out; or refuse, saying why."""
    cohort = load_cohort(labels, slide_ids, LabelRequest.for_training(chosen))
    return split(cohort, chosen[Splitting], lost)


def split(cohort: Cohort, splitting: Splitting, lost: Collection[str]) -> Plan:
    """Split a cohort, leaving the `lost` slides out."""
    task, lost = cohort.request.task, set(lost)
    if task != "classes" and splitting.positive:
        raise InputError(f"--positive is for classes, and the task is {task}. Leave it out.")
    if task == "survival" and "bag" not in splitting.given():
        splitting = splitting.model_copy(update={"bag": "patient"})
    classes = order_classes(cohort, splitting.positive) if task == "classes" else []
    target = target_for(task, classes)
    usable = {slide: entry for slide, entry in cohort.labelled.items() if slide not in lost}
    if not usable:
        raise InputError("No labelled slide can be used. `wsimil status` or `check` says why.")
    cases = make_cases(usable, target, splitting)
    given = match_splits(splitting.splits, cases, cohort.slide_ids)
    warnings = [*_number_warnings(classes), *given.warnings, *_lookalike_warnings(cases, splitting)]
    try:
        folds = make_folds(cases, target, splitting, given)
    except InputError as error:  # ids that were left out are often the cause
        raise InputError(" ".join([str(error), *warnings])) from None
    if len(classes) == 2 and not splitting.positive and not order_pair(classes)[1]:
        warnings.insert(
            0,
            f"The names '{classes[0]}' and '{classes[1]}' do not say which class is positive. "
            f"'{classes[1]}' was taken: sensitivity, specificity and the heatmaps refer to it. "
            "Choose the positive class with --positive.",
        )
    return Plan(
        cohort=cohort,
        target=target,
        cases=cases,
        folds=folds,
        splitting=splitting,
        warnings=[*(warning(WarningKind.LABELS, text) for text in warnings), *cohort.warnings],
    )


def _number_warnings(classes: Sequence[str]) -> list[str]:
    if (numbers := sum(map(is_number, classes))) <= _MOST_NUMBERED_CLASSES:
        return []
    return [
        f"The labels are {numbers} different numbers, and each is taken as a class. "
        "To predict the number itself, use --task regression."
    ]


def _lookalike_warnings(cases: Sequence[Case], splitting: Splitting) -> list[str]:
    names = {
        "Sites": [case.site for case in cases if splitting.group_by == "site"],
        "Folds": [case.fold for case in cases if splitting.fold_column],
    }
    return [
        f"{counted(f'{what} that look alike, and count as different ones', similar)} "
        "If they are the same, spell them one way."
        for what, spellings in names.items()
        if (similar := lookalikes(spellings))
    ]
