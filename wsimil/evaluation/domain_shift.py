"""Say which slides, and which cohorts, are unlike a model's training slides, and in what way."""

from collections.abc import Sequence

import numpy as np

from wsimil.messages.warning import WarningKind, WarningRecord, warning
from wsimil.outputs.distribution import LIMIT, Deviations, deviation_size

_COHORT_LIMIT = LIMIT / 2
_LEAST_COHORT = 5
_ADVICE = {
    "stain": "its stain or scanner gives other colours",
    "focus": "its focus is softer",
    "scale": "its scale differs, so check its resolution",
    "tissue": "its tissue looks different",
}


def distance(deviations: Deviations) -> float:
    """Return a slide's largest deviation, on a scale where above 1 is out of distribution."""
    return max(deviation_size(way, scores) for way, scores in deviations.items()) / LIMIT


def slide_warnings(deviations: Deviations) -> list[WarningRecord]:
    """Warn of a slide that is out of distribution."""
    if not (ways := _ways_beyond(deviations, LIMIT)):
        return []
    causes = " and ".join(_ADVICE[way] for way in ways)
    if ways == ["tissue"] and len(deviations) < len(_ADVICE):  # not every cause was measured
        causes = "its features differ, so check its stain, focus, scale and tissue"
    message = f"out of distribution (unlike the training slides): {causes}"
    return [warning(WarningKind.OUT_OF_DISTRIBUTION, message)]


def cohort_shift_warnings(slides: Sequence[Deviations]) -> list[WarningRecord]:
    """Warn if the slides deviate on average, which they can without any one standing out."""
    scores = {way: [slide[way] for slide in slides if way in slide] for way in _ADVICE}
    means = {
        way: np.mean(each, 0).tolist() for way, each in scores.items() if len(each) >= _LEAST_COHORT
    }
    if not (ways := _ways_beyond(means, _COHORT_LIMIT)):
        return []
    sizes = " and ".join(f"{way} by {deviation_size(way, means[way]):.1f}" for way in ways)
    message = (
        f"This cohort as a whole has shifted from the training slides: in {sizes} standard "
        "deviations. Validate the model on some labelled slides from it, with --labels."
    )
    return [warning(WarningKind.COHORT_SHIFT, message)]


def _ways_beyond(deviations: Deviations, limit: float) -> list[str]:
    """Name the causes. Other colours move every measure of the features, so they come alone."""
    sizes = {way: deviation_size(way, scores) for way, scores in deviations.items()}
    beyond = [way for way in _ADVICE if sizes.get(way, 0) > limit]
    if "stain" in beyond:
        return ["stain"]
    return [way for way in beyond if way != "tissue"] or beyond
