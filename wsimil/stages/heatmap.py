"""`wsimil heatmap`: draw stored results, without embedding again."""

from pathlib import Path
from typing import Unpack

from wsimil import settings as groups
from wsimil.files.ownership import claim
from wsimil.heatmaps.drawing import checked_drawing
from wsimil.jobs.drawing import draw_slides
from wsimil.messages.logs import logged
from wsimil.messages.outcome import Outcome
from wsimil.outputs.results import ResultsManifest
from wsimil.settings import Drawing, PathLike, Settings, lists_settings
from wsimil.settings.keywords import HeatmapKeywords
from wsimil.slides.find import Slides, slides_by_id
from wsimil.study.results import REWRITTEN, rewrite_results


@lists_settings(groups.HEATMAP)
def heatmap(
    results: PathLike,
    *,
    slides: Slides | None = None,
    config: PathLike | None = None,
    **settings: Unpack[HeatmapKeywords],
) -> Outcome:
    """Draw the overlays of `results` again. `slides` says where the slides are, if they moved."""
    chosen, out = Settings(groups.HEATMAP, config, settings), Path(results).absolute()
    drawing = checked_drawing(chosen[Drawing], ResultsManifest.read(out).classes)
    moved = slides_by_id(slides)
    with claim(out, writes=REWRITTEN, inputs=[config]), logged(out, "heatmap"):
        manifest = ResultsManifest.read(out)  # again, now that no other run can change it
        asked = manifest.model_copy(update={"drawing": drawing})
        drawn, failed = draw_slides(out, asked, moved, chosen)
        if len(failed) == len(manifest.predicted):  # the report still shows the earlier overlays
            drawn = drawn.model_copy(update={"drawing": manifest.drawing})
        return rewrite_results(out, drawn, failed)
