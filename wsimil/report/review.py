"""What the readers found: the folder `review` of some results."""

import logging
from collections.abc import Iterator, Mapping
from pathlib import Path

from wsimil.errors import counted
from wsimil.files import write_json
from wsimil.logs import report_failure
from wsimil.outcome import Outcome
from wsimil.outputs.drawings import DrawingRecord
from wsimil.outputs.results import ResultsManifest
from wsimil.report.pages import write_page
from wsimil.review.outlines import write_outlines
from wsimil.review.question import Question
from wsimil.review.readers import Findings, Panel
from wsimil.review.readings import Reading
from wsimil.review.stored import READINGS, REVIEW_FOLDER, VERDICTS
from wsimil.targets.scored import Interval

log = logging.getLogger(__name__)


def write_review(
    results: Path,
    manifest: ResultsManifest,
    readings: Mapping[str, list[Reading]],
    failed: Mapping[str, str],
) -> Outcome:
    """Write `agreement.json`, the report and the outlines, and log the main figures."""
    folder, drawn = results / REVIEW_FOLDER, {s: DrawingRecord.read(results / s) for s in readings}
    regions = {slide: {each.id for each in own.regions} for slide, own in drawn.items() if own}
    findings = Panel(
        question=Question(manifest), readings=readings, current_regions=regions
    ).findings()
    rows, stored = READINGS.rows(readings), findings.model_dump(mode="json")
    remarks = [
        row for row in (*rows, *VERDICTS.rows(readings)) if row["note"] or row.get("flagged")
    ]
    write_json(folder / "agreement.json", stored)
    write_page(report := folder / "report.html", "review.html", findings=findings, remarks=remarks)
    unplaced = write_outlines(folder / "outlines", results, readings, manifest.drawing)
    for sentence in _in_words(findings):
        log.info("%s", sentence)
    log.info("Report: %s", report)
    return Outcome(
        path=folder,
        rows=rows,
        failed={**failed, **{s: report_failure(s, cause) for s, cause in unplaced.items()}},
        metrics=stored,
        report=report,
    )


def _interval(x: Interval | None, form: str) -> str:
    return f"{x.value:{form}} ({x.low:{form}} to {x.high:{form}})" if x else "undefined"


def _in_words(findings: Findings) -> Iterator[str]:
    if not findings.readers:
        yield "No slide has been reviewed yet. See `wsimil view` and `wsimil pack`."
    for each in findings.readers:
        answered = sum(each.answers.values())
        yield f"{each.reader} answered {answered} slides, and drew {each.marks} marks."
        if judged := sum(each.regions.values()):
            yield f"  Of {judged} regions, {_interval(each.regions_right, '.0%')} were right."
    for pair in findings.comparisons:
        yield (
            f"{pair.reader} and {pair.other or f'the {pair.against}'}, {pair.answers} answers: "
            f"{pair.share.value:.0%} of {pair.n} agree, kappa {_interval(pair.kappa, '.2f')}."
        )
    if findings.disputed:
        yield counted("Slides whose label is disputed", [d.slide_id for d in findings.disputed])
