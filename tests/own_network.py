"""Networks as users would write them."""

import torch
from torch import nn

from wsimil.models import AttNet
from wsimil.models.bag_model import BagModel, BagOutputs, TileMaps


class MeanOfBag(nn.Linear):
    def forward(self, bag):
        return super().forward(bag.mean(1))


class MeanOfTiles(BagModel):
    def __init__(self, features, classes):
        super().__init__()
        self.linear_layer = nn.Linear(features, classes)

    def run(self, x, mask=None):
        mask = torch.ones(x.shape[:2]) if mask is None else mask
        mean = (x * mask[..., None]).sum(1) / mask.sum(1, keepdim=True)
        return BagOutputs(outputs=self.linear_layer(mean)[:, None])

    def tile_maps(self, chunks):
        alone = self.linear_layer(torch.cat([load() for load in chunks]))
        return TileMaps(
            outputs=alone.mean(0, keepdim=True),
            alone=alone[:, None],
            attention=torch.full([len(alone)], 1 / len(alone)),
            evidence=(alone - self.linear_layer.bias) / len(alone),
            bias=self.linear_layer.bias,
        )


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
