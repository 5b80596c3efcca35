"""`wsimil share`: a copy of a model that predicts the same, and names no slide or patient."""

import logging
from pathlib import Path

from wsimil.files.ownership import claim
from wsimil.messages.outcome import Outcome
from wsimil.outputs.biomarkers import BiomarkerManifest
from wsimil.outputs.copies import write_anonymous
from wsimil.outputs.metrics import read_metrics
from wsimil.outputs.model import ModelManifest, check_copy_folder
from wsimil.report.model_card import FILE, write_model_card
from wsimil.settings import PathLike

log = logging.getLogger(__name__)


def share(model: PathLike, *, out: PathLike) -> Outcome:
    """Copy a model, or a folder of several, to `out`, with a model card and without names."""
    model, out = Path(model).absolute(), Path(out).absolute()
    several = BiomarkerManifest.read(model) if (model / BiomarkerManifest.FILE).exists() else None
    manifests = {
        name: ModelManifest.read(model / name)
        for name in (several.folders.values() if several else [""])
    }
    check_copy_folder(out)
    for name, manifest in manifests.items():
        manifest.check_files(model / name)
    with claim(out):
        for name, manifest in manifests.items():
            copy = write_anonymous(manifest, folder := model / name, out / name)
            metrics = read_metrics(folder)[0] if (folder / "metrics.json").exists() else None
            write_model_card(out / name, copy, metrics)
            copy.write(out / name)
        if several:
            several.write(out)
    log.info("%s can be shared. Read its %s first.", out, FILE)
    return Outcome(path=out, rows=[], report=out / next(iter(manifests)) / FILE)
