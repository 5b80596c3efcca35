"""Numbers, times, events and clinical columns, as people type them."""

from dataclasses import replace

import pytest

from tests.making import write_table
from wsimil import InputError
from wsimil.cohort.cohort import load_cohort
from wsimil.cohort.labels import LabelRequest
from wsimil.cohort.plan import split
from wsimil.settings import Labelling, Splitting


@pytest.fixture
def read(tmp_path):
    def read(header, *columns, task, covariates=(), **settings):
        ids = [f"s{n:02}" for n in range(len(columns[0]))]
        table = write_table(tmp_path / "l.csv", f"slide,{header}", zip(ids, *columns, strict=True))
        request = LabelRequest(labelling=Labelling(**settings), task=task, covariates=covariates)
        return load_cohort(table, ids, request)

    return read


def labels(cohort):
    return [entry.label for entry in cohort.entries.values()]


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["12,5", "1,250", " 3 "], ["12.5", "1.25", "3"]),
        (["1.250", "−2", "1e3"], ["1.25", "-2", "1000"]),
        (["NA", "", "0"], ["", "", "0"]),
        (["3,359.5", "1,250", "2.125"], ["3359.5", "1250", "2.125"]),
        (["3.359,5", "1.250", "2,125"], ["3359.5", "1250", "2.125"]),
        (["1,234,567", "-1,250", "7"], ["1234567", "-1250", "7"]),
        (["3\u202f359,5", "3'359", "12"], ["3359.5", "3359", "12"]),
    ],
)
def test_numbers_are_read_with_either_decimal_mark(read, cells, expected):
    assert labels(read("label", cells, task="regression")) == expected


@pytest.mark.parametrize(
    "cells",
    [
        ["1", ">10"],
        ["1", "5 %"],
        ["1", "inf"],
        ["3", "1,250"],
        ["2.5", "1,250"],
        ["2,5", "1.250"],
        ["1", "1,23.5"],
    ],
)
def test_what_is_no_number_or_could_be_two_is_refused_by_row(read, cells):
    with pytest.raises(InputError, match=rf"l\.csv: column 'label' \(row 3: '{cells[1]}'\)"):
        read("label", cells, task="regression")


@pytest.mark.parametrize(
    "events",
    [["1", "0"], ["1.0", "0.0"], ["TRUE", "false"], ["Dead", "Alive"], ["1:DECEASED", "0:LIVING"]],
)
def test_events_are_read_in_every_usual_spelling(read, events):
    cohort = read("OS_MONTHS,OS_STATUS", ["2,5", "7"], events, task="survival")
    assert labels(cohort) == ["event at 2.5", "censored at 7"]


def test_a_column_of_censorship_is_never_guessed(read):
    table = ("time,censorship", ["1", "2"], ["1", "0"])
    for settings in ({}, {"event_column": "censorship"}):
        with pytest.raises(InputError, match=r"mean censored\?.*--censored-column"):
            read(*table, task="survival", **settings)
    cohort = read(*table, task="survival", censored_column="censorship")
    assert labels(cohort) == ["censored at 1", "event at 2"]


@pytest.mark.parametrize(
    ("header", "columns", "message"),
    [
        ("time,event", (["1", "-3"], ["1", "0"]), r"row 3: '-3'\) has negative times"),
        ("time,event", (["1", "3"], ["1", "2"]), r"row 3: '2'\) should hold 1 or 0"),
        ("time,event,patient", (["1", "3"], ["1", "1"], "pp"), "patient p two outcomes"),
        ("days,dod", (["1"], ["1"]), "--time-column and --event-column"),
    ],
)
def test_impossible_outcomes_are_refused(read, header, columns, message):
    with pytest.raises(InputError, match=message):
        read(header, *columns, task="survival")


def test_a_time_is_never_paired_with_another_endpoints_event(read):
    with pytest.raises(InputError, match="which column holds the events"):
        read(
            "DFS_MONTHS,DFS_STATUS,OS_STATUS",
            "1",
            "1",
            "0",
            task="survival",
            time_column="DFS_MONTHS",
        )


def test_many_numbers_as_classes_get_a_hint(read):
    with pytest.raises(InputError, match="--task regression"):
        split(read("label", [n / 7 for n in range(30)], task="classes"), Splitting(), ())


def test_covariates_are_numbers_or_categories_with_gaps(read):
    columns = ("abab", ["61", "unknown", "70,5", "--"], ["I", "ii", "II", "II"])
    cohort = read("label,age,stage", *columns, task="classes", covariates=("Age", "stage"))
    found = [entry.covariates for entry in cohort.entries.values()]
    assert found == [(61, "I"), (None, "II"), (70.5, "II"), (None, "II")]
    with pytest.raises(InputError, match="the label itself"):
        read("label,age,stage", *columns, task="classes", covariates=("label",))


def test_the_inner_splits_owe_nothing_to_the_test_labels(read):
    def members(shift):
        values = [n + shift * (n % 3 == 0) for n in range(30)]
        cohort = read("label", values, task="regression")
        for n, (slide, entry) in enumerate(cohort.entries.items()):
            cohort.entries[slide] = replace(entry, fold=str(n % 3))
        return split(cohort, Splitting(fold_column="fold"), ()).folds[0].members

    assert members(0) == members(1000)
