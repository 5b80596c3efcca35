"""Tell whether site predicts the label, and score predictions so that site alone earns nothing."""

from collections import Counter, defaultdict
from dataclasses import replace

import numpy as np

from wsimil.base.arrays import Texts
from wsimil.cohort.dealing import deal
from wsimil.cohort.groups import joined, sharing
from wsimil.targets.chance import headline_name
from wsimil.targets.scored import Compared, Scored
from wsimil.targets.target import Target

SITES_TO_COMPARE = 10
"""Where each site has one label, the sites are the cases, and fewer than this show nothing."""
_SITE_EFFECT = 0.2
"""Site predicts the label if it goes this share of the way from chance to a perfect figure."""
_FOLDS = 5
_LEAST_CONTRASTS = 5


def site_alone(target: Target, scored: Scored) -> Scored | None:
    """Predict each label from the other patients of its site, if there are several sites.

    It has its own folds, since folds by site would hide the effect.
    """
    once = target.units(scored[np.unique(scored.ids, return_index=True)[1]]).pooled()
    if len(set(once.sites)) < 2 or len(set(once.groups)) < 2:
        return None
    folds = np.array(deal(target.stratify(once.labels), once.groups.tolist(), _FOLDS, seed=0))
    values = np.zeros_like(once.values)
    for test in (folds == fold for fold in set(folds)):
        values[test] = target.group_values(once.sites[~test], once.labels[~test], once.sites[test])
    # These folds are stratified, so they share one prior: the prediction for an unknown site.
    same = target.group_values(once.sites, once.labels, np.full(len(values), "\n"))
    return replace(
        once,
        folds=folds.astype(str),
        values=values,
        thresholds=same,
        priors=same,
        called=np.ones(len(values), bool),
    )


def site_predicts_label(target: Target, scored: Scored) -> bool:
    """Say whether site alone does well or, in a large cohort, two standard errors above chance."""
    if not (alone := site_alone(target, scored)):
        return False
    figure = target.figures(alone, np.ones((1, len(alone.ids))))[headline_name(target)][0]
    least = min(_SITE_EFFECT, 2 / np.sqrt(len(set(alone.groups))))
    return bool(figure - target.chance >= least * (1 - target.chance))


def site_proof(target: Target, scored: Scored) -> Scored:
    """Return the predictions, set up so that site alone cannot earn the headline figure."""
    scored = scored.pooled()
    if not site_predicts_label(target, scored):
        return scored
    if can_compare_within_sites(scored):
        # A fold's model learns a site's other labels, which are unlike those that it is tested on.
        # Comparing within folds too removes that bias, if it leaves enough to compare.
        in_folds = np.char.add(np.char.add(scored.folds, "\n"), scored.sites)
        enough = max(_LEAST_CONTRASTS, _contrasts(scored, scored.sites) / 2)
        blocks = in_folds if _contrasts(scored, in_folds) >= enough else scored.sites
        return replace(scored, blocks=blocks, compared=Compared.WITHIN_SITES)
    sites = np.array(whole_sites(scored.sites.tolist(), scored.groups.tolist()))
    if scored.new_site.all() and len(set(sites)) >= SITES_TO_COMPARE:
        return replace(scored, blocks=sites, compared=Compared.BETWEEN_SITES)
    return replace(scored, compared=Compared.NOT_AT_ALL)


def can_compare_within_sites(scored: Scored) -> bool:
    """Say whether enough patients differ in label from the others of their site."""
    least = min(_LEAST_CONTRASTS, len(set(scored.groups)) / 10)
    return _contrasts(scored, scored.sites) >= least


def whole_sites(sites: list[str], groups: list[str]) -> list[str]:
    """Return each case's site, with the sites that share a patient as one."""
    first = joined(sites, sharing(zip(sites, groups, strict=True)))
    return [first[site] for site in sites]


def _contrasts(scored: Scored, blocks: Texts) -> int:
    """Count the patients who do not have the most common label of their block."""
    counts: dict[str, Counter[bytes]] = defaultdict(Counter)
    labels = (label.tobytes() for label in scored.labels)
    for block, _, label in set(zip(blocks, scored.groups, labels, strict=True)):
        counts[block][label] += 1
    return sum(own.total() - max(own.values()) for own in counts.values())
