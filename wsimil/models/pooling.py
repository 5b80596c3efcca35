"""Poolings: from the K instances of a bag, (B, K, D), to one vector, (B, D).

Each is a weighted mean, described by a `Summary`. The summaries of a bag's chunks merge into the
summary of the bag, so no bag has to be in memory at once.

A `mask`, (B, K), is False where a bag is padded. It may also hold numbers: an instance then counts
that many times, so that a weighted sample can stand for a whole bag.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn


class Summary(NamedTuple):
    """What a pooling keeps of some instances."""

    mean: Tensor
    """The weighted mean: (B, 1, D), or (B, N, D) with N attention queries."""
    log_mass: Tensor
    """Log of the summed weights; it broadcasts against `mean`."""
    size: Tensor
    """The number of instances, (B, 1, 1): integers, unless the mask holds weights."""


def _plus_log_weights(values: Tensor, mask: Tensor | None) -> Tensor:
    """Add the mask's logarithm, which sends finite padding to -∞ faster than `masked_fill` does."""
    if mask is None:
        return values
    logs = torch.where(mask, 0, -torch.inf) if mask.dtype == torch.bool else mask.log()
    return values + logs[..., None].to(values.dtype)


def zero_padded(x: Tensor, mask: Tensor | None) -> Tensor:
    """Replace whatever bags are padded with, NaN too, by zeros."""
    return x if mask is None else x.where(mask[..., None].bool(), 0)


def _size(h: Tensor, mask: Tensor | None) -> Tensor:
    if mask is None:
        return h.new_full((len(h), 1, 1), h.shape[1], dtype=torch.int64)
    return mask.sum(1)[:, None, None]


def _stack(first: Summary, second: Summary) -> Summary:
    return Summary(*(torch.stack(field) for field in zip(first, second, strict=True)))


class Pooling(nn.Module):
    """A pooling of instances `h`, (B, K, D)."""

    def forward(self, h: Tensor, mask: Tensor | None = None) -> Tensor:
        return self.finish(self.summarise(zero_padded(h, mask), mask))

    def summarise(self, h: Tensor, mask: Tensor | None = None) -> Summary:
        """Summarise a bag, or a chunk of one. Padding must be finite."""
        raise NotImplementedError

    def merge(self, first: Summary, second: Summary) -> Summary:
        """Return the summary of two chunks together."""
        mean, log_mass, size = _stack(first, second)
        return Summary((log_mass.softmax(0) * mean).sum(0), log_mass.logsumexp(0), size.sum(0))

    def finish(self, bag: Summary) -> Tensor:
        """Return the pooled vector, (B, D)."""
        return bag.mean[:, 0]

    def shares(self, h: Tensor, bag: Summary) -> Tensor:
        """Return the weights of instances `h` in `bag`; each column sums to 1 over the bag."""
        raise NotImplementedError

    def attribute(self, h: Tensor, bag: Summary) -> tuple[Tensor, Tensor]:
        """Return the attention of instances `h`, (B, K), and their parts of the bag, (B, K, D)."""
        shares = self.shares(h, bag)
        gap = self.finish(bag)[:, None] - bag.mean
        return shares.mean(2), shares * (h + gap)

    def relevance(self, h: Tensor) -> Tensor:
        """Return how near each instance comes to leading its bag in some channel, (B, K).

        A leader gets 1 or a little more. `h` must not be negative, and the bag has no padding.
        """
        relative = h / h.amax(1, keepdim=True).clamp(min=1e-12)
        return relative.amax(2) + 0.01 * relative.mean(2)


class MaxPooling(Pooling):
    """z_d = max_k h_kd. Attention is the share of active channels where a tile is the maximum."""

    def summarise(self, h: Tensor, mask: Tensor | None = None) -> Summary:
        h = _plus_log_weights(h, None if mask is None else mask.bool())
        top = h.amax(1, keepdim=True)
        winners = h.detach().clone().eq_(top.detach()).sum(1, keepdim=True)  # bools sum slowly
        return Summary(top, winners.log(), _size(h, mask))

    def merge(self, first: Summary, second: Summary) -> Summary:
        tops, log_winners, size = _stack(first, second)
        top = tops.amax(0)
        return Summary(top, log_winners.where(tops == top, -torch.inf).logsumexp(0), size.sum(0))

    def shares(self, h: Tensor, bag: Summary) -> Tensor:
        return (h == bag.mean) / bag.log_mass.exp()

    def attribute(self, h: Tensor, bag: Summary) -> tuple[Tensor, Tensor]:
        shares = self.shares(h, bag)
        live = bag.mean != 0
        live |= ~live.any(2, keepdim=True)
        return (shares * live).sum(2) / live.sum(2), shares * h


class MeanPooling(Pooling):
    """z = (1/K) Σ_k h_k."""

    def summarise(self, h: Tensor, mask: Tensor | None = None) -> Summary:
        size = _size(h, mask)
        real = h if mask is None else h * mask[..., None]
        return Summary(real.sum(1, keepdim=True) / size, size.to(h.dtype).log(), size)

    def shares(self, h: Tensor, bag: Summary) -> Tensor:
        return torch.ones_like(h[..., :1]) / bag.size


