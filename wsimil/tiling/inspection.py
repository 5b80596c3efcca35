"""Look at every slide of a cohort, for `wsimil check`."""

import logging
from collections import Counter, defaultdict
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any

from wsimil.base.errors import SlideError, some
from wsimil.cluster.progress import tracked
from wsimil.settings import Tiling
from wsimil.slides.find import Source
from wsimil.tiling.survey import Survey, survey

log = logging.getLogger(__name__)

_TISSUE_IF_UNKNOWN = 0.5
_MOST_DOWNLOADS = 4


@dataclass(kw_only=True)
class SlideCheck:
    """What is known of one slide. `cause` says why it cannot be used, if it cannot."""

    slide_id: str
    source: Source
    width: int | None = None
    height: int | None = None
    mpp: float | None = None
    n_tiles: int | None = None
    warnings: list[str] = field(default_factory=list)
    cause: str = ""

    def as_row(self) -> dict[str, Any]:
        """Return the slide's row in the outcome's table."""
        row = {"slide_id": self.slide_id, "status": "failed" if self.cause else "ok"}
        facts = {name: value for name, value in vars(self).items() if name != "source"}
        return row | {"path": self.source.location} | facts | {"warnings": "; ".join(self.warnings)}


def inspect_slides(
    sources: Sequence[Source], tiling: Tiling, *, slide_mpp: float | None, threads: int
) -> dict[str, SlideCheck]:
    """Open each slide, estimate its number of tiles, and note duplicates."""

    def look(source: Source) -> Survey | str:
        try:
            return survey(source, tiling, slide_mpp)
        except (SlideError, OSError) as error:
            return str(error)

    if remote := sum(source.is_remote for source in sources):
        threads = min(threads, _MOST_DOWNLOADS)
        log.info("%d slides are remote. Each is downloaded to be checked, and not kept.", remote)
    with ThreadPoolExecutor(threads) as pool:
        surveys = list(tracked("check", pool.map(look, sources), len(sources)))
    shares = [s.tissue for s in surveys if isinstance(s, Survey) and s.tissue is not None]
    mean_share = sum(shares) / len(shares) if shares else _TISSUE_IF_UNKNOWN
    checks = {}
    for source, found in zip(sources, surveys, strict=True):
        check = checks[source.id] = SlideCheck(slide_id=source.id, source=source)
        if isinstance(found, str):
            check.cause = found
            continue
        check.width, check.height, check.mpp = found.width, found.height, found.mpp
        check.n_tiles = round(found.places * (mean_share if found.tissue is None else found.tissue))
        check.warnings += found.warnings
    for copy, first in _duplicates([s for s in sources if not checks[s.id].cause]).items():
        checks[copy].warnings.append(f"it is a duplicate of {first}")
    return checks


def describe_checks(checks: Sequence[SlideCheck]) -> str:
    """Say how many slides can be used, and at which resolutions."""
    resolutions = Counter(f"{check.mpp:.2g}" for check in checks if not check.cause)
    counts = some(f"{count} at {mpp} µm per pixel" for mpp, count in resolutions.most_common())
    return f"{resolutions.total()} of {len(checks)} slides can be used{counts and f': {counts}'}."


def _duplicates(sources: Sequence[Source]) -> dict[str, str]:
    """Return the first slide that each copy is a copy of. Only files of equal size are read."""
    sizes = {source.id: source.stat()[0] for source in sources}
    counts, by_content = Counter(sizes.values()), defaultdict(list)
    suspects = [source for source in sources if counts[sizes[source.id]] > 1]
    for source in tracked("compare", suspects, len(suspects)):
        by_content[source.fingerprint()].append(source.id)
    return {copy: first for first, *copies in by_content.values() for copy in copies}
