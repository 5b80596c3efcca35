"""Score heatmaps: against annotated lesions, and by dropping tiles."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import shapely

from wsimil.cluster.runner import collect_tasks
from wsimil.cluster.task import Task
from wsimil.errors import InputError, SlideError, counted
from wsimil.evaluation.faithfulness import Faithfulness, faithfulness
from wsimil.heatmaps.lesions import Match, match
from wsimil.jobs.prediction import PredictJob
from wsimil.outputs.members import cached_ensemble
from wsimil.outputs.model import ModelManifest
from wsimil.outputs.results import ResultsManifest, SlideResult
from wsimil.outputs.tiles import read_placed_tiles
from wsimil.settings import Annotating, Compute, Settings
from wsimil.slides.annotations import drawn_area
from wsimil.store.store import Store
from wsimil.store.tensors import load_stored

log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class LesionJob:
    """A slide's map of one class, and its file of lesions if it has any."""

    folder: Path
    name: str
    file: Path | None
    annotating: Annotating

    def run(self, task: Task) -> Match:
        """Compare the map with the lesions."""
        result = SlideResult.require(self.folder)
        tiles = read_placed_tiles(self.folder, result)
        area = drawn_area(self.file, tiles.plane, self.annotating) if self.file else None
        return match(tiles, self.name or result.explained_output, area or shapely.Polygon())


def match_lesions(
    out: Path, manifest: ResultsManifest, files: Mapping[str, Path], chosen: Settings
) -> tuple[dict[str, Match], dict[str, str]]:
    """Score the slides. One without a file counts as free of lesions only if its label says so."""
    shown = manifest.drawing.show_class or manifest.target.explained_output("")
    jobs, unknown = {}, []
    for row in manifest.predicted:
        if row.slide_id in files or (shown and row.label in set(manifest.classes) - {shown}):
            jobs[row.slide_id] = LesionJob(
                folder=out / row.slide_id,
                name=shown or row.label,
                file=files.get(row.slide_id),
                annotating=chosen[Annotating],
            )
        else:
            unknown.append(row.slide_id)
    if unknown:
        what = "Not scored, since they have neither annotations nor a label that rules lesions out"
        log.warning("%s", counted(what, unknown))
    return collect_tasks("score", LesionJob.run, jobs, chosen[Compute], kind="light")


@dataclass(frozen=True, kw_only=True)
class DropJob:
    """A predicted slide, and the model and store that its result came from."""

    model: Path
    model_key: str
    store: Store
    encoder: str
    folder: Path

    def run(self, task: Task) -> Faithfulness:
        """Drop the slide's tiles in several orders, and follow its prediction."""
        result = SlideResult.require(self.folder)
        prediction = PredictJob(
            model=self.model,
            model_key=self.model_key,
            store=self.store,
            encoder=self.encoder,
            slides=result.bag,
            fold=result.fold,
            out=self.folder.parent,
        )
        if not prediction.is_done():
            raise SlideError("its features have changed since. Run `wsimil predict` again.")
        bag = load_stored(list(prediction.open_bags().values()))
        ensemble = cached_ensemble(self.model, self.model_key, result.fold, task.device())
        return faithfulness(ensemble, bag, result.classes.index(result.prediction), task.tick)


def drop_jobs(out: Path, manifest: ResultsManifest, *, trusted: bool) -> dict[str, DropJob]:
    """Return a job for each predicted slide, or refuse if the model or the store is gone."""
    if manifest.task != "classes":
        raise InputError("--faithfulness follows a class's probability, so it needs classes.")
    model, store = manifest.find_model(out), Store(manifest.find_store(out))
    ModelManifest.read(model).check_code(model, trusted=trusted)
    return {
        row.slide_id: DropJob(
            model=model,
            model_key=manifest.model_key,
            store=store,
            encoder=manifest.encoder,
            folder=out / row.slide_id,
        )
        for row in manifest.predicted
    }
