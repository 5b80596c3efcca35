"""Fit the measures by which new slides are compared with the training slides.

Each spread has a floor. A cohort can be far more uniform than the slides of one lab are in general,
and slides of that lab should not be flagged.
"""

from collections.abc import Callable, Sequence

import numpy as np
from scipy.linalg import eigh

from wsimil.base.arrays import Floats
from wsimil.outputs.distribution import (
    LIMIT,
    SlideMeasures,
    TileDistribution,
    sample_tiles,
    small_cohort_factor,
)
from wsimil.store.bag import Bag
from wsimil.store.moments import Moments
from wsimil.store.shifts import FeatureShifts

_COMPONENTS = 64
_LEAST_SPREAD = 0.05
_NOVELTY_FLOOR = 0.06
_CHANGE_FLOOR = 0.5 / LIMIT
"""A slide is never flagged for less than half of the blur or the zoom that was tried."""
_STAIN_AXES = np.array([[1, 1, 1], [1.5, 0, -1.5], [-1, 2, -1]]) / 3
"""From log densities to depth, to red against blue, and to green against both."""
_STAIN_FLOORS = np.array([0.12, 0.06, 0.03])
"""About two thirds of the spread among six patients of one lab (Kather et al., 2016)."""
_LEAST_SLIDES = 3


def fit_slide_measures(
    bags: Sequence[Bag],
    moments: Sequence[Moments],
    shifts: Sequence[FeatureShifts],
    tick: Callable[[], None],
) -> SlideMeasures:
    """Fit them to some training slides, each of another patient, and to those slides' moments."""
    pooled, samples = Moments.pooled(moments), []
    for bag in bags:
        samples.append(sample_tiles(bag))
        tick()
    halves = [samples[0::2], samples[1::2] or samples]
    scatters = [_scatter(half, pooled) for half in halves]
    # Each slide is measured against the other half, as a new slide would be.
    others = [_tile_distribution(scatter, pooled) for scatter in reversed(scatters)]
    novelty = [o.novelty(tiles) for o, half in zip(others, halves, strict=True) for tiles in half]
    tiles = _tile_distribution(np.mean(scatters, 0), pooled)
    spread = np.hypot(small_cohort_factor(len(bags)) * np.std(novelty), _NOVELTY_FLOOR)
    densities = [bag.features.density for bag in bags if bag.features.density]
    return SlideMeasures(
        tiles=tiles,
        novelty=np.array([np.mean(novelty), spread]),
        stain=_stain_map(np.log(densities)),
        changes=_change_map(tiles, np.array([each.mean for each in moments]), shifts),
    )


def _scatter(samples: Sequence[Floats], moments: Moments) -> Floats:
    x = ((np.concatenate(samples) - moments.mean) / moments.std).astype(np.float32)
    return np.asarray(x.T @ x / len(x))


def _tile_distribution(scatter: Floats, moments: Moments) -> TileDistribution:
    width = len(scatter)
    count = max(1, min(_COMPONENTS, width // 4))
    variances, axes = eigh(scatter, subset_by_index=(width - count, width - 1))
    rest = (np.trace(scatter) - variances.sum()) / max(1, width - count)
    spreads = np.sqrt(np.maximum([*variances, rest], _LEAST_SPREAD**2))
    return TileDistribution(mean=moments.mean, std=moments.std, axes=axes, spreads=spreads)


def _stain_map(log_densities: Floats) -> Floats:
    if len(log_densities) < _LEAST_SLIDES:
        return np.empty((0, 4))
    spread = np.cov(_STAIN_AXES @ log_densities.T) * small_cohort_factor(len(log_densities)) ** 2
    root = np.linalg.cholesky(spread + np.diag(_STAIN_FLOORS**2))
    return _centred(np.linalg.solve(root, _STAIN_AXES), log_densities)


def _change_map(tiles: TileDistribution, means: Floats, shifts: Sequence[FeatureShifts]) -> Floats:
    """Return the least-squares amount of each change in a slide's mean feature, as z-scores."""
    if len(shifts) < _LEAST_SLIDES:
        return np.empty((0, means.shape[1] + 1))
    changes = np.mean([np.vstack([s.blur, s.zoom_in, s.zoom_out]) for s in shifts], 0)
    # Whitening is a symmetric map of standardised features, so it is its own transpose.
    amounts = tiles.whitened(np.linalg.pinv(tiles.whitened(changes)).T * tiles.std) / tiles.std
    spread = small_cohort_factor(len(means)) * (means @ amounts.T).std(0)
    return _centred(amounts / np.hypot(spread, _CHANGE_FLOOR)[:, None], means)


def _centred(linear: Floats, values: Floats) -> Floats:
    """Add the column that makes a map give zero for the mean of `values`."""
    return np.column_stack([linear, -linear @ values.mean(0)])
