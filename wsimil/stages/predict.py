"""`wsimil predict`: from a model and slides, or a store, to results."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Unpack

from wsimil import settings as groups
from wsimil.cohort.cohort import load_cohort
from wsimil.errors import InputError
from wsimil.heatmaps.drawing import checked_drawing
from wsimil.jobs.drawing import draw_slides
from wsimil.jobs.model_input import bags_from_slides, bags_from_store
from wsimil.jobs.prediction import predict_bags
from wsimil.jobs.prediction_plan import PredictionPlan
from wsimil.keywords import PredictKeywords
from wsimil.logs import logged, report_failure
from wsimil.outcome import Outcome
from wsimil.outputs.drawings import remove_result
from wsimil.outputs.model import ModelManifest
from wsimil.outputs.results import check_results_folder
from wsimil.report.results import write_results
from wsimil.settings import Compute, Drawing, Labelling, PathLike, Settings, lists_settings
from wsimil.slides.find import Slides, Source, find_slides, slides_by_id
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
    """Classify slide files, or the slides in a store, and write results and heatmaps to `out`.

    With `labels`, also score the predictions at the model's frozen thresholds. Slides are tiled and
    embedded as the training slides were, into `store`, by default `out/store`. `slides` says where
    a store's slides are now. With `out_of_fold`, a training slide is predicted by the members that
    never saw it.
    """
    chosen, out = Settings(groups.PREDICT, config, settings), Path(out).absolute()
    manifest = ModelManifest.read(model := Path(model).absolute())
    manifest.check_files(model)
    checked_drawing(chosen[Drawing], manifest.classes)

    places = [source] if isinstance(source, str | os.PathLike) else list(source)
    opened = Store(Path(places[0])) if len(places) == 1 and Store.exists(Path(places[0])) else None
    if opened and store:
        raise InputError("--store is for slides, and the source is a store already. Leave it out.")
    sources = [] if opened else find_slides(places)
    ids = opened.known_ids() if opened else [each.id for each in sources]
    check_results_folder(out, ids)
    cohort = load_cohort(Path(labels), ids, chosen[Labelling]) if labels else None
    if labels and cohort:
        cohort.check_classes(manifest.classes, Path(labels))
    moved = slides_by_id(slides)

    recipe = manifest.known_recipe
    if opened:
        features = bags_from_store(opened, recipe, chosen)
    else:
        into = Path(store or out / "store")
        features = bags_from_slides(sources, recipe, chosen, store=into, shared=bool(store))
    planned = PredictionPlan(
        model=model,
        manifest=manifest,
        features=features,
        cohort=cohort,
        out=out,
        out_of_fold=out_of_fold,
    )
    return predict_planned(planned, chosen, moved=moved, heatmaps=heatmaps)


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
            results, undrawn = draw_slides(out, results, moved, chosen)
            failed |= undrawn
        return write_results(out, results, planned.cohort, failed)
