"""Folds that never have a patient on two sides."""

import math
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations
from pathlib import Path

import numpy as np

from wsimil.cohort.cohort import Case
from wsimil.cohort.labels import PARTS
from wsimil.cohort.matching import Matcher, folded, whole_number
from wsimil.errors import InputError, some, suggestion
from wsimil.settings import Splitting
from wsimil.tables import read_table

_PART_NAMES = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}
_RARE_NAMED = 5
_Parts = dict[str, list[int]]


@dataclass(frozen=True)
class Fold:
    """Indices of cases. Each member fits on one part of the rest, and stops on another."""

    name: str
    test: list[int]
    members: list[tuple[list[int], list[int]]]

    @property
    def seen(self) -> list[int]:
        return sorted({index for member in self.members for part in member for index in part})


def deal(labels: Sequence[int], groups: Sequence[str], folds: int, seed: int) -> list[int]:
    """Return each case's fold. Groups stay whole, and every class is spread evenly."""
    names, group_of = np.unique(groups, return_inverse=True)
    counts = np.zeros((len(names), max(labels) + 1))
    np.add.at(counts, (group_of, np.asarray(labels)), 1)
    shares = counts / counts.sum(0).clip(min=1)
    shuffled = np.random.default_rng(seed).permutation(len(names))
    held, fold_of = np.zeros((folds, counts.shape[1])), np.zeros(len(names), int)
    for group in shuffled[np.argsort(-shares[shuffled].max(1), kind="stable")]:
        crowding = (held @ shares[group]).round(12)
        fold_of[group] = np.lexsort((held.sum(1), crowding))[0]
        held[fold_of[group]] += shares[group]
    return [int(fold) for fold in fold_of[group_of]]


def make_folds(cases: Sequence[Case], classes: Sequence[str], splitting: Splitting) -> list[Fold]:
    """Return the given folds, checked, or stratified ones. Too few cases are refused."""
    if splitting.splits and splitting.fold_column:
        raise InputError("--splits and --fold-column both give the folds. Use one of them.")
    if splitting.group_by == "site" and (lost := [case.id for case in cases if not case.site]):
        raise InputError(f"--group-by site needs a site for {some(lost)}. See --site-column.")
    if splitting.splits:
        outer = _from_files(splitting.splits, cases)
    elif splitting.fold_column:
        outer = _from_column(cases, splitting.fold_column)
    else:
        outer = _dealt(cases, classes, splitting)
    for name, parts in outer.items():
        _refuse_leaks(name, parts, cases, splitting.group_by)
    return [_with_members(name, parts, cases, classes, splitting) for name, parts in outer.items()]


def _rotate(folds: Sequence[str]) -> dict[str, _Parts]:
    return {
        name: {
            "train": [index for index, fold in enumerate(folds) if fold != name],
            "val": [],
            "test": [index for index, fold in enumerate(folds) if fold == name],
        }
        for name in sorted(set(folds), key=lambda name: (len(name), name))
    }


def _patients(cases: Sequence[Case], among: Sequence[int], classes: int) -> list[int]:
    return [len({cases[i].patient for i in among if cases[i].label == c}) for c in range(classes)]


def _dealt(
    cases: Sequence[Case], classes: Sequence[str], splitting: Splitting
) -> dict[str, _Parts]:
    folds, counts = splitting.folds, _patients(cases, range(len(cases)), len(classes))
    if rare := [c for c, n in enumerate(counts) if n < folds or n - math.ceil(n / folds) < 2]:
        common = [name for c, name in enumerate(classes) if c not in rare]
        said = (
            f"Class '{classes[c]}' has {counts[c]} patient{'s' * (counts[c] != 1)} "
            f"({some((case.id for case in cases if case.label == c), 3) or 'none can be used'}), "
            f"too few for {folds} folds.{suggestion(classes[c], common)}"
            for c in rare[:_RARE_NAMED]
        )
        fewer = f"Use --folds {min(*counts, 5)}, add" if min(counts) >= 3 else "Add"
        raise InputError(
            f"{' '.join(said)} A class needs at least 3: to test, to train and to validate on. "
            f"{fewer} patients, mend the labels, or choose classes with --classes."
        )
    groups = [case.site if splitting.group_by == "site" else case.patient for case in cases]
    if (sites := len(set(groups))) < folds:
        remedy = f"Use --folds {sites}" if sites > 1 else "Group by patient"
        raise InputError(f"There are {sites} sites, too few for {folds} folds. {remedy}.")
    dealt = deal([case.label for case in cases], groups, folds, splitting.seed)
    return _rotate([str(fold) for fold in dealt])


