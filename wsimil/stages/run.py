"""`wsimil run`: every stage, from slides and labels to a model and results."""

import logging
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Unpack

from wsimil import settings as groups
from wsimil.cluster.connect import shared
from wsimil.embedding.specs import choose_encoders
from wsimil.errors import InputError, WsimilError, counted
from wsimil.heatmaps.drawing import checked_drawing
from wsimil.jobs.embedding import fill_store
from wsimil.jobs.models_to_run import checked_plan, columns_of, several_to_train
from wsimil.jobs.prediction_plan import PredictionPlan
from wsimil.keywords import RunKeywords
from wsimil.logs import log_warnings
from wsimil.outcome import Outcome
from wsimil.outputs.model import ModelManifest, check_model_folder
from wsimil.outputs.results import check_results_folder
from wsimil.report.biomarkers import write_overview
from wsimil.settings import (
    Architecture,
    Compute,
    Drawing,
    PathLike,
    Settings,
    lists_settings,
)
from wsimil.slides.find import Slides, find_slides, remote_by_id
from wsimil.stages.predict import predict_planned
from wsimil.stages.train import train_on
from wsimil.store.bag_set import BagSet
from wsimil.store.store import Store
from wsimil.training.candidates import candidates

log = logging.getLogger(__name__)


@lists_settings(groups.RUN)
def run(
    slides: Slides,
    *,
    labels: PathLike,
    out: PathLike,
    config: PathLike | None = None,
    **settings: Unpack[RunKeywords],
) -> Outcome:
    """Embed into `out/store`, train into `out/model`, and predict into `out/results`.

    Only these slides are used, whatever else the store holds. Each slide's heatmap comes from the
    members that never saw it. The outcome has the results' table, and the cross-validation's
    metrics and report.
    """
    chosen, out = Settings(groups.RUN, config, settings), Path(out).absolute()
    sources = find_slides(slides)
    remote = remote_by_id(sources)
    labels, ids = Path(labels), [source.id for source in sources]

    # Whatever can be refused is refused now, and not after hours of embedding.
    candidates(chosen[Architecture])
    several = several_to_train(chosen)
    columns = columns_of(chosen, several)
    plans = [checked_plan(labels, column, ids=ids) for column in columns]
    for column, planned in zip(columns, plans, strict=True):
        checked_drawing(chosen[Drawing], planned.target.outputs)
        check_model_folder(out / "model" / column.folder)
        check_results_folder(out / "results" / column.folder, ids)
    if several:
        several.check_folder(out / "model")
        several.check_folder(out / "results")
    encoder, *others = choose_encoders(chosen, out / "store")
    if others:
        raise InputError("`run` trains on one encoder. Choose it with --encoder.")
    log_warnings(each for planned in plans for each in planned.warnings)

    with ExitStack() as stack:
        if chosen[Compute].slurm is not None:  # one wait in the queue serves all stages
            client = stack.enter_context(shared(chosen[Compute], "embed", 1)).client
            chosen = chosen.with_defaults({"client": client})
        stored = fill_store(out / "store", sources, chosen, encoders=[encoder])
        store = Store(stored.path)
        if unused := sorted(set(store.ids()) - set(ids)):
            log.warning("%s", counted("In the store, but not given now, and so left out", unused))
        features = BagSet.open(store, encoder, ids)
        try:
            model = train_on(features, labels, out / "model", chosen, remote=remote)
        except InputError as error:  # work has been done, so this is no longer mere bad usage
            raise WsimilError(str(error)) from None
        outcomes = {}
        for column, planned in zip(columns, plans, strict=True):
            prediction = PredictionPlan(
                model=model.path / column.folder,
                manifest=ModelManifest.read(model.path / column.folder),
                features=features,
                cohort=planned.cohort,
                out=out / "results" / column.folder,
                out_of_fold=True,
            )
            outcomes[column.name] = predict_planned(prediction, chosen, moved=remote, heatmaps=True)
    results = (
        write_overview(out / "results", several, outcomes, "Predictions")
        if several
        else outcomes[""]
    )
    failed = results.failed | model.failed | stored.failed
    return replace(results, path=out, failed=failed, metrics=model.metrics, report=model.report)
