"""`wsimil predict`: from a model and slides, or a store, to results."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Unpack

from wsimil import settings as groups
from wsimil.errors import InputError
from wsimil.heatmaps.drawing import checked_drawing
from wsimil.jobs.drawing import draw_slides
from wsimil.jobs.model_input import bags_from_slides, bags_from_store, recipe_of
from wsimil.jobs.models_to_run import columns_of, open_model, several_to_predict
from wsimil.jobs.prediction import predict_bags
from wsimil.jobs.prediction_plan import PredictionPlan
from wsimil.keywords import PredictKeywords
from wsimil.logs import logged, report_failure
from wsimil.outcome import Outcome
from wsimil.outputs.drawings import remove_result
from wsimil.report.biomarkers import write_overview
from wsimil.report.results import write_results
from wsimil.settings import Compute, Drawing, PathLike, Settings, lists_settings
from wsimil.slides.find import Slides, Source, find_slides, remote_by_id, slides_by_id
from wsimil.store.store import Store


@lists_settings(groups.PREDICT)
def predict(
    model: PathLike,
    source: Slides,
    *,
    out: PathLike,
    labels: PathLike | None = None,
    store: PathLike | None = None,
    slides: Slides | None = None,
    heatmaps: bool = True,
    out_of_fold: bool = False,
    config: PathLike | None = None,
    **settings: Unpack[PredictKeywords],
) -> Outcome:
    """Predict slide files, or the slides in a store, and write results and heatmaps to `out`.

    With `labels`, also score the predictions at the model's frozen thresholds. Slides are tiled and
    embedded as the training slides were, into `store`, by default `out/store`. `slides` says where
    a store's slides are now. With `out_of_fold`, a training slide is predicted by the members that
    never saw it. A folder of several models writes one folder of results for each.
    """
    chosen, out = Settings(groups.PREDICT, config, settings), Path(out).absolute()
    several = several_to_predict(model := Path(model).absolute(), chosen)
    if several:
        several.check_folder(out, besides=model)

    places = [source] if isinstance(source, str | os.PathLike) else list(source)
    opened = Store(Path(places[0])) if len(places) == 1 and Store.exists(Path(places[0])) else None
    if opened and store:
        raise InputError("--store is for slides, and the source is a store already. Leave it out.")
    sources = [] if opened else find_slides(places)
    ids = opened.known_ids() if opened else [each.id for each in sources]
    models = {
        column.name: open_model(
            model, column, ids=ids, labels=Path(labels) if labels else None, out=out
        )
        for column in columns_of(chosen, several)
    }
    moved = remote_by_id(sources) | slides_by_id(slides)
    recipe = recipe_of([each.manifest for each in models.values()])

    if opened:
        features = bags_from_store(opened, recipe, chosen)
    else:
        into = Path(store or out / "store")
        features = bags_from_slides(sources, recipe, chosen, store=into, shared=bool(store))
    outcomes = {
        name: predict_planned(
            each.plan(features, out_of_fold=out_of_fold), chosen, moved=moved, heatmaps=heatmaps
        )
        for name, each in models.items()
    }
    return write_overview(out, several, outcomes, "Predictions") if several else outcomes[""]


def predict_planned(
    planned: PredictionPlan, chosen: Settings, *, moved: Mapping[str, Source], heatmaps: bool
) -> Outcome:
    """Predict stored bags, draw their heatmaps, and write the tables and the report."""
    out, compute = planned.out, chosen[Compute]
    with logged(out, "predict"):
        failed = {s: report_failure(s, cause) for s, cause in planned.features.failed.items()}
        failed |= predict_bags(out, planned.jobs(), compute)
        for slide_id in failed:
            remove_result(out / slide_id)
        results = planned.results(
            failed, checked_drawing(chosen[Drawing], planned.manifest.classes)
        )
        if heatmaps:
            results, undrawn = draw_slides(out, results, moved, compute)
            failed |= undrawn
        return write_results(out, results, planned.cohort, failed)
