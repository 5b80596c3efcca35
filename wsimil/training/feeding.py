"""Standardised bags for training: held on the device if they fit, else streamed from the store."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import torch
from torch import Tensor

from wsimil.models.hardware import cpu_has_bf16
from wsimil.store.bag import Bag
from wsimil.store.moments import Moments
from wsimil.store.tensors import Loaded, load_stored

_BF16_FROM_TILES = 128
"""Below this, overhead hides what bfloat16 saves."""
_STEP_ROWS = 8192


class Feeder:
    """The cases of one member, each made of the bags of one or more slides."""

    def __init__(
        self, cases: Sequence[Sequence[Bag]], moments: Moments, device: str, memory: int
    ) -> None:
        self._cases, self.device = cases, device
        self.sizes = np.array([sum(map(len, bags)) for bags in cases])
        self.mean, self.std = (torch.tensor(x).float() for x in (moments.mean, moments.std))
        self._mean, self._std = self.mean.to(device), self.std.to(device)
        native = torch.cuda.is_bf16_supported(False) if device == "cuda" else cpu_has_bf16()
        large = self.sizes.mean() >= _BF16_FROM_TILES
        self._dtype = torch.bfloat16 if native and large else torch.float32
        room = (torch.cuda.mem_get_info()[1] if device == "cuda" else memory) // 2 - 2**29
        needed = np.cumsum(self.sizes * len(self.mean) * self._dtype.itemsize)
        self._fits = needed < room
        self._held: dict[int, Loaded] = {}

    def _standardised(self, rows: Tensor) -> Tensor:
        return rows.to(self.device).float().sub_(self._mean).div_(self._std).to(self._dtype)

    def load(self, case: int) -> Loaded:
        """Return one case."""
        if case in self._held:
            return self._held[case]
        stored = load_stored(self._cases[case])
        if not isinstance(stored, Tensor):
            return [partial(lambda read: self._standardised(read()), read) for read in stored]
        bag = self._standardised(stored)
        if self._fits[case]:
            self._held[case] = bag
        return bag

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

    def stream(self, steps: list[list[int]]) -> Iterator[tuple[list[int], list[Loaded]]]:
        """Yield each step with its bags. The next step's are read meanwhile."""

        def load(step: list[int]) -> list[Loaded]:
            return [self.load(case) for case in step]

        if all(case in self._held for step in steps for case in step):
            yield from ((step, load(step)) for step in steps)
            return
        with ThreadPoolExecutor(1) as reader:
            ahead = reader.submit(load, steps[0])
            for step, following in zip(steps, [*steps[1:], []], strict=True):
                bags, ahead = ahead.result(), reader.submit(load, following)
                yield step, bags
