"""`wsimil evaluate`: score heatmaps against annotations, and test that they are faithful."""

import logging
from dataclasses import replace
from pathlib import Path
from typing import Unpack

from wsimil import settings as groups
from wsimil.base.errors import InputError
from wsimil.cluster.runner import collect_tasks
from wsimil.files.ownership import claim
from wsimil.jobs.map_scores import DropJob, LesionJob, drop_jobs, lesion_jobs
from wsimil.messages.logs import logged
from wsimil.messages.outcome import Outcome
from wsimil.outputs.results import ResultsManifest
from wsimil.settings import Annotating, Compute, PathLike, Settings, Trust, lists_settings
from wsimil.settings.keywords import EvaluateKeywords
from wsimil.study.map_scores import write_map_scores
from wsimil.study.results import rewrite_results

log = logging.getLogger(__name__)

_WRITTEN = ("evaluation.json", "evaluation.csv", "predictions.csv", "report.html", "results.json")


@lists_settings(groups.EVALUATE)
def evaluate(
    results: PathLike,
    *,
    truth: PathLike | None = None,
    faithfulness: bool = False,
    config: PathLike | None = None,
    **settings: Unpack[EvaluateKeywords],
) -> Outcome:
    """Score the heatmaps of `results`, into `evaluation.json`, `evaluation.csv` and the report.

    `truth` holds lesions, named after their slides. With `faithfulness`, tiles are dropped from
    the most relevant down, which needs the model and the store.
    """
    chosen, out = Settings(groups.EVALUATE, config, settings), Path(results).absolute()
    ResultsManifest.read(out)  # a folder that holds no results is refused, and not made
    if not (truth or faithfulness):
        raise InputError("Give --truth FOLDER, --faithfulness, or both.")
    with claim(out, writes=_WRITTEN, inputs=[truth, config]), logged(out, "evaluate"):
        manifest = ResultsManifest.read(out)  # under the lock, since it is written back
        jobs = drop_jobs(out, manifest, trusted=chosen[Trust].trust_code) if faithfulness else {}
        matches, drops, failed, confirmed = None, None, dict[str, str](), 0
        if truth:
            slides, failed = lesion_jobs(out, manifest, Path(truth), chosen[Annotating])
            matches, lost = collect_tasks(
                "score", LesionJob.run, slides, chosen[Compute], kind="light"
            )
            failed |= lost
            confirmed = sum(slides[slide_id].truth.has_confirmed_regions for slide_id in matches)
        if faithfulness:
            drops, lost = collect_tasks(
                "drop tiles", DropJob.run, jobs, chosen[Compute], kind="model"
            )
            failed |= lost
        scores, rows = write_map_scores(
            out, manifest.predicted, matches=matches, drops=drops, confirmed=confirmed
        )
        for part in (scores.truth, scores.faithfulness):
            if part:
                log.info("%s", part.summary)
        written = rewrite_results(out, manifest, failed)
    return replace(written, rows=rows, metrics=scores.as_dict())
