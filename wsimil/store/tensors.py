"""Stored bags as tensors."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

import torch
from torch import Tensor

from wsimil.store.bag import Bag

_WHOLE_VALUES = 2**25
"""A bag of more values than this goes through a network in chunks."""

Loaded = Tensor | list[Callable[[], Tensor]]
"""A bag, (K, D); or, if it is very large, functions that each load a chunk of it."""


def pieces(bag: Loaded) -> Iterator[Tensor]:
    """Yield a bag's rows, a chunk at a time."""
    yield from [bag] if isinstance(bag, Tensor) else (load() for load in bag)


def stored_chunks(bags: Sequence[Bag]) -> list[Callable[[], Tensor]]:
    """Return functions that each read one chunk of these bags, as stored."""

    def read(bag: Bag, span: slice) -> Tensor:
        return torch.from_numpy(bag.read(span))

    return [partial(read, bag, span) for bag in bags for span in bag.spans()]


def load_stored(bags: Sequence[Bag]) -> Loaded:
    """Return the bags as one, read at once unless it is very large."""
    chunks = stored_chunks(bags)
    values = sum(map(len, bags)) * bags[0].features.encoder.width
    return torch.cat([read() for read in chunks]) if values <= _WHOLE_VALUES else chunks
