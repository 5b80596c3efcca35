"""Fewer dimensions to train in, which are folded back into the saved first layer."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from wsimil.arrays import Floats
from wsimil.store.moments import Moments
from wsimil.training.sizes import BAG_AXES, TILE_AXES, WITNESS_COMPONENTS
from wsimil.training.witness import LEAST_SPREAD

_FIRST_LAYER = "trunk.layers.0.weight"
_BLOCK_ROWS = 1024
_COLOUR_WEIGHT = 0.5
"""How much the variance of colour shifts counts against that of the tiles."""
_LEAST_VARIANCE = 0.03
"""Added to the tiles' variance, so that a few shifts cannot bend the axes into faint directions."""


@dataclass(frozen=True, kw_only=True)
class Projection:
    """z = ((x - mean) / std) @ axes, with axes of (D, rank)."""

    mean: Tensor
    std: Tensor
    axes: Tensor

    @cached_property
    def _affine(self) -> tuple[Tensor, Tensor]:
        matrix = self.axes / self.std[:, None]
        return -self.mean @ matrix, matrix

    def __call__(self, rows: Tensor) -> Tensor:
        """Project stored features that are on the projection's device."""
        offset, matrix = self._affine
        # On a CPU, a block stays in the cache between its conversion and its product.
        blocks = rows.split(_BLOCK_ROWS) if rows.device.type == "cpu" else [rows]
        return torch.cat([torch.addmm(offset, block.float(), matrix) for block in blocks])

    def folded(self, weights: dict[str, Tensor]) -> dict[str, Tensor]:
        """Turn a network's weights into those that give the same on standardised features."""
        return weights | {_FIRST_LAYER: weights[_FIRST_LAYER] @ self.axes.T}


def fit_projection(
    sample: Iterable[Tensor], moments: Moments, bag_means: Floats, shifts: Tensor, device: str
) -> tuple[Projection, Tensor]:
    """Return a projection, and the map from its output to whitened leading components.

    It keeps the leading components of the sampled tiles, and then those of what is left of the
    bags' means: a shift that all tiles of a bag share can be faint in each, and yet be the signal.
    `shifts` are colour shifts to undo, if any, and are on the `device`.
    """
    mean, std, means = (
        torch.tensor(x).float().to(device) for x in (moments.mean, moments.std, bag_means)
    )
    scatter, count = mean.new_zeros(len(mean), len(mean)), 0
    for rows in sample:
        x = (rows.to(device).float() - mean) / std
        scatter.addmm_(x.T, x)
        count += len(x)
    variances, components = _by_variance(scatter / count)
    leading, rest = components[:, :TILE_AXES], components[:, TILE_AXES:]
    left = (means - mean) / std @ rest
    axes = torch.cat([leading, rest @ _by_variance(left.T @ left)[1][:, :BAG_AXES]], 1)
    if len(shifts):
        axes = _seen_through_colours(axes, scatter / count, shifts / std)
    # Adam moves every weight at about one rate, which suits features of like variance.
    rotation = torch.linalg.qr(torch.randn(axes.shape[1], axes.shape[1]).to(device)).Q
    spread = variances[:WITNESS_COMPONENTS].clamp(min=LEAST_SPREAD**2).sqrt()
    whitening = rotation.T[:, : len(spread)] / spread
    return Projection(mean=mean, std=std, axes=axes @ rotation), whitening


def _seen_through_colours(axes: Tensor, covariance: Tensor, shifts: Tensor) -> Tensor:
    """Return the axes that best recover, from a tile in other colours, what `axes` gave in its own.

    This is a Wiener filter. The features outside the leading components tell much of how a tile's
    colours were changed, and a network that never sees them could not learn to undo the change.
    """
    tiles = covariance + _LEAST_VARIANCE * torch.eye(len(covariance), device=covariance.device)
    shifted = tiles + _COLOUR_WEIGHT * shifts.T @ shifts / len(shifts)
    recovering: Tensor = torch.linalg.solve(shifted.double(), (tiles @ axes).double())
    return recovering.float()


def _by_variance(covariance: Tensor) -> tuple[Tensor, Tensor]:
    """Return the eigenvalues and the eigenvectors, the largest first."""
    values, vectors = torch.linalg.eigh(covariance.double())
    return values.flip(0).float(), vectors.flip(1).float()
