"""Whether a map is faithful to its model (Hense et al., arXiv 2406.04280), and members agree."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch

from wsimil.models import Ensemble
from wsimil.models.batch import Loaded

SHARES = (0, 0.01, 0.02, 0.05, 0.1, 0.15, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 1)
"""The shares of a bag's tiles that are dropped. One tile is always left."""


@dataclass(frozen=True, kw_only=True)
class Faithfulness:
    """How one bag's prediction falls as tiles are removed, and how well the members agree."""

    curves: dict[str, list[float]]
    """The class's probability at each of `SHARES`, for each order of dropping."""
    member_spread: float
    """The standard deviation of the members' probabilities."""
    member_correlation: float | None
    """The mean correlation between two members' evidence maps."""


def area(curve: list[float]) -> float:
    """Return the mean probability along a curve. The lower, the more faithful the order."""
    return float(np.trapezoid(curve, SHARES))


@torch.inference_mode()
def faithfulness(
    ensemble: Ensemble, bag: Loaded, index: int, tick: Callable[[], None]
) -> Faithfulness:
    """Drop tiles from the most relevant down, and follow the probability of the class `index`."""
    members = ensemble.members
    weights = torch.tensor([member.weight for member in members])
    weights /= weights.sum()
    attention, evidence, probabilities = [], [], []
    for member in members:
        found = Ensemble([member]).explain(bag, tick)
        attention.append(found.attention.cpu())
        evidence.append(found.evidence[:, index].cpu())
        probabilities.append(float(found.probabilities[index]))
    maps = torch.stack(evidence)
    relevance = {
        "evidence": weights @ maps,
        "attention": weights @ torch.stack(attention),
        "random": torch.rand(maps.shape[1], generator=torch.Generator().manual_seed(0)),
    }
    orders = [values.argsort(descending=True, stable=True) for values in relevance.values()]
    kept = [o[min(round(share * len(o)), len(o) - 1) :] for o in orders for share in SHARES]
    outputs = torch.zeros(())
    for member, weight in zip(members, weights.tolist(), strict=True):
        raw = member.network.run_subsets(member.inputs(bag), kept)
        outputs = outputs + weight * member.calibrated(raw)
        tick()
    curves = members[0].network.probabilities(outputs)[:, index].view(len(orders), -1).tolist()
    pairs = (
        maps.corrcoef()[*torch.triu_indices(len(maps), len(maps), 1)]
        if min(maps.shape) > 1
        else None
    )
    correlation = float(pairs.nanmean()) if pairs is not None and pairs.isfinite().any() else None
    return Faithfulness(
        curves=dict(zip(relevance, curves, strict=True)),
        member_spread=float(np.std(probabilities)),
        member_correlation=correlation,
    )
