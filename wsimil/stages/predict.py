"""`wsimil predict`: from a model and slides, or a store, to results."""

import logging
import os
from collections import defaultdict
from pathlib import Path

from wsimil import settings as groups
from wsimil.cluster.runner import run_tasks
from wsimil.cluster.task import Failure
from wsimil.cohort.cohort import Cohort, load_cohort
from wsimil.cohort.matching import folded
from wsimil.embedding.cards import identify
from wsimil.errors import InputError, SlideError, some
from wsimil.heatmaps.results import RESERVED_IDS, Prediction, ResultsManifest, SlideResult
from wsimil.settings import Compute, Drawing, Inference, Labelling, PathLike, Settings, Tiling
from wsimil.slides.find import Slides, Source, find_slides, slides_by_id
from wsimil.stages.embed import fill_store
from wsimil.stages.heatmap import checked_drawing, draw_slides
from wsimil.stages.outcome import Outcome, logged, report_failure
from wsimil.stages.predict_job import PredictJob, forget
from wsimil.stages.results_report import write_results
from wsimil.store.bag import Bag
from wsimil.store.records import EncoderCard, StoreManifest
from wsimil.store.store import Store
from wsimil.training.saved import ModelManifest

log = logging.getLogger(__name__)


def predict(
    model: PathLike,
    source: Slides,
    *,
    out: PathLike,
    labels: PathLike | None = None,
    store: PathLike | None = None,
    slides: Slides | None = None,
    heatmaps: bool = True,
    out_of_fold: bool = False,
    config: PathLike | None = None,
    **settings: object,
) -> Outcome:
    """Classify slides, or those of a store, and write results with overlays to `out`.

    With `labels`, also score the predictions at the model's frozen thresholds. Slides are embedded
    into `store`, by default `out/store`. `slides` says where a store's slides are now. With
    `out_of_fold`, a training slide is predicted by the members that never saw it.
    """
    chosen, out = Settings(groups.PREDICT, config, settings), Path(out).absolute()
    model = Path(model).absolute()
    manifest = ModelManifest.read(model)
    manifest.check_files(model)
    checked_drawing(chosen[Drawing], manifest.classes)
    places = [source] if isinstance(source, str | os.PathLike) else list(source)
    from_store = len(places) == 1 and (Path(places[0]) / StoreManifest.FILE).exists()
    sources = [] if from_store else find_slides(places)
    if from_store and store:
        raise InputError("--store is for slides, and the source is a store already. Leave it out.")
    opened = Store(Path(places[0])) if from_store else None
    ids = opened.known_ids() if opened else [source.id for source in sources]
    check_results_folder(out, ids)
    cohort = _cohort(Path(labels), ids, chosen[Labelling], manifest) if labels else None
    moved = slides_by_id(slides)
    failed: dict[str, str] = {}
    if opened is None:
        opened, failed = _embed(sources, Path(store or out / "store"), manifest, chosen)
    return predict_stored(
        *(model, manifest, opened, ids, out, chosen, cohort, moved, failed),
        heatmaps=heatmaps,
        out_of_fold=out_of_fold,
    )


def check_results_folder(out: Path, ids: list[str]) -> None:
    """Refuse a folder that cannot take these slides' results."""
    if (out / ResultsManifest.FILE).exists():
        ResultsManifest.read(out)  # results of a later release are not ours to replace
    if (out / ModelManifest.FILE).exists():
        raise InputError(f"{out} holds a model, whose report would be lost. Choose another --out.")
    if reserved := [slide_id for slide_id in ids if slide_id.casefold() in RESERVED_IDS]:
        raise InputError(
            f"The results need the name {some(reserved)} themselves. Rename that slide."
        )


def predict_stored(
    model: Path,
    manifest: ModelManifest,
    opened: Store,
    ids: list[str],
    out: Path,
    chosen: Settings,
    cohort: Cohort | None,
    moved: dict[str, Source],
    failed: dict[str, str],
    *,
    heatmaps: bool,
    out_of_fold: bool,
) -> Outcome:
    """Predict some of a store's slides. Those that `failed` before are listed as such."""
    card = _fitting_encoder(opened, manifest) if len(failed) < len(ids) else manifest.encoder
    with logged(out, "predict"):
        bags = {}
        for slide_id in (slide_id for slide_id in ids if slide_id not in failed):
            try:
                bags[slide_id] = opened.bag(slide_id, card.name)
            except SlideError as error:
                failed[slide_id] = report_failure(slide_id, Failure(str(error)))
        folds = _folds(manifest, bags) if out_of_fold else {}
        jobs = {
            name: PredictJob(model, manifest.key, opened, card.name, own, folds.get(own[0]), out)
            for name, own in _bags(manifest, cohort, list(bags)).items()
        }
        todo = {name: job for name, job in jobs.items() if not job.is_done()}
        if todo:
            (out / ResultsManifest.FILE).unlink(missing_ok=True)
        for name, result in run_tasks("predict", PredictJob.run, todo, chosen[Compute], "model"):
            if isinstance(result, Failure):
                failed |= dict.fromkeys(jobs[name].slides, report_failure(name, result))
        for slide_id in failed:
            forget(out / slide_id)
        rows = _rows(ids, out, manifest, bags, cohort, failed)
        results = ResultsManifest(
            model=str(model),
            model_key=manifest.key,
            store=str(opened.root),
            encoder=card.name,
            classes=manifest.classes,
            thresholds=manifest.thresholds,
            slides=rows,
            drawing=checked_drawing(chosen[Drawing], manifest.classes),
        )
        if heatmaps:
            results, undrawn = draw_slides(out, results, moved, chosen[Compute])
            failed |= undrawn
        return write_results(out, results, manifest, cohort, failed)


