"""The mean and spread of features: of a bag, a training set, and the slides that were seen."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from wsimil.store.bag import Bag

Floats = NDArray[np.float64]


@dataclass(frozen=True)
class Moments:
    """Of some tiles' features."""

    tiles: int
    mean: Floats
    variance: Floats

    @classmethod
    def of(cls, bag: Bag) -> "Moments":
        """Read a bag, a chunk at a time."""
        chunks = (bag.read(span).astype(np.float32) for span in bag.spans())
        return cls.pooled([cls(len(x), x.mean(0, float), x.var(0, float)) for x in chunks])

    @classmethod
    def pooled(cls, parts: Sequence["Moments"]) -> "Moments":
        """Return the moments of all the parts' tiles together."""
        tiles = [part.tiles for part in parts]
        mean = np.average([part.mean for part in parts], 0, tiles)
        variance = np.average([part.variance + (part.mean - mean) ** 2 for part in parts], 0, tiles)
        return cls(sum(tiles), mean, variance)

    @property
    def std(self) -> Floats:
        """With a floor, so that a feature that is nearly constant in training cannot explode."""
        std = np.sqrt(self.variance)
        return np.maximum(std, 0.01 * std.mean() or 1)


@dataclass(frozen=True)
class Familiar:
    """Where the training slides' mean features lie."""

    centre: Floats
    spread: Floats
    limit: float

    @classmethod
    def of(cls, means: Floats) -> "Familiar":
        """Set the limit at twice the training slides' 95th percentile of distance."""
        spread = Moments(len(means), means.mean(0), means.var(0))
        unlimited = cls(spread.mean, spread.std, 0)
        usual = np.quantile([unlimited.distance(mean) for mean in means], 0.95)
        # A few slides lie nearer to their own centre than a new one of their kind does.
        few = np.sqrt((len(means) + 1) / max(1, len(means) - 3))
        return cls(spread.mean, spread.std, float(2 * few * usual))

    def distance(self, mean: Floats) -> float:
        """Return the root mean square of a slide's z-scores."""
        return float(np.sqrt((((mean - self.centre) / self.spread) ** 2).mean()))
