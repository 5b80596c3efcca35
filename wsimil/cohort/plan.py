"""From a label table and the slides that exist to classes, cases and folds."""

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from wsimil.cohort.cohort import Case, Cohort, load_cohort, make_cases, order_classes
from wsimil.cohort.splits import Fold, make_folds
from wsimil.errors import InputError
from wsimil.settings import Labelling, Settings, Splitting


@dataclass(frozen=True)
class Plan:
    """A cohort's classes, cases and folds."""

    cohort: Cohort
    classes: list[str]
    cases: list[Case]
    folds: list[Fold]

    def describe(self) -> list[str]:
        """Say how many bags each class has, and, if patients are known, that none leaks."""
        counts = Counter(case.label for case in self.cases)
        said = ", ".join(f"{counts[index]} {name}" for index, name in enumerate(self.classes))
        positive = f" The positive class is {self.classes[1]}." if len(self.classes) == 2 else ""
        bags = f"{len(self.cases)} labelled bags: {said}.{positive}"
        if not self.cohort.has_patients:
            return [bags]
        return [
            bags,
            f"Leakage check: none of the {len({case.patient for case in self.cases})} patients is "
            f"on two sides of any of the {len(self.folds)} folds. A patient who is tested in one "
            "fold trains in the others, which is no leak.",
        ]


def plan(
    labels: Path, slide_ids: Collection[str], chosen: Settings, lost: Collection[str] = ()
) -> Plan:
    """Match labels to slides and split them, leaving the `lost` out; or refuse, saying why."""
    cohort = load_cohort(labels, slide_ids, chosen[Labelling], chosen[Splitting].fold_column)
    return split(cohort, chosen[Splitting], lost)


def split(cohort: Cohort, splitting: Splitting, lost: Collection[str]) -> Plan:
    """Split a cohort, leaving the `lost` slides out."""
    classes = order_classes(cohort, splitting.positive)
    usable = {slide: entry for slide, entry in cohort.labelled.items() if slide not in lost}
    if not usable:
        raise InputError("No labelled slide can be used. `wsimil status` or `check` says why.")
    cases = make_cases(usable, classes, splitting.bag)
    return Plan(cohort, classes, cases, make_folds(cases, classes, splitting))
