import json
import shutil
from pathlib import Path

import pytest

import wsimil
from wsimil.recipe import mixing_warnings
from wsimil.settings import Tiling, Tissue
from wsimil.slides.formats import open_slide
from wsimil.store.store import Store
from wsimil.tiling.layout import lay_tiles

SAMPLE = Path(__file__).parents[1] / "formats/1"
TILING = Tiling(**json.loads((SAMPLE / "store/store.json").read_text())["tiling"])
SLIDE_IDS = [f"s0{number}" for number in range(6)]


def laid(slide_id, version):
    store = Store(SAMPLE / "store")
    with open_slide(SAMPLE / f"slides/{slide_id}.tif") as slide:
        mpp = store.slide(slide_id).mpp
        return lay_tiles(slide, mpp, TILING, Tissue(), rules_version=version)


def test_version_1_gives_the_released_tiles():
    for slide_id in SLIDE_IDS:
        released = Store(SAMPLE / "store").coords(slide_id)
        assert laid(slide_id, 1).coords.tolist() == released.tolist()


def test_a_version_from_a_later_release_is_refused():
    with pytest.raises(wsimil.SlideError, match="version 99"):
        laid("s00", 99)


def test_stored_slides_keep_their_version_until_updated_and_a_mix_is_named(client, tmp_path):
    work = shutil.copytree(SAMPLE, tmp_path / "sample")
    store = Store(work / "store")

    def versions():
        return [store.slide(slide_id).tissue_rules for slide_id in SLIDE_IDS]

    wsimil.embed(work / "slides", out=work / "store", client=client)
    assert versions() == [1] * 6
    wsimil.embed(work / "slides/s00.tif", out=work / "store", update=True, client=client)
    assert versions() == [2, 1, 1, 1, 1, 1]
    (encoder,) = store.encoders()
    recipes = {slide_id: store.bag(slide_id, encoder).recipe for slide_id in SLIDE_IDS}
    messages = " ".join(warning.message for warning in mixing_warnings(recipes))
    assert "tissue detection: version 2 for 1 of them (s00); version 1 for 5" in messages
