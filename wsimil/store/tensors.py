"""Stored bags as tensors."""

from collections.abc import Callable, Sequence
from functools import partial

import torch
from torch import Tensor

from wsimil.models.batch import BagBatch, Loaded, joined
from wsimil.store.bag import Bag

WHOLE_VALUES = 2**25
"""A bag of more values than this goes through a network in chunks."""


def stored_chunks(bags: Sequence[Bag]) -> list[Callable[[], BagBatch]]:
    """Return functions that each read one chunk of these bags, which count as one."""

    def read(bag: Bag, span: slice, coords_um: Tensor | None, first_row: int) -> BagBatch:
        return BagBatch.of(torch.from_numpy(bag.read(span)), coords_um, first_row)

    chunks: list[Callable[[], BagBatch]] = []
    first_row = 0
    for bag in bags:
        centres, start = _centres_um(bag), 0
        for span in bag.spans():
            end = start + bag.count(span)
            own = None if centres is None else centres[start:end]
            chunks.append(partial(read, bag, span, own, first_row + start))
            start = end
        first_row += len(bag)
    return chunks


def load_stored(bags: Sequence[Bag]) -> Loaded:
    """Return the bags as one, read at once unless it is very large."""
    chunks = stored_chunks(bags)
    values = sum(map(len, bags)) * bags[0].features.encoder.width
    return joined([read() for read in chunks]) if values <= WHOLE_VALUES else chunks


def _centres_um(bag: Bag) -> Tensor | None:
    edge, mpp = bag.slide.tile_px_level0, bag.slide.mpp
    if not (edge and mpp) or (coords := bag.coords()) is None:
        return None
    return torch.from_numpy((coords + edge / 2) * mpp).float()
