"""Find the slides in answers of format 1, whose packs named a prediction and not a scan.

That key was a hash of the model and the features. It can no longer change, so it is spelt out here.
"""

import json
from collections.abc import Collection, Iterator
from contextlib import suppress
from functools import cache, cached_property
from pathlib import Path

from pydantic import TypeAdapter

from wsimil.base.errors import WsimilError
from wsimil.files.records import digest
from wsimil.files.writing import write_text
from wsimil.outputs.results import ResultsManifest, SlideResult
from wsimil.review.scans import Scan, Slides
from wsimil.store.bag import Bag
from wsimil.store.store import Store

_RECORD = ".released-keys.json"
_LAST_RESULTS_FORMAT = 2
_USUAL_FOLDS = tuple(map(str, range(11)))
_Keys = dict[str, tuple[str, Scan]]
"""The slide and the scan that each key stood for."""


def _present_keys(slides: Slides) -> _Keys:
    return {digest(r.key, r.slide_id): (r.slide_id, Scan.of(r)) for r in slides.results.values()}


def record_released_keys(results: Path, slides: Slides) -> None:
    """Keep the keys of released results, which the next prediction would change."""
    is_released = ResultsManifest.stored_format(results) <= _LAST_RESULTS_FORMAT
    if is_released and not (results / _RECORD).exists():
        keys = {key: (s, scan.model_dump()) for key, (s, scan) in _present_keys(slides).items()}
        write_text(results / _RECORD, json.dumps(keys))


class ReleasedKeys:
    """The keys that a released wsimil may have put into packs of some results."""

    def __init__(self, results: Path, manifest: ResultsManifest, slides: Slides) -> None:
        self._results, self._manifest, self._slides = results, manifest, slides

    def find(self, model_key: str, keys: Collection[str]) -> _Keys:
        """Return the slide and the scan of each of a file's keys, as far as they are known."""
        known = self._recorded
        if not known.keys() >= set(keys):
            known = known | {
                digest(key, result.slide_id): (result.slide_id, Scan.of(result))
                for result in self._slides.results.values()
                for key in self._earlier_predictions(result, model_key)
            }
        return {key: known[key] for key in keys if key in known}

    @cached_property
    def _recorded(self) -> _Keys:
        recorded: _Keys = {}
        with suppress(FileNotFoundError, ValueError):  # most keys can be worked out without it
            recorded = TypeAdapter(_Keys).validate_json((self._results / _RECORD).read_bytes())
        return recorded | _present_keys(self._slides)

    @cached_property
    def _bags(self) -> dict[str, Bag]:
        bags, manifest, open_store = {}, self._manifest, cache(Store)
        for row in manifest.predicted:
            with suppress(WsimilError, KeyError):  # the store, the bag or the result has gone
                store = open_store(manifest.find_store(self._results, row))
                bag = store.bag(row.slide_id, manifest.encoder)
                if bag.slide.fingerprint == self._slides.results[row.slide_id].fingerprint:
                    bags[row.slide_id] = bag
        return bags

    def _earlier_predictions(self, result: SlideResult, model_key: str) -> Iterator[str]:
        """Yield the keys of this scan under another model, fold or exclusion of tiles."""
        for pooled in {tuple(result.bag), (result.slide_id,)}:
            if not self._bags.keys() >= set(pooled):
                continue
            for with_exclusions in (False, True):
                inputs = [_inputs(s, self._bags[s], with_exclusions) for s in pooled]
                for fold in {None, result.fold, *self._manifest.fold_thresholds, *_USUAL_FOLDS}:
                    yield digest(1, model_key, fold, inputs)


def _inputs(slide_id: str, bag: Bag, with_exclusions: bool) -> tuple[object, ...]:
    slide = bag.slide
    version = digest(bag.features.checksum, slide.excluded if with_exclusions else [])
    return slide_id, version, slide.fingerprint, slide.mpp, slide.tile_px_level0
