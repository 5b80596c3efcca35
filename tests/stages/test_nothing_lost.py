"""Verdicts, overlays and weights survive what users do to their folders."""

import resource
import shutil
import subprocess
import sys

import pytest

import wsimil
from tests.making import QUICK, read_rows
from wsimil import InputError
from wsimil.outputs.model import ModelManifest
from wsimil.outputs.results import ResultsManifest
from wsimil.viewer.review import Review


def mark_first_region(results, slide_id):
    review = Review(results, {})
    index = [row.slide_id for row in review.manifest.slides].index(slide_id)
    review.mark(index, next(iter(review.regions(index))), "right", "")


def test_verdicts_stay_in_the_table_when_other_slides_are_predicted(study, cohort, results, client):
    mark_first_region(results, "s01")
    wsimil.predict(study.path / "model", cohort / "slides/s03.tif", out=results, client=client)
    mark_first_region(results, "s03")
    assert [row["slide_id"] for row in read_rows(results / "verdicts.csv")] == ["s01", "s03"]


def test_a_study_that_is_moved_with_its_slides_just_works(study, slides, client, tmp_path):
    old = tmp_path / "old"
    shutil.copytree(study.path / "model", old / "study/model")
    shutil.move(slides, old / "scans")
    wsimil.predict(old / "study/model", old / "scans", out=old / "study/results", client=client)
    results = old.rename(tmp_path / "new") / "study/results"
    assert Review(results, {}).slide(0).picture(None, 0, 1, 1).size == (256, 256)
    before = (results / "s01/overlay.png").read_bytes()
    outcome = wsimil.heatmap(results, opacity=0.2, client=client)
    assert not outcome.failed
    assert not [row for row in outcome.rows if "--slides" in row["warnings"]]
    assert (results / "s01/overlay.png").read_bytes() != before
    assert (
        wsimil.evaluate(results, faithfulness=True, client=client).metrics["faithfulness"]["n"] == 3
    )


def test_pictures_that_cannot_be_drawn_again_outlive_their_result(study, slides, client, tmp_path):
    options = {"out": tmp_path / "results", "client": client}
    out = wsimil.predict(study.path / "model", slides / "s01.tif", **options).path
    overlay = (out / "s01/overlay.png").read_bytes()
    away = shutil.move(slides, tmp_path / "away")
    assert wsimil.heatmap(out, map="attention", client=client).failed
    assert ResultsManifest.read(out).drawing.map == "score"

    wsimil.predict(study.path / "model", out / "store", out_of_fold=True, **options)
    assert not (out / "s01/overlay.png").exists()  # it shows another prediction
    assert (out / "s01/earlier/overlay.png").read_bytes() == overlay
    wsimil.heatmap(out, slides=away, client=client)
    assert [(out / "s01" / name).exists() for name in ("overlay.png", "earlier")] == [True, False]


@pytest.mark.parametrize("damage", ["a changed byte", "another member's file"])
def test_a_changed_member_is_refused(study, tmp_path, damage):
    model = shutil.copytree(study.path / "model", tmp_path / "model")
    first, *_, last = (model / member.file for member in ModelManifest.read(model).members)
    content = bytearray(first.read_bytes())
    content[-100] ^= 1
    first.write_bytes(content if damage == "a changed byte" else last.read_bytes())
    with pytest.raises(InputError, match=rf"{first.name} is missing or damaged.*checksum"):
        wsimil.predict(model, study.path / "store", out=tmp_path / "results")


def test_training_replaces_a_changed_member_and_those_of_an_earlier_algorithm(
    study, cohort, client, tmp_path, monkeypatch
):
    def train():
        options = {"labels": cohort / "labels.csv", "out": tmp_path, "client": client}
        wsimil.train(study.path / "store", **options, **QUICK | {"epochs": 1, "model": "attnet"})
        return {file: file.read_bytes() for file in tmp_path.glob("members/*/*")}

    members = train()
    file, content = next(iter(members.items()))
    file.write_bytes(content[:-1] + bytes([content[-1] ^ 1]))
    assert train() == members
    monkeypatch.setattr("wsimil.outputs.keys.TRAINING_VERSION", 1000)
    assert train().keys().isdisjoint(members)


def test_a_full_disk_leaves_no_cut_off_jpeg(tmp_path):
    code = f"""
from pathlib import Path
from PIL import Image
from wsimil.files.writing import write_jpeg
write_jpeg(Path({str(tmp_path / "a.jpg")!r}), Image.effect_noise((200, 200), 60))
"""
    ran = subprocess.run(
        [sys.executable, "-B", "-c", code],
        capture_output=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000)),
    )
    assert b"File too large" in ran.stderr
    assert not list(tmp_path.iterdir())
