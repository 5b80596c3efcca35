"""Print the checks of `wsimil doctor` as plain text that can be pasted into a bug report."""

import textwrap
from collections.abc import Sequence
from itertools import groupby
from typing import Any

import typer

from wsimil.cli.console import printable

_MARKS = {"ok": "ok", "failed": "FAIL", "note": ""}
_WIDTH = 100


def print_checks(rows: Sequence[dict[str, Any]]) -> None:
    """Print the checks under a heading for each machine or worker, and then the verdict."""
    for where, group in groupby(rows, key=lambda row: row["where"]):
        typer.echo(printable(where))
        for row in group:
            start = f"  {_MARKS[row['status']]:6}{row['check']:12}"
            text = textwrap.fill(
                printable(row["detail"]),
                _WIDTH,
                initial_indent=start,
                subsequent_indent=" " * len(start),
                break_on_hyphens=False,
            )
            typer.echo(text)
    tested = [row["status"] for row in rows if row["status"] != "note"]
    if failed := tested.count("failed"):
        typer.echo(f"{failed} of {len(tested)} checks failed.")
    else:
        typer.echo(f"All {len(tested)} checks passed.")
