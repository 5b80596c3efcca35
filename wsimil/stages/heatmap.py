"""`wsimil heatmap`: draw stored results, with no embedding done again."""

import logging
from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path

from wsimil import settings as groups
from wsimil.cluster.runner import run_tasks
from wsimil.cluster.task import Failure, Task
from wsimil.cohort.cohort import name_of
from wsimil.errors import InputError, suggestion
from wsimil.heatmaps.drawing import draw, is_drawn
from wsimil.heatmaps.locate import locate
from wsimil.heatmaps.results import ResultsManifest, SlideResult
from wsimil.settings import Compute, Drawing, PathLike, Settings
from wsimil.slides.find import Slides, Source, slides_by_id
from wsimil.slides.slide import Slide
from wsimil.stages.outcome import Outcome, logged, report_failure
from wsimil.stages.results_report import rewrite_results

log = logging.getLogger(__name__)

_MAPS = ("score", "evidence", "attention")
_UNDRAWN = "no overlay: "


def heatmap(
    results: PathLike,
    *,
    slides: Slides | None = None,
    config: PathLike | None = None,
    **settings: object,
) -> Outcome:
    """Draw the overlays of `results` again. `slides` says where the slides are, if they moved."""
    chosen, out = Settings(groups.HEATMAP, config, settings), Path(results).absolute()
    manifest = ResultsManifest.read(out)
    drawing = checked_drawing(chosen[Drawing], manifest.classes)
    moved = slides_by_id(slides)
    with logged(out, "heatmap"):
        manifest = manifest.model_copy(update={"drawing": drawing})
        return rewrite_results(out, *draw_slides(out, manifest, moved, chosen[Compute]))


def checked_drawing(drawing: Drawing, classes: list[str]) -> Drawing:
    """Refuse a map or a class that there cannot be."""
    if drawing.map not in _MAPS and not drawing.map.removeprefix("concept_").isdigit():
        raise InputError(
            f"--map must be score, evidence, attention or a concept such as concept_1; got "
            f"'{drawing.map}'.{suggestion(drawing.map, _MAPS)}"
        )
    name = drawing.show_class and name_of(drawing.show_class, classes, "--show-class")
    return drawing.model_copy(update={"show_class": name})


@dataclass(frozen=True)
class _DrawJob:
    folder: Path
    result: SlideResult
    moved: Source | None
    drawing: Drawing

    def run(self, task: Task) -> str | None:
        """Draw what can be drawn, and say why there is no overlay if there is none."""
        result = locate(self.result, self.moved)
        if result != self.result:
            result.write(self.folder)
        there = result.path is not None and Path(result.path).exists()
        if result.plane:
            with Slide(Path(result.path)) if result.path and there else nullcontext() as slide:
                draw(self.folder, result, slide, self.drawing, task.tick)
        return None if there else "the slide's file was not found; give its folder with --slides"


def draw_slides(
    out: Path, manifest: ResultsManifest, moved: Mapping[str, Source], compute: Compute
) -> tuple[ResultsManifest, dict[str, str]]:
    """Draw every predicted slide. Returns the manifest with warnings, and the failures."""
    jobs, notes, failed = {}, {}, {}
    for slide_id in (row.slide_id for row in manifest.slides if row.status == "done"):
        if not (result := SlideResult.read(out / slide_id)):
            lost = Failure(f"{out / slide_id} has lost its result. Run `wsimil predict` again.")
            notes[slide_id] = failed[slide_id] = report_failure(slide_id, lost)
        elif manifest.drawing.map.startswith("concept_") and not (
            1 <= int(manifest.drawing.map.removeprefix("concept_")) <= result.concepts
        ):
            raise InputError(
                f"The model has {result.concepts} concepts for {slide_id}, so there is no "
                f"{manifest.drawing.map}. Only GAttNet has any."
            )
        elif not (result.has_coords and result.tile_px_level0):
            notes[slide_id] = "its features were imported without coordinates or a tile size"
        elif not (result.plane or slide_id in moved):
            notes[slide_id] = "its slide is not known; give the folder with --slides"
        elif slide_id in moved or not is_drawn(out / slide_id, result, manifest.drawing):
            jobs[slide_id] = _DrawJob(out / slide_id, result, moved.get(slide_id), manifest.drawing)
    for slide_id, said in run_tasks("heatmap", _DrawJob.run, jobs, compute, "light"):
        if isinstance(said, Failure):
            notes[slide_id] = failed[slide_id] = report_failure(slide_id, said)
        elif said:
            notes[slide_id] = said
    if undrawn := [note for slide_id, note in notes.items() if slide_id not in failed]:
        log.warning("%d slides have no overlay. For the first: %s.", len(undrawn), undrawn[0])
    rows = []
    for row in manifest.slides:
        warnings = [warning for warning in row.warnings if not warning.startswith(_UNDRAWN)]
        warnings += [_UNDRAWN + notes[row.slide_id]] if row.slide_id in notes else []
        rows.append(row.model_copy(update={"warnings": warnings}))
    return manifest.model_copy(update={"slides": rows}), failed