def _cohort(labels: Path, ids: list[str], labelling: Labelling, manifest: ModelManifest) -> Cohort:
    cohort = load_cohort(labels, ids, labelling)
    known = set(map(folded, manifest.classes))
    if odd := {e.label for e in cohort.labelled.values() if folded(e.label) not in known}:
        raise InputError(
            f"{labels} has the labels {some(sorted(odd))}, and the model knows only "
            f"{some(manifest.classes)}. Rename them, or keep the known ones with --classes."
        )
    return cohort


def _embed(
    sources: list[Source], root: Path, manifest: ModelManifest, chosen: Settings
) -> tuple[Store, dict[str, str]]:
    card, weights = manifest.encoder, chosen[Inference].weights
    if not (card.digest and card.source and manifest.tiling):
        raise InputError(
            "This model was trained on imported features, which wsimil cannot compute. Get the new "
            "slides' features from the same tool, `wsimil import` them, and give that store."
        )
    held = Store(root).encoders() if (root / StoreManifest.FILE).exists() else {}
    if weights or card.name not in held:
        found = identify(
            card.source, weights or (Path(card.weights) if card.weights else None), card.stage
        )
        if differences := manifest.differences(None, found):
            raise InputError(
                f"The weights here give {differences[0]}. Give the model's with --weights."
            )
        card = found
    outcome = fill_store(root, sources, Tiling(**manifest.tiling.model_dump()), [card], chosen)
    return Store(root), outcome.failed


def _fitting_encoder(store: Store, manifest: ModelManifest) -> EncoderCard:
    cards = store.encoders()
    card = cards.get(manifest.encoder.name) or next(iter(cards.values()), None) or store.encoder(())
    if differences := manifest.differences(store.manifest.tiling, card):
        raise InputError(
            f"{store.root} does not fit the model: it has {' and '.join(differences)}. Give the "
            "slides instead of the store, or import features made as the model's were."
        )
    if not card.digest:
        log.warning("These features are imported, so only their name and width could be checked.")
    return card


def _folds(manifest: ModelManifest, bags: dict[str, Bag]) -> dict[str, str]:
    """Return the first fold that held each slide out."""
    folds = reversed(manifest.folds.items())
    return {slide: name for name, fold in folds for slide in fold.held_out if slide in bags}


def _bags(manifest: ModelManifest, cohort: Cohort | None, ids: list[str]) -> dict[str, list[str]]:
    if manifest.bag == "slide" or not (cohort and cohort.has_patients):
        if manifest.bag == "patient":
            log.warning(
                "The model pools a patient's slides, and without patient ids each is alone. "
                "Give the ids with --labels; its column of labels may be empty."
            )
        return {slide_id: [slide_id] for slide_id in ids}
    groups = defaultdict(list)
    for slide_id in ids:
        name = slide_id
        if entry := cohort.entries.get(slide_id):
            # Training left a patient's unlabelled slides out of their bag, so they stay apart.
            name = f"patient {entry.patient}{'' if entry.label else ', unlabelled'}"
        groups[name].append(slide_id)
    return groups


def _rows(
    ids: list[str],
    out: Path,
    manifest: ModelManifest,
    bags: dict[str, Bag],
    cohort: Cohort | None,
    failed: dict[str, str],
) -> list[Prediction]:
    seen = manifest.trained_on
    contents = {key: name for name, s in seen.items() for key in (s.fingerprint, s.features) if key}
    patients = {folded(slide.patient_id) for slide in seen.values() if slide.patient_id}
    spelling = {folded(name): name for name in manifest.classes}
    rows = []
    for slide_id in ids:
        entry = cohort.entries.get(slide_id) if cohort else None
        row = Prediction(
            slide_id=slide_id,
            patient_id=entry.patient if entry and cohort and cohort.has_patients else "",
            label=spelling.get(folded(entry.label), "") if entry else "",
            site=entry.site if entry else "",
            status="failed",
            warnings=[failed.get(slide_id, "")],
        )
        if result := SlideResult.read(out / slide_id):
            bag, warnings = bags[slide_id], list(bags[slide_id].warnings)
            twin = contents.get(bag.slide.fingerprint or "") or contents.get(bag.features.checksum)
            if result.fold:
                pass  # its members saw neither the slide nor its patient
            elif twin:
                warnings.append("seen in training" + (f", as {twin}" if twin != slide_id else ""))
            elif folded(row.patient_id) in patients:
                warnings.append("seen in training: another slide of this patient")
            elif slide_id in seen:
                warnings.append("seen in training: a slide with this id")
            if result.distance > manifest.familiar_limit:
                warnings.append("unlike the training slides: check its stain, scanner and tissue")
            found = result.model_dump(include={"prediction", "probabilities", "n_tiles"})
            done = {"status": "done", "fold": result.fold or "", "warnings": warnings}
            row = row.model_copy(update=found | done)
        rows.append(row)
    return rows
