"""The mean and variance of features, for a bag or a training set."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from wsimil.base.arrays import Floats
from wsimil.store.bag import Bag


@dataclass(frozen=True, kw_only=True)
class Moments:
    """The number of some tiles, and the mean and variance of each of their features."""

    tiles: int
    mean: Floats
    variance: Floats

    @classmethod
    def of(cls, bag: Bag) -> "Moments":
        """Read a bag, a chunk at a time."""
        chunks = (bag.read(span).astype(np.float32) for span in bag.spans())
        parts = [cls(tiles=len(x), mean=x.mean(0, float), variance=x.var(0, float)) for x in chunks]
        return cls.pooled(parts)

    @classmethod
    def pooled(cls, parts: Sequence["Moments"]) -> "Moments":
        """Return the moments of all the parts' tiles together."""
        tiles = [part.tiles for part in parts]
        mean = np.average([part.mean for part in parts], 0, tiles)
        variance = np.average([part.variance + (part.mean - mean) ** 2 for part in parts], 0, tiles)
        return cls(tiles=sum(tiles), mean=mean, variance=variance)

    @property
    def std(self) -> Floats:
        """The standard deviation, with a floor for features that are nearly constant."""
        std = np.sqrt(self.variance)
        return np.maximum(std, 0.01 * std.mean() or 1)
