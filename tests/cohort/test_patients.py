from dataclasses import replace

import openpyxl
import pytest

from tests.making import write_table
from wsimil import InputError
from wsimil.cohort.cohort import load_cohort
from wsimil.cohort.labels import LabelRequest
from wsimil.cohort.plan import split
from wsimil.cohort.splits import Fold
from wsimil.settings import Labelling, Splitting

SLIDES = [f"s{n:02}" for n in range(24)]
PATIENTS = [str(100 + n // 2) for n in range(24)]
LABELS = [("normal", "tumor")[n // 2 % 2] for n in range(24)]


def load(tmp_path, patients, slides=SLIDES, fold_column=None, **columns):
    rows = zip(slides, patients, LABELS, *columns.values(), strict=False)
    path = write_table(tmp_path / "l.csv", ",".join(["slide,patient,label", *columns]), rows)
    return load_cohort(
        path, slides[: len(patients)], LabelRequest(labelling=Labelling(), fold_column=fold_column)
    )


def column(cohort, field="patient"):
    return [getattr(entry, field) for entry in cohort.entries.values()]


@pytest.mark.parametrize(
    "spellings",
    [("100", "100.0"), ("100", "1.00E+02"), ("P-1", "p\u20131"), ("P1", "P1\u200b")],
)
def test_two_spellings_are_one_patient(tmp_path, spellings):
    assert column(load(tmp_path, spellings)) == [spellings[0]] * 2


@pytest.mark.parametrize("placeholder", ["NA", "n/a", "#N/A", "-", "?", "Unknown", "None", "#REF!"])
def test_a_placeholder_is_not_a_patient(tmp_path, placeholder):
    cohort = load(tmp_path, [placeholder] * 8 + PATIENTS[8:])
    assert column(cohort) == SLIDES[:8] + PATIENTS[8:]
    assert "without a patient id, which count as a patient each (8)" in cohort.warnings[0].message
    leakage = split(cohort, Splitting(), ()).describe()[1]
    assert "none of the 8 patients" in leakage
    assert "8 slides have no patient id" in leakage


@pytest.mark.parametrize(
    "ids",
    [
        ("007", "7"),
        ("H-001", "H1"),
        ("1,000", "1000"),
        ("12-345", "12345"),
        ("AB-C 1", "abc_01"),
        ("Muller 3", "Müller 3"),
    ],
)
def test_ids_that_may_be_one_patient_are_one_group(tmp_path, ids):
    cohort = load(tmp_path, ids)
    assert column(cohort) == list(ids)
    assert column(cohort, "group") == [ids[0]] * 2
    assert f"'{ids[0]}' and '{ids[1]}'" in cohort.warnings[0].message


@pytest.mark.parametrize("ids", [("1-23", "12-3"), ("A1", "B1"), ("P1", "P10"), ("1", "-1")])
def test_other_ids_stay_apart(tmp_path, ids):
    assert column(load(tmp_path, ids), "group") == list(ids)


@pytest.mark.parametrize(
    ("forms", "as_patients"),
    [
        (("tcga_a1_{:04}_01z", "TCGA-A1-{:04}-01A-01-TS1.abc"), True),
        (("C3L-{:05}-21", "C3L-{:05}-22"), True),
        (("P{}-A", "P{}-B2"), True),
        (("patient_{:03}_node_0", "patient_{:03}_node_1"), False),
        (("S21-{}-A1-HE", "S21-{}-B1-HE"), False),
        (("case{}", "case{} (rescan)"), False),
    ],
)
def test_the_samples_of_one_case_are_one_group(tmp_path, forms, as_patients):
    names = [form.format(n) for n in range(12) for form in forms]
    cohort = load(tmp_path, names) if as_patients else load(tmp_path, [""] * 24, names)
    groups = [cohort.entries[slide].group for slide in (SLIDES if as_patients else names)]
    assert groups[::2] == groups[1::2]
    assert len(set(groups)) == 12


def test_slides_that_are_numbered_within_a_few_sites_stay_apart(tmp_path):
    names = [f"site{n // 6}_{n % 6}" for n in range(24)]
    assert len(set(column(load(tmp_path, [""] * 24, names), "group"))) == 24


def test_given_folds_that_divide_a_group_are_refused(tmp_path):
    patients = ["H-001", *(f"p{n}" for n in range(22)), "H1"]
    cohort = load(tmp_path, patients, fold_column="fold", fold=[n // 8 for n in range(24)])
    with pytest.raises(InputError, match=r"may be one patient.*H1 and H-001"):
        split(cohort, Splitting(fold_column="fold"), ())


def test_an_id_that_a_spreadsheet_rounded_is_refused(tmp_path):
    with pytest.raises(InputError, match=r"row 2 .*1.23457E\+11.*as text"):
        load(tmp_path, ["1.23457E+11"] * 2)


def test_a_slide_without_a_patient_does_not_join_the_patient_of_its_name(tmp_path):
    assert len(set(column(load(tmp_path, ["", "1"], slides=["1", "2"])))) == 2


def test_tcga_barcodes_give_the_patient_and_the_site(tmp_path):
    slides = ["TCGA-AA-0001-01Z-DX1", "TCGA-AA-0001-01Z-DX2"]
    assert column(load(tmp_path, ["p", "NA"], slides)) == ["p", "p"]
    assert column(load(tmp_path, slides, slides)) == ["TCGA-AA-0001"] * 2
    assert column(load(tmp_path, ["p", "q"], slides), "group") == ["p", "p"]
    assert column(load(tmp_path, ["p", "q"], slides), "site") == ["TCGA-AA"] * 2


def test_merged_cells_hold_for_all_their_rows(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["slide", "patient", "label", "site"])
    for row in zip(SLIDES, map(int, PATIENTS), LABELS, "A" * 24, strict=True):
        book.active.append(row)
    for row in range(2, 26, 2):
        book.active.merge_cells(f"B{row}:B{row + 1}")
        book.active.merge_cells(f"C{row}:C{row + 1}")
    book.active.merge_cells("D2:D25")
    book.save(tmp_path / "l.xlsx")
    cohort = load_cohort(tmp_path / "l.xlsx", SLIDES, LabelRequest(labelling=Labelling()))
    assert (column(cohort), column(cohort, "label")) == (PATIENTS, LABELS)
    assert column(cohort, "site") == ["A"] * 24


def test_a_slide_table_joins_numbers_however_spelt_and_never_placeholders(tmp_path):
    labels = write_table(tmp_path / "l.csv", "PATIENT,label", [("100.0", "x"), ("NA", "y")])
    rows = [("a", "100"), ("b", "100.0"), ("c", "NA")]
    slide_table = write_table(tmp_path / "s.csv", "FILENAME,PATIENT", rows)
    cohort = load_cohort(labels, "abc", LabelRequest(labelling=Labelling(slide_table=slide_table)))
    assert {s: entry.patient for s, entry in cohort.entries.items()} == {"a": "100", "b": "100"}


def test_a_placeholder_is_neither_a_fold_nor_a_site(tmp_path):
    values = ["NA"] * 4 + [str(n // 8) for n in range(4, 24)]
    cohort = load(tmp_path, PATIENTS, fold_column="fold", fold=values)
    with pytest.raises(InputError, match="empty or NA for s00"):
        split(cohort, Splitting(fold_column="fold"), ())
    cohort = load(tmp_path, PATIENTS, site=["unknown"] * 4 + values[4:])
    with pytest.raises(InputError, match="needs a site for s00"):
        split(cohort, Splitting(group_by="site"), ())


def test_a_pooled_patient_cannot_hide_a_second_site(tmp_path):
    cohort = load(tmp_path, PATIENTS, site=["1"] + [str(n // 8) for n in range(1, 24)])
    with pytest.raises(InputError, match="100's slides differ in their site"):
        split(cohort, Splitting(group_by="site", bag="patient", folds=3), ())


@pytest.mark.parametrize(
    ("member", "sides"),
    [(([1], [4]), "train and test"), (([2], [1]), "val and test"), (([2], [3]), "train and val")],
)
def test_the_leakage_check_fails_on_a_leak_in_any_member(tmp_path, member, sides):
    plan = split(load(tmp_path, PATIENTS), Splitting(), ())
    assert "none of the 12 patients" in plan.describe()[1]
    plan.folds.append(Fold("last", [0], [([2], [4]), member]))
    with pytest.raises(InputError, match=f"Fold last has 1 patients in both {sides}"):
        plan.describe()
    with pytest.raises(InputError, match="Leakage check failed"):
        replace(plan)
