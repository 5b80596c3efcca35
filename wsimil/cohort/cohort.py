"""Join a label table to the slides that exist."""

import logging
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from wsimil.cohort.labels import Entry, read_labels
from wsimil.cohort.matching import Matcher, folded
from wsimil.errors import InputError, counted, some, suggestion
from wsimil.settings import Labelling

log = logging.getLogger(__name__)

_NEGATIVE = re.compile(
    r"^(0|-|n|no|false|wt|mss|low|control|healthy|absent)$"
    r"|^(neg|normal|benign|no[n_ -]|wild|nodriver)"
)
_POSITIVE = re.compile(r"^(1|\+|y|yes|true|high)$|^(pos|tumou?r|malig|cancer|metast|mut|msi)")
_NO_PATIENTS = (
    "No patient ids were found, so each slide counts as a patient, and a leak cannot be ruled out. "
    "If slides share a patient, the result is too good: name their column with --patient-column."
)


@dataclass(frozen=True)
class Cohort:
    """The slides that a table knows, by slide id. An entry's label is empty if it has none."""

    entries: dict[str, Entry]
    has_patients: bool
    notes: list[str]
    """How the table was read."""
    left_over: list[str]
    """What did not match, or was left out."""
    absent: list[str]
    """Labelled ids that match no slide."""

    @property
    def labelled(self) -> dict[str, Entry]:
        return {slide_id: entry for slide_id, entry in self.entries.items() if entry.label}

    @property
    def doubts(self) -> list[str]:
        """What could make any figure on this cohort too good."""
        return [] if self.has_patients else [_NO_PATIENTS]

    def tell(self) -> None:
        """Log how the table was read, and what is left over."""
        for note in self.notes:
            log.info("%s", note)
        for note in (*self.left_over, *self.doubts):
            log.warning("%s", note)


@dataclass(frozen=True)
class Case:
    """One bag with its label: a slide, or all slides of a patient."""

    id: str
    slides: tuple[str, ...]
    patient: str
    label: int
    site: str
    fold: str


def load_cohort(
    path: Path, slide_ids: Collection[str], labelling: Labelling, fold_column: str | None = None
) -> Cohort:
    """Read a table and match it to slides. Rows that contradict each other are refused."""
    entries, notes = read_labels(path, labelling, fold_column)
    for field in ("label", "patient", "site"):
        entries = _one_spelling(entries, field, notes)
    keep = {name_of(name, {e.label for e in entries}, "--classes") for name in labelling.classes}
    matcher, rows = Matcher(slide_ids), defaultdict(list)
    absent, doubtful = [], []
    for entry in entries:
        found = matcher.candidates(entry.slide)
        if len(found) == 1:
            rows[found[0]].append(entry)
        elif found:
            doubtful.append(f"{entry.slide} (row {entry.row}: {' or '.join(found)})")
        elif entry.label and (not keep or entry.label in keep):
            absent.append(entry.slide or f"row {entry.row}")
    if not rows:
        raise InputError(
            f"No id in {path} matches a slide. It has {some((e.slide for e in entries), 3)}; the "
            f"slides are {some(sorted(slide_ids), 3)}. See --slide-column, or --slide-table if "
            f"the labels are for patients.{f' Doubtful: {some(doubtful, 3)}.' if doubtful else ''}"
        )
    matched = {slide_id: _agreed(path, slide_id, rows[slide_id]) for slide_id in sorted(rows)}
    other = [s for s, e in matched.items() if keep and e.label and e.label not in keep]
    has_patients = any(entry.patient for entry in matched.values())
    kinds = {
        "Labelled ids that match no slide": absent,
        "Ids that could mean several slides, and are left out": doubtful,
        "Slides that are not in the table": sorted(set(slide_ids) - matched.keys()),
        "Slides with an empty label": [s for s, entry in matched.items() if not entry.label],
        "Slides of other classes": other,
        "Slides without a patient id, which count as a patient each": [
            s for s, entry in matched.items() if has_patients and not entry.patient
        ],
    }
    left_over = [counted(what, ids) for what, ids in kinds.items() if ids]
    if not has_patients and all(re.match(r"TCGA-\w\w-\w{4}-", s) for s in matched):
        matched = {s: replace(entry, patient=s[:12]) for s, entry in matched.items()}
        notes.append("Patients are read from the slides' TCGA barcodes.")
        has_patients = True
    matched = {s: replace(entry, patient=entry.patient or s) for s, entry in matched.items()}
    matched |= {s: replace(matched[s], label="") for s in other}
    return Cohort(matched, has_patients, notes, left_over, absent)


