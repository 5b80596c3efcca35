"""Read CLAM's split files, and match their ids, of slides or of patients, to cases."""

import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

from wsimil.base.errors import InputError, some
from wsimil.cohort.cohort import Case
from wsimil.cohort.labels import PARTS
from wsimil.cohort.matching import Matcher, whole_number
from wsimil.cohort.spelling import id_in, id_key
from wsimil.tables import read_table

PART_NAMES = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}
Parts = dict[str, list[int]]
"""Indices of cases under train, val and test."""

VAL_AS_TEST = (
    "there is no test part, so val was taken as test. Validation cases are set aside from train."
)
_TRUE = {"true", "yes", "1", "wahr", "vrai"}
_FALSE = {"false", "no", "0", "falsch", "faux"}
_MOST_NAMED = 40
_NO_SLIDE = "ids that match no slide", "Correct the ids, or add the slides."
_SEVERAL = "ids that match several slides", "Give each slide's full id."
_UNUSABLE = "slides that have no label or cannot be used", "`wsimil check` says why."
_UNLISTED = "labelled slides that a split does not list", "Add them, if they should be used."


@dataclass(frozen=True, kw_only=True)
class GivenSplits:
    """One fold for each split file, and what had to be left out."""

    folds: dict[str, Parts]
    warnings: list[str]


def match_splits(
    places: Sequence[Path], cases: Sequence[Case], slide_ids: Collection[str] = ()
) -> GivenSplits:
    """Read split files, or folders of them. `slide_ids` includes slides that are in no case."""
    case_of = {slide: index for index, case in enumerate(cases) for slide in case.slides}
    matcher = Matcher({*slide_ids, *case_of})
    of_patient = defaultdict(list)
    for index, case in enumerate(cases):
        of_patient[id_key(case.patient)].append(index)
    folds, untested = {}, []
    left_out: dict[tuple[str, str], dict[str, list[Path]]] = defaultdict(lambda: defaultdict(list))
    for number, file in enumerate(_files(places)):
        parts: dict[str, set[int]] = {part: set() for part in PARTS}
        listed_ids = read_split(file)
        if not any(map(id_in, listed_ids["test"])):
            listed_ids |= {"test": listed_ids["val"], "val": []}
            untested.append(file.name)
        for part, ids in listed_ids.items():
            for typed in ids:
                slides = matcher.candidates(typed)
                if not slides and id_key(typed) in of_patient:
                    parts[part].update(of_patient[id_key(typed)])
                elif len(slides) > 1:
                    left_out[_SEVERAL][f"{typed} ({' or '.join(slides)})"].append(file)
                elif slides and slides[0] in case_of:
                    parts[part].add(case_of[slides[0]])
                elif slides:
                    left_out[_UNUSABLE][typed].append(file)
                elif id_in(typed):  # R pads the shorter columns with NA
                    left_out[_NO_SLIDE][typed].append(file)
        listed = set().union(*parts.values())
        for slide, index in case_of.items():
            if index not in listed:
                left_out[_UNLISTED][slide].append(file)
        folds[str(number)] = {part: sorted(indices) for part, indices in parts.items()}
    warnings = [f"{some(untested, 3)}: {VAL_AS_TEST}"] if untested else []
    for (what, remedy), files_of in left_out.items():
        files = dict.fromkeys(file.name for files in files_of.values() for file in files)
        warnings.append(
            f"{some(files, 3)}: {what} are left out ({len(files_of):,}): "
            f"{some(files_of, _MOST_NAMED)}. {remedy}"
        )
    return GivenSplits(folds=folds, warnings=warnings)


def _files(places: Sequence[Path]) -> list[Path]:
    files = []
    for place in places:
        inside = [f for f in place.glob("*") if re.fullmatch(r"(splits_|fold)\d+\.csv", f.name)]
        if place.is_dir() and not inside:
            raise InputError(f"{place} holds no splits_<k>.csv. Give the split files themselves.")
        files += sorted(inside, key=lambda file: (len(file.name), file.name)) or [place]
    return files


def read_split(path: Path) -> dict[str, list[str]]:
    """Return the ids under train, val and test in a CLAM split file, plain or boolean."""
    table = read_table(path, PART_NAMES)
    found = {
        part: table.column("--splits", None, [n for n, to in PART_NAMES.items() if to == part])
        for part in PARTS
    }
    if found["train"] is None or (found["test"] is None and found["val"] is None):
        raise InputError(
            f"{path} is not a split file: it needs the column train, and val, test or both. "
            "If one column names each slide's part, put it in the label table: see --fold-column."
        )
    columns = {part: table.cells(column) for part, column in found.items()}
    marks = {cell: whole_number(cell.casefold()) for c in columns.values() for cell in c.values()}
    if not set(marks.values()) <= {*_TRUE, *_FALSE, ""}:
        return {part: list(filter(None, column.values())) for part, column in columns.items()}
    named = table.column("--splits", None, ("slide_id", "slide", "filename"))
    others = (index for index in range(len(table.header)) if index not in found.values())
    ids = table.cells(next(others, None) if named is None else named)
    return {
        part: [ids[row] for row, cell in column.items() if marks[cell] in _TRUE]
        for part, column in columns.items()
    }