def _from_column(cases: Sequence[Case], column: str) -> dict[str, _Parts]:
    values = [whole_number(folded(case.fold)) for case in cases]
    if empty := [case.id for case, value in zip(cases, values, strict=True) if not value]:
        raise InputError(
            f"Column '{column}' is empty for {some(empty)}. Fill it, or drop the rows."
        )
    if not set(values) & _PART_NAMES.keys():
        return _rotate(values)
    if odd := set(values) - _PART_NAMES.keys():
        raise InputError(f"Column '{column}' mixes train, val and test with {some(sorted(odd))}.")
    return {"0": {p: [i for i, v in enumerate(values) if _PART_NAMES[v] == p] for p in PARTS}}


def _from_files(places: Sequence[Path], cases: Sequence[Case]) -> dict[str, _Parts]:
    files = []
    for place in places:
        inside = [f for f in place.glob("*") if re.fullmatch(r"(splits_|fold)\d+\.csv", f.name)]
        if place.is_dir() and not inside:
            raise InputError(f"{place} holds no splits_<k>.csv. Give the split files themselves.")
        files += sorted(inside, key=lambda file: (len(file.name), file.name)) or [place]
    case_of = {slide: index for index, case in enumerate(cases) for slide in case.slides}
    matcher, outer = Matcher(case_of), {}
    for number, file in enumerate(files):
        found = {p: [matcher.candidates(i) for i in ids] for p, ids in read_split(file).items()}
        outer[str(number)] = {
            part: sorted({case_of[slides[0]] for slides in matches if len(slides) == 1})
            for part, matches in found.items()
        }
    return outer


def read_split(path: Path) -> dict[str, list[str]]:
    """Return the ids under train, val and test in a CLAM split file, plain or boolean."""
    table = read_table(path, _PART_NAMES)
    names = {part: [name for name, to in _PART_NAMES.items() if to == part] for part in PARTS}
    columns = {part: table.cells(table.column("--splits", None, names[part])) for part in PARTS}
    cells = {cell.casefold() for column in columns.values() for cell in column.values()} - {""}
    if not cells:
        raise InputError(f"{path} is not a split file: it needs the columns train, val and test.")
    if cells <= {"true", "false"}:
        return {
            part: [table.rows[row][0] for row, cell in column.items() if cell.casefold() == "true"]
            for part, column in columns.items()
        }
    return {part: list(filter(None, column.values())) for part, column in columns.items()}


def _refuse_leaks(name: str, parts: _Parts, cases: Sequence[Case], group_by: str) -> None:
    for one, other in combinations(PARTS, 2):
        by_site = group_by == "site" and other == "test"
        for unit in ("patient", "site") if by_site else ("patient",):
            sides = [{getattr(cases[i], unit) for i in parts[part]} for part in (one, other)]
            if both := sides[0] & sides[1]:
                raise InputError(
                    f"Fold {name} has {len(both)} {unit}s in both {one} and {other}: "
                    f"{some(sorted(both))}. That would flatter the result. Keep each on one side."
                )


def _with_members(
    name: str, parts: _Parts, cases: Sequence[Case], classes: Sequence[str], splitting: Splitting
) -> Fold:
    train, val, test = (parts[part] for part in PARTS)
    if not test:
        raise InputError(f"Fold {name} has no labelled slide to test on. Check the split's ids.")
    needs = [(train, 1, "training"), (val, 1, "validation")] if val else [(train, 2, "training")]
    for among, least, part in needs:
        counts = _patients(cases, among, len(classes))
        if min(counts) < least:
            raise InputError(
                f"Fold {name} leaves {min(counts)} patients of class "
                f"'{classes[counts.index(min(counts))]}' for {part}, and needs {least}. Use other "
                "folds, add patients or sites, or leave the class out with --classes."
            )
    if val:
        return Fold(name, test, [(train, val)] * splitting.inner_folds)
    count = min(splitting.inner_folds, *_patients(cases, train, len(classes)))
    labels, patients = [cases[i].label for i in train], [cases[i].patient for i in train]
    inner = defaultdict(list)
    for index, fold in zip(train, deal(labels, patients, count, splitting.seed + 1), strict=True):
        inner[fold].append(index)
    members = [(sorted(set(train) - set(inner[fold])), inner[fold]) for fold in sorted(inner)]
    return Fold(name, test, members)
