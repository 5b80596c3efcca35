"""`wsimil evaluate`: score heatmaps against annotations, and test that they are faithful."""

import logging
from dataclasses import replace
from pathlib import Path
from typing import Unpack

from wsimil import settings as groups
from wsimil.cluster.runner import collect_tasks
from wsimil.errors import InputError
from wsimil.jobs.map_scores import DropJob, drop_jobs, match_lesions
from wsimil.keywords import EvaluateKeywords
from wsimil.logs import logged
from wsimil.outcome import Outcome
from wsimil.outputs.results import ResultsManifest
from wsimil.report.map_scores import write_map_scores
from wsimil.report.results import rewrite_results
from wsimil.settings import Annotating, Compute, PathLike, Settings, Trust, lists_settings
from wsimil.slides.annotations import find_annotations, report_annotations

log = logging.getLogger(__name__)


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
    manifest = ResultsManifest.read(out)
    if not (truth or faithfulness):
        raise InputError("Give --truth FOLDER, --faithfulness, or both.")
    jobs = drop_jobs(out, manifest, trusted=chosen[Trust].trust_code) if faithfulness else {}
    with logged(out, "evaluate"):
        matches, drops, failed = None, None, dict[str, str]()
        if truth:
            files = find_annotations(Path(truth), [row.slide_id for row in manifest.predicted])
            report_annotations(files.values(), chosen[Annotating])
            matches, failed = match_lesions(out, manifest, files, chosen)
        if faithfulness:
            drops, lost = collect_tasks(
                "drop tiles", DropJob.run, jobs, chosen[Compute], kind="model"
            )
            failed |= lost
        scores, rows = write_map_scores(out, manifest.predicted, matches=matches, drops=drops)
        for part in (scores.truth, scores.faithfulness):
            if part:
                log.info("%s", part.summary)
        written = rewrite_results(out, manifest, failed)
    return replace(written, rows=rows, metrics=scores.as_dict())
