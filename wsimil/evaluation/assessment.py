"""From predictions and their labels to metrics, by slide, patient, fold, site and subgroup."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from wsimil.arrays import Texts
from wsimil.cohort.cohort import Cohort
from wsimil.cohort.splits import deal
from wsimil.evaluation.bootstrap import estimate
from wsimil.evaluation.class_details import class_details
from wsimil.evaluation.survival_details import survival_details
from wsimil.outputs.metrics import Metrics, Performance
from wsimil.settings import OperatingPoint
from wsimil.targets.chance import headline, headline_title
from wsimil.targets.scored import Figures, Interval, Scored
from wsimil.targets.target import Target
from wsimil.warning import WarningKind, WarningRecord, warning

_SITE_EFFECT = 0.2
"""Site is flagged if it goes this share of the way from chance to a perfect headline figure."""
_SITE_FOLDS = 5


@dataclass(frozen=True, kw_only=True)
class Assessment:
    """Labelled predictions, and what a report needs to know of where they came from."""

    target: Target
    scored: Scored
    cohort: Cohort | None
    thresholds: Sequence[float]
    operating_point: OperatingPoint
    which: str
    """Describes the scored slides or patients, with `{}` in place of that word."""
    warnings: Sequence[WarningRecord]
    """Those that are known already."""
    failed: dict[str, str]
    methods: str

    def metrics(self) -> Metrics:
        """Compute all figures, and the warnings that they call for."""
        target, scored, cohort = self.target, self.scored, self.cohort
        performance = assess(target, scored, has_patients=bool(cohort and cohort.has_patients))
        is_classes, is_survival = target.task == "classes", target.task == "survival"
        return Metrics(
            task=target.task,
            summary=self._summary(performance),
            warnings=[*self.warnings, *performance_warnings(target, scored, performance)],
            performance=performance,
            classification=class_details(scored, target.outputs, self.thresholds)
            if is_classes
            else None,
            survival=survival_details(target.units(scored)) if is_survival else None,
            subgroups=self._subgroups(cohort) if cohort else {},
            failed=self.failed,
            notes=[*cohort.notes, *cohort.left_over] if cohort else [],
            methods=f"{self.methods} {performance.how_computed}",
        )

    def _summary(self, performance: Performance) -> str:
        figures = performance.slides
        scored = self.which.format("patients" if self.target.task == "survival" else "slides")
        if performance.patients and self.target.task != "survival":
            scored += f", from {figures.patients:,} patients"
        words = f"On {figures.n:,} {scored}, the model {self.target.summary(self.scored, figures)}"
        if not (asked := self.operating_point.asked):
            return words
        names = {
            asked[0]: asked[0],
            "ppv": "positive predictive value",
            "npv": "negative predictive value",
        }
        reached = (
            f"{title} {x.in_words('.0%')}" for name, title in names.items() if (x := figures[name])
        )
        return (
            f"{words} The threshold was set for a {asked[0]} of {100 * asked[1]:g}% on validation "
            f"cases. Here it gives: {', '.join(reached)}."
        )

    def _subgroups(self, cohort: Cohort) -> dict[str, dict[str, Figures]]:
        found = {}
        for index, column in enumerate(cohort.request.labelling.subgroups):
            values = [cohort.entries[slide].subgroups[index] for slide in self.scored.ids]
            groups = np.array([value or "(empty)" for value in values])
            found[column] = _by_group(self.target, self.scored, groups)
        return found


def assess(target: Target, scored: Scored, *, has_patients: bool) -> Performance:
    """Compute the figures for all slides, and for each fold and site."""
    patients, folds = scored.by_patient(), scored.by_fold()
    sites = _by_group(target, scored, scored.sites)
    return Performance(
        slides=estimate(target, scored),
        patients=estimate(target, patients) if has_patients and len(patients.ids) else None,
        mean_over_folds=estimate(target, scored, by_fold=True) if len(folds) > 1 else None,
        folds={name: estimate(target, fold) for name, fold in folds.items()},
        folds_overlap=scored.overlapping,
        sites=sites,
        site_predicts_label=_site_effect(target, scored) if len(sites) > 1 else None,
        how_computed=target.how_figures_are_computed(scored),
    )


def performance_warnings(
    target: Target, scored: Scored, performance: Performance
) -> list[WarningRecord]:
    """Return the warnings that the figures themselves call for."""
    found = []
    site, least = (
        performance.site_predicts_label,
        target.chance + _SITE_EFFECT * (1 - target.chance),
    )
    if site and site.value >= least and site.low > target.chance:
        message = (
            f"Site predicts the label: the {headline_title(target)} of site alone is "
            f"{site.value:.2f}. A model can exploit a hospital's stain or scanner. Only folds "
            "grouped by site (--group-by site), or slides from new sites, show what holds "
            "elsewhere."
        )
        found.append(warning(WarningKind.SITE_PREDICTS_LABEL, message))
    return found + target.warnings(scored, performance.slides)


def _by_group(target: Target, scored: Scored, groups: Texts) -> dict[str, Figures]:
    return {
        name: estimate(target, scored[groups == name])
        for name in sorted(set(groups.tolist()) - {""})
    }


def _site_effect(target: Target, scored: Scored) -> Interval | None:
    """Score a prediction from site alone. It has its own folds, since folds by site hide it."""
    once = target.units(scored[np.unique(scored.ids, return_index=True)[1]])
    folds = np.array(
        deal(target.stratify(once.labels), once.patients.tolist(), _SITE_FOLDS, seed=0)
    )
    if len(set(folds)) < 2:
        return None
    values = np.zeros_like(once.values)
    for test in (folds == fold for fold in set(folds)):
        values[test] = target.group_values(once.sites[~test], once.labels[~test], once.sites[test])
    same = np.full_like(values, 1 / values.shape[1])  # these folds are stratified
    from_site = replace(once, folds=folds.astype(str), values=values, thresholds=same, priors=same)
    return headline(target, estimate(target, from_site))
