"""Find a table's columns of survival times and events, and read them."""

import re
from collections.abc import Mapping, Sequence

from wsimil.base.errors import InputError, some
from wsimil.cohort.label_cells import LabelCells, unknown_columns
from wsimil.cohort.matching import folded, whole_number
from wsimil.cohort.numbers import read_numbers, refusal
from wsimil.cohort.spelling import id_in
from wsimil.settings import Labelling
from wsimil.tables import Table, plain
from wsimil.targets.survival import Survival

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
_TIME_OF_DEATH = re.compile(r"(days|months|years|time)todeath|deathdaysto")
_TIME_OF_FOLLOW_UP = re.compile(r"last(followup|contact|knownalive)")
_LEAST_LOST = 3
_LOPSIDED = 1 / 3
"""Gaps are refused if they take this much more of one outcome's rows than of the other's."""


def read_survival_cells(
    table: Table, labelling: Labelling, *, ids: Mapping[int, str], optional: bool
) -> LabelCells:
    """Read the outcomes. `ids` has each row's patient or slide.

    An `optional` table may have no outcomes, and give just the slides' patients.
    """
    if labelling.label_column or labelling.classes:
        raise InputError(
            "Survival takes --time-column and --event-column, and no --label-column or --classes."
        )
    if labelling.event_column and labelling.censored_column:
        raise InputError("--event-column and --censored-column say the same. Give one of them.")
    asked = labelling.time_column or [None]
    found = (table.column("--time-column", name, _TIME) for name in asked)
    time_columns = [column for column in found if column is not None]
    setting = "censored_column" if labelling.censored_column else "event_column"
    event = table.column(f"--{setting.replace('_', '-')}", getattr(labelling, setting), _EVENT)
    if time_columns and event is not None and not getattr(labelling, setting):
        headers = (table.header[column] for column in time_columns)
        event = event if any(_same_endpoint(h, table.header[event]) for h in headers) else None
    elif event is None:
        event = next((i for i, name in enumerate(table.header) if _means_censored(name)), None)
    if not time_columns and event is None and optional:
        return LabelCells(texts={}, columns={})
    if not time_columns or event is None:
        lacking = {"time": not time_columns, "event": event is None}
        raise unknown_columns(table, [kind for kind, lacks in lacking.items() if lacks])

    events = _events(table, event, inverted=bool(labelling.censored_column))
    times, warnings = _times(table, time_columns, events)
    times, events = _joined_by_id(times, events, ids)
    _refuse_lost_outcomes(table, time_columns, event, times=times, events=events, ids=ids)
    keys = ["time_column", *(f"time_column {n}" for n in range(2, len(time_columns) + 1))]
    return LabelCells(
        texts={r: Survival().label_text((t, events[r])) for r, t in times.items() if r in events},
        columns={
            **{key: table.header[column] for key, column in zip(keys, time_columns, strict=True)},
            setting: table.header[event],
        },
        warnings=warnings,
    )


def _times(
    table: Table, columns: Sequence[int], events: Mapping[int, bool]
) -> tuple[dict[int, float], list[str]]:
    """Return each row's time. That of an event is in the column that censored rows leave empty."""
    read = [read_numbers(table, column) for column in columns]
    for column, numbers in zip(columns, read, strict=True):
        if negative := {row: f"{time:g}" for row, time in numbers.by_row.items() if time < 0}:
            cause = "has negative times. Correct them, or empty the cells."
            raise refusal(table, column, negative, cause)
    censored = {row for row, event in events.items() if not event}
    times: dict[int, float] = {}
    for numbers in sorted(read, key=lambda each: len(censored & each.by_row.keys())):
        times = numbers.by_row | times
    return times, [text for numbers in read for text in numbers.warnings]


def _joined_by_id(
    times: dict[int, float], events: dict[int, bool], ids: Mapping[int, str]
) -> tuple[dict[int, float], dict[int, bool]]:
    """Complete an outcome whose time is in one row, and whose event is in another."""
    whole = {ids[row] for row in times.keys() & events.keys()} | {""}
    time_of = {ids[row]: time for row, time in times.items() if ids[row] not in whole}
    event_of = {ids[row]: event for row, event in events.items() if ids[row] not in whole}
    return (
        {row: time_of[ids[row]] for row in events if ids[row] in time_of} | times,
        {row: event_of[ids[row]] for row in times if ids[row] in event_of} | events,
    )


def _refuse_lost_outcomes(
    table: Table,
    time_columns: Sequence[int],
    event_column: int,
    *,
    times: Mapping[int, float],
    events: Mapping[int, bool],
    ids: Mapping[int, str],
) -> None:
    """Refuse gaps that would leave out mostly the censored patients, or mostly the events."""
    used = [table.header[column] for column in time_columns]
    whole = {ids[row] for row in times.keys() & events.keys()}
    lost, shares = {}, {}
    for outcome in (False, True):
        rows = [row for row, event in events.items() if event == outcome]
        lost[outcome] = [row for row in rows if ids[row] not in whole]
        shares[outcome] = len(lost[outcome]) / max(1, len(rows))
    others = [name for name in table.header if name not in used]
    deaths = [name for name in others if _TIME_OF_DEATH.search(plain(name))]
    follow_ups = [name for name in others if _TIME_OF_FOLLOW_UP.search(plain(name))]
    for outcome, who, hints in (
        (False, "are censored", follow_ups),
        (True, "had an event", deaths),
    ):
        if len(lost[outcome]) >= _LEAST_LOST and shares[outcome] - shares[not outcome] > _LOPSIDED:
            hint = f", such as '{hints[0]}'" if hints else ""
            raise InputError(
                f"{table.path}: {shares[outcome]:.0%} of the patients who {who} have no time in "
                f"{some(map(repr, used))} (rows {some(lost[outcome])}). Leaving them out would "
                f"bias every figure. If their times are in another column{hint}, give that with a "
                "second --time-column. Otherwise fill these cells, or remove the rows."
            )
    is_death = re.search("vital|dea[dt]", plain(table.header[event_column]))
    if deaths and is_death and all(_TIME_OF_FOLLOW_UP.search(plain(name)) for name in used):
        raise InputError(
            f"{table.path}: '{used[0]}' is not the time of a death, which is in '{deaths[0]}'. "
            "Give both, each with --time-column."
        )
    unmarked = [row for row in times if ids[row] not in whole]
    if len(unmarked) >= _LEAST_LOST and len(set(events.values())) == 1:
        raise InputError(
            f"{table.path}: '{table.header[event_column]}' has one outcome only, and is empty in "
            f"rows {some(unmarked)}, which have a time. Write 1 for an event and 0 for a "
            "censored patient in every row."
        )


def _same_endpoint(time: str, event: str) -> bool:
    """Say whether a usual event column surely goes with a time. OS_STATUS and DFS_MONTHS do not."""
    return plain(time) in map(plain, _TIME) or plain(event) == "event"


def _means_censored(header: str) -> bool:
    return bool(re.search(r"cens(or|ur|$)|^cnsr$|alive|living|survived", plain(header)))


def _events(table: Table, column: int, *, inverted: bool) -> dict[int, bool]:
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
