"""`wsimil compare`: models, or results, on the same cases."""

import os
from collections.abc import Iterable
from pathlib import Path

from wsimil.evaluation.comparison import shared_cases
from wsimil.files.ownership import claim, require_free, require_no_other_output
from wsimil.messages.outcome import Outcome
from wsimil.outputs.runs import read_runs
from wsimil.report.comparison import FILE, FILES, write_comparison
from wsimil.settings import PathLike


def compare(runs: Iterable[PathLike], *, out: PathLike) -> Outcome:
    """Compare two or more folders of `train`, or of `predict` with labels, and write to `out`.

    The outcome's table has the paired differences, and its `metrics` has each run's figures too.
    """
    folders = [runs] if isinstance(runs, str | os.PathLike) else runs
    cases, out = shared_cases(read_runs([Path(run) for run in folders])), Path(out).absolute()
    with claim(out):
        require_no_other_output(out, FILE)
        require_free(out, FILES)
        return write_comparison(out, cases)
