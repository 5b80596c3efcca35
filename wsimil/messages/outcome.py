"""What a command returns."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True)
class Outcome:
    """The result of a command. Slides that failed do not raise: look at `failed`."""

    path: Path
    """The folder that was written, or read."""
    rows: list[dict[str, Any]] = field(repr=False)
    """One row for each slide. `table` is the same as a DataFrame."""
    failed: dict[str, str] = field(default_factory=dict)
    """The cause and remedy for each slide that failed."""
    metrics: dict[str, Any] | None = field(default=None, repr=False)
    """The contents of `metrics.json`, where there were labels to score against."""
    report: Path | None = None
    """The page or picture to look at."""

    @property
    def table(self) -> "pd.DataFrame":
        import pandas as pd

        return pd.DataFrame(self.rows)
