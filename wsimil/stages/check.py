"""`wsimil check`: what would go wrong, and how long it would take, before hours are spent."""

import logging
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from wsimil import settings as groups
from wsimil.cluster import allocation
from wsimil.cluster.runner import run_tasks
from wsimil.cluster.task import Failure, Task
from wsimil.cohort.cohort import load_cohort
from wsimil.cohort.plan import split
from wsimil.errors import SlideError, some
from wsimil.files import atomic
from wsimil.settings import (
    Compute,
    Labelling,
    PathLike,
    Resolution,
    Settings,
    Splitting,
    Tiling,
    Tissue,
)
from wsimil.slides.find import Slides, Source, find_slides
from wsimil.slides.slide import Slide
from wsimil.stages.outcome import Outcome, report_failure
from wsimil.tiling.layout import lay_tiles
from wsimil.tiling.survey import Survey, survey

log = logging.getLogger(__name__)

_BYTES_A_TILE = 2 * 1024 + 16
_TILES_A_CORE_SECOND = (20, 10)
"""The default encoder with and without bfloat16: see docs/performance.md."""


def check(
    slides: Slides,
    *,
    labels: PathLike | None = None,
    contact_sheet: PathLike | None = None,
    config: PathLike | None = None,
    **settings: object,
) -> Outcome:
    """Look at every slide and at the labels. The outcome's `metrics` has the estimates.

    With `contact_sheet`, a folder, each slide's tissue is found too, and drawn there.
    """
    chosen, sources = Settings(groups.CHECK, config, settings), find_slides(slides)
    tiling, slide_mpp = chosen[Tiling], chosen[Resolution].slide_mpp

    def look(source: Source) -> Survey | str:
        try:
            return survey(source, tiling, slide_mpp)
        except (SlideError, OSError) as error:
            return str(error)

    with ThreadPoolExecutor(min(16, allocation.cores())) as threads:
        seen = dict(zip((s.id for s in sources), threads.map(look, sources), strict=True))
    good = {slide_id: each for slide_id, each in seen.items() if isinstance(each, Survey)}
    rows = _rows(sources, seen, good)
    _note_duplicates([source for source in sources if source.id in good], rows)
    page = None
    if contact_sheet:
        folder = Path(contact_sheet).absolute()
        jobs = {
            s.id: _MaskJob(s.path, good[s.id].mpp, tiling, chosen[Tissue], folder / f"{s.id}.jpg")
            for s in sources
            if s.id in good
        }
        page = _draw_masks(folder, jobs, rows, chosen[Compute])
    failed = {
        s: report_failure(s, Failure(row["cause"])) for s, row in rows.items() if row["cause"]
    }
    for slide_id, row in rows.items():
        row |= {
            "status": "failed" if row["cause"] else "ok",
            "warnings": "; ".join(row["warnings"]),
        }
        if row["warnings"]:
            log.warning("%s: %s", slide_id, row["warnings"])
    usable = [row for row in rows.values() if not row["cause"]]
    resolutions = Counter(f"{row['mpp']:.2g}" for row in usable).most_common()
    said = some(f"{count} at {mpp} µm per pixel" for mpp, count in resolutions)
    log.info("%d of %d slides can be used%s.", len(usable), len(rows), said and f": {said}")
    figures = _estimate(sum(row["n_tiles"] for row in usable))
    if page:
        log.info("Contact sheet: %s", page)
    if labels:
        figures["classes"] = _check_labels(Path(labels), list(rows), list(failed), chosen)
    return Outcome(page.parent if page else Path.cwd(), [*rows.values()], failed, figures, page)


def _rows(
    sources: list[Source], seen: dict[str, Survey | str], good: dict[str, Survey]
) -> dict[str, dict[str, Any]]:
    shares = [each.tissue for each in good.values() if each.tissue is not None] or [0.5]
    rows = {}
    for source in sources:
        row: dict[str, Any] = {"slide_id": source.id, "status": "", "path": str(source.path)}
        row |= dict.fromkeys(("width", "height", "mpp", "n_tiles")) | {"warnings": [], "cause": ""}
        if each := good.get(source.id):
            share = sum(shares) / len(shares) if each.tissue is None else each.tissue
            row |= {"width": each.width, "height": each.height, "mpp": each.mpp}
            row |= {"n_tiles": round(share * each.places), "warnings": [*each.warnings]}
        else:
            row["cause"] = seen[source.id]
        rows[source.id] = row
    return rows


def _note_duplicates(sources: list[Source], rows: dict[str, dict[str, Any]]) -> None:
    """Only files of equal size are read."""
    sizes = {source.id: source.stat()[0] for source in sources}
    counts, same = Counter(sizes.values()), defaultdict(list)
    for source in (source for source in sources if counts[sizes[source.id]] > 1):
        same[source.fingerprint()].append(source.id)
    for first, *copies in same.values():
        for copy in copies:
            rows[copy]["warnings"].append(
                f"it is a duplicate of {first}; remove one, or it can leak"
            )


@dataclass(frozen=True)
class _MaskJob:
    path: Path
    mpp: float
    tiling: Tiling
    tissue: Tissue
    picture: Path

    def run(self, task: Task) -> tuple[int, list[str]]:
        with Slide(self.path) as slide:
            layout = lay_tiles(slide, self.mpp, self.tiling, self.tissue, tick=task.tick)
        with atomic(self.picture) as part:
            layout.preview.save(part, quality=85)
        if not len(layout.coords):
            raise SlideError(f"it has no tissue to tile. Look at {self.picture}.")
        return len(layout.coords), layout.warnings


def _draw_masks(
    folder: Path, jobs: dict[str, _MaskJob], rows: dict[str, dict[str, Any]], compute: Compute
) -> Path:
    from wsimil.report.pages import write_contact_sheet

    for slide_id, result in run_tasks("tile", _MaskJob.run, jobs, compute, "light"):
        if isinstance(result, Failure):
            rows[slide_id]["cause"] = result.message
        else:
            rows[slide_id]["n_tiles"] = result[0]
            rows[slide_id]["warnings"] += result[1]
    write_contact_sheet(page := folder / "index.html", [*rows.values()])
    return page


def _estimate(tiles: int) -> dict[str, Any]:
    cores, size = allocation.cores(), tiles * _BYTES_A_TILE
    least, most = (tiles / (rate * cores) for rate in _TILES_A_CORE_SECOND)
    unit, seconds = ("hours", 3600) if least > 7200 else ("minutes", 60)
    log.info(
        "About %s tiles, and %s of disk. With the default encoder, these %d cores would take "
        "roughly %.0f to %.0f %s; a GPU much less.",
        f"{tiles:,}",
        f"{size / 1e9:,.1f} GB" if size > 1e9 else f"{size / 1e6:.0f} MB",
        *(cores, max(1, least // seconds), max(2, most // seconds + 1), unit),
    )
    return {"tiles": tiles, "bytes": size, "cpu_seconds": [least, most]}


def _check_labels(path: Path, ids: list[str], lost: list[str], chosen: Settings) -> dict[str, int]:
    cohort = load_cohort(path, ids, chosen[Labelling], chosen[Splitting].fold_column)
    cohort.tell()
    counts = Counter(entry.label for entry in cohort.labelled.values())
    log.info("Slides by class: %s.", some((f"{n} {c}" for c, n in sorted(counts.items())), 30))
    for line in split(cohort, chosen[Splitting], lost).describe():
        log.info("%s", line)
    return dict(counts)
