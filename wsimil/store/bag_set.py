"""The bags of a cohort."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Self

from wsimil.base.errors import SlideError
from wsimil.specs.recipe import EncoderSpec, Recipe
from wsimil.store.bag import Bag
from wsimil.store.store import Store


@dataclass(frozen=True, kw_only=True)
class BagSet:
    """One encoder's features for some slides of a store."""

    store: Store
    encoder: EncoderSpec
    ids: list[str]
    """All slides that were asked for. Each is in `bags` or in `failed`."""
    bags: dict[str, Bag]
    failed: dict[str, str]

    @classmethod
    def open(cls, store: Store, encoder: EncoderSpec, ids: Iterable[str]) -> Self:
        """Open each slide's bag, or note why it has none. No features are read."""
        ids, bags, failed = list(ids), {}, {}
        for slide_id in ids:
            try:
                bags[slide_id] = store.bag(slide_id, encoder.name)
            except SlideError as error:
                failed[slide_id] = str(error)
        return cls(store=store, encoder=encoder, ids=ids, bags=bags, failed=failed)

    def without(self, failed: Mapping[str, str]) -> Self:
        """Return the set with these slides counted as failed."""
        bags = {slide_id: bag for slide_id, bag in self.bags.items() if slide_id not in failed}
        return replace(self, bags=bags, failed={**self.failed, **failed})

    @property
    def recipes(self) -> dict[str, Recipe]:
        return {slide_id: bag.recipe for slide_id, bag in self.bags.items()}
