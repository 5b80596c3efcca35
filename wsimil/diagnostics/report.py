"""Turn checks into an outcome that can be pasted into a bug report."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from wsimil.diagnostics.checks import Check
from wsimil.diagnostics.privacy import anonymous
from wsimil.messages.outcome import Outcome
from wsimil.settings import Encoding, Inference, Settings
from wsimil.slides.find import Source


def as_outcome(
    sections: Mapping[str, Sequence[Check]],
    chosen: Settings,
    *,
    out: Path | None,
    slides: Sequence[Source],
) -> Outcome:
    """Return a row for each check. Errors from libraries quote paths, which are taken out."""
    given = [out, chosen[Inference].weights, *chosen[Encoding].encoder]
    paths = [*filter(None, given), *(source.path for source in slides)]
    rows = [
        {
            "where": anonymous(where, paths),
            "check": check.name,
            "status": check.status,
            "detail": anonymous(check.detail, paths),
        }
        for where, checks in sections.items()
        for check in checks
    ]
    failed = {
        f"{row['where']}: {row['check']}": row["detail"]
        for row in rows
        if row["status"] == "failed"
    }
    return Outcome(path=out or Path(), rows=rows, failed=failed)
