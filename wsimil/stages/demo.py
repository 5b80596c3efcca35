"""`wsimil demo`: generate a small cohort, and run every stage on it."""

import logging
import os
import shlex
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Unpack

from wsimil import settings as groups
from wsimil.base.errors import InputError
from wsimil.files.ownership import claim, require_subfolders
from wsimil.messages.outcome import Outcome
from wsimil.settings import PathLike, Settings, lists_settings
from wsimil.settings.keywords import DemoKeywords
from wsimil.slides.synthetic import draw_slide, write_slide
from wsimil.stages.run import run
from wsimil.tables import write_csv

log = logging.getLogger(__name__)

_SLIDES = 20
_SIZE = (3072, 2304)


@lists_settings(groups.RUN)
def demo(
    out: PathLike = "wsimil-demo",
    *,
    config: PathLike | None = None,
    **settings: Unpack[DemoKeywords],
) -> Outcome:
    """Generate synthetic slides and their labels into `out`, and `run` a study on them there."""
    Settings(groups.RUN, config, settings)
    out = Path(out).absolute()
    slides, labels = out / "slides", out / "labels.csv"
    ours = ("slides", "labels.csv", "store", "model", "results")
    if not (slides / "demo-00.tif").exists() and any(
        any(out.glob(f"{n}/[!.]*")) or (out / n).is_file() for n in ours
    ):
        raise InputError(f"{out} holds another study. Give the demo a folder of its own.")
    rows = [
        {"slide_id": f"demo-{n:02}", "patient_id": f"P{n:02}", "label": ("normal", "tumor")[n % 2]}
        for n in range(_SLIDES)
    ]

    def draw(n: int) -> None:
        if not os.path.lexists(path := slides / f"{rows[n]['slide_id']}.tif"):
            write_slide(path, draw_slide(_SIZE, n, lesion=rows[n]["label"] == "tumor"))

    with claim(out):
        require_subfolders(out, [slides.name])
        log.info("Generating %d synthetic slides in %s.", _SLIDES, slides)
        draw(0)  # first, since it marks the folder as the demo's
        with ThreadPoolExecutor(4) as threads:
            list(threads.map(draw, range(_SLIDES)))
        if not os.path.lexists(labels):  # the user may have changed it, to try things out
            write_csv(labels, list(rows[0]), rows)
        outcome = run(slides, labels=labels, out=out, config=config, **settings)
    log.info(
        "\nWhere to look:\n  how good the model is   %s\n  each slide's heatmap    %s\n"
        "  the zoomable viewer     wsimil view %s",
        outcome.report,
        out / "results" / "report.html",
        shlex.quote(str(out / "results")),
    )
    return outcome
