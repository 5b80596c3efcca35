"""`wsimil run`: every stage, from slides and labels to a model and results."""

from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from wsimil import settings as groups
from wsimil.cluster.connect import shared
from wsimil.cohort.plan import plan
from wsimil.errors import InputError, WsimilError
from wsimil.settings import Architecture, Compute, Drawing, PathLike, Settings, Tiling
from wsimil.slides.find import Slides, find_slides
from wsimil.stages.embed import encoders, fill_store
from wsimil.stages.heatmap import checked_drawing
from wsimil.stages.outcome import Outcome
from wsimil.stages.predict import predict
from wsimil.stages.train import train
from wsimil.training.candidates import candidates


def run(
    slides: Slides,
    *,
    labels: PathLike,
    out: PathLike,
    config: PathLike | None = None,
    **settings: object,
) -> Outcome:
    """Embed into `out/store`, train into `out/model`, and predict into `out/results`.

    Each training slide is drawn by the members that never saw it. The outcome has the results'
    table, and the cross-validation's metrics and report.
    """
    chosen, out = Settings(groups.RUN, config, settings), Path(out).absolute()
    sources = find_slides(slides)
    # Whatever can be refused is refused now, and not after hours of embedding.
    candidates(chosen[Architecture])
    checked_drawing(chosen[Drawing], plan(Path(labels), [s.id for s in sources], chosen).classes)
    cards = encoders(chosen, out / "store")
    if len(cards) > 1:
        raise InputError("`run` trains on one encoder. Choose it with --encoder.")
    with ExitStack() as stack:
        given = chosen.of(*groups.RUN)
        if chosen[Compute].slurm is not None:  # one wait in the queue serves all stages
            given["client"] = stack.enter_context(shared(chosen[Compute], "embed", 1)).client
        chosen = Settings(groups.RUN, None, given)
        stored = fill_store(out / "store", sources, chosen[Tiling], cards, chosen)
        training = chosen.of(*groups.TRAIN) | {"encoder": cards[0].name}
        try:
            model = train(stored.path, labels=labels, out=out / "model", **training)
        except InputError as error:  # work has been done, so this is no longer mere bad usage
            raise WsimilError(str(error)) from None
        options = {"labels": labels, "out_of_fold": True, **chosen.of(*groups.PREDICT)}
        results = predict(model.path, stored.path, out=out / "results", **options)
    failed = results.failed | model.failed | stored.failed
    return replace(results, path=out, failed=failed, metrics=model.metrics, report=model.report)
