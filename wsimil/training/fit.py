"""Fit one network, and stop on validation cases."""

import copy
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from wsimil.errors import WsimilError
from wsimil.models import NETWORKS
from wsimil.models.bag_model import BagModel, BagOutputs
from wsimil.settings import Fitting
from wsimil.store.tensors import Loaded, pieces
from wsimil.targets.target import Label, Target
from wsimil.training.candidates import Candidate
from wsimil.training.feeding import Feeder
from wsimil.training.witness import shortlist, witness_filters

WEIGHT_DECAY = 0.05
_PATIENCE = 6
_LEAST_GAIN = 0.1
"""How far the validation cases' summed loss must fall for an epoch to count as better."""
_STEPS_AN_EPOCH = 32
_MOST_BAGS_A_STEP = 16
_AVERAGED_EPOCHS = 3
_WARM_UP_EPOCHS = 3
_NOISE_VALUES = 2**21


def run_step(network: BagModel, bags: list[Loaded]) -> BagOutputs:
    """Run a step's bags through a network: small ones padded to a batch, a large one in chunks."""
    if not isinstance(bags[0], Tensor):
        return network.run_chunks(bags[0])
    whole = [bag for bag in bags if isinstance(bag, Tensor)]
    if len(whole) == 1:
        return network.run(whole[0][None])
    x = pad_sequence(whole, batch_first=True)
    sizes = torch.tensor([len(bag) for bag in whole], device=x.device)
    mask = torch.arange(x.shape[1], device=x.device) < sizes[:, None]
    return network.run(x, mask)


