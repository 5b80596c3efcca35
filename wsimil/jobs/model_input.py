"""Get the bags that a model is to predict: from a store, or by embedding slides as it expects."""

import logging
from collections.abc import Sequence
from pathlib import Path

from wsimil.embedding.specs import encoder_of
from wsimil.errors import InputError, some
from wsimil.jobs.embedding import fill_store
from wsimil.outputs.model import ModelManifest
from wsimil.recipe import EncoderSpec, Recipe, TileFilters
from wsimil.settings import Annotating, Settings, SlideOptions, Updating
from wsimil.slides.find import Source
from wsimil.store.bag_set import BagSet
from wsimil.store.store import Store

log = logging.getLogger(__name__)


def recipe_of(models: Sequence[ModelManifest]) -> Recipe:
    """Return the recipe by which slides are embedded once for all of some models."""
    first, *others = (model.known_recipe for model in models)
    for other in others:
        if differences := first.incompatibilities(other.tiling, other.encoder):
            raise InputError(
                f"These models need different features: {differences[0]}. Run each on its own."
            )
    return first


def bags_from_store(store: Store, recipe: Recipe, chosen: Settings) -> BagSet:
    """Open all of a store's bags, or refuse a store that the model cannot take."""
    given = TileFilters.from_settings(chosen).known() | chosen.of(SlideOptions, Updating)
    if given:
        flags = some(f"--{name.replace('_', '-')}" for name in given)
        log.warning("A store's bags are used as they are, so this has no effect: %s.", flags)
    return BagSet.open(store, _matching_encoder(store, recipe), store.known_ids())


def bags_from_slides(
    sources: list[Source], recipe: Recipe, chosen: Settings, *, store: Path, shared: bool
) -> BagSet:
    """Embed slides into `store` by a model's recipe, except where the user sets otherwise.

    A `shared` store is the user's own, whose slides keep the settings that they have.
    """
    encoder = encoder_of(recipe, chosen, store)
    assert recipe.tiling
    defaults = recipe.tiling.model_dump()
    if recipe.region_classes:
        defaults["region_classes"] = recipe.region_classes
    chosen = chosen.with_defaults(defaults)
    given = TileFilters.from_settings(chosen)
    if not shared:
        given = given.with_defaults(recipe.filters)
    planned = {
        "filters": given,
        "regions": chosen[SlideOptions].regions is not None,
        "region_classes": chosen[Annotating].region_classes,
    }
    # The results say this for each slide, but only after hours of embedding.
    for difference in recipe.differences(recipe.model_copy(update=planned)):
        log.warning("These slides will differ from those of training: %s.", difference)
    outcome = fill_store(
        store, sources, chosen, encoders=[encoder], given=given, defaults=recipe.filters
    )
    ids = [source.id for source in sources]
    return BagSet.open(Store(store), encoder, ids).without(outcome.failed)


def _matching_encoder(store: Store, recipe: Recipe) -> EncoderSpec:
    stored = store.encoders()
    encoder = stored.get(recipe.encoder.name) or next(iter(stored.values()), None)
    encoder = encoder or store.encoder(())
    if differences := recipe.incompatibilities(store.manifest.tiling, encoder):
        raise InputError(
            f"{store.root} does not fit the model: it has {' and '.join(differences)}. Give the "
            "slides instead of the store, or import features made as the model's were."
        )
    if not encoder.digest:
        log.warning(
            "These features are imported, so only their name, width and tile size can be checked."
        )
    return encoder
