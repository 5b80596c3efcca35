from collections import Counter
from dataclasses import replace

import numpy as np
import pytest

from tests.making import write_table
from wsimil import InputError
from wsimil.cohort.cohort import Case
from wsimil.cohort.split_files import read_split
from wsimil.cohort.splits import make_folds
from wsimil.settings import Splitting
from wsimil.targets.classes import Classes


def case_of(name, patient, label, site=""):
    return Case(
        id=name,
        slides=(name,),
        patient=patient,
        group=patient,
        label=label,
        stratum=label,
        site=site,
        fold="",
    )


def cases_of(labels, slides=2):
    return [
        case_of(f"{p}{s}", f"p{p}", label, f"site{p % 7}")
        for p, label in enumerate(labels)
        for s in range(slides)
    ]


def folds_of(cases, **settings):
    return make_folds(
        cases, Classes(list("abc")[: max(c.label for c in cases) + 1]), Splitting(**settings)
    )


@pytest.mark.parametrize("seed", range(15))
@pytest.mark.parametrize("unit", ["patient", "site"])
def test_no_one_is_on_two_sides_and_everyone_is_tested_once(seed, unit):
    rng = np.random.default_rng(seed)
    cases = cases_of(rng.permutation([0] * 25 + [1] * 9 + [2] * 12).tolist(), rng.integers(1, 4))
    folds = folds_of(cases, seed=seed, group_by=unit, folds=4)
    assert sorted(i for fold in folds for i in fold.test) == list(range(len(cases)))
    for fold in folds:
        seen, held = ({getattr(cases[i], unit) for i in side} for side in (fold.seen, fold.test))
        assert not seen & held
        for train, val in fold.members:
            assert not {cases[i].patient for i in train} & {cases[i].patient for i in val}
            assert {cases[i].label for i in val} == {0, 1, 2}


def test_folds_are_stratified_and_follow_the_seed():
    cases = cases_of([0] * 20 + [1] * 5)
    for fold in folds_of(cases):
        assert Counter(cases[i].label for i in fold.test) == {0: 8, 1: 2}
    assert folds_of(cases, seed=1) == folds_of(cases, seed=1) != folds_of(cases, seed=2)


@pytest.mark.parametrize(("positive", "remedy"), [(2, "at least 3"), (4, "Use --folds 4")])
def test_too_few_patients_are_refused_with_what_would_work(positive, remedy):
    with pytest.raises(InputError, match=f"'b' has {positive} patients.*{remedy}"):
        folds_of(cases_of([0] * 8 + [1] * positive))


def test_a_given_fold_with_a_patient_on_both_sides_is_refused():
    cases = [replace(c, fold=str(i % 3)) for i, c in enumerate(cases_of([0, 1] * 6))]
    with pytest.raises(InputError, match="patients in both train and test"):
        folds_of(cases, fold_column="fold")


def test_a_split_file_with_padding_and_floats_is_followed(tmp_path):
    cases = [case_of(str(n), str(n), n % 2) for n in range(8)]
    rows = [(0, 0, "4.0", "6.0"), (1, 1, "5.0", "7.0"), (2, 2, "", ""), (3, 3, "", "")]
    write_table(tmp_path / "splits_0.csv", ",train,val,test", rows)
    (fold,) = folds_of(cases, splits=tmp_path)
    assert (fold.members[0], fold.test) == (([0, 1, 2, 3], [4, 5]), [6, 7])


def test_clams_two_kinds_of_split_file_agree(data):
    plain, boolean = (read_split(data / f"labels/splits_0{end}.csv") for end in ("", "_bool"))
    assert all(plain.values())
    assert plain == boolean
