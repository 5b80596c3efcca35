"""Where a model's training slides lie in feature space, to flag slides out of distribution."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from wsimil.arrays import Floats
from wsimil.store.moments import Moments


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
        # In a small cohort, the slides lie nearer to their own centre than a new slide would.
        correction = np.sqrt((len(means) + 1) / max(1, len(means) - 3))
        return replace(fitted, limit=float(2 * correction * usual))

    def distance(self, mean: Floats) -> float:
        """Return the root mean square of a slide's z-scores."""
        return float(np.sqrt((((mean - self.centre) / self.spread) ** 2).mean()))
