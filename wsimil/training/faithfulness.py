"""Whether a map is faithful to its model (Hense et al., arXiv 2406.04280), and members agree."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from wsimil.models import Ensemble, Member
from wsimil.training.feeding import Loaded

SHARES = (0, 0.01, 0.02, 0.05, 0.1, 0.15, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 1)
"""Of a bag's tiles that are dropped. One tile is always left."""


class Faithfulness(NamedTuple):
    """Of one bag."""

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
    attention, evidence, said = [], [], []
    for member in members:
        found = Ensemble([member]).explain(bag, tick)
        attention.append(found.attention.cpu())
        evidence.append(found.evidence[:, index].cpu())
        said.append(float(found.probabilities[index]))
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
        outputs = outputs + weight * _outputs(member, bag, kept)
        tick()
    curves = members[0].network.probabilities(outputs)[:, index].view(len(orders), -1).tolist()
    pairs = (
        maps.corrcoef()[*torch.triu_indices(len(maps), len(maps), 1)] if maps.shape[1] > 1 else None
    )
    correlation = float(pairs.nanmean()) if pairs is not None and pairs.isfinite().any() else None
    return Faithfulness(dict(zip(relevance, curves, strict=True)), float(np.std(said)), correlation)


def _outputs(member: Member, bag: Loaded, kept: list[Tensor]) -> Tensor:
    """Return a member's calibrated outputs for parts of a bag. Each tile is embedded once."""
    network = member.network
    chunks = [network.instances(load()[None]) for load in member.standardised(bag)]
    instances = [torch.cat(layer, 1) for layer in zip(*chunks, strict=True)]
    each = [network.classify(network.summarise([h[:, rows] for h in instances])) for rows in kept]
    return member.scale * torch.cat(each) + member.shift
