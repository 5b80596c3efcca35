"""Agreement between readers, and whether its intervals cover what they claim."""

import numpy as np
import pytest
from scipy import stats
from sklearn.metrics import cohen_kappa_score

from wsimil.review.agreement import agreement, share


def agreement_of(one, other, patients):
    return agreement(
        dict(enumerate(one)), dict(enumerate(other)), dict(enumerate(map(str, patients)))
    )


@pytest.mark.parametrize("seed", range(3))
def test_kappa_is_cohens_and_its_interval_follows_patients(seed):
    rng = np.random.default_rng(seed)
    one = rng.choice(list("abc"), 120)
    other = np.where(rng.random(120) < 0.6, one, rng.choice(list("abc"), 120))
    found = agreement_of(one, other, range(120))
    assert found.kappa.value == pytest.approx(cohen_kappa_score(one, other))
    error = np.sqrt(found.share.value * (1 - found.share.value) / 120) / (2 / 3)
    assert found.kappa.high - found.kappa.low == pytest.approx(3.92 * error, rel=0.15)
    doubled = agreement_of(np.r_[one, one], np.r_[other, other], [*range(120)] * 2)
    assert (doubled.kappa.low, doubled.share.low) == pytest.approx(
        (found.kappa.low, found.share.low)
    )


@pytest.mark.parametrize(("hits", "cases"), [(19, 20), (20, 20), (0, 7), (6, 6), (40, 100)])
def test_a_share_of_independent_cases_has_the_exact_interval(hits, cases):
    found = share([n < hits for n in range(cases)], list(map(str, range(cases))))
    assert (found.low, found.high) == pytest.approx(stats.binomtest(hits, cases).proportion_ci())


def test_more_agreement_never_lowers_a_bound_and_few_slides_are_not_called_certain():
    one = ["a", "b"] * 15
    lows = [agreement_of(one, one[1 : n + 1] + one[n:], range(30)).kappa.low for n in (3, 2, 1, 0)]
    assert lows == sorted(lows) and lows[-1] < 0.8
    assert agreement_of(one[:6], one[:6], range(6)).kappa.low < 0.25


@pytest.mark.parametrize(
    ("kappa", "priors", "slides_each"),
    [(0.9, (0.5, 0.5), 1), (0.3, (0.85, 0.15), 1), (0.7, (0.5, 0.3, 0.2), 1), (0.8, (0.6, 0.4), 3)],
)
def test_intervals_cover_the_truth_from_twenty_patients(kappa, priors, slides_each):
    """The second reader copies the first on a share `kappa` of the patients, and else guesses."""
    rng, covered = np.random.default_rng(0), []
    patients = np.arange(20).repeat(slides_each)
    true_share = kappa + (1 - kappa) * np.square(priors).sum()
    for _ in range(150):
        one, guess = rng.choice(list("abc")[: len(priors)], (2, len(patients)), p=priors)
        found = agreement_of(one, np.where(rng.random(20)[patients] < kappa, one, guess), patients)
        kappa_covers = not found.kappa or found.kappa.low <= kappa <= found.kappa.high
        covered.append((kappa_covers, found.share.low <= true_share <= found.share.high))
    assert np.mean(covered, 0).min() >= 0.92
