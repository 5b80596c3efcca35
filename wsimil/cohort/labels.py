"""Read a label table into one entry for each row that names a slide."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

from wsimil.base.errors import InputError, some
from wsimil.cohort.clinical import Covariate, read_categories, read_covariate
from wsimil.cohort.label_cells import LABEL_NAMES, label_column, read_label_cells, unknown_columns
from wsimil.cohort.spelling import id_in, id_key, is_rounded, label_in
from wsimil.cohort.survival_cells import SURVIVAL_NAMES, read_survival_cells
from wsimil.settings import Endpoint, Labelling, Settings, Splitting, TaskName
from wsimil.tables import Table, plain, read_table
from wsimil.targets.kinds import TARGETS, usual_task
from wsimil.targets.target import LabelKind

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
_PATIENT_IF_NO_OTHER = (
    *("case_submitter_id", "patient_barcode", "patient_name", "mrn", "record_id", "usubjid"),
    *("subjid", "donor", "animal_id", "mouse_id"),
)
_SITE = ("site", "site_id", "center", "centre", "hospital", "institution", "source_site")
_SITE_IF_NO_OTHER = (
    *("site_name", "site_code", "center_id", "centre_id", "hospital_id", "tissue_source_site"),
    *("tss", "lab", "laboratory", "data_provider", "scanner"),
)
PARTS = ("train", "val", "test")


@dataclass(frozen=True, kw_only=True)
class Entry:
    """A row's cells. What the table lacks is an empty string."""

    row: int
    slide: str
    patient: str
    label: str
    site: str
    fold: str
    covariates: tuple[Covariate, ...] = ()
    subgroups: tuple[str, ...] = ()
    group: str = ""
    """The first of the patients who may be the same person. The cohort fills it in."""


@dataclass(frozen=True, kw_only=True)
class LabelRequest:
    """What to read from a table."""

    labelling: Labelling
    task: TaskName = "classes"
    fold_column: str | None = None
    covariates: tuple[str, ...] = ()
    remembered: Mapping[str, str] = field(default_factory=dict)
    """The label columns that a model was trained on. They are used if the table has them."""

    @classmethod
    def for_training(cls, chosen: Settings) -> Self:
        """Return the request of `train`, `run` or `check`."""
        labelling, endpoint = chosen[Labelling], chosen[Endpoint]
        kind = LabelKind.TIME_TO_EVENT if labelling.time_column else LabelKind.CLASS
        return cls(
            labelling=labelling,
            task=endpoint.task or usual_task(kind),
            fold_column=chosen[Splitting].fold_column,
            covariates=endpoint.covariates,
        )

    @property
    def kind(self) -> LabelKind:
        return TARGETS[self.task].label_kind

    def expected_names(self) -> list[str]:
        """Return the names by which the header is recognised."""
        labelling = self.labelling
        asked = [labelling.slide_column, labelling.patient_column, *labelling.time_column]
        usual = (
            SURVIVAL_NAMES
            if self.kind is LabelKind.TIME_TO_EVENT
            else (*LABEL_NAMES, "train_label")
        )
        return [
            *(*_SLIDE, *_SLIDE_IF_NO_OTHER, *_PATIENT, *_PATIENT_IF_NO_OTHER, *_SITE, *usual),
            *filter(None, [*asked, self.fold_column]),
            *(*labelling.label_column, *self.remembered.values()),
        ]

    def labelling_for(self, table: Table) -> Labelling:
        """Return the settings, with the remembered columns where the user has named none."""
        given, header = self.labelling.given(), set(map(plain, table.header))
        if given.keys() & {"event_column", "censored_column"}:
            given = {"event_column": None, "censored_column": None} | given
        present = {key: name for key, name in self.remembered.items() if plain(name) in header}
        times = [name for key, name in present.items() if key.startswith("time_column")]
        return Labelling.model_validate(present | {"time_column": times} | given)


@dataclass(frozen=True, kw_only=True)
class LabelTable:
    """A table's entries."""

    entries: list[Entry]
    notes: list[str]
    """How it was read."""
    warnings: list[str]
    label_columns: dict[str, str]
    """See `LabelCells.columns`."""


def has_column(path: Path, request: LabelRequest, name: str) -> bool:
    """Say whether a table has a column."""
    header = read_table(path, request.expected_names(), request.labelling.sheet).header
    return plain(name) in map(plain, header)


