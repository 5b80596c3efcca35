"""Bags for training: grouped into steps, and held on the device or streamed from the store."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from wsimil.models.hardware import cpu_has_bf16
from wsimil.store.bag import Bag
from wsimil.store.moments import Moments
from wsimil.store.tensors import Loaded, load_stored, pieces

_BF16_FROM_TILES = 128
"""Below this, overhead hides what bfloat16 saves."""
_STEP_ROWS = 8192


class Tiles(NamedTuple):
    """What a network is shown of one case."""

    rows: Loaded
    weights: NDArray[np.float32] | None = None
    """How many of the bag's tiles each row stands for. Default: one."""


def upload(values: NDArray[np.generic], device: str | torch.device) -> Tensor:
    """Copy a small array to the device without waiting for the device's queue."""
    return torch.from_numpy(values).to(device, non_blocking=True)


class Feeder(ABC):
    """The training and validation cases of one member, numbered from 0."""

    def __init__(self, sizes: Sequence[int], width: int, device: str) -> None:
        self.sizes, self.width, self.device = np.array(sizes), width, device

    @abstractmethod
    def load(self, case: int) -> Tiles:
        """Return all that is kept of a case."""

    @abstractmethod
    def draw(self, case: int, tiles: Tiles, rng: np.random.Generator) -> Tiles:
        """Return the part of a loaded case that one training step sees."""

    def steps(self, cases: Sequence[int], most: int, rng: np.random.Generator) -> list[list[int]]:
        """Group cases into steps of up to `most` bags of like size, in a random order."""
        roughly = self.sizes[list(cases)] * rng.lognormal(0, 0.15, len(cases))
        steps: list[list[int]] = [[]]
        for case in (cases[index] for index in np.argsort(roughly)):
            rows = (len(steps[-1]) + 1) * self.sizes[[*steps[-1], case]].max()
            if steps[-1] and (len(steps[-1]) == most or rows > _STEP_ROWS):
                steps.append([])
            steps[-1].append(case)
        return [steps[index] for index in rng.permutation(len(steps))]

    def stream(self, steps: list[list[int]]) -> Iterator[tuple[list[int], list[Tiles]]]:
        """Yield each step with its loaded cases."""
        return ((step, [self.load(case) for case in step]) for step in steps)


class WholeBags(Feeder):
    """Every tile of each case, standardised. A case is made of the bags of one or more slides.

    Up to `room` bytes are held on the device, and the other cases are read for every step.
    """

    def __init__(
        self,
        cases: Sequence[Sequence[Bag]],
        moments: Moments,
        *,
        device: str,
        room: int,
        sample_tiles: int | None = None,
    ) -> None:
        super().__init__([sum(map(len, bags)) for bags in cases], len(moments.mean), device)
        self._cases, self._sample_tiles = cases, sample_tiles
        self.mean, self.std = (torch.tensor(x).float() for x in (moments.mean, moments.std))
        self._mean, self._std = self.mean.to(device), self.std.to(device)
        native = torch.cuda.is_bf16_supported(False) if device == "cuda" else cpu_has_bf16()
        large = self.sizes.mean() >= _BF16_FROM_TILES
        self._dtype = torch.bfloat16 if native and large else torch.float32
        self._fits = np.cumsum(self.sizes * self.width * self._dtype.itemsize) < room
        self._held: dict[int, Tensor] = {}

    def _standardised(self, rows: Tensor) -> Tensor:
        rows = rows.to(self.device, non_blocking=True)
        return rows.float().sub_(self._mean).div_(self._std).to(self._dtype)

    def load(self, case: int) -> Tiles:
        if case in self._held:
            return Tiles(self._held[case])
        stored = load_stored(self._cases[case])
        if not isinstance(stored, Tensor):
            return Tiles([partial(lambda read: self._standardised(read()), r) for r in stored])
        bag = self._standardised(stored)
        if self._fits[case]:
            self._held[case] = bag
        return Tiles(bag)

    def draw(self, case: int, tiles: Tiles, rng: np.random.Generator) -> Tiles:
        if self._sample_tiles is None or self.sizes[case] <= self._sample_tiles:
            return tiles
        chosen = np.zeros(self.sizes[case], bool)
        chosen[rng.choice(self.sizes[case], self._sample_tiles, replace=False)] = True
        parts, start = [], 0
        for rows in pieces(tiles.rows):
            parts.append(rows[upload(chosen[start : start + len(rows)].nonzero()[0], self.device)])
            start += len(rows)
        return Tiles(torch.cat(parts))

    def stream(self, steps: list[list[int]]) -> Iterator[tuple[list[int], list[Tiles]]]:
        """Yield each step with its loaded cases. The next step's are read meanwhile."""
        if all(case in self._held for step in steps for case in step):
            yield from super().stream(steps)
            return

        def load(step: list[int]) -> list[Tiles]:
            return [self.load(case) for case in step]

        with ThreadPoolExecutor(1) as reader:
            ahead = reader.submit(load, steps[0])
            for step, following in zip(steps, [*steps[1:], []], strict=True):
                bags, ahead = ahead.result(), reader.submit(load, following)
                yield step, bags
