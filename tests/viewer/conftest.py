"""Results that need no cluster: the released sample, and a slide whose bounds have an offset."""

import shutil
import threading
from pathlib import Path

import numpy as np
import pytest
from playwright.sync_api import expect
from werkzeug.serving import make_server

from tests.making import GLASS, tissue, write_leica, write_result
from wsimil.geometry import Box, lay_grid
from wsimil.outputs.results import Prediction, ResultsManifest
from wsimil.slides.formats import open_slide
from wsimil.viewer.app import make_app
from wsimil.viewer.review import Review

expect.set_options(timeout=30_000)  # a busy machine takes seconds over a screenful of tiles


@pytest.fixture
def sample(tmp_path):
    """Six slides. s04 and s05 have a region, and s04 a verdict from the first release."""
    results = (
        shutil.copytree(Path(__file__).parents[1] / "formats/1", tmp_path / "sample") / "results"
    )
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


@pytest.fixture
def link():
    """A function that serves some results from this process, and returns their link."""
    servers = []

    def link(results, **options):
        app = make_app(Review(results, {}, **options), "t")
        servers.append(server := make_server("127.0.0.1", 0, app, threaded=True))
        threading.Thread(target=server.serve_forever, args=(0.02,)).start()
        return f"http://127.0.0.1:{server.port}/?token=t"

    yield link
    for server in servers:
        server.shutdown()
