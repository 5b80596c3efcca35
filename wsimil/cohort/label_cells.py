"""Find a table's label columns, and read them as classes, numbers or survival times."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from wsimil.cohort.matching import folded, whole_number
from wsimil.cohort.numbers import read_numbers, refusal
from wsimil.cohort.spelling import id_in, label_in
from wsimil.errors import InputError, some
from wsimil.settings import Labelling, TaskName
from wsimil.tables import Table, plain
from wsimil.targets.regression import Regression
from wsimil.targets.survival import Survival

LABEL_NAMES = (
    *("label", "labels", "class", "target", "category", "ground_truth", "y"),
    *("diagnosis", "dx", "final_diagnosis", "final_dx"),
)
_TIME = tuple(
    f"{what}{unit}"
    for what in ("time", "survival", "survival_time", "os_time", "follow_up", "os")
    for unit in ("", "_days", "_months", "_years")
    if what + unit != "os"  # that is the event in TCGA's clinical tables
)
_EVENT = ("event", "status", "os_status", "os_event", "vital_status", "dead", "death", "os")
SURVIVAL_NAMES = (*_TIME, *_EVENT)
_ANSWERS = {
    **dict.fromkeys(("1", "true", "yes", "y", "t"), True),
    **dict.fromkeys(("0", "false", "no", "n", "f"), False),
}
_OUTCOMES = {
    **dict.fromkeys(("dead", "died", "death", "deceased", "event", "uncensored"), True),
    **dict.fromkeys(("recurred", "progressed", "relapsed", "recurrence", "progression"), True),
    **dict.fromkeys(("alive", "living", "censored", "no event", "disease free"), False),
}
_CODED = re.compile(r"([01]) ?: ?(.+)")


@dataclass(frozen=True, kw_only=True)
class LabelCells:
    """Each row's label, as the text that its target reads. An unlabelled row has none."""

    texts: dict[int, str]
    columns: dict[str, str]
    """The header of each column that was used, by the setting that names it."""


def read_label_cells(
    table: Table, labelling: Labelling, task: TaskName, *, predicting: bool
) -> LabelCells:
    """Read the labels, or refuse the rows that cannot be read.

    For `predicting` survival, a table may have no outcomes, and give just the slides' patients.
    """
    if task == "survival":
        return _survival(table, labelling, optional=predicting)
    if labelling.time_column or labelling.event_column or labelling.censored_column:
        raise InputError(f"Columns of times and events are for survival, and the task is {task}.")
    if (column := label_column(table, labelling)) is None:
        raise unknown_columns(table, ["label"])
    if task == "regression":
        texts = {row: Regression().label_text(x) for row, x in read_numbers(table, column).items()}
    else:
        texts = {row: label_in(cell) for row, cell in table.cells(column).items()}
    return LabelCells(texts=texts, columns={"label_column": table.header[column]})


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


def _survival(table: Table, labelling: Labelling, *, optional: bool) -> LabelCells:
    if labelling.label_column or labelling.classes:
        raise InputError(
            "Survival takes --time-column and --event-column, and no --label-column or --classes."
        )
    if labelling.event_column and labelling.censored_column:
        raise InputError("--event-column and --censored-column say the same. Give one of them.")
    time = table.column("--time-column", labelling.time_column, _TIME)
    setting = "censored_column" if labelling.censored_column else "event_column"
    event = table.column(f"--{setting.replace('_', '-')}", getattr(labelling, setting), _EVENT)
    if time is not None and event is not None and not getattr(labelling, setting):
        event = event if _same_endpoint(table.header[time], table.header[event]) else None
    elif event is None:
        event = next((i for i, name in enumerate(table.header) if _means_censored(name)), None)
    if time is None and event is None and optional:
        return LabelCells(texts={}, columns={})
    if time is None or event is None:
        found = {"time": time, "event": event}
        raise unknown_columns(table, [kind for kind, column in found.items() if column is None])
    times = read_numbers(table, time)
    if negative := {row: f"{value:g}" for row, value in times.items() if value < 0}:
        raise refusal(
            table, time, negative, "has negative times. Correct them, or empty the cells."
        )
    events = _events(table, event, inverted=bool(labelling.censored_column))
    return LabelCells(
        texts={r: Survival().label_text((t, events[r])) for r, t in times.items() if r in events},
        columns={"time_column": table.header[time], setting: table.header[event]},
    )


def _same_endpoint(time: str, event: str) -> bool:
    """Say whether a usual event column surely goes with a time. OS_STATUS and DFS_MONTHS do not."""
    return plain(time) in map(plain, _TIME) or plain(event) == "event"


def _means_censored(header: str) -> bool:
    return bool(re.search(r"cens(or|ur|$)|^cnsr$|alive|living|survived", plain(header)))


def _events(table: Table, column: int, *, inverted: bool) -> Mapping[int, bool]:
    """Words such as 'dead' mean the same in any column. What 1 means depends on its name."""
    cells = {row: whole_number(folded(c)) for row, c in table.cells(column).items() if id_in(c)}
    events, name = {}, table.header[column]
    for row, cell in cells.items():
        code, word = coded.groups() if (coded := _CODED.fullmatch(cell)) else (cell, cell)
        if word in _OUTCOMES:
            events[row] = _OUTCOMES[word]
        elif code in _ANSWERS:
            if _means_censored(name) and not inverted:
                raise InputError(
                    f"{table.path}: does 1 in the column '{name}' mean censored? If it does, give "
                    "it with --censored-column. If 1 is an event, rename the column to 'event'."
                )
            events[row] = _ANSWERS[code] != inverted
    if odd := {row: cell for row, cell in cells.items() if row not in events}:
        cause = "should hold 1 or 0, true or false, or dead or alive. Correct these cells."
        raise refusal(table, column, odd, cause)
    return events
