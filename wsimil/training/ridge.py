"""Fit a fold's linear models, from the means of its bags."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch

from wsimil.base.arrays import Floats
from wsimil.models import Member
from wsimil.models.inputs import InputTransform
from wsimil.models.mean_linear import MeanLinear
from wsimil.specs.training_recipe import TrainingRecipe
from wsimil.targets.objective import Objective
from wsimil.targets.ridge import FEATURE_PENALTIES, Ridge, RidgeProblem, Split
from wsimil.targets.scored import Labels


def fit_ridge(
    recipe: TrainingRecipe,
    objective: Objective,
    *,
    means: Floats,
    labels: Labels,
    splits: Sequence[Split],
    shifts: Floats,
) -> Iterator[tuple[Member, float, Floats]]:
    """Yield each split's model, with its penalty and its outputs for the validation cases."""
    colour = recipe.colour
    noise = colour.of_bags * colour.share**0.5 * shifts if colour else None
    problem = RidgeProblem(objective=objective, x=means, labels=labels, noise=noise)
    chosen = problem.validate(splits, FEATURE_PENALTIES)
    for ridge, (_, val) in zip(chosen.models, splits, strict=True):
        yield _as_member(ridge), chosen.penalty, ridge(means[list(val)])


def _as_member(ridge: Ridge) -> Member:
    network, both = MeanLinear(*ridge.weight.shape), np.vstack([ridge.weight, ridge.bias])
    layer = network.heads[0].linear
    if layer.out_features < both.shape[1]:  # a head stores two logits as their difference
        both = np.diff(both)
    weight, bias = torch.from_numpy(both[:-1].T), torch.from_numpy(both[-1])
    layer.load_state_dict({"weight": weight, "bias": bias})
    mean, std = (torch.from_numpy(x).float() for x in (ridge.mean, ridge.std))
    return Member(network=network, transform=InputTransform(mean=mean, std=std))
