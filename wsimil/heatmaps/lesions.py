"""Score a heatmap against drawn lesions: tile AUC, Dice and lesion-level FROC."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import shapely
from shapely.geometry.base import BaseGeometry
from sklearn.metrics import roc_auc_score

from wsimil.heatmaps.raster import touching_groups
from wsimil.heatmaps.regions import refined_outline
from wsimil.outputs.map_evaluation import Froc
from wsimil.outputs.tiles import PlacedTiles
from wsimil.slides.annotations import centres_inside

FALSE_POSITIVES = (0.25, 0.5, 1, 2, 4, 8)
"""The false positives per slide at which CAMELYON16 averages sensitivity."""
_DICE_SCORE = 0.5
_CANDIDATE_SCORE = 0.25


@dataclass(frozen=True, kw_only=True)
class Match:
    """How well a slide's map matches its annotated lesions."""

    tile_auc: float | None
    dice: float | None
    lesions: list[float]
    """The score that each lesion was found with, or -inf."""
    false_positives: list[float]


def match(tiles: PlacedTiles, name: str, truth: BaseGeometry) -> Match:
    """Compare the score for a class with the lesions, which may be none.

    Each group of touching tiles above a low score is one detection, at its top tile. One detection
    for a whole group keeps a map from finding every lesion by covering the slide.
    """
    score = tiles.columns[f"score_{name}"]
    inside = centres_inside(truth, tiles.coords, tiles.edge)
    auc = float(roc_auc_score(inside, score)) if 0 < inside.sum() < len(inside) else None
    dice = None
    if not truth.is_empty:
        hot = np.flatnonzero(score >= _DICE_SCORE)
        detected = refined_outline(tiles, name, hot, near=np.arange(len(score)))
        dice = 2 * detected.intersection(truth).area / (detected.area + truth.area)
    lesions = shapely.get_parts(truth) if not truth.is_empty else []
    found, false = np.full(len(lesions), -np.inf), []
    rows = np.flatnonzero(score >= _CANDIDATE_SCORE)
    if len(rows):
        rows = rows[np.argsort(-score[rows], kind="stable")]
        tops = rows[
            np.unique(touching_groups(tiles.coords[rows], tiles.edge), return_index=True)[1]
        ]
        tree = shapely.STRtree(lesions)
        for row in tops:
            box = shapely.box(*tiles.coords[row], *(tiles.coords[row] + tiles.edge))
            hit = tree.query(box.buffer(-0.5), predicate="intersects")
            found[hit] = np.maximum(found[hit], score[row])
            if not len(hit):
                false.append(float(score[row]))
    return Match(tile_auc=auc, dice=dice, lesions=found.tolist(), false_positives=false)


def froc(matches: Sequence[Match]) -> Froc | None:
    """Return the share of lesions found at each rate of false positives, and its mean."""
    lesions = np.array([score for each in matches for score in each.lesions])
    if not len(lesions):
        return None
    false = sorted((score for each in matches for score in each.false_positives), reverse=True)
    found = {}
    for rate in FALSE_POSITIVES:
        allowed = int(rate * len(matches))
        found[str(rate)] = float(
            (lesions > (false[allowed] if allowed < len(false) else -1)).mean()
        )
    return Froc(mean=float(np.mean(list(found.values()))), lesions=len(lesions), at=found)
