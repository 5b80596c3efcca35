"""Predict one bag, and write what the model says of each of its tiles."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from wsimil.cluster.task import Task
from wsimil.errors import SlideError
from wsimil.files import digest
from wsimil.heatmaps.drawing import erase
from wsimil.heatmaps.results import SlideResult, Tiles
from wsimil.store.store import Store
from wsimil.training.calibration import call
from wsimil.training.moments import Moments
from wsimil.training.saved import cached_manifest


@dataclass(frozen=True)
class PredictJob:
    """A slide, or a patient's slides. With a `fold`, only that fold's members are asked."""

    model: Path
    model_key: str
    store: Store
    encoder: str
    slides: list[str]
    fold: str | None
    out: Path

    def _key(self) -> str:
        bags = [self.store.bag(slide, self.encoder) for slide in self.slides]
        places = [(b.version, b.slide.path, b.slide.mpp, b.slide.tile_px_level0) for b in bags]
        return digest(self.model_key, self.fold, self.slides, places)

    def is_done(self) -> bool:
        """Say whether the results are there, from this model and these features."""
        found = [SlideResult.read(self.out / slide) for slide in self.slides]
        return all(found) and {result.key for result in found if result} == {self._key()}

    def run(self, task: Task) -> None:
        """Write each slide's `tiles.csv` and `slide.json`."""
        import torch

        from wsimil.training.feeding import load_stored
        from wsimil.training.members import cached_ensemble

        torch.set_num_threads(1)
        manifest = cached_manifest(self.model, self.model_key)
        ensemble = cached_ensemble(self.model, self.model_key, self.fold, task.device())
        bags = [self.store.bag(slide, self.encoder) for slide in self.slides]
        found = ensemble.explain(load_stored(bags), task.tick)
        if not found.logit.isfinite().all():
            raise SlideError("its prediction is not finite. Its features may be of another kind.")
        classes, p = manifest.classes, found.probabilities.tolist()
        concepts = [] if found.concepts is None else list(found.concepts.T)
        columns = {
            "attention": found.attention,
            **{f"score_{name}": found.score[:, c] for c, name in enumerate(classes)},
            **{f"evidence_{name}": found.evidence[:, c] for c, name in enumerate(classes)},
            **{f"concept_{n}": values for n, values in enumerate(concepts, 1)},
        }
        thresholds = manifest.folds[self.fold].thresholds if self.fold else manifest.thresholds
        start = 0
        for slide_id, bag in zip(self.slides, bags, strict=True):
            folder, rows = self.out / slide_id, slice(start, start := start + len(bag))
            forget(folder)
            own = {name: values[rows].double().cpu().numpy() for name, values in columns.items()}
            Tiles(bag.coords(), bag.slide.tile_px_level0, own).write(folder)
            SlideResult(
                slide_id=slide_id,
                key=self._key(),
                bag=self.slides,
                fold=self.fold,
                classes=classes,
                prediction=classes[call(np.array(p), thresholds)],
                probabilities=p,
                logit=found.logit.tolist(),
                bias=found.bias.tolist(),
                n_tiles=len(bag),
                concepts=len(concepts),
                distance=manifest.familiar.distance(Moments.of(bag).mean),
                tile_px_level0=bag.slide.tile_px_level0,
                has_coords=bag.slide.has_coords,
                plane=bag.slide.plane,
                path=bag.slide.path,
                fingerprint=bag.slide.fingerprint,
            ).write(folder)
            task.tick(len(bag))


def forget(folder: Path) -> None:
    """Remove a slide's result and drawings. A pathologist's verdicts stay."""
    (folder / "slide.json").unlink(missing_ok=True)
    (folder / "tiles.csv").unlink(missing_ok=True)
    erase(folder)
