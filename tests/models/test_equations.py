"""Each paper's equations, worked out again in NumPy."""

import subprocess
import sys

import numpy as np
import pytest
import torch
from scipy.special import expit, softmax

from wsimil.models import NETWORKS, LogSumExpPooling, MaxPooling, explain

X = np.random.default_rng(0).normal(size=(5, 4))


def made(name, **options):
    """Return a network, its weights by name, and its two layers' outputs for X."""
    torch.manual_seed(3)
    network = NETWORKS[name](4, widths=(6, 6), **options).double().eval()
    for weights in network.parameters():
        weights.data += 0.3 * torch.randn_like(weights)
    w = {key: value.numpy().T for key, value in network.state_dict().items()}
    first = np.maximum(X @ w["trunk.layers.0.weight"] + w["trunk.layers.0.bias"], 0)
    second = np.maximum(first @ w["trunk.layers.1.weight"] + w["trunk.layers.1.bias"], 0)
    return network, w, first, second


def head(w, z, index=0):
    return expit(
        z @ w[f"classifiers.{index}.linear.weight"] + w[f"classifiers.{index}.linear.bias"]
    )[0]


def agrees(network, p, loss=None):
    x = torch.from_numpy(X)[None]
    assert network(x)[0, 1].item() == pytest.approx(p)
    assert network.loss(x, torch.tensor([1])).item() == pytest.approx(loss or -np.log(p), rel=1e-5)


POOLS = {
    "max": lambda h: h.max(0),
    "mean": lambda h: h.mean(0),
    "lse": lambda h: np.log(np.exp(3 * h).mean(0)) / 3,
}


@pytest.mark.parametrize("pooling", POOLS)
def test_the_mi_net_family(pooling):
    pool, options = POOLS[pooling], {"pooling": pooling, "r": 3}
    network, w, _, h = made("instance", **options)
    agrees(network, pool(expit(h @ w["classifiers.0.weight"] + w["classifiers.0.bias"]))[0])
    network, w, _, h = made("minet", **options)
    agrees(network, head(w, pool(h)))
    network, w, first, second = made("minet-ds", **options)
    both = [head(w, pool(first), 0), head(w, pool(second), 1)]
    agrees(network, np.mean(both), -np.log(both).sum())
    network, w, first, second = made("minet-rc", **options)
    agrees(network, head(w, pool(first) + pool(second)))


@pytest.mark.parametrize("name", ["attnet", "gated-attnet"])
def test_attention(name):
    network, w, _, h = made(name, attention_width=3)
    gate = expit(h @ w["pools.0.u.weight"]) if name == "gated-attnet" else 1
    a = softmax((np.tanh(h @ w["pools.0.v.weight"]) * gate) @ w["pools.0.w.weight"])[:, 0]
    agrees(network, head(w, a @ h))
    assert explain(network, torch.from_numpy(X)).attention.numpy() == pytest.approx(a)


@pytest.mark.parametrize("phi", [True, False])
def test_gattnet(phi):
    network, w, _, h = made("gattnet", concepts=3, similarity=0.4, phi=phi)
    a = softmax(h @ w["pools.0.w_instance.weight"], 0)
    concepts = a.T @ h
    mapped = (concepts @ w["pools.0.v.weight"]).clip(0 if phi else -np.inf)
    beta = softmax(mapped @ w["pools.0.w_bag.weight"])[:, 0]
    unit = concepts / np.linalg.norm(concepts, axis=1, keepdims=True)
    similarity = (unit[0] @ unit[1] + unit[0] @ unit[2] + unit[1] @ unit[2]) / 3
    p = head(w, beta @ mapped)
    agrees(network, p, -np.log(p) + 0.4 * similarity)
    found = explain(network, torch.from_numpy(X))
    assert found.attention.numpy() == pytest.approx(a @ beta)
    assert found.concepts.numpy() == pytest.approx(a)


def test_log_sum_exp_tends_to_the_maximum_and_to_the_mean():
    h = torch.from_numpy(X)[None]
    assert LogSumExpPooling(1e5)(h)[0].numpy() == pytest.approx(X.max(0), abs=1e-4)
    assert LogSumExpPooling(1e-5)(h)[0].numpy() == pytest.approx(X.mean(0), abs=1e-4)


def test_max_attention_is_the_share_of_live_channels_with_ties_split():
    h, pool = torch.tensor([[[3.0, 1, 0], [2, 1, 0], [0, 0, 0]]]), MaxPooling()
    assert pool.attribute(h, pool.summarise(h))[0].tolist() == [[0.75, 0.25, 0]]


def test_the_networks_need_only_torch():
    code = "import sys, wsimil.models; assert not {'pydantic', 'zarr', 'dask'} & set(sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
