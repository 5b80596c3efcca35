"""Compare a training step and a prediction on a worker's device with fp64 on the CPU."""

import copy

import torch
from torch import Tensor

from wsimil.diagnostics.checks import Check, verdict
from wsimil.models import GatedAttNet, Network

_BAGS, _TILES, _FEATURES = 4, 200, 256
_MOST_DIFFERENCE = 1e-3
_REMEDY = "Use --device cpu for `train` and `predict`, and report it."


def check_training(device: str) -> Check:
    """Take one step of AdamW, and compare the gradients and the losses before and after it."""
    network, bags = _example()
    expected = _step(copy.deepcopy(network).double(), bags.double())
    found = _step(network.to(device), bags.to(device))
    return _compare("training", "One step's losses and gradients", found, expected)


def check_prediction(device: str) -> Check:
    """Compare one bag's outputs, and its tiles' attention and evidence."""
    network, bags = _example()
    expected = _predict(copy.deepcopy(network).double(), bags[0].double())
    found = _predict(network.to(device), bags[0].to(device))
    return _compare("prediction", "A bag's outputs and heatmaps", found, expected)


def _example() -> tuple[Network, Tensor]:
    """Dropout is off, since each device draws other random numbers."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        return GatedAttNet(_FEATURES, dropout=0), torch.randn(_BAGS, _TILES, _FEATURES)


def _step(network: Network, bags: Tensor) -> list[Tensor]:
    labels = (torch.arange(len(bags)) % 2).to(bags.device)
    optimiser = torch.optim.AdamW(network.parameters(), lr=1e-4)
    before = network.loss(bags, labels)
    before.mean().backward()
    gradients = torch.cat([p.grad.flatten() for p in network.parameters() if p.grad is not None])
    optimiser.step()
    return [before, gradients, network.loss(bags, labels)]


@torch.no_grad()
def _predict(network: Network, bag: Tensor) -> list[Tensor]:
    maps = network.eval().tile_maps([lambda: bag])
    return [maps.outputs, maps.attention, maps.evidence]


def _compare(name: str, what: str, found: list[Tensor], expected: list[Tensor]) -> Check:
    differences = [
        (ours.detach().cpu().double() - exact.detach()).norm() / exact.detach().norm()
        for ours, exact in zip(found, expected, strict=True)
    ]
    worst = float(torch.stack(differences).max())
    detail = (
        f"{what} differ from fp64 on the CPU by {worst:.0e} "
        f"(relative; at most {_MOST_DIFFERENCE:.0e} is allowed)."
    )
    return verdict(name, detail, passed=worst <= _MOST_DIFFERENCE, remedy=_REMEDY)
