"""Read a label table into one entry for each row that names a slide."""

from collections import defaultdict
from dataclasses import dataclass, replace
from pathlib import Path

from wsimil.cohort.matching import folded, whole_number
from wsimil.errors import InputError, some
from wsimil.settings import Labelling
from wsimil.tables import Table, plain, read_table

_SLIDE = (
    *("slide_id", "slide", "slide_name", "filename", "file", "wsi", "wsi_id"),
    *("image", "image_id", "image_name"),
)
_SLIDE_IF_NO_OTHER = (
    *("path", "slide_path", "file_path", "id", "name", "sample", "sample_id"),
    *("scan", "scan_id", "scan_name"),
)
_PATIENT = (
    *("patient", "case", "subject", "participant", "pid", "bcr_patient_barcode"),
    *(
        who + what
        for who in ("patient", "pat", "pt", "case", "subject", "participant", "donor")
        for what in ("id", "no", "nr", "num", "number", "#", "code")
    ),
)
_LABEL = (
    *("label", "labels", "class", "target", "category", "ground_truth", "y"),
    *("diagnosis", "dx", "final_diagnosis", "final_dx"),
)
_SITE = ("site", "site_id", "center", "centre", "hospital", "institution", "source_site")
PARTS = ("train", "val", "test")
_NO_VALUE = ("", "na", "n/a", "#n/a", "nan", "null", "<na>", "[not available]", "[unknown]")


@dataclass(frozen=True)
class Entry:
    """A row's cells. What the table lacks is an empty string."""

    row: int
    slide: str
    patient: str
    label: str
    site: str
    fold: str


def read_labels(
    path: Path, labelling: Labelling, fold_column: str | None = None
) -> tuple[list[Entry], list[str]]:
    """Return the entries, and notes on how the table was read."""
    asked = [labelling.label_column, labelling.slide_column, labelling.patient_column, fold_column]
    names = (*_SLIDE, *_SLIDE_IF_NO_OTHER, *_PATIENT, *_LABEL, *_SITE, "train_label")
    table = read_table(path, (*names, *filter(None, asked)), labelling.sheet)
    if "trainlabel" in map(plain, table.header):
        return _side_by_side(table), [f"To keep its split too, add --splits {path}."]
    label = table.column("--label-column", labelling.label_column, _LABEL)
    patient = table.column("--patient-column", labelling.patient_column, _PATIENT)
    slide = None if labelling.slide_table else _slide_column(table, labelling)
    ids = patient if slide is None else slide
    needed = {"patient" if labelling.slide_table else "slide": ids, "label": label}
    if unknown := [kind for kind, column in needed.items() if column is None]:
        raise InputError(
            f"{path}: which column holds the {'s, and which the '.join(unknown)}s? Choose with "
            f"{' and '.join(f'--{kind}-column' for kind in unknown)}: "
            f"{some(filter(None, table.header), 30)}."
        )
    site = table.column("--site-column", labelling.site_column, _SITE)
    fold = table.column("--fold-column", fold_column)
    columns = [table.cells(column) for column in (ids, patient, label, site, fold)]
    entries = [Entry(row, *(column[row] for column in columns)) for row in table.rows]
    entries = [replace(e, label=_value(e.label), site=_value(e.site)) for e in entries]
    used = {"slides": slide, "patients": patient, "labels": label, "sites": site, "folds": fold}
    said = (f"{what} from '{table.header[i]}'" for what, i in used.items() if i is not None)
    notes = [f"{path.name}: {', '.join(said)}."]
    if fold is None and (unused := {"fold", "split"} & set(map(plain, table.header))):
        notes.append(f"Its column '{min(unused)}' is not used: see --fold-column.")
    if labelling.slide_table:
        entries = _through(labelling.slide_table, entries, labelling, notes)
    return entries, notes


def _value(cell: str) -> str:
    return "" if folded(cell) in _NO_VALUE else whole_number(cell)


def _slide_column(table: Table, labelling: Labelling) -> int | None:
    # A table with `slide_id` and `filename` means the first; lesser names count only without it.
    for usual in (_SLIDE[:1], _SLIDE, _SLIDE_IF_NO_OTHER):
        if (found := table.column("--slide-column", labelling.slide_column, usual)) is not None:
            return found
    return None


def _side_by_side(table: Table) -> list[Entry]:
    """Read TransMIL's layout: train, train_label, val, val_label, test, test_label."""
    entries = []
    for part in PARTS:
        ids, labels = (table.cells(table.column("", None, [n])) for n in (part, f"{part}_label"))
        entries += [Entry(n, ids[n], "", _value(labels[n]), "", part) for n in ids if ids[n]]
    return entries


def _through(
    path: Path, per_patient: list[Entry], labelling: Labelling, notes: list[str]
) -> list[Entry]:
    """Give each patient's entry to that patient's slides in a second table."""
    asked = filter(None, [labelling.slide_column, labelling.patient_column])
    table = read_table(path, (*_SLIDE, *_SLIDE_IF_NO_OTHER, *_PATIENT, *asked))
    shared = labelling.patient_column if labelling.patient_column in table.header else None
    slide = _slide_column(table, labelling)
    patient = table.column("--patient-column", shared, _PATIENT)
    if slide is None or patient is None:
        raise InputError(
            f"{path} needs a column of slides and one of patients, such as FILENAME and PATIENT. "
            f"It has {some(table.header)}."
        )
    slides, owners = defaultdict(list), dict[str, tuple[int, str]]()
    for row, cells in table.rows.items():
        name, owner = cells[slide], folded(cells[patient])
        if name and owner:
            first, known = owners.setdefault(name, (row, owner))
            if known != owner:
                raise InputError(
                    f"{path}: rows {first} and {row} give {name} two patients. Mend one."
                )
            slides[owner].append(name)
    if not slides.keys() & {folded(entry.patient) for entry in per_patient}:
        raise InputError(
            f"{path} gives no slide to any labelled patient. Compare the patients' ids."
        )
    if without := [e.patient for e in per_patient if e.label and folded(e.patient) not in slides]:
        notes.append(f"{len(without)} labelled patients are not in {path.name}: {some(without)}.")
    return [
        replace(e, slide=name) for e in per_patient for name in slides.get(folded(e.patient), [])
    ]
