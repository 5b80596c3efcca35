"""The layers before and after a pooling."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn


def _glorot(inputs: int, outputs: int) -> nn.Linear:
    layer = nn.Linear(inputs, outputs)
    nn.init.xavier_uniform_(layer.weight)
    nn.init.zeros_(layer.bias)
    return layer


class Trunk(nn.Module):
    """xˡ = ReLU(xˡ⁻¹ Wˡ + bˡ) for each instance. Returns every layer's output, (B, K, width).

    Given bfloat16 instances, the trunk computes in bfloat16. Its weights, and all that follows
    it, keep their precision.
    """

    def __init__(self, features: int, widths: Sequence[int]) -> None:
        super().__init__()
        self.layers = nn.ModuleList(_glorot(*pair) for pair in pairwise([features, *widths]))

    def forward(self, x: Tensor) -> list[Tensor]:
        outputs = []
        with torch.autocast(x.device.type, torch.bfloat16, enabled=x.dtype == torch.bfloat16):
            for layer in self.layers:
                x = layer(x).relu_()
                outputs.append(x)
        return outputs


class Dropout(nn.Dropout):
    """Dropout from one random byte a value, which a CPU draws many times as fast as torch's own.

    The rate is rounded down to a multiple of 1/256.
    """

    def forward(self, h: Tensor) -> Tensor:
        dropped = int(256 * self.p)
        if not self.training or not dropped:
            return h
        words = h.new_empty(h.numel() // 8 + 1, dtype=torch.int64).random_(-(2**63), None)
        kept = words.view(torch.uint8)[: h.numel()].view(h.shape).to(h.dtype).ge_(dropped)
        return h * kept.mul_(256 / (256 - dropped))


def widened(h: Tensor) -> Tensor:
    """Return a trunk's output in at least float32, since pooling sums over very many rows."""
    return h.to(torch.promote_types(h.dtype, torch.float32))


class Head(nn.Module):
    """A linear classifier whose logits sum to zero, so that their signs mean for and against.

    Two classes share one output z, as in the papers: softmax(-z/2, z/2) = (1 - p, p) with
    p = sigmoid(z). One "class" is a value or a risk, and is left as it is.
    """

    def __init__(self, features: int, classes: int) -> None:
        super().__init__()
        self._classes = classes
        self.linear = _glorot(features, 1 if classes == 2 else classes)

    def forward(self, z: Tensor) -> Tensor:
        return self._centred(self.linear(z))

    def evidence(self, parts: Tensor) -> Tensor:
        """Return what each part of a pooled vector adds to the logits."""
        return self._centred(parts @ self.linear.weight.T)

    def bias(self) -> Tensor:
        """Return the bias: the logits when the evidence is zero."""
        return self._centred(self.linear.bias)

    def _centred(self, outputs: Tensor) -> Tensor:
        return torch.cat([-outputs, outputs], -1) / 2 if self._classes == 2 else centred(outputs)


def centred(outputs: Tensor) -> Tensor:
    """Make logits, (..., C), sum to zero. A single output is no logit, and stays as it is."""
    return outputs if outputs.shape[-1] == 1 else outputs - outputs.mean(-1, keepdim=True)
