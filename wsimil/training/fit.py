"""Fit one network, and stop on validation cases."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from wsimil.errors import WsimilError
from wsimil.models.bag_model import BagModel, BagOutputs
from wsimil.settings import Fitting
from wsimil.targets.scored import Labels
from wsimil.targets.target import Target
from wsimil.training.candidates import Candidate
from wsimil.training.feeding import Feeder, Tiles, upload
from wsimil.training.noise import Noise
from wsimil.training.optimiser import AdamW
from wsimil.training.witness import strong_filters, witness_and_others

_PATIENCE = 6
_RISES = 3
_RISES_FROM_CASES = 40
"""With this many validation cases, a loss that rises `_RISES` times in a row means overfitting."""
_LEAST_GAIN = 0.1
"""How far the validation cases' summed loss must fall for an epoch to count as better."""
_STEPS_AN_EPOCH = 32
_MOST_BAGS_A_STEP = 16
_AVERAGED_EPOCHS = 3
_WARM_UP_EPOCHS = 3

Tick = Callable[[], None]
Draw = Callable[[int, Tiles, np.random.Generator], Tiles]


def run_step(network: BagModel, bags: list[Tiles], noise: Noise | None = None) -> BagOutputs:
    """Run a step's bags through a network: small ones padded to a batch, a large one in chunks."""
    first = bags[0]
    if not isinstance(first.rows, Tensor):
        return network.run_chunks(noise.of_chunks(first.rows) if noise else first.rows)
    if len(bags) == 1 and first.weights is None:
        return network.run((noise(first.rows) if noise else first.rows)[None])
    x = pad_sequence([bag.rows for bag in bags if isinstance(bag.rows, Tensor)], batch_first=True)
    mask = np.zeros(x.shape[:2], bool if first.weights is None else np.float32)
    for row, bag in zip(mask, bags, strict=True):
        row[: len(bag.rows)] = 1 if bag.weights is None else bag.weights
    return network.run(noise(x) if noise else x, upload(mask, x.device))


@dataclass(kw_only=True)
class History:
    """How a member's training has gone so far."""

    train_loss: list[float] = field(default_factory=list)
    val_loss: list[float] = field(default_factory=list)
    epoch: int = 0
    """The best one, counted from 1."""
    outputs: list[list[float]] = field(default_factory=list)
    """The best epoch's, for each validation case."""
    steps: int = 0
    """Since the running average began."""
    stopped: bool = False

    def has_levelled(self, validation_cases: int) -> bool:
        """Say whether more epochs are unlikely to lower the validation loss."""
        waited = len(self.val_loss) - self.epoch
        if waited >= _RISES and validation_cases >= _RISES_FROM_CASES:
            return waited >= _PATIENCE or bool((np.diff(self.val_loss)[-_RISES:] > 0).all())
        return waited >= _PATIENCE

    def member_notes(self, outputs: dict[int, list[float]]) -> dict[str, Any]:
        """Return the notes for the member's file, given each validation case's outputs."""
        return {
            "train_loss": self.train_loss,
            "val_loss": self.val_loss,
            "epoch": self.epoch,
            "logits": {str(case): values for case, values in outputs.items()},
        }


