"""Readers' answers are kept apart, merged in any order, and compared."""

import json
import random
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from sklearn.metrics import cohen_kappa_score

import wsimil
from tests.making import read_rows
from wsimil import InputError
from wsimil.outputs.results import ResultsManifest, SlideResult
from wsimil.review.agreement import agreement
from wsimil.review.stored import read_reading, read_verdicts, slide_key
from wsimil.viewer.app import make_app
from wsimil.viewer.review import Change, Review

SQUARE = [[0, 0], [200, 0], [200, 200], [0, 200]]


def at(minute, value):
    return {"time": f"2027-01-05T10:{minute:02}:00.000Z", "value": value}


def returned(path, results, reader, readings, **more):
    keys = {slide_key(SlideResult.require(results / s)): each for s, each in readings.items()}
    own = {"format": 1, "model_key": ResultsManifest.read(results).model_key, "reader": reader}
    path.write_text(json.dumps(own | {"readings": keys} | more))
    return path


def test_readers_who_save_at_once_keep_their_own_verdicts_and_the_released_one(sample):
    def read(reader):
        review = Review(sample, {}, reader=reader)
        for index in range(6):
            review.change(index, Change(note=reader))
        review.mark(4, next(iter(review.regions(4))), "right", reader)

    with ThreadPoolExecutor() as threads:
        list(threads.map(read, ["Ann", "../Bo"]))
    assert [(r["reader"], r["verdict"], r["note"]) for r in read_rows(sample / "verdicts.csv")] == [
        ("", "artefact", "a note"),
        ("../Bo", "right", "../Bo"),
        ("Ann", "right", "Ann"),
    ]
    rows = read_rows(sample / "readings.csv")
    assert [(row["reader"], row["note"]) for row in rows] == [("../Bo",) * 2, ("Ann",) * 2] * 6
    assert [each.verdict for each in read_verdicts(sample / "s04").values()] == ["artefact"]


def test_a_blind_server_sends_nothing_of_a_result_until_the_answer(sample):
    web = make_app(Review(sample, {}, reader="Ann", blind=True), "t").test_client()
    rows = web.get("/slides?token=t").json
    assert [row["index"] for row in rows] != list(range(6))
    assert "tumor" not in json.dumps([rows, web.get("/slides/4?token=t").json])
    own = ["/slides/4/maps/score/0/0/0", "/slides/4/values/5/5"]
    others = [
        "/slides/5/values/5/5",
        "/verdicts.csv",
        "/readings.csv",
        "/slides/4/verdicts.geojson",
    ]
    for change, status in (({"note": "x", "answer": None}, 403), ({"answer": "unsure"}, 200)):
        assert web.patch("/slides/4/reading?token=t", json=change).status_code == 200
        assert {web.get(f"{path}?token=t").status_code for path in own} == {status}
        assert {web.get(f"{path}?token=t").status_code for path in others} == {403}
    for change in (
        {"answer": "x"},
        {"first": "tumor"},
        {"marks": {"a": {"label": "tumor", "points": []}}},
    ):
        assert web.patch("/slides/4/reading?token=t", json=change).status_code in (400, 404)


def test_files_give_one_result_in_any_order_and_however_often(sample, tmp_path):
    mark = {"label": "tumor", "points": SQUARE}
    first = {"first": at(1, "normal"), "answer": at(1, "normal"), "marks": {"a": at(2, mark)}}
    second = first | {"answer": at(3, "tumor"), "marks": {"a": at(4, None), "b": at(5, mark)}}
    elsewhere = {"first": at(7, "unsure"), "note": at(8, "another laptop")}
    files = [
        returned(tmp_path / f"{n}.json", sample, name, {"s00": each})
        for n, (name, each) in enumerate((("Ann", first), ("Ann", second), (" ann", elsewhere)))
    ]
    for seed in range(2):
        results = shutil.copytree(sample, tmp_path / str(seed))
        wsimil.verdicts(results, *random.Random(seed).sample(files * 2, 6))
        reading = read_reading(results / "s00", "Ann")
        assert (reading.first.value, reading.final) == ("normal", "tumor")
        assert (list(reading.drawn), reading.note.value) == (["b"], "another laptop")


