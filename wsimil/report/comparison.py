"""What `wsimil compare` writes: a report, tables for a manuscript, and charts."""

import logging
from pathlib import Path
from typing import Any

from wsimil.evaluation.comparison import Comparison, Pair, SharedCases
from wsimil.files.writing import write_json
from wsimil.messages.logs import log_warnings
from wsimil.messages.outcome import Outcome
from wsimil.report import endpoint_charts
from wsimil.report.chart import save_charts
from wsimil.report.pages import write_page
from wsimil.tables import write_csv
from wsimil.targets.chance import headline_title
from wsimil.targets.target import Target

log = logging.getLogger(__name__)

FILE = "comparison.json"
FILES = (FILE, "table.csv", "differences.csv", "report.html")
_DIFFERENCE_COLUMNS = (
    "first",
    "second",
    "metric",
    "value",
    "low",
    "high",
    "p_value",
    "adjusted_p_value",
)


def write_comparison(out: Path, cases: SharedCases) -> Outcome:
    """Compare the runs. The outcome's table has the paired differences."""
    target, comparison = cases.target, cases.compare()
    table, differences = _table(target, comparison), _differences(target, comparison)
    write_csv(out / "table.csv", list(table[0]), table)
    write_csv(out / "differences.csv", _DIFFERENCE_COLUMNS, differences)
    save_charts(out, charts := endpoint_charts.overlaid(target, cases.scored))
    summary = [_in_words(target, pair) for pair in comparison.pairs]
    write_page(
        report := out / "report.html",
        "comparison.html",
        target=target,
        comparison=comparison,
        summary=summary[: len(comparison.runs) - 1],
        charts=charts,
        how_computed=target.how_figures_are_computed(next(iter(cases.scored.values()))),
    )
    write_json(out / FILE, stored := comparison.model_dump(mode="json"))
    log_warnings(comparison.warnings)
    log.info("%s\nComparison: %s", "\n".join(summary), report)
    return Outcome(path=out, rows=differences, metrics=stored, report=report)


def _table(target: Target, comparison: Comparison) -> list[dict[str, Any]]:
    rows = []
    for name, figures in comparison.runs.items():
        row: dict[str, Any] = {"Run": name, "n": figures.n, "Patients": figures.patients}
        for figure, title in target.figure_titles.items():
            x = figures[figure]
            # With a true minus sign, a spreadsheet does not take the cell for a formula.
            row[title] = x and f"{x.value:.3f} ({x.low:.3f} to {x.high:.3f})".replace("-", "−")
        rows.append(row)
    return rows


def _differences(target: Target, comparison: Comparison) -> list[dict[str, Any]]:
    headline = next(iter(target.figure_titles))
    return [
        {
            "first": pair.first,
            "second": pair.second,
            "metric": name,
            **difference.model_dump(),
            "adjusted_p_value": pair.adjusted_p_value if name == headline else None,
        }
        for pair in comparison.pairs
        for name, difference in pair.differences.items()
    ]


def _in_words(target: Target, pair: Pair) -> str:
    what = f"The {headline_title(target)} of {pair.first} minus that of {pair.second}"
    if not (x := pair.differences.get(next(iter(target.figure_titles)))):
        return f"{what} is not defined for these cases."
    return f"{what} is {x.in_words('+.3f')}, with p = {x.p_value:.2g}."
