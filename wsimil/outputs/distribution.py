"""What a model's training slides were like, and how far another slide is from them.

A slide is measured in several ways. Each measurement is a z-score against the training slides.
"""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cache
from pathlib import Path
from typing import ClassVar, Self

import numpy as np
from safetensors.numpy import load_file

from wsimil.base.arrays import Floats
from wsimil.files.records import Record
from wsimil.outputs.checksums import write_checked
from wsimil.store.bag import Bag
from wsimil.store.moments import Moments

LIMIT = 4.0
"""A slide is out of distribution beyond this z-score."""
SAMPLED_TILES = 200
_UNUSUAL_QUANTILE = 0.75
_SIGNATURE_WIDTH = 32

Deviations = Mapping[str, Sequence[float]]
"""A slide's z-scores for each way in which it can differ: stain, focus, scale and tissue."""


def deviation_size(way: str, scores: Sequence[float] | Floats) -> float:
    """Return one z-score for a way. Only stain can deviate in every direction."""
    return float(np.linalg.norm(scores) if way == "stain" else max(0, *scores))


class Signature(Record):
    """A few numbers by which a copy of a scan is recognised."""

    place: list[float]
    """A fixed projection of the slide's mean feature, in the training slides' spread."""
    spread: float
    """Of the slide's tiles, on the same scale."""
    tiles: int


@dataclass(frozen=True, kw_only=True)
class TrainingDistribution:
    """The centre and spread of the training slides' mean features."""

    centre: Floats
    spread: Floats
    limit: float
    """The distance beyond which a slide is out of distribution."""

    @classmethod
    def of(cls, means: Floats) -> Self:
        """Set the limit at twice the training slides' 95th percentile of distance."""
        moments = Moments(tiles=len(means), mean=means.mean(0), variance=means.var(0))
        fitted = cls(centre=moments.mean, spread=moments.std, limit=0)
        usual = np.quantile([fitted.distance(mean) for mean in means], 0.95)
        return replace(fitted, limit=float(2 * small_cohort_factor(len(means)) * usual))

    def distance(self, mean: Floats) -> float:
        """Return the root mean square of a slide's z-scores."""
        return float(np.sqrt((((mean - self.centre) / self.spread) ** 2).mean()))

    def signature(self, slide: Moments) -> Signature:
        """Return a slide's signature. Distances between places are root mean squares."""
        width = len(self.centre)
        axes = _projection(width) / np.sqrt(width * _SIGNATURE_WIDTH)
        return Signature(
            place=((slide.mean - self.centre) / self.spread @ axes).round(4).tolist(),
            spread=round(float(np.sqrt((slide.variance / self.spread**2).mean())), 4),
            tiles=slide.tiles,
        )

    def z_score(self, distance: float) -> float:
        """Put a distance on the scale of the other measurements."""
        return LIMIT * (2 * distance / max(self.limit, 1e-12) - 1)


@cache
def _projection(width: int) -> Floats:
    """Signatures are stored, so this takes NumPy's generator whose numbers never change."""
    return np.random.RandomState(0).standard_normal((width, _SIGNATURE_WIDTH))


def small_cohort_factor(slides: int) -> float:
    """Return how much farther from their centre a new slide lies than these slides do."""
    return float(np.sqrt((slides + 1) / max(1, slides - 3)))


@dataclass(frozen=True, kw_only=True)
class TileDistribution:
    """A Gaussian of the training tiles' features: leading components, and equal noise besides."""

    mean: Floats
    std: Floats
    axes: Floats
    """(D, k), orthonormal."""
    spreads: Floats
    """Along each axis and, last, in all other directions."""

    def whitened(self, differences: Floats) -> Floats:
        """Scale differences of features, (N, D), so that the tiles have unit covariance."""
        x = differences / self.std
        gains = self.spreads[-1] / self.spreads[:-1] - 1
        return np.asarray((x + x @ self.axes * gains @ self.axes.T) / self.spreads[-1])

    def novelty(self, tiles: Floats) -> float:
        """Return the logarithm of the distance that a quarter of some tiles exceed."""
        distances = np.sqrt(np.square(self.whitened(tiles - self.mean)).mean(1))
        return float(np.log(np.quantile(distances, _UNUSUAL_QUANTILE) + 1e-12))


def sample_tiles(bag: Bag) -> Floats:
    """Return the features of tiles from all over a slide."""
    rows = np.unique(np.linspace(0, len(bag) - 1, SAMPLED_TILES).astype(int))
    return np.asarray(bag.read_rows(rows), float)


@dataclass(frozen=True, kw_only=True)
class SlideMeasures:
    """`distribution.safetensors`: how to measure a slide against the training slides."""

    FILE: ClassVar[str] = "distribution.safetensors"

    tiles: TileDistribution
    novelty: Floats
    """The training slides' mean and standard deviation of `TileDistribution.novelty`."""
    stain: Floats
    """(3, 4): an affine map from a slide's log density to z-scores. Empty if none is known."""
    changes: Floats
    """(3, D + 1): likewise from its mean feature, for blur, zooming in and zooming out."""

    def deviations(self, bag: Bag, mean: Floats) -> dict[str, list[float]]:
        """Measure a slide in the ways that both it and the training slides allow."""
        usual, spread = self.novelty
        found = {"tissue": [(self.tiles.novelty(sample_tiles(bag)) - usual) / spread]}
        if len(self.stain) and bag.features.density:
            found["stain"] = (self.stain @ [*np.log(bag.features.density), 1]).tolist()
        if len(self.changes):
            blur, *zooms = (self.changes @ [*mean, 1]).tolist()
            found |= {"focus": [blur], "scale": zooms}
        return found

    def write(self, folder: Path) -> str:
        """Write the file, and return its checksum."""
        arrays = asdict(self)
        return write_checked(folder / self.FILE, arrays.pop("tiles") | arrays, {})

    @classmethod
    def read(cls, folder: Path) -> Self:
        """Read the file of a model that has one."""
        arrays = load_file(folder / cls.FILE)
        own = {name: arrays.pop(name) for name in ("novelty", "stain", "changes")}
        return cls(tiles=TileDistribution(**arrays), **own)
