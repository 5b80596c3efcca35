"""A store as a torch dataset."""

from pathlib import Path
from typing import Any

import torch
from torch.utils.data import Dataset

from wsimil.settings import PathLike
from wsimil.store.store import Store


class Bags(Dataset[dict[str, Any]]):
    """The slides of a store that have features, without the tiles that were left out.

    An item, by position or by slide id, has `slide_id`, `features` (K, D) in float32 and, if the
    slide has any, `coords` (K, 2) in level-0 pixels. Bags differ in size, so give a DataLoader
    `batch_size=None`.
    """

    def __init__(self, store: PathLike, *, encoder: str | None = None) -> None:
        self._store = Store(Path(store))
        self._name = self._store.encoder((encoder,) if encoder else ()).name
        self.ids = [s for s in self._store.ids() if self._name in self._store.encoders_of(s)]

    def __len__(self) -> int:
        return len(self.ids)

    def __getitem__(self, index: int | str) -> dict[str, Any]:
        slide_id = index if isinstance(index, str) else self.ids[index]
        bag = self._store.bag(slide_id, self._name)
        item = {"slide_id": slide_id, "features": torch.from_numpy(bag.read()).float()}
        return item if (xy := bag.coords()) is None else item | {"coords": torch.from_numpy(xy)}