def test_a_file_from_other_results_or_a_damaged_one_is_refused_with_the_rest(sample, tmp_path):
    readings = {"s00": {"answer": at(1, "tumor")}}
    good, bad = returned(tmp_path / "good.json", sample, "Ann", readings), tmp_path / "bad.json"
    stored = json.loads(good.read_text())
    for text, message in (
        (json.dumps(stored | {"model_key": "other"}), "its model differs"),
        (json.dumps(stored | {"readings": {"other": {}}}), "its slides differ"),
        (json.dumps(stored | {"format": 2}), "Upgrade wsimil"),
        (good.read_text().replace("2027", "soon"), "is damaged"),
        (good.read_text()[:-9], "cut short"),
        ("<!doctype html>", "holds no answers"),
    ):
        bad.write_text(text)
        with pytest.raises(InputError, match=message):
            wsimil.verdicts(sample, good, bad)
    assert not list(sample.glob("*/reading-*"))


def test_disputed_labels_and_drawn_artefacts_come_out(sample, tmp_path):
    labels = {row.slide_id: row.label for row in ResultsManifest.read(sample).slides}
    other = {"normal": "tumor", "tumor": "normal"}
    ann = {slide: {"answer": at(1, label)} for slide, label in labels.items()}
    ann |= {slide: {"answer": at(1, other[labels[slide]])} for slide in ("s00", "s01")}
    bo = {"s00": {"answer": at(1, labels["s00"])}, "s01": {"answer": at(1, "unsure")}}
    bo["s02"] = {"marks": {"a": at(1, {"label": "artefact", "points": [[200, 200]]})}}
    (folder := tmp_path / "returned").mkdir()
    for name, readings in (("Ann", ann), ("Bo", bo)):
        returned(folder / f"{name}.json", sample, name, readings)
    found = wsimil.verdicts(sample, folder).metrics
    assert [(d["slide_id"], d["unanimous"]) for d in found["disputed"]] == [
        ("s01", True),
        ("s00", False),
    ]
    compared = {
        (c["reader"], c["against"]): (c["n"], c["share"]["value"]) for c in found["comparisons"]
    }
    assert (compared["Ann", "label"], compared["Ann", "reader"]) == ((6, 4 / 6), (1, 0))
    (own,) = (sample / "review/outlines").glob("bo-*/artefacts")
    assert wsimil.exclude(sample.parent / "store", own).rows == [{"slide_id": "s02", "excluded": 1}]


@pytest.mark.parametrize("seed", range(3))
def test_kappa_is_cohens_and_its_interval_follows_patients(seed):
    rng = np.random.default_rng(seed)
    one = rng.choice(list("abc"), 120)
    other = np.where(rng.random(120) < 0.6, one, rng.choice(list("abc"), 120))
    found = agreement(dict(enumerate(one)), dict(enumerate(other)), {n: str(n) for n in range(120)})
    assert found.kappa.value == pytest.approx(cohen_kappa_score(one, other))
    error = np.sqrt(found.share.value * (1 - found.share.value) / 120) / (2 / 3)
    assert found.kappa.high - found.kappa.low == pytest.approx(3.92 * error, rel=0.15)
    twice = [dict(enumerate(np.r_[side, side])) for side in (one, other)]
    doubled = agreement(*twice, {n: str(n % 120) for n in range(240)})
    assert doubled.kappa.low == pytest.approx(found.kappa.low)


def test_full_agreement_on_few_slides_is_not_called_certain():
    answers = dict(zip("abcdef", "xyxyxy", strict=True))
    found = agreement(answers, answers, {slide: slide for slide in answers})
    assert (found.share.low, found.kappa.low) == pytest.approx((0.5407, 0.0815), abs=1e-4)


def test_a_value_is_judged_as_plausible_and_disputes_no_label(sample):
    manifest = ResultsManifest.read(sample)
    value = {"prediction": "3.5", "probabilities": [3.5], "label": "4"}
    rows = [row.model_copy(update=value) for row in manifest.slides]
    manifest.model_copy(update={"task": "regression", "classes": ["value"], "slides": rows}).write(
        sample
    )
    review = Review(sample, {}, reader="Ann")
    review.change(0, Change(answer="plausible"))
    assert [review.row(0)[k] for k in ("headline", "label", "wrong")] == ["3.5", "4", False]
    found = wsimil.verdicts(sample).metrics
    assert (found["readers"][1]["answers"], found["disputed"]) == ({"plausible": 1}, [])
    with pytest.raises(InputError, match="Leave out --blind"):
        Review(sample, {}, blind=True)
