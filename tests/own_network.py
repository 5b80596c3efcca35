"""A network as a user would write it, knowing nothing of wsimil."""

from torch import nn


class MeanOfBag(nn.Linear):
    def forward(self, bag):
        return super().forward(bag.mean(1))
