"""`wsimil compare`: models, or results, on the same cases."""

import os
from collections.abc import Iterable
from pathlib import Path

from wsimil.errors import InputError, some
from wsimil.evaluation.comparison import shared_cases
from wsimil.outcome import Outcome
from wsimil.outputs.runs import read_runs
from wsimil.report.comparison import FILE, write_comparison
from wsimil.settings import PathLike


def compare(runs: Iterable[PathLike], *, out: PathLike) -> Outcome:
    """Compare two or more folders of `train`, or of `predict` with labels, and write to `out`.

    The outcome's table has the paired differences, and its `metrics` has each run's figures too.
    """
    folders = [runs] if isinstance(runs, str | os.PathLike) else runs
    cases, out = shared_cases(read_runs([Path(run) for run in folders])), Path(out).absolute()
    if other := [file.name for file in out.glob("*.json") if file.name != FILE]:
        raise InputError(f"{out} holds {some(other)}, and no comparison. Choose another --out.")
    return write_comparison(out, cases)