class Trainer:
    """A network in training, the running average of its weights, and the best such average."""

    def __init__(
        self,
        *,
        candidate: Candidate,
        feeder: Feeder,
        target: Target,
        labels: Labels,
        fitting: Fitting,
        seed: int,
        shifts: Tensor | None = None,
    ) -> None:
        """`labels` are on the scale of the loss: see `Target.training_labels`.

        `shifts` are for colour augmentation, and in the space of the feeder's tiles.
        """
        torch.manual_seed(seed)
        self.rng, self.history = np.random.default_rng(seed), History()
        self._feeder, self._target, self._fitting = feeder, target, fitting
        self._labels = torch.tensor(labels, device=feeder.device)
        self.network = candidate.make(feeder.width, len(target.outputs)).to(feeder.device)
        self.average = copy.deepcopy(self.network).eval().requires_grad_(False)
        self.best = copy.deepcopy(self.average)
        shifts = torch.empty(0, feeder.width) if shifts is None else shifts
        self._noise = Noise(candidate.noise, shifts.to(feeder.device), self.rng)
        self._weights = list[Tensor](self.network.parameters())
        self._averages = list[Tensor](self.average.parameters())
        self._optimiser = AdamW(self._weights, fitting.learning_rate)

    def start_from_witnesses(self, filters: Tensor, cases: Sequence[int], tick: Tick) -> None:
        """Point the first layer's units along the witness filters, and warm up on a few tiles.

        On a few tiles with the witness among them, attention learns where to look.
        """
        weight = self.network.get_parameter("trunk.layers.0.weight").data
        gains = 0.5 * torch.randn(len(weight), 1).abs().to(weight)
        weight.mul_(0.1).add_(gains * filters[torch.arange(len(weight)) % len(filters)])
        for head in self.network.get_submodule("classifiers").parameters():
            head.data.zero_()  # a random head would start out confident, and wrong half the time
        strong = strong_filters(filters)
        for _ in range(_WARM_UP_EPOCHS):
            self.epoch(cases, tick, lambda _, bag, rng: witness_and_others(bag.rows, strong, rng))
        self.history.steps = 0

    def fit(self, train: Sequence[int], val: Sequence[int], until: int, tick: Tick) -> None:
        """Train up to epoch `until`, or until the validation loss has stopped falling."""
        history, lowest = self.history, np.inf
        if history.epoch:  # the validation cases' short lists have changed since the best epoch
            lowest, history.outputs = self.validate(self.best, val, tick)
        while not history.stopped and len(history.val_loss) < until:
            history.train_loss.append(self.epoch(train, tick))
            loss, outputs = self.validate(self.average, val, tick)
            history.val_loss.append(loss)
            if not np.isfinite([loss, history.train_loss[-1]]).all():
                raise WsimilError("the loss is not finite. Lower --learning-rate.")
            epoch = len(history.val_loss)
            if loss < lowest - _LEAST_GAIN / len(val):
                self.best.load_state_dict(self.average.state_dict())
                lowest, history.epoch, history.outputs = loss, epoch, outputs
            history.stopped = history.has_levelled(len(val)) or epoch >= self._fitting.epochs

    def epoch(self, cases: Sequence[int], tick: Tick, draw: Draw | None = None) -> float:
        """Train on every case once, and return the mean loss. No step waits for the device."""
        draw, device = draw or self._feeder.draw, self._feeder.device
        most = int(np.clip(len(cases) // _STEPS_AN_EPOCH, 1, _MOST_BAGS_A_STEP))
        steps = self._feeder.steps(cases, most, self.rng)
        case_weights = self._target.case_weights(self._labels, cases)
        total = torch.zeros((), device=device)
        for step, bags in self._feeder.stream(steps):
            drawn = [draw(case, bag, self.rng) for case, bag in zip(step, bags, strict=True)]
            index = upload(np.array(step), device)
            result = run_step(self.network, drawn, self._noise)
            losses = self._target.loss(self.network, result, self._labels[index])
            loss = losses @ case_weights[index]
            (loss / most).backward()
            self._optimiser.step()
            self.history.steps += 1
            rate = max(3 / (self.history.steps + 2), 1 / (_AVERAGED_EPOCHS * len(steps)))
            with torch.no_grad():
                torch._foreach_lerp_(self._averages, self._weights, rate)
            total += loss.detach()
            tick()
        for own, averaged in zip(self.network.buffers(), self.average.buffers(), strict=True):
            averaged.copy_(own)
        return float(total) / len(cases)

    @torch.no_grad()
    def validate(
        self, network: BagModel, cases: Sequence[int], tick: Tick
    ) -> tuple[float, list[list[float]]]:
        """Return a network's weighted loss, and its outputs for each case."""
        outputs: dict[int, Tensor] = {}
        steps = self._feeder.steps(cases, _MOST_BAGS_A_STEP, np.random.default_rng(0))
        for step, bags in self._feeder.stream(steps):
            outputs |= dict(zip(step, run_step(network, bags).outputs, strict=True))
            tick()
        stacked = torch.stack([outputs[case] for case in cases])
        losses = self._target.validation_loss(network, stacked, self._labels[list(cases)])
        loss = losses @ self._target.case_weights(self._labels, cases)[list(cases)] / len(cases)
        return float(loss), stacked.mean(1).tolist()

    def state(self) -> dict[str, Tensor]:
        """Return the tensors that, with the history, let training go on elsewhere."""
        moments = {f"optimiser.{name}": value for name, value in self._optimiser.state.items()}
        networks = {"network": self.network, "average": self.average, "best": self.best}
        return nn.ModuleDict(networks).state_dict() | moments

    def restore(self, state: dict[str, Tensor], history: History) -> None:
        """Go on from an earlier `state`."""
        for name, own in self.state().items():
            own.copy_(state[name])
        self.history = history


def restored(
    network: BagModel, state: dict[str, Tensor], part: Literal["average", "best"]
) -> BagModel:
    """Give a network the weights of one part of a trainer's state, and set it to evaluate."""
    prefix = f"{part}."
    weights = {key.removeprefix(prefix): w for key, w in state.items() if key.startswith(prefix)}
    network.load_state_dict(weights)
    return network.eval()
