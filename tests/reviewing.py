"""Results to review that need no cluster, and files as readers return them."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from tests.making import GLASS, tissue, write_leica, write_result
from wsimil.outputs.results import Prediction, ResultsManifest, SlideResult
from wsimil.outputs.tiles import Tiles
from wsimil.review.question import Question
from wsimil.review.scans import Scan, slide_key
from wsimil.slides.formats import open_slide
from wsimil.specs.geometry import Box, lay_grid

FORMATS = Path(__file__).parent / "formats"
SQUARE = [[0, 0], [200, 0], [200, 200], [0, 200]]


def minute(n):
    return f"2027-01-05T10:{n:02}:00.000Z"


def at(n, value):
    return {"time": minute(n), "value": value}


def returned(path, results, reader, readings, **more):
    """Write a file of answers, given by slide id, as a pack of these results would."""
    question, keyed = Question.of(results), {}
    for slide_id, reading in readings.items():
        result = SlideResult.require(results / slide_id)
        keyed[slide_key(result)] = reading | {"scan": Scan.of(result).model_dump()}
    own = {"format": 2, "model_key": question.manifest.model_key, "reader": reader}
    path.parent.mkdir(exist_ok=True)
    path.write_text(
        json.dumps(own | {"topic": question.topic.model_dump(), "readings": keyed} | more)
    )
    return path


def judged(results, slide_id, n, verdict=None, note=""):
    """Return a reading that judges a slide's first region, or has only a note on it."""
    region = json.loads((results / slide_id / "drawing.json").read_text())["regions"][0]
    never = "1970-01-01T00:00:00.000Z"
    times = {"time": minute(n) if verdict else never, "note_time": minute(n) if note else never}
    return {
        "regions": {region["id"]: {"region": region, "verdict": verdict, "note": note, **times}}
    }


def rewrite(results, **changes):
    """Change the manifest. `rows` has changes to some slides' rows."""
    manifest, rows = ResultsManifest.read(results), changes.pop("rows", {})
    slides = [row.model_copy(update=rows.get(row.slide_id, {})) for row in manifest.slides]
    manifest.model_copy(update={"slides": slides} | changes).write(results)


def rewrite_result(folder, **changes):
    SlideResult.require(folder).model_copy(update=changes).write(folder)


def into_three_classes(results, prediction):
    """Turn the one slide of `offset` into a result of the classes none, small and 'a:large'."""
    folder, classes = results / "tumor_7", ["none", "small", "a:large"]
    tiles = Tiles.read(folder, SlideResult.require(folder))
    columns = {"attention": tiles.columns["attention"]}
    for name, like in zip(classes, ("normal", "tumor", "tumor"), strict=True):
        columns |= {f"{k}_{name}": tiles.columns[f"{k}_{like}"] for k in ("score", "evidence")}
    Tiles(coords=tiles.coords, edge=tiles.edge, columns=columns).write(folder)
    found = {"prediction": prediction, "probabilities": [0.5, 0.3, 0.2]}
    rewrite_result(folder, classes=classes, **found)
    rows = {"tumor_7": found | {"label": "small", "withheld": prediction not in classes}}
    rewrite(results, classes=classes, thresholds=[0.6, 0.2, 0.2], rows=rows)
    return results


@pytest.fixture
def released(tmp_path):
    """The sample of format 2, with its store and models. Its odd slides have one region each."""
    unused = shutil.ignore_patterns("endpoints", "imported", "shared-model")
    return shutil.copytree(FORMATS / "2", tmp_path / "released", ignore=unused) / "results"


@pytest.fixture
def sample(tmp_path):
    """Six slides. s04 and s05 have a region, and s04 a verdict from the first release."""
    results = shutil.copytree(FORMATS / "1", tmp_path / "sample") / "results"
    manifest = ResultsManifest.read(results)
    labels = ("normal", "tumor") * 3
    rows = [r.model_copy(update={"label": x}) for r, x in zip(manifest.slides, labels, strict=True)]
    manifest.model_copy(update={"slides": rows}).write(results)
    return results


@pytest.fixture(scope="session")
def _offset(tmp_path_factory):
    folder = tmp_path_factory.mktemp("offset")
    pixels = np.full((2001, 3003, 3), GLASS, np.uint8)
    pixels[1024:, 1792:] = tissue(1211, 977)
    pixels[1536:1792, 2560:2816] = (20, 20, 200)
    path = write_leica(folder / "private-folder.tif", pixels, (1000, 2000))
    coords = lay_grid(Box(2792, 3024, 1024, 768), 256)
    with open_slide(path) as slide:
        plane = slide.plane.model_copy(update={"mpp": 0.5})
    hot = (coords == (3560, 3536)).all(1)
    write_result(folder / "results/tumor_7", coords, 256, hot, plane, path)
    row = Prediction(
        slide_id="tumor_7",
        status="done",
        prediction="tumor",
        probabilities=[0.1, 0.9],
        label="tumor",
    )
    places = {"model": "model", "model_key": "m", "store": "store", "encoder": "e"}
    manifest = ResultsManifest(
        **places, classes=["normal", "tumor"], thresholds=[0.5, 0.5], slides=[row]
    )
    manifest.write(folder / "results")
    return folder / "results"


@pytest.fixture
def offset(_offset, tmp_path):
    """One slide, whose only hot tile is a blue square from (3560, 3536) to (3816, 3792)."""
    return shutil.copytree(_offset, tmp_path / "offset")