def _one_spelling(entries: list[Entry], field: str, notes: list[str]) -> list[Entry]:
    spellings: dict[str, Counter[str]] = defaultdict(Counter)
    for entry in entries:
        spellings[folded(getattr(entry, field))][getattr(entry, field)] += 1
    usual = {key: min(seen, key=lambda s: (-seen[s], s)) for key, seen in spellings.items()}
    if mixed := [" = ".join(map(repr, seen)) for seen in spellings.values() if len(seen) > 1]:
        notes.append(f"These differ only in case or spaces, and are one {field}: {some(mixed)}.")
    return [replace(e, **{field: usual[folded(getattr(e, field))]}) for e in entries]  # type: ignore[arg-type]


def _agreed(path: Path, slide_id: str, entries: list[Entry]) -> Entry:
    merged = entries[0]
    for field in ("label", "patient", "site", "fold"):
        filled = [entry for entry in entries if getattr(entry, field)]
        if len({getattr(entry, field) for entry in filled}) > 1:
            said = some(f"row {entry.row} says '{getattr(entry, field)}'" for entry in filled)
            raise InputError(
                f"{path} conflicts on the {field} of {slide_id}: {said}. Mend the rows."
            )
        if filled:
            merged = replace(merged, **{field: getattr(filled[0], field)})
    return merged


def name_of(typed: str, classes: Iterable[str], flag: str) -> str:
    """Return the class that was typed, in its own spelling."""
    known = {folded(name): name for name in sorted(classes) if name}
    if folded(typed) not in known:
        raise InputError(
            f"{flag}: there is no class '{typed}'.{suggestion(typed, known.values())} "
            f"The classes are {some(known.values(), 20)}."
        )
    return known[folded(typed)]


def order_classes(cohort: Cohort, positive: str | None) -> list[str]:
    """Return the classes in order. Of two, the second is the positive one."""
    classes = sorted({entry.label for entry in cohort.labelled.values()}, key=folded)
    if len(classes) < 2:
        raise InputError(
            "Training needs two classes or more, and the matched slides have "
            f"{some(classes) or 'none'}. Check --label-column. {' '.join(cohort.left_over)}"
        )
    if len(classes) > 2 and positive:
        raise InputError(
            f"--positive needs two classes. Choose two of {some(classes)} with --classes."
        )
    if len(classes) > 2:
        return classes
    if positive:
        return sorted(classes, key=name_of(positive, classes, "--positive").__eq__)
    return sorted(
        classes, key=lambda c: bool(_POSITIVE.search(folded(c))) - bool(_NEGATIVE.search(folded(c)))
    )


def make_cases(entries: dict[str, Entry], classes: Sequence[str], bag: str) -> list[Case]:
    """Return one case for each slide or, if `bag` is 'patient', for each patient."""
    groups = defaultdict(list)
    for slide_id, entry in entries.items():
        groups[entry.patient if bag == "patient" else slide_id].append(slide_id)
    cases = []
    for name, slides in groups.items():
        first = entries[slides[0]]
        for field in ("label", "fold"):
            if len({getattr(entries[s], field) for s in slides}) > 1:
                raise InputError(
                    f"Patient {name}'s slides differ in their {field} (rows "
                    f"{some(entries[s].row for s in slides)}), so they cannot be one bag. "
                    "Give them the patient's, or use --bag slide."
                )
        label = classes.index(first.label)
        cases.append(Case(name, (*slides,), first.patient, label, first.site, first.fold))
    return cases