class _Noise:
    """Gaussian noise, cut from one long draw: fresh numbers cost more than the network."""

    def __init__(self, strength: float, width: int, rng: np.random.Generator) -> None:
        self._strength, self._rng = strength, rng
        self._rows = max(1, _NOISE_VALUES // (2 * width))
        self._draw = strength * torch.randn(2 * self._rows * width)

    def __call__(self, bag: Loaded) -> Loaded:
        if not self._strength:
            return bag
        if isinstance(bag, Tensor):
            return self._add(lambda: bag, self._seed())
        # A chunk is loaded again for the backward pass, and must then get the same noise.
        return [partial(self._add, load, self._seed()) for load in bag]

    def _seed(self) -> int:
        return int(self._rng.integers(2**31))

    def _add(self, load: Callable[[], Tensor], seed: int) -> Tensor:
        x = load()
        self._draw = self._draw.to(x)
        noisy = torch.empty_like(x)
        for index, (rows, out) in enumerate(
            zip(x.split(self._rows), noisy.split(self._rows), strict=True)
        ):
            start = (seed * (2 * index + 1)) % (len(self._draw) // 2)
            torch.add(rows, self._draw[start : start + rows.numel()].view_as(rows), out=out)
        return noisy


def _sampled(bag: Loaded, size: int, most: int | None, rng: np.random.Generator) -> Loaded:
    if most is None or size <= most:
        return bag
    chosen = np.zeros(size, bool)
    chosen[rng.choice(size, most, replace=False)] = True
    parts, start = [], 0
    for rows in pieces(bag):
        parts.append(rows[torch.from_numpy(chosen[start : start + len(rows)])])
        start += len(rows)
    return torch.cat(parts)


class Trainer:
    """A network in training, and the running average of its weights, which is what is kept."""

    def __init__(
        self,
        *,
        candidate: Candidate,
        feeder: Feeder,
        target: Target,
        labels: Sequence[Label],
        fitting: Fitting,
        seed: int,
    ) -> None:
        torch.manual_seed(seed)
        self._rng = np.random.default_rng(seed)
        self._feeder, self._fitting = feeder, fitting
        self._target, self._strata = target, [target.stratum(label) for label in labels]
        self._labels = torch.tensor(labels, device=feeder.device)
        make = NETWORKS[candidate.network]
        self.network: BagModel = make(len(feeder.mean), len(target.outputs), **candidate.options)
        self.network.to(feeder.device)
        self.average = copy.deepcopy(self.network).eval().requires_grad_(False)
        self._noise = _Noise(candidate.noise, len(feeder.mean), self._rng)
        self._weights = list[Tensor](self.network.parameters())
        self._averages = list[Tensor](self.average.parameters())
        self._optimiser = torch.optim.AdamW(
            self._weights, fitting.learning_rate, weight_decay=WEIGHT_DECAY, fused=True
        )
        self._steps = 0

    def start_from_witnesses(self, cases: Sequence[int], tick: Callable[[], None]) -> None:
        """Point the first layer's units along the witness filters, and warm up on shortlists.

        On a few tiles with the witness among them, attention learns where to look.
        """
        filters = witness_filters(self._feeder, cases, self._strata, rng=self._rng, tick=tick)
        weight = self.network.get_parameter("trunk.layers.0.weight").data
        gains = 0.5 * torch.randn(len(weight), 1).abs().to(weight)
        weight.mul_(0.1).add_(gains * filters[torch.arange(len(weight)) % len(filters)])
        for head in self.network.get_submodule("classifiers").parameters():
            head.data.zero_()  # a random head would start out confident, and wrong half the time
        for _ in range(_WARM_UP_EPOCHS):
            self.epoch(cases, tick, lambda bag, _: shortlist(bag, filters, self._rng))
        self._steps = 0  # the average begins anew

    def epoch(
        self,
        cases: Sequence[int],
        tick: Callable[[], None],
        view: Callable[[Loaded, int], Loaded] | None = None,
    ) -> float:
        """Train on every case once, and return the mean loss. `view` picks from a bag of a size."""
        view = view or partial(_sampled, most=self._fitting.sample_tiles, rng=self._rng)
        most = int(np.clip(len(cases) // _STEPS_AN_EPOCH, 1, _MOST_BAGS_A_STEP))
        steps = self._feeder.steps(cases, most, self._rng)
        weights = self._target.case_weights(self._labels, cases)
        total = torch.zeros((), device=self._feeder.device)
        for step, bags in self._feeder.stream(steps):
            seen = map(view, bags, self._feeder.sizes[step])
            result = run_step(self.network, [self._noise(bag) for bag in seen])
            losses = self._target.loss(self.network, result.outputs, self._labels[step])
            loss = (losses + result.extra_loss) @ weights[step]
            self._optimiser.zero_grad()
            (loss / most).backward()
            self._optimiser.step()
            self._steps += 1
            rate = max(3 / (self._steps + 2), 1 / (_AVERAGED_EPOCHS * len(steps)))
            with torch.no_grad():
                torch._foreach_lerp_(self._averages, self._weights, rate)
            total += loss.detach()
            tick()
        return float(total) / len(cases)

    @torch.no_grad()
    def validate(self, cases: Sequence[int], tick: Callable[[], None]) -> tuple[float, Tensor]:
        """Return the averaged network's weighted loss, and its outputs, (cases, C)."""
        outputs: dict[int, Tensor] = {}
        steps = self._feeder.steps(cases, _MOST_BAGS_A_STEP, np.random.default_rng(0))
        for step, bags in self._feeder.stream(steps):
            outputs |= dict(zip(step, run_step(self.average, bags).outputs, strict=True))
            tick()
        stacked = torch.stack([outputs[case] for case in cases])
        losses = self._target.validation_loss(self.average, stacked, self._labels[list(cases)])
        loss = losses @ self._target.case_weights(self._labels, cases)[list(cases)] / len(cases)
        return float(loss), stacked.mean(1)


def fit(
    trainer: Trainer,
    train: Sequence[int],
    val: Sequence[int],
    *,
    epochs: int,
    tick: Callable[[], None],
) -> tuple[BagModel, dict[str, Any]]:
    """Return the network of the best epoch, and notes: its validation logits and the curves."""
    notes: dict[str, Any] = {"train_loss": [], "val_loss": []}
    best, lowest = trainer.average, np.inf
    for epoch in range(epochs):
        notes["train_loss"].append(trainer.epoch(train, tick))
        loss, logits = trainer.validate(val, tick)
        notes["val_loss"].append(loss)
        if not np.isfinite([loss, notes["train_loss"][-1]]).all():
            raise WsimilError("the loss is not finite. Lower --learning-rate.")
        if loss < lowest - _LEAST_GAIN / len(val):
            best, lowest = copy.deepcopy(trainer.average), loss
            notes |= {"epoch": epoch + 1, "logits": logits.tolist()}
        elif epoch + 1 - notes["epoch"] >= _PATIENCE:
            break
    return best, notes
