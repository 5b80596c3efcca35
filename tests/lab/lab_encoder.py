"""A lab's own encoder, as `--encoder lab_encoder:build` imports it."""

import torch
from torch import nn


def untrained():
    network = nn.Sequential(nn.Conv2d(3, 12, 4, 4), nn.ReLU())
    network.input_px, network.mean, network.std = 32, (0.5, 0.5, 0.5), (0.25, 0.25, 0.25)
    return network


def build():
    with torch.random.fork_rng():
        torch.manual_seed(0)
        return untrained()
