"""`wsimil verdicts`: take in returned files, and say what the readers found."""

from pathlib import Path

from wsimil.logs import logged, report_failure
from wsimil.outcome import Outcome
from wsimil.outputs.results import ResultsManifest
from wsimil.report.review import write_review
from wsimil.review.returned import take_in
from wsimil.review.stored import READINGS, VERDICTS, all_readings, locked
from wsimil.settings import PathLike


def verdicts(results: PathLike, *files: PathLike) -> Outcome:
    """Take in the answers to packs of `results`, and report on all readings in `results/review`.

    A file may be given twice, or before an older one. The readers' outlines are exported too.
    """
    manifest = ResultsManifest.read(folder := Path(results).absolute())
    with logged(folder, "verdicts"):
        with locked(folder):
            partly = take_in(folder, manifest, list(map(Path, files)))
            readings = all_readings(folder)
            for table in (VERDICTS, READINGS):
                table.write(folder, readings)
        failed = {name: report_failure(name, cause) for name, cause in partly.items()}
        return write_review(folder, manifest, readings, failed)
