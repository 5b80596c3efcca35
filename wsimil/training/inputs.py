"""Fit what stands in front of a fold's networks: standardising and, by default, a projection."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from wsimil.base.arrays import Floats
from wsimil.cohort.cohort import Case
from wsimil.models.inputs import InputTransform
from wsimil.specs.training_recipe import Projection
from wsimil.store.moments import Moments
from wsimil.store.tensors import stored_chunks
from wsimil.training.cases import Cases, Tick

_SAMPLED_CASES = 96
_SAMPLED_TILES = 24_000
_PENALTY_A_FEATURE = 0.05
_LEAST_SPREAD = 0.05
"""Whitening does not magnify a component of less spread than this any further."""
_LEAST_VARIANCE = 0.03
"""Added to the tiles' variance, so that a few shifts cannot bend the axes into faint directions."""


def sampled_tiles(cases: Cases, rng: np.random.Generator, tick: Tick) -> Iterator[Tensor]:
    """Yield random tiles from one random chunk each of some cases."""
    chosen = rng.permutation(list(cases.by_index))[:_SAMPLED_CASES]
    for case in chosen:
        chunks = stored_chunks(cases.bags(case))
        rows = chunks[rng.integers(len(chunks))]().features[0]
        yield rows[rng.permutation(len(rows))[: _SAMPLED_TILES // len(chosen)]]
        tick()


def fit_inputs(
    projection: Projection | None,
    sample: Iterator[Tensor],
    *,
    moments: Moments,
    bag_means: Floats,
    shifts: Tensor,
) -> tuple[InputTransform, Tensor]:
    """Return the transform, and the map from its output to whitened components, the largest first.

    The projection keeps the leading components of the sampled tiles, and then those of what is left
    of the bags' means: a shift that all tiles of a bag share can be faint in each, and yet be the
    signal. `shifts` are the colour shifts to undo, if any, and are on the device to be used.
    """
    mean, std, means = (torch.tensor(x).to(shifts) for x in (moments.mean, moments.std, bag_means))
    standardise = InputTransform(mean=mean, std=std)
    scatter, count = mean.new_zeros(len(mean), len(mean)), 0
    for rows in sample:
        x = standardise(rows.to(mean.device))
        scatter.addmm_(x.T, x)
        count += len(x)
    variances, components = _by_variance(scatter / count)
    spreads = variances.clamp(min=_LEAST_SPREAD**2).sqrt()
    if projection is None:
        return standardise, components / spreads
    leading, rest = components[:, : projection.tile_axes], components[:, projection.tile_axes :]
    left = standardise(means) @ rest
    axes = torch.cat([leading, rest @ _by_variance(left.T @ left)[1][:, : projection.bag_axes]], 1)
    if projection.undo_colour and len(shifts):
        moves = shifts / std
        colours = projection.undo_colour * moves.T @ moves / len(moves)
        axes = _seen_through_colours(axes, scatter / count, colours)
    # Adam moves every weight at about one rate, which suits features of like variance.
    rotation = torch.linalg.qr(torch.randn(axes.shape[1], axes.shape[1]).to(axes)).Q
    whitening = rotation.T[:, : leading.shape[1]] / spreads[: leading.shape[1]]
    return InputTransform(mean=mean, std=std, axes=axes @ rotation), whitening


def signal_in_means(means: Floats, cases: Sequence[Case]) -> float:
    """Return by how many standard errors a ridge model of the bags' means predicts their strata.

    Each patient is left out in turn, with the mean of their bags.
    """
    of_patient = np.unique([case.group for case in cases], return_inverse=True)[1]
    averaging = np.eye(count := of_patient.max() + 1)[of_patient].T
    averaging /= averaging.sum(1, keepdims=True)
    x, strata = averaging @ means, [case.stratum for case in cases]
    x = (x - x.mean(0)) / x.std(0).clip(min=1e-6)
    y = averaging @ np.equal.outer(strata, np.unique(strata))
    y -= y.mean(0)
    left, singular, _ = np.linalg.svd(x, full_matrices=False)
    shrunk = left * singular**2 / (singular**2 + _PENALTY_A_FEATURE * x.shape[1])
    leverage = 1 / count + (shrunk * left).sum(1, keepdims=True)
    predicted = y - (y - shrunk @ (left.T @ y)) / (1 - leverage).clip(min=1e-9)
    norms = np.linalg.norm(predicted) * np.linalg.norm(y)
    return float(np.sqrt(count) * (predicted * y).sum() / max(norms, 1e-12))


def _seen_through_colours(axes: Tensor, covariance: Tensor, colours: Tensor) -> Tensor:
    """Return the axes that best recover, from a tile in other colours, what `axes` gave in its own.

    This is a Wiener filter. The features outside the leading components tell much of how a tile's
    colours were changed, and a network that never sees them could not learn to undo the change.
    """
    tiles = covariance + _LEAST_VARIANCE * torch.eye(len(covariance), device=covariance.device)
    recovering: Tensor = torch.linalg.solve((tiles + colours).double(), (tiles @ axes).double())
    return recovering.float()


def _by_variance(covariance: Tensor) -> tuple[Tensor, Tensor]:
    """Return the eigenvalues and the eigenvectors, the largest first."""
    values, vectors = torch.linalg.eigh(covariance.double())
    return values.flip(0).float(), vectors.flip(1).float()
