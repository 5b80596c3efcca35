"""Give a network its cases, a few at a time."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from wsimil.models.batch import BagBatch, Loaded, joined, padded, pieces
from wsimil.models.hardware import cpu_has_bf16
from wsimil.models.inputs import InputTransform
from wsimil.store.bag import Bag
from wsimil.store.tensors import load_stored

_BF16_FROM_TILES = 128
"""Below this, overhead hides what bfloat16 saves."""
_STEP_ROWS = 8192


def upload(values: NDArray[np.generic], device: str | torch.device) -> Tensor:
    """Copy a small array to the device without waiting for the device's queue."""
    return torch.from_numpy(values).to(device, non_blocking=True)


@dataclass(frozen=True, kw_only=True)
class Sample:
    """The tiles that stand for a bag. The first `top` count once, and the rest for all others."""

    load: Callable[[], Loaded]
    tiles: int
    size: int
    """Of the whole bag."""
    top: int = 0
    from_disk: bool = False

    def drawn(self, bag: Loaded, count: int | None, rng: np.random.Generator) -> Loaded:
        """Return the top tiles of the loaded sample, and `count` of the others or else all."""
        others = self.tiles - self.top
        if count is not None and others > count:
            chosen = np.r_[: self.top, self.top + np.sort(rng.choice(others, count, replace=False))]
            bag, others = taken(bag, chosen), count
        if self.top + others == self.size:
            return bag
        assert isinstance(bag, BagBatch)
        weights = np.ones((1, len(bag)), np.float32)
        weights[:, self.top :] = (self.size - self.top) / max(1, others)
        return replace(bag, weights=upload(weights, bag.rows.device))


def taken(bag: Loaded, tiles: NDArray[np.int64]) -> BagBatch:
    """Return some tiles of a bag, by their places in it."""
    parts, start = [], 0
    for part in pieces(bag):
        own = tiles[(tiles >= start) & (tiles < start + len(part))] - start
        parts.append(part[upload(own, part.rows.device)])
        start += len(part)
    return joined(parts)


def whole_bags(
    cases: Sequence[Sequence[Bag]], transform: InputTransform, *, room: int
) -> list[Sample]:
    """Return every tile of each case. What does not fit in `room` bytes is read for every step."""
    sizes, device = np.array([sum(map(len, bags)) for bags in cases]), transform.mean.device
    native = torch.cuda.is_bf16_supported(False) if device.type == "cuda" else cpu_has_bf16()
    dtype = torch.bfloat16 if native and sizes.mean() >= _BF16_FROM_TILES else torch.float32
    fits = np.cumsum(sizes * transform.width * dtype.itemsize) < room
    held: dict[int, BagBatch] = {}

    def transformed(read: Callable[[], BagBatch]) -> BagBatch:
        bag = read().to(device)
        return bag.with_features(transform(bag.features).to(dtype))

    def load(case: int) -> Loaded:
        if case in held:
            return held[case]
        if not isinstance(stored := load_stored(cases[case]), BagBatch):
            return [partial(transformed, read) for read in stored]
        bag = transformed(lambda: stored)
        return held.setdefault(case, bag) if fits[case] else bag

    return [
        Sample(load=partial(load, case), tiles=size, size=size, from_disk=not fits[case])
        for case, size in enumerate(sizes.tolist())
    ]


Draw = Callable[[int, Loaded], Loaded]
"""Given a case and its loaded sample, it returns what the network is to see."""


class Feeder:
    """The training and validation cases of one network, numbered from 0."""

    def __init__(self, samples: Sequence[Sample], drawn: int | None) -> None:
        """A training step sees a sample's top tiles, and `drawn` of the others or else all."""
        self.samples, self.drawn = samples, drawn
        self._sizes = np.array([min(s.tiles, s.top + (drawn or s.tiles)) for s in samples])

    def steps(self, cases: Sequence[int], most: int, rng: np.random.Generator) -> list[list[int]]:
        """Group cases into steps of up to `most` bags of like size, in a random order."""
        roughly = self._sizes[list(cases)] * rng.lognormal(0, 0.15, len(cases))
        steps: list[list[int]] = [[]]
        for case in (cases[index] for index in np.argsort(roughly)):
            rows = (len(steps[-1]) + 1) * self._sizes[[*steps[-1], case]].max()
            if steps[-1] and (len(steps[-1]) == most or rows > _STEP_ROWS):
                steps.append([])
            steps[-1].append(case)
        return [steps[index] for index in rng.permutation(len(steps))]

    def batches(self, steps: list[list[int]], draw: Draw) -> Iterator[Loaded]:
        """Yield each step's bags as one batch, or a very large bag as chunks."""
        for step, loaded in zip(steps, self._loaded(steps), strict=True):
            bags = list(map(draw, step, loaded))
            yield bags[0] if len(bags) == 1 else padded([joined(list(pieces(b))) for b in bags])

    def _loaded(self, steps: list[list[int]]) -> Iterator[list[Loaded]]:
        def load(step: list[int]) -> list[Loaded]:
            return [self.samples[case].load() for case in step]

        if not any(sample.from_disk for sample in self.samples):
            yield from map(load, steps)
            return
        with ThreadPoolExecutor(1) as reader:  # the next step's bags are read meanwhile
            ahead = reader.submit(load, steps[0])
            for following in [*steps[1:], []]:
                bags, ahead = ahead.result(), reader.submit(load, following)
                yield bags
