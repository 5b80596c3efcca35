"""Which slides go into a pack."""

from collections.abc import Sequence
from pathlib import Path

from wsimil import tables
from wsimil.cohort.matching import Matcher
from wsimil.errors import InputError, counted, some, suggestion
from wsimil.outputs.results import Prediction
from wsimil.viewer.review import Review

PICKS = ("all", "random", "least-certain", "wrong")
_ID_COLUMNS = ("slide_id", "slide", "slide_name", "filename", "file")


def choose_slides(
    review: Review, *, only: Sequence[str], pick: str, count: int | None
) -> list[Prediction]:
    """Return the first `count` slides of those named by `only`, in the order that `pick` gives."""
    if pick not in PICKS:
        raise InputError(f"--pick must be {some(PICKS)}; got '{pick}'.{suggestion(pick, PICKS)}")
    if count is not None and count < 1:
        raise InputError(f"--count must be at least 1; got {count}.")
    rows, question = review.manifest.predicted, review.question
    if pick in ("least-certain", "wrong") and not question.diagnoses:
        raise InputError(f"--pick {pick} needs classes. Choose with --only, or --pick random.")
    if only:
        named = _named(only, [row.slide_id for row in rows])
        rows = [row for row in rows if row.slide_id in named]
    if pick == "random":
        rows.sort(key=lambda row: review.codes[row.slide_id])
    elif pick == "least-certain":
        rows.sort(key=lambda row: question.certainty(row) or 0)
    elif (
        pick == "wrong"
    ):  # the most confident mistakes first, where a label is likeliest to be wrong
        rows = sorted(filter(question.is_wrong, rows), key=lambda r: -(question.certainty(r) or 0))
    if not rows:
        kind = "whose prediction differs from a label" if pick == "wrong" else "with a prediction"
        raise InputError(f"{review.folder} has no slide {kind}, so there is nothing to pack.")
    return rows[:count]


def _named(only: Sequence[str], ids: list[str]) -> set[str]:
    matcher, typed = Matcher(ids), []
    for name in only:
        is_table = name.lower().endswith(tables.SUFFIXES) and not matcher.candidates(name)
        typed += _from_table(Path(name)) if is_table else [name]
    found = {name: matcher.candidates(name) for name in typed}
    if unclear := [name for name, matches in found.items() if len(matches) != 1]:
        what = counted("--only names that match no predicted slide, or several", unclear)
        raise InputError(f"{what}{suggestion(unclear[0], ids)} See predictions.csv for the ids.")
    return {matches[0] for matches in found.values()}


def _from_table(path: Path) -> list[str]:
    table = tables.read_table(path, _ID_COLUMNS)
    for name in _ID_COLUMNS:
        if (column := table.column("another header", None, [name])) is not None:
            return [cell for cell in table.cells(column).values() if cell]
    raise InputError(f"{path} has no column of slides. Give it the header slide_id.")
