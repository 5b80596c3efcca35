"""Gather a cross-validation's predictions, each from the fold that held the slide out."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from wsimil.base.arrays import Floats
from wsimil.cohort.plan import Plan
from wsimil.cohort.sites import site_proof
from wsimil.targets.scored import Scored, ScoredSlide


@dataclass(frozen=True, kw_only=True)
class HeldOut:
    """One fold's predictions for its test cases."""

    values: Floats
    priors: Sequence[float]
    thresholds: Sequence[float] | None = None
    """By default, the priors."""
    learned: bool = True


def score_out_of_fold(plan: Plan, by_fold: Iterable[HeldOut]) -> Scored:
    """Give each slide its case's prediction."""
    rows = []
    for fold, held_out in zip(plan.folds, by_fold, strict=True):
        known_sites = {plan.cases[index].site for index in fold.seen}
        for index, values in zip(fold.test, held_out.values, strict=True):
            case = plan.cases[index]
            rows += [
                ScoredSlide(
                    id=slide,
                    patient=case.patient,
                    group=case.group,
                    site=case.site,
                    new_site=case.site not in known_sites,
                    called=held_out.learned,
                    fold=fold.name,
                    label=case.label,
                    values=values,
                    thresholds=held_out.thresholds or held_out.priors,
                    priors=held_out.priors,
                )
                for slide in case.slides
            ]
    return site_proof(plan.target, Scored.of(rows))
