from itertools import zip_longest

import pytest

from tests.making import write_table
from wsimil import InputError
from wsimil.cohort.cohort import load_cohort
from wsimil.cohort.labels import LabelRequest
from wsimil.cohort.plan import split
from wsimil.cohort.split_files import read_split
from wsimil.settings import Labelling, Splitting

TWINS = [f"t.{digit * 8}-0000-0000-0000-000000000000" for digit in "12"]
SLIDES = [f"s{n}" for n in range(8)] + TWINS


def plan_of(tmp_path, test, lost=()):
    rows = [(slide, f"p{n}", n % 2) for n, slide in enumerate(SLIDES)]
    labels = write_table(tmp_path / "l.csv", "slide,patient,label", rows)
    parts = zip_longest(SLIDES[:4], SLIDES[4:6], test, fillvalue="NA")
    splits = write_table(tmp_path / "splits.csv", "train,val,test", parts)
    return split(
        load_cohort(labels, SLIDES, LabelRequest(labelling=Labelling())),
        Splitting(splits=splits),
        lost,
    )


def test_a_split_that_matches_gets_no_warning(tmp_path):
    assert plan_of(tmp_path, SLIDES[6:]).warnings == []


def test_every_id_that_is_left_out_is_named_with_its_cause(tmp_path):
    plan = plan_of(tmp_path, ["s6", "s7_HE", "t", TWINS[0]], lost=TWINS[:1])
    assert plan.folds[0].test == [6]
    no_slide, several, unusable, unlisted = map(str, plan.warnings)
    assert "splits.csv: ids that match no slide are left out (1): s7_HE" in no_slide
    assert f"t ({TWINS[0]} or {TWINS[1]})" in several
    assert f"cannot be used are left out (1): {TWINS[0]}" in unusable
    assert f"(2): s7, {TWINS[1]}" in unlisted


def test_a_part_that_matches_nothing_is_refused_with_its_ids(tmp_path):
    with pytest.raises(InputError, match=r"no labelled slide to test on.*no slide.*q6, q7"):
        plan_of(tmp_path, ["q6", "q7"])


def test_a_boolean_split_may_have_an_index_and_ones_and_zeros(tmp_path):
    rows = [(0, "a", 1, 0, 0), (1, "b", 0, 1, 0), (2, "c", 0, 0, 1)]
    path = write_table(tmp_path / "s.csv", ",slide_id,train,val,test", rows)
    assert read_split(path) == {"train": ["a"], "val": ["b"], "test": ["c"]}
