"""Tables as registries and statistics programs write them. Of 24 patients, eight have died."""

import pytest

from tests.making import write_table
from wsimil import InputError
from wsimil import settings as groups
from wsimil.cohort.cohort import load_cohort
from wsimil.cohort.labels import LabelRequest
from wsimil.cohort.numbers import missing_codes
from wsimil.cohort.plan import plan
from wsimil.evaluation.covariates import missing_covariates
from wsimil.settings import Labelling, Settings

SLIDES = [f"s{n:02}" for n in range(24)]
PATIENTS = [f"p{n}" for n in range(24)]
DEAD = [int(n % 3 == 0) for n in range(24)]
DAYS = [200 + 97 * (7 * n % 24) for n in range(24)]
AGES = [45 + 5 * n % 37 for n in range(24)]
OUTCOMES = [(days, dead) for days, dead in zip(DAYS, DEAD, strict=True)]
GDC_TIMES = ["days_to_death", "days_to_last_follow_up"]


@pytest.fixture
def planned(tmp_path):
    def planned(header, rows, slides=SLIDES, **settings):
        table = write_table(tmp_path / "labels.csv", header, rows)
        return plan(table, slides, Settings(groups.TRAIN, None, {"folds": 2} | settings))

    return planned


def outcomes(found):
    return [case.label for case in sorted(found.cases, key=lambda case: case.slides)]


def gdc(planned, times, follow_up_of_the_dead=50):
    rows = [
        (slide, *((days, "Dead", follow_up_of_the_dead) if dead else ("'--", "Alive", days)))
        for slide, (days, dead) in zip(SLIDES, OUTCOMES, strict=True)
    ]
    header = "slide,days_to_death,vital_status,days_to_last_follow_up"
    return planned(header, rows, time_column=times, event_column="vital_status")


@pytest.mark.parametrize("times", [GDC_TIMES, GDC_TIMES[::-1]])
def test_the_time_of_an_event_and_of_follow_up_may_have_a_column_each(planned, tmp_path, times):
    found = gdc(planned, times)
    assert outcomes(found) == OUTCOMES
    request = LabelRequest(
        labelling=Labelling(), task="survival", remembered=found.cohort.label_columns
    )
    assert load_cohort(tmp_path / "labels.csv", SLIDES, request).entries == found.cohort.entries


@pytest.mark.parametrize(
    ("time", "follow_up", "said"),
    [
        ("days_to_death", 50, "100% of the patients who are censored.*'days_to_last_follow_up'"),
        ("days_to_last_follow_up", "", "100% of the patients who had an event.*'days_to_death'"),
        ("days_to_last_follow_up", 50, "not the time of a death"),
    ],
)
def test_one_of_two_time_columns_is_refused(planned, time, follow_up, said):
    with pytest.raises(InputError, match=said):
        gdc(planned, time, follow_up)


def test_events_that_are_marked_beside_empty_cells_are_refused(planned):
    rows = zip(SLIDES, DAYS, (dead or "" for dead in DEAD), strict=True)
    with pytest.raises(InputError, match="one outcome only, and is empty in rows 3, 4"):
        planned("slide,time,event", rows, task="survival")


def test_codes_for_missing_values_are_gaps_and_are_named(planned):
    ki67 = [-99 if n % 8 == 1 else 5 + 11 * n % 60 for n in range(24)]
    ages = [999 if n % 8 == 4 else age for n, age in enumerate(AGES)]
    rows = zip(SLIDES, PATIENTS, ki67, ages, strict=True)
    found = planned("slide,patient,label,age", rows, task="regression", covariates="age")
    assert outcomes(found) == [value for value in ki67 if value > 0]
    assert "-99 in column 'label'" in found.warnings[0].message
    assert "999 in column 'age'" in found.warnings[1].message
    assert "missing for 3 of 21 cases: s04, s12, s20" in missing_covariates(found)[0].message


def test_a_code_among_numbered_classes_is_no_class(planned):
    labels = [999 if n % 8 == 1 else n % 2 for n in range(24)]
    assert planned("slide,label", zip(SLIDES, labels, strict=True)).target.outputs == ["0", "1"]


@pytest.mark.parametrize(
    ("numbers", "codes"),
    [
        ([*range(0, 101, 10), -99], [-99]),
        ([*range(0, 101, 10), -1, -1, 9999, 888.0], [-1, 888, 9999]),
        ([1, 2, 3, 4, 99], [99]),
        ([*range(45, 82), 99, 99], []),
        ([*range(-120, 50, 10), -99], []),
        ([*range(200, 2500, 100), 999], []),
        ([-1, -1, 0, 1], []),
    ],
)
def test_a_number_is_a_code_only_where_the_others_rule_it_out(numbers, codes):
    assert missing_codes(numbers) == codes


def test_normal_tissue_does_not_get_the_label_of_its_patients_tumour(planned):
    names = [f"TCGA-ZZ-{1000 + n % 18}-{'01Z' if n < 18 else '11A'}-00" for n in range(24)]
    rows = [(name, ("MSS", "MSI-H")[n % 2]) for n, name in enumerate(names)]
    found = planned("slide,label", rows, names)
    assert sorted(case.id for case in found.cases) == names[:18]
    assert f"(6): {names[18]}" in found.warnings[0].message
    rows = [(name, "tumor" if n < 18 else "normal") for n, name in enumerate(names)]
    found = planned("slide,label", rows, names)
    assert (len(found.cases), found.warnings) == (24, [])


def test_split_files_may_list_patients_and_have_no_test_part(planned, tmp_path):
    halves = PATIENTS[:12], PATIENTS[12:]
    (tmp_path / "splits").mkdir()
    for k in (0, 1):
        rows = zip(range(12), halves[k], halves[1 - k], strict=True)
        write_table(tmp_path / f"splits/splits_{k}.csv", ",train,val", rows)
    rows = zip(PATIENTS, SLIDES, DAYS, DEAD, strict=True)
    found = planned(
        "case_id,slide_id,time,event", rows, task="survival", splits=tmp_path / "splits"
    )
    tested = [[found.cases[index].patient for index in fold.test] for fold in found.folds]
    assert tested == [halves[1], halves[0]]
    assert "val was taken as test" in found.warnings[0].message


def test_a_fold_column_may_have_no_test_part(planned):
    rows = zip(SLIDES, PATIENTS, DEAD, ["train"] * 18 + ["Val"] * 6, strict=True)
    found = planned("slide,patient,label,part", rows, fold_column="part")
    assert found.folds[0].test == list(range(18, 24))
    assert "val was taken as test" in found.warnings[0].message


@pytest.mark.parametrize("visits", [("age", "time event"), ("event", "age", "time")])
def test_a_patients_cells_may_be_spread_over_a_row_for_each_visit(planned, tmp_path, visits):
    pairs = zip(SLIDES, range(24), strict=True)
    slides = write_table(tmp_path / "slides.csv", "FILENAME,PATIENT", pairs)
    columns = {"age": AGES, "time": DAYS, "event": DEAD}
    rows = [
        (n, *(values[n] if name in visit else "" for name, values in columns.items()))
        for n in range(24)
        for visit in visits
    ]
    settings = {"task": "survival", "slide_table": slides, "covariates": "age"}
    found = planned("record_id,age,time,event", rows, **settings)
    assert outcomes(found) == OUTCOMES
    assert [entry.covariates[0] for entry in found.cohort.entries.values()] == AGES
