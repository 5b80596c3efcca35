"""Copies of a network that train side by side, as one batched model."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from wsimil.models.network import Network


class _StackedLinear(nn.Module):
    def __init__(self, layers: Sequence[nn.Module]) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.stack([x.get_parameter("weight").T for x in layers]))
        biases = [x.get_parameter("bias")[None] for x in layers if x.bias is not None]
        self.bias = nn.Parameter(torch.stack(biases)) if biases else None

    def forward(self, x: Tensor) -> Tensor:
        rows = x.reshape(len(self.weight), -1, x.shape[-1])
        y = rows @ self.weight if self.bias is None else self.bias.baddbmm(rows, self.weight)
        return y.reshape(*x.shape[:-1], -1)


def side_by_side(networks: Sequence[Network]) -> Network:
    """Turn the first of M identical networks into one that splits a batch among them.

    One small bag per step is mostly overhead, which the M networks then share. The result offers
    `forward` and `loss` on batches of M × n bags, of which network i gets the i-th n. Sum the
    losses to train each on its own.
    """
    first = networks[0]
    for name, module in list(first.named_modules()):
        if isinstance(module, nn.Linear):
            first.set_submodule(name, _StackedLinear([n.get_submodule(name) for n in networks]))
    return first
