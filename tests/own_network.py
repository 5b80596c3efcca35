"""Networks as users would write them."""

import torch
from torch import nn

from wsimil.models import AttNet


class MeanOfBag(nn.Linear):
    def forward(self, bag):
        return super().forward(bag.mean(1))


class Squeezed(AttNet):
    """Something stands before its first layer."""

    def __init__(self, features, classes, *, gain=1.0):
        super().__init__(features, classes, widths=(16,))
        self.norm, self.gain = nn.LayerNorm(features), gain

    def instances(self, x, mask=None):
        return super().instances(self.norm(self.gain * x).tanh(), mask)


class LeftAgainstRight(nn.Module):
    """It takes coordinates."""

    def __init__(self, features, classes):
        super().__init__()
        self.layer = nn.Linear(features, classes)

    def forward(self, bag, coords):
        side = torch.sign(coords[..., :1] - coords[..., :1].mean(1, keepdim=True))
        return self.layer((bag * side).mean(1))