class LogSumExpPooling(Pooling):
    """z_d = (1/r) log((1/K) Σ_k exp(r h_kd)): the maximum for large r, the mean for small r."""

    def __init__(self, r: float = 1.0) -> None:
        super().__init__()
        self.r = r

    def summarise(self, h: Tensor, mask: Tensor | None = None) -> Summary:
        scores = _plus_log_weights(self.r * h, mask)
        mean = (scores.softmax(1) * h).sum(1, keepdim=True)
        return Summary(mean, scores.logsumexp(1, keepdim=True), _size(h, mask))

    def finish(self, bag: Summary) -> Tensor:
        return ((bag.log_mass - bag.size.to(bag.log_mass.dtype).log()) / self.r)[:, 0]

    def shares(self, h: Tensor, bag: Summary) -> Tensor:
        return (self.r * h - bag.log_mass).exp()


class _QueryPooling(Pooling):
    """A softmax over the instances for each of N learned queries."""

    def scores(self, h: Tensor) -> Tensor:
        """Return each instance's score for each query, (B, K, N)."""
        raise NotImplementedError

    def summarise(self, h: Tensor, mask: Tensor | None = None) -> Summary:
        return self.summarise_scored(h, self.scores(h), mask)

    def summarise_scored(self, h: Tensor, scores: Tensor, mask: Tensor | None) -> Summary:
        """Summarise instances whose scores are known."""
        scores = _plus_log_weights(scores, mask).mT
        return Summary(scores.softmax(2) @ h, scores.logsumexp(2, keepdim=True), _size(h, mask))

    def shares(self, h: Tensor, bag: Summary) -> Tensor:
        return (self.scores(h) - bag.log_mass.mT).exp()

    def relevance(self, h: Tensor) -> Tensor:
        scores = self.scores(h)
        return (scores - scores.amax(1, keepdim=True)).amax(2).exp()


class AttentionPooling(_QueryPooling):
    """a = softmax_k(tanh(H V) w) and z = aᵀH. Gated, it has tanh(H V) ⊙ sigmoid(H U)."""

    def __init__(
        self, features: int, width: int = 64, *, gated: bool = False, bias: bool = False
    ) -> None:
        super().__init__()
        self.v = nn.Linear(features, width, bias=bias)
        self.u = nn.Linear(features, width, bias=bias) if gated else None
        self.w = nn.Linear(width, 1, bias=bias)

    def scores(self, h: Tensor) -> Tensor:
        hidden = self.v(h).tanh()
        scores: Tensor = self.w(hidden if self.u is None else hidden * self.u(h).sigmoid())
        return scores


class Inst2BagPooling(_QueryPooling):
    """GAttNet's two levels of attention.

    1. A = softmax_k(H Wᴵ), (K, N), and Hᴵ = AᵀH: one vector for each of N concepts.
    2. Hᴮ = φ(Hᴵ V), where φ is a ReLU, or nothing if `phi` is False.
    3. β = softmax_n(Hᴮ wᴮ) and z = βᵀHᴮ.

    An instance's attention is Aβ. The form of step 2 is a reconstruction: see docs/networks.md.
    """

    def __init__(self, features: int, concepts: int = 4, *, phi: bool = True) -> None:
        super().__init__()
        self.w_instance = nn.Linear(features, concepts, bias=False)
        self.v = nn.Linear(features, features, bias=False)
        self.phi = nn.ReLU() if phi else nn.Identity()
        self.w_bag = nn.Linear(features, 1, bias=False)

    def scores(self, h: Tensor) -> Tensor:
        scores: Tensor = self.w_instance(h)
        return scores

    def _bag_space(self, bag: Summary) -> tuple[Tensor, Tensor]:
        h_bag = self.phi(self.v(bag.mean))
        return self.w_bag(h_bag).softmax(1), h_bag

    def finish(self, bag: Summary) -> Tensor:
        beta, h_bag = self._bag_space(bag)
        return (beta * h_bag).sum(1)

    def attribute(self, h: Tensor, bag: Summary) -> tuple[Tensor, Tensor]:
        a = self.shares(h, bag)
        beta, h_bag = self._bag_space(bag)
        return (a @ beta)[..., 0], a @ (beta * h_bag)

    def similarity(self, bag: Summary) -> Tensor:
        """Return the mean cosine between pairs i < j of concept vectors Hᴵ, (B,); 0 for N = 1."""
        unit = nn.functional.normalize(bag.mean, dim=2)
        n = unit.shape[1]
        return (unit @ unit.mT).triu(1).sum((1, 2)) / max(1, n * (n - 1) // 2)


def fixed_pooling(name: str, r: float) -> Pooling:
    """Return the pooling without weights that is called `max`, `mean` or `lse`."""
    poolings = {"max": MaxPooling(), "mean": MeanPooling(), "lse": LogSumExpPooling(r)}
    if name not in poolings:
        raise ValueError(f"pooling must be one of {', '.join(poolings)}; got {name!r}")
    return poolings[name]
