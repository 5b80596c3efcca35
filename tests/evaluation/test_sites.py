"""Site alone earns no headline figure, and a real signal still does."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import stats
from scipy.special import expit
from sklearn.metrics import roc_auc_score

from tests.evaluation.scoring import TWO, scored
from tests.making import write_table
from wsimil import InputError
from wsimil import settings as groups
from wsimil.cohort.plan import plan
from wsimil.cohort.sites import site_proof
from wsimil.evaluation.bootstrap import estimate
from wsimil.evaluation.significance import p_value_against_chance
from wsimil.settings import Settings
from wsimil.targets.chance import headline
from wsimil.targets.regression import Regression
from wsimil.targets.scored import Compared
from wsimil.targets.survival import Survival

SITES = np.arange(120) % 3


def at_sites(target, signal):
    """Return predictions that know the site's level, and `signal` times the patient's own."""
    rng, level = np.random.default_rng(0), 1.5 * (SITES - 1)
    own = rng.normal(size=120)
    values = level + signal * own
    if target is TWO:
        labels, values = (level + own > 0).astype(int), np.c_[expit(-values), expit(values)]
    elif target == Regression():
        labels = level + own
    else:
        labels = np.c_[np.exp(-level - own), rng.random(120) < 0.7]
    return replace(scored(labels, values), sites=SITES.astype(str))


@pytest.mark.parametrize("target", [TWO, Regression(), Survival()], ids=lambda t: t.task)
def test_knowing_the_site_earns_nothing_and_knowing_the_patient_earns_all(target):
    pooled = at_sites(target, 0)
    assert headline(target, estimate(target, pooled)).value > 0.75
    for signal, expected in ((0, target.chance), (1, 1)):
        guarded = site_proof(target, at_sites(target, signal))
        assert headline(target, estimate(target, guarded)).value == pytest.approx(expected)


def test_the_figures_within_sites_agree_with_scikit_learn_and_scipy():
    noise = np.random.default_rng(1).normal(size=120)
    p = expit(at_sites(Regression(), 1).values[:, 0] + noise)
    found = replace(at_sites(TWO, 1), values=np.c_[1 - p, p])
    parts = [(found.labels[site == SITES], p[site == SITES]) for site in range(3)]
    parts = [(y, own) for y, own in parts if 0 < y.mean() < 1]
    expected = np.average(
        [roc_auc_score(*part) for part in parts],
        weights=[y.sum() * (1 - y).sum() for y, _ in parts],
    )
    assert estimate(TWO, site_proof(TWO, found))["auc"].value == pytest.approx(expected)
    found = replace(at_sites(Regression(), 1), values=p[:, None])
    centred = [x - (np.bincount(SITES, x) / 40)[SITES] for x in (p, found.labels)]
    pearson = estimate(Regression(), site_proof(Regression(), found))["pearson"]
    assert pearson.value == pytest.approx(stats.pearsonr(*centred)[0])


def test_the_p_value_is_not_earned_by_site_either():
    assert p_value_against_chance(TWO, at_sites(TWO, 0)) < 1e-6
    assert p_value_against_chance(TWO, site_proof(TWO, at_sites(TWO, 0))) > 0.3


@pytest.mark.parametrize(
    ("sites", "new", "compared"),
    [(12, True, "between sites"), (12, False, "not at all"), (4, True, "not at all")],
)
def test_sites_of_one_label_each_count_only_if_many_and_new(sites, new, compared):
    site = np.arange(120) % sites
    pure = replace(
        scored(site % 2, np.eye(2)[site % 2]), sites=site.astype(str), new_site=np.full(120, new)
    )
    guarded = site_proof(TWO, pure)
    auc = estimate(TWO, guarded)["auc"]
    assert guarded.compared == compared
    assert auc is None if guarded.compared is Compared.NOT_AT_ALL else auc.low < 0.8


def planned(tmp_path, shares, **settings):
    rows = [
        (f"s{site}-{n}", f"p{site}-{n}", int(n < 20 * share), f"Site {site}")
        for site, share in enumerate(shares)
        for n in range(20)
    ]
    table = write_table(tmp_path / "l.csv", "slide,patient,label,site", rows)
    return plan(table, [row[0] for row in rows], Settings(groups.TRAIN, None, settings))


@pytest.mark.parametrize(
    ("shares", "grouped_by"),
    [
        ([0.5] * 6, "patient"),
        ([0.2, 0.8] * 3, "site"),
        ([0.2, 0.8], "patient"),
        ([0, 1] * 5, "site"),
    ],
)
def test_folds_are_by_site_where_it_predicts_the_label_and_there_are_enough(
    tmp_path, shares, grouped_by
):
    found = planned(tmp_path, shares)
    tested = [{found.cases[index].site for index in fold.test} for fold in found.folds]
    assert found.grouped_by == grouped_by
    assert (sum(map(len, tested)) == len(shares)) == (grouped_by == "site")


def test_a_label_that_is_the_site_is_refused_unless_the_user_insists(tmp_path):
    with pytest.raises(InputError, match=r"cannot be told apart from the site.*--group-by patient"):
        planned(tmp_path, [0, 1, 1])
    assert len(planned(tmp_path, [0, 1, 1], group_by="patient").folds) == 5