def read_labels(path: Path, request: LabelRequest) -> LabelTable:
    """Return an entry for each row."""
    table = read_table(path, request.expected_names(), request.labelling.sheet)
    if request.kind is LabelKind.CLASS and "trainlabel" in map(plain, table.header):
        if request.covariates or request.labelling.subgroups:
            raise InputError(f"{path} has TransMIL's layout, with no covariates or subgroups.")
        note = f"To keep its split too, add --splits {path}."
        return LabelTable(entries=_side_by_side(table), notes=[note], warnings=[], label_columns={})
    labelling = request.labelling_for(table)
    patient = _patient_column(table, labelling.patient_column)
    slide = None if labelling.slide_table else _slide_column(table, labelling)
    if (ids := patient if slide is None else slide) is None:
        unknown = ["patient" if labelling.slide_table else "slide"]
        if request.kind is not LabelKind.TIME_TO_EVENT and label_column(table, labelling) is None:
            unknown.append("label")
        raise unknown_columns(table, unknown)
    site = _first_column(
        table, "--site-column", labelling.site_column, _SITE, *zip(_SITE_IF_NO_OTHER)
    )
    fold = table.column("--fold-column", request.fold_column)
    slides, sites, folds = map(table.cells, (ids, site, fold))
    patients = _patient_ids(table, patient)
    if request.kind is LabelKind.TIME_TO_EVENT:
        whose = {row: patients[row] or slides[row] for row in table.rows}
        labels = read_survival_cells(table, labelling, ids=whose, optional=bool(request.remembered))
    else:
        labels = read_label_cells(table, labelling, request.kind)
    headers, warnings = labels.columns.values(), list(labels.warnings)
    covariates = [read_covariate(table, name, headers, warnings) for name in request.covariates]
    subgroups = [read_categories(table, "--subgroups", n, warnings) for n in labelling.subgroups]
    entries = [
        Entry(
            row=row,
            slide=slides[row],
            patient=patients[row],
            label=labels.texts.get(row, ""),
            site=id_in(sites[row]),
            fold=id_in(folds[row]),
            covariates=tuple(column.get(row) for column in covariates),
            subgroups=tuple(column.get(row, "") for column in subgroups),
        )
        for row in table.rows
    ]
    used = {"slides": slide, "patients": patient, "sites": site, "folds": fold}
    sources = [f"{what} from '{table.header[i]}'" for what, i in used.items() if i is not None]
    sources.append(f"labels from {' and '.join(map(repr, labels.columns.values())) or 'nowhere'}")
    for name, column in zip(request.covariates, covariates, strict=True):
        numbers = any(isinstance(value, float) for value in column.values())
        sources.append(f"'{name}' as {'numbers' if numbers else 'categories'}")
    notes = [f"{path.name}: {', '.join(sources)}."]
    if fold is None and (unused := {"fold", "split"} & set(map(plain, table.header))):
        notes.append(f"Its column '{min(unused)}' is not used: see --fold-column.")
    if labelling.slide_table:
        entries = _join_slide_table(labelling.slide_table, entries, labelling, notes)
    return LabelTable(entries=entries, notes=notes, warnings=warnings, label_columns=labels.columns)


def _patient_ids(table: Table, column: int | None) -> dict[int, str]:
    cells = table.cells(column)
    for row, cell in cells.items():
        if is_rounded(cell):
            raise InputError(
                f"{table.path}: row {row} has the patient id {cell}, a number that a spreadsheet "
                "has rounded, so different patients may share it. Format the column as text in "
                "the original, and save it again."
            )
    return {row: id_in(cell) for row, cell in cells.items()}


def _slide_column(table: Table, labelling: Labelling) -> int | None:
    # A table with `slide_id` and `filename` means the first.
    ranks = _SLIDE[:1], _SLIDE, _SLIDE_IF_NO_OTHER
    return _first_column(table, "--slide-column", labelling.slide_column, *ranks)


def _patient_column(table: Table, asked: str | None) -> int | None:
    return _first_column(table, "--patient-column", asked, _PATIENT, *zip(_PATIENT_IF_NO_OTHER))


def _first_column(table: Table, flag: str, asked: str | None, *ranks: Sequence[str]) -> int | None:
    """Find a column. The names of a later rank count only without those of an earlier one."""
    found = (table.column(flag, asked, usual) for usual in ranks)
    return next((column for column in found if column is not None), None)


def _side_by_side(table: Table) -> list[Entry]:
    """Read TransMIL's layout: train, train_label, val, val_label, test, test_label."""
    entries = []
    for part in PARTS:
        ids, labels = (table.cells(table.column("", None, [n])) for n in (part, f"{part}_label"))
        entries += [
            Entry(row=row, slide=slide, patient="", label=label_in(labels[row]), site="", fold=part)
            for row, slide in ids.items()
            if slide
        ]
    return entries


def _join_slide_table(
    path: Path, per_patient: list[Entry], labelling: Labelling, notes: list[str]
) -> list[Entry]:
    """Give each patient's entry to that patient's slides in a second table."""
    asked = filter(None, [labelling.slide_column, labelling.patient_column])
    table = read_table(
        path, (*_SLIDE, *_SLIDE_IF_NO_OTHER, *_PATIENT, *_PATIENT_IF_NO_OTHER, *asked)
    )
    is_shared = plain(labelling.patient_column or "") in map(plain, table.header)
    shared = labelling.patient_column if is_shared else None
    slide = _slide_column(table, labelling)
    patient = _patient_column(table, shared)
    if slide is None or patient is None:
        raise InputError(
            f"{path} needs a column of slides and one of patients, such as FILENAME and PATIENT. "
            f"It has {some(table.header)}."
        )
    slides: dict[str, list[str]] = defaultdict(list)
    first_seen: dict[str, tuple[int, str]] = {}
    patients = _patient_ids(table, patient)
    for row, name in table.cells(slide).items():
        if name and (key := id_key(patients[row])):
            first_row, first_key = first_seen.setdefault(name, (row, key))
            if first_key != key:
                raise InputError(
                    f"{path}: rows {first_row} and {row} give {name} two patients. Correct one."
                )
            slides[key].append(name)
    if not slides.keys() & {id_key(entry.patient) for entry in per_patient}:
        raise InputError(
            f"{path} gives no slide to any labelled patient. Its patients are "
            f"{some(patients.values(), 3)}; the label table's are "
            f"{some((entry.patient for entry in per_patient), 3)}. Spell them the same way."
        )
    without = [
        entry.patient or f"row {entry.row}"
        for entry in per_patient
        if entry.label and id_key(entry.patient) not in slides
    ]
    if without:
        notes.append(f"{len(without)} labelled patients are not in {path.name}: {some(without)}.")
    # Rows that say the same are joined once, or the join would grow with their square.
    distinct = {replace(entry, row=0, slide=""): entry for entry in per_patient}
    return [
        replace(entry, slide=name)
        for entry in distinct.values()
        for name in slides.get(id_key(entry.patient), [])
    ]
