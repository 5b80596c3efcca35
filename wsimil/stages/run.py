"""`wsimil run`: every stage, from slides and labels to a model and results."""

import logging
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from wsimil import settings as groups
from wsimil.cluster.connect import shared
from wsimil.cohort.plan import plan
from wsimil.errors import InputError, WsimilError, counted
from wsimil.settings import Architecture, Compute, Drawing, PathLike, Settings, Tiling
from wsimil.slides.find import Slides, find_slides
from wsimil.stages.embed import encoders, fill_store
from wsimil.stages.heatmap import checked_drawing
from wsimil.stages.outcome import Outcome
from wsimil.stages.predict import check_results_folder, predict_stored
from wsimil.stages.train import train_on
from wsimil.store.store import Store
from wsimil.training.candidates import candidates
from wsimil.training.saved import ModelManifest

log = logging.getLogger(__name__)


def run(
    slides: Slides,
    *,
    labels: PathLike,
    out: PathLike,
    config: PathLike | None = None,
    **settings: object,
) -> Outcome:
    """Embed into `out/store`, train into `out/model`, and predict into `out/results`.

    Only these slides are used, whatever else the store holds. Each training slide is drawn by the
    members that never saw it. The outcome has the results' table, and the cross-validation's
    metrics and report.
    """
    chosen, out = Settings(groups.RUN, config, settings), Path(out).absolute()
    sources = find_slides(slides)
    labels, ids = Path(labels), [source.id for source in sources]
    # Whatever can be refused is refused now, and not after hours of embedding.
    candidates(chosen[Architecture])
    planned = plan(labels, ids, chosen)
    checked_drawing(chosen[Drawing], planned.classes)
    check_results_folder(out / "results", ids)
    cards = encoders(chosen, out / "store")
    if len(cards) > 1:
        raise InputError("`run` trains on one encoder. Choose it with --encoder.")
    with ExitStack() as stack:
        given = chosen.of(*groups.RUN)
        if chosen[Compute].slurm is not None:  # one wait in the queue serves all stages
            given["client"] = stack.enter_context(shared(chosen[Compute], "embed", 1)).client
        chosen = Settings(groups.RUN, None, given)
        stored = fill_store(out / "store", sources, chosen[Tiling], cards, chosen)
        store = Store(stored.path)
        if others := sorted(set(store.ids()) - set(ids)):
            log.warning("%s", counted("In the store, but not given now, and so left out", others))
        try:
            model = train_on(store, cards[0], ids, labels, out / "model", chosen)
        except InputError as error:  # work has been done, so this is no longer mere bad usage
            raise WsimilError(str(error)) from None
        manifest = ModelManifest.read(model.path)
        results = predict_stored(
            *(model.path, manifest, store, ids, out / "results", chosen, planned.cohort),
            moved={},
            failed={},
            heatmaps=True,
            out_of_fold=True,
        )
    failed = results.failed | model.failed | stored.failed
    return replace(results, path=out, failed=failed, metrics=model.metrics, report=model.report)
