import pytest

from tests.making import read_rows, write_table
from wsimil import InputError
from wsimil.cohort.cohort import load_cohort, order_classes
from wsimil.cohort.labels import LabelRequest
from wsimil.cohort.matching import Matcher
from wsimil.cohort.plan import split
from wsimil.settings import Labelling, Splitting


def load(tmp_path, rows, ids, header="slide_id,label", **settings):
    return load_cohort(
        write_table(tmp_path / "l.csv", header, rows),
        ids,
        LabelRequest(labelling=Labelling(**settings)),
    )


def labels(cohort):
    return {slide_id: entry.label for slide_id, entry in cohort.labelled.items()}


def test_ids_are_strings(tmp_path):
    given = dict(zip(["007", "07", "7", "1e5", "NA"], "abcde", strict=True))
    assert labels(load(tmp_path, given.items(), given)) == given


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("a.1", ["a.1"]),
        ("A.1.SVS", ["a.1"]),
        ("C:\\scans\\a.1.svs", ["a.1"]),
        ("a", []),
        ("123.0", ["123"]),
        ("0123", []),
        ("T-DX1", ["T-DX1.00000000-0000-0000-0000-000000000000"]),
        ("b", ["b.ome"]),
    ],
)
def test_ids_match_as_a_person_would_match_them(typed, meant):
    ids = ["a.1", "a.2", "123", "b.ome", "T-DX1.00000000-0000-0000-0000-000000000000"]
    assert Matcher(ids).candidates(typed) == meant


def test_what_is_left_over_is_listed_and_nothing_is_guessed(tmp_path):
    twins = [f"t.{digit * 8}-0000-0000-0000-000000000000" for digit in "12"]
    rows = [("a", "Tumor"), ("b", " tumor "), ("c", ""), ("gone", "x"), ("t", "x"), ("d", "Tumor")]
    cohort = load(tmp_path, rows, [*"abcd", "extra", *twins])
    assert labels(cohort) == dict.fromkeys("abd", "Tumor")
    assert "spellings are one label" in cohort.notes[-1]
    said = " ".join(cohort.left_over)
    for words in ("no slide (1): gone", "several slides", "table (3): extra", "label (1): c"):
        assert words in said


def test_conflicting_rows_are_refused_with_their_numbers(tmp_path):
    with pytest.raises(InputError, match="row 2 says 'x', row 4 says 'y'"):
        load(tmp_path, [("a", "x"), ("b", "x"), ("a.svs", "y")], "ab")


def test_a_doubtful_column_is_asked_about(tmp_path):
    with pytest.raises(InputError, match="label, diagnosis could each be meant"):
        load(tmp_path, [("a", "x", "y")], "a", "slide,label,diagnosis")
    with pytest.raises(InputError, match="--label-column: slide, grade"):
        load(tmp_path, [("a", "x")], "a", "slide,grade")
    with pytest.raises(InputError, match="--slide-column and --label-column: glass, grade"):
        load(tmp_path, [("a", "x")], "a", "glass,grade")


@pytest.mark.parametrize("name", ["Patient No.", "PATIENT #", "Pt ID", "case number"])
def test_patients_are_found_under_the_names_that_people_type(tmp_path, name):
    cohort = load(tmp_path, [("a", "p", "x"), ("b", "p", "y")], "ab", f"Scan name,{name},Final Dx")
    assert ([entry.patient for entry in cohort.entries.values()], cohort.warnings) == (
        ["p", "p"],
        [],
    )


def test_without_patients_no_leakage_check_is_claimed(tmp_path):
    rows = [(f"s{n}", "T1", "ab"[n % 2]) for n in range(10)]
    cohort = load(tmp_path, rows, [row[0] for row in rows], "slide,pT,label")
    assert "--patient-column" in cohort.warnings[0].message
    assert "Leakage" not in " ".join(split(cohort, Splitting(), ()).describe())


def test_a_misspelt_label_is_pointed_out_with_its_slide(tmp_path):
    rows = [(f"s{n}", ("normal", "Tumor")[n % 2]) for n in range(10)] + [("odd", "Tumour")]
    cohort = load(tmp_path, rows, [row[0] for row in rows])
    with pytest.raises(InputError, match=r"'Tumour' has 1 patient \(odd\).*Did you mean 'Tumor'"):
        split(cohort, Splitting(), ())


def test_classes_are_chosen_and_the_positive_one_comes_last(tmp_path):
    rows = [("a", "met"), ("b", "normal"), ("c", "mutated")]
    cohort = load(tmp_path, rows, "abc", classes=["MUTATED", "normal"])
    assert order_classes(cohort, None) == ["normal", "mutated"]
    assert order_classes(cohort, "Normal") == ["mutated", "normal"]


def test_a_clinical_workbook_with_its_slide_table(data):
    slide_table = data / "labels/TCGA-CRC-DX_SLIDE.csv"
    ids = {row["FILENAME"] for row in read_rows(slide_table)}
    settings = Labelling(slide_table=slide_table, label_column="MSIStatus")
    cohort = load_cohort(
        data / "labels/TCGA-CRC-DX_CLINI.xlsx", ids, LabelRequest(labelling=settings)
    )
    assert order_classes(cohort, None) == ["MSI-H", "MSI-L", "MSS"]
    assert all(slide_id.startswith(entry.patient) for slide_id, entry in cohort.entries.items())


@pytest.mark.parametrize(
    ("name", "slide_id", "settings"),
    [
        ("camelyon.csv", "normal_001", {}),
        ("transmil_fold0.csv", "tumor_001", {}),
        ("tumor_subtyping_dummy_clean.csv", "slide_0", {}),
        ("tumor_vs_normal_dummy_clean.csv", "slide_0", {}),
    ],
)
def test_published_tables(data, name, slide_id, settings):
    assert load_cohort(
        data / "labels" / name, [slide_id], LabelRequest(labelling=Labelling(**settings))
    ).labelled
