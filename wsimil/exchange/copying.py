"""Copy one slide's tiles and features into a store. What is there already is not copied again."""

import hashlib
import logging
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from wsimil.base.errors import SlideError
from wsimil.exchange.find import FeatureFile
from wsimil.exchange.origin import file_version, is_source, is_unchanged
from wsimil.exchange.placing import SlideHints, place_tiles
from wsimil.exchange.reading import SlideFeatures, open_features
from wsimil.specs.geometry import Coords
from wsimil.specs.recipe import EncoderSpec
from wsimil.store.records import FeatureRecord, SlideRecord
from wsimil.store.store import Store

log = logging.getLogger(__name__)


def import_slide(
    store: Store,
    slide_id: str,
    *,
    file: FeatureFile,
    encoder: EncoderSpec,
    hints: SlideHints,
    replace: bool,
) -> None:
    """Bring the store up to date with one slide's files.

    A stored bag gives way only to a new state of its own file, or with `replace`.
    """
    with store.work_log.claim(slide_id, lambda: None), open_features(file) as found:
        earlier, held = store.slide(slide_id), store.features(slide_id, encoder.name)
        # With `replace`, the file may be another slide's, and need not fit the stored one.
        is_other = replace and held and not is_source(found.path, earlier, held)
        record, coords = place_tiles(found, hints, None if is_other else earlier)
        same_tiles = _has_same_tiles(store, slide_id, record, coords)
        if not same_tiles and (others := store.encoders_of(slide_id) - {encoder.name}):
            raise SlideError(
                f"The store has {min(others)} features of other tiles than those of {file.path}. "
                "Import it into another store."
            )
        reason = None
        if held and not is_unchanged(found.path, held):
            keeps_places = same_tiles or not (earlier and earlier.has_coords)
            if not (_checksum(found) == held.checksum and keeps_places):
                reason = _reason_to_replace(found, earlier, held, replace=replace)
        if earlier and same_tiles:
            # Exclusions stay, and so does whatever only an earlier import was told.
            kept = {k: v for k, v in earlier if k == "excluded" or getattr(record, k) is None}
            store.update_slide(slide_id, record.model_copy(update=kept))
        else:
            store.write_slide(slide_id, record, coords)
        _copy_features(store, slide_id, found, encoder)
        if reason:
            log.warning("%s: its stored features were replaced, since %s.", slide_id, reason)


def _reason_to_replace(
    found: SlideFeatures, earlier: SlideRecord | None, held: FeatureRecord, *, replace: bool
) -> str:
    if is_source(found.path, earlier, held):
        return f"{found.path} has changed"
    if replace:
        return f"--replace was given with {found.path}"
    raise SlideError(
        f"The store has a bag of this name from another file, and {found.path} differs from it. "
        "It is kept. Rename the file if it is another slide's, name other features with "
        "--encoder, or give --replace."
    )


def _has_same_tiles(
    store: Store, slide_id: str, record: SlideRecord, coords: Coords | None
) -> bool:
    held = store.slide(slide_id)
    if not held or (held.n_tiles, held.has_coords) != (record.n_tiles, record.has_coords):
        return False
    if coords is None:
        return True
    return store.is_intact(slide_id) and np.array_equal(store.coords(slide_id), coords)


def _stored_blocks(found: SlideFeatures) -> Iterator[NDArray[np.float16]]:
    """Yield a file's rows as a store keeps them."""
    for block in found.rows.blocks():
        with np.errstate(over="ignore"):
            values = block.astype(np.float16, order="C")
        if not np.isfinite(values).all():
            raise SlideError(
                f"{found.path} has features that are not finite, or too large for float16. "
                "Extract them again, or scale them."
            )
        yield values


def _checksum(found: SlideFeatures) -> str:
    """Return the features' `FeatureRecord.checksum`. A bad file fails here, before any change."""
    hashed = hashlib.sha256()
    for values in _stored_blocks(found):
        hashed.update(values.data)
    return hashed.hexdigest()[:32]


def _copy_features(store: Store, slide_id: str, found: SlideFeatures, encoder: EncoderSpec) -> None:
    held, version = store.features(slide_id, encoder.name), file_version(found.path)
    if held and is_unchanged(found.path, held) and store.is_intact(slide_id, encoder.name):
        return
    writer = store.feature_writer(slide_id, encoder, found.rows.count)
    for values in _stored_blocks(found):
        writer.append(values)
    record = found.provenance.features if found.provenance else FeatureRecord(encoder=encoder)
    writer.finish(
        record.model_copy(update={"encoder": encoder, "imported_from": version, "dropped": {}})
    )
