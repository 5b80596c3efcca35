"""Find a table's label column, and read it as classes or numbers."""

from collections import defaultdict
from dataclasses import dataclass, field

from wsimil.base.errors import InputError, some
from wsimil.cohort.numbers import code_warning, missing_codes, read_numbers
from wsimil.cohort.spelling import label_in
from wsimil.settings import Labelling
from wsimil.tables import Table
from wsimil.targets.regression import Regression
from wsimil.targets.target import LabelKind

LABEL_NAMES = (
    *("label", "labels", "class", "target", "category", "ground_truth", "y"),
    *("diagnosis", "dx", "final_diagnosis", "final_dx"),
)


@dataclass(frozen=True, kw_only=True)
class LabelCells:
    """Each row's label, as the text that its target reads. An unlabelled row has none."""

    texts: dict[int, str]
    columns: dict[str, str]
    """The header of each column that was used, by the setting that names it."""
    warnings: list[str] = field(default_factory=list)


def read_label_cells(table: Table, labelling: Labelling, kind: LabelKind) -> LabelCells:
    """Read the labels, or refuse the rows that cannot be read."""
    if labelling.time_column or labelling.event_column or labelling.censored_column:
        raise InputError("Columns of times and events are for --task survival. Leave them out.")
    if (column := label_column(table, labelling)) is None:
        raise unknown_columns(table, ["label"])
    if kind is LabelKind.NUMBER:
        numbers = read_numbers(table, column)
        texts = {row: Regression().label_text(x) for row, x in numbers.by_row.items()}
        warnings = numbers.warnings
    else:
        texts, warnings = read_classes(table, column)
    columns = {"label_column": table.header[column]}
    return LabelCells(texts=texts, columns=columns, warnings=warnings)


def read_classes(table: Table, column: int) -> tuple[dict[int, str], list[str]]:
    """Return the classes by row, without gaps, and a warning for each code such as 999."""
    rows_of = defaultdict(list)
    for row, cell in table.cells(column).items():
        if text := label_in(cell):
            rows_of[text].append(row)
    warnings = []
    if all(text.removeprefix("-").isdecimal() for text in rows_of):
        for code in missing_codes([float(text) for text, rows in rows_of.items() for _ in rows]):
            if rows := rows_of.pop(f"{code:g}", None):
                warnings.append(code_warning(table, column, code, rows))
    return dict(sorted((row, text) for text, rows in rows_of.items() for row in rows)), warnings


def label_column(table: Table, labelling: Labelling) -> int | None:
    """Find the column of classes or numbers."""
    return table.column("--label-column", next(iter(labelling.label_column), None), LABEL_NAMES)


def unknown_columns(table: Table, kinds: list[str]) -> InputError:
    """Return the error that asks for some columns."""
    return InputError(
        f"{table.path}: which column holds the {'s, and which the '.join(kinds)}s? Choose with "
        f"{' and '.join(f'--{kind}-column' for kind in kinds)}: "
        f"{some(filter(None, table.header), 30)}."
    )
