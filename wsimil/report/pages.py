"""The model's report and the results' report. Templates escape all that they are given."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from wsimil.files import write_text
from wsimil.heatmaps.maps import MEANINGS, gradient
from wsimil.heatmaps.results import ResultsManifest
from wsimil.report import charts
from wsimil.report.gallery import cards, thumbnail
from wsimil.training.metrics import Scored

_TEMPLATES = Environment(
    loader=PackageLoader("wsimil.report"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)


def write_model_report(
    path: Path, metrics: dict[str, Any], scored: Scored, curves: Sequence[dict[str, Any]]
) -> None:
    """Write the report of a cross-validation."""
    drawn = {"charts": charts.performance(scored, metrics), "learning": charts.learning(curves)}
    write_text(path, _TEMPLATES.get_template("model.html").render(m=metrics, **drawn))


def write_results_report(
    folder: Path,
    results: ResultsManifest,
    metrics: dict[str, Any] | None,
    scored: Scored | None,
    evaluation: dict[str, Any] | None,
) -> None:
    """Write the list of slides, with the figures too if there were labels."""
    classes, kind = results.classes, results.drawing.map.partition("_")[0]
    name = results.drawing.show_class or (
        classes[1] if len(classes) == 2 else "the predicted class"
    )
    page = _TEMPLATES.get_template("results.html").render(
        m=metrics,
        charts=charts.performance(scored, metrics) if scored and metrics else {},
        results=results,
        evaluation=evaluation,
        dropping=charts.dropping(evaluation and evaluation.get("faithfulness")),
        cards=cards(folder, results.slides),
        meanings={key: text.format(name=name) for key, text in MEANINGS.items()},
        kind=kind,
        ramp=gradient(signed=kind == "evidence"),
    )
    write_text(folder / "report.html", page)


def write_contact_sheet(path: Path, rows: Sequence[dict[str, Any]]) -> None:
    """Write a page of the mask previews that lie beside it."""
    ordered = sorted(rows, key=lambda row: (not row["cause"], not row["warnings"]))
    pictures = (path.with_name(f"{row['slide_id']}.jpg") for row in ordered)
    small = [thumbnail(picture, 15_000, 400) if picture.exists() else "" for picture in pictures]
    page = _TEMPLATES.get_template("masks.html").render(rows=list(zip(ordered, small, strict=True)))
    write_text(path, page)
