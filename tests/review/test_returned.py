"""A returned file is taken in as far as its scans are known, and a bad one holds up no other."""

import json
import shutil
import tracemalloc
from pathlib import Path

import numpy as np
import pytest

import wsimil
from tests.making import read_rows, write_table
from tests.reviewing import FORMATS, SQUARE, at, judged, returned, rewrite, rewrite_result
from wsimil import InputError
from wsimil.outputs.results import ResultsManifest, SlideResult
from wsimil.review.following import follow_scans
from wsimil.review.returned import folder_key
from wsimil.review.stored import read_reading
from wsimil.store.store import Store
from wsimil.viewer.review import Change, Review

RELEASED = Path(__file__).parent / "released"
"""A blind pack's answers to the sample of format 2, and what that release stored of them."""
OF_DR_BO = [
    ("s01", "tumor", "tumor", "0", "", "1"),
    ("s02", "normal", "normal", "1", "", "0"),
    ("s03", "normal", "tumor", "0", "small focus", "1"),
]
ANSWERED = {"answer": at(1, "tumor"), "note": at(2, "a note")}
DRAWN = {"marks": {"a": at(3, {"label": "tumor", "points": SQUARE})}}


def said(results, reader):
    columns = ("slide_id", "first_answer", "answer", "flagged", "note", "marks")
    rows = (row for row in read_rows(results / "readings.csv") if row["reader"] == reader)
    return [tuple(row[name] for name in columns) for row in rows]


def test_a_review_that_the_last_release_stored_opens_whole(released):
    shutil.copytree(RELEASED / "results", released, dirs_exist_ok=True)
    assert not wsimil.verdicts(released).failed
    for table in ("readings.csv", "verdicts.csv"):
        before, after = read_rows(RELEASED / "results" / table), read_rows(released / table)
        assert [{name: row[name] for name in before[0]} for row in after] == before
    for file in RELEASED.glob("results/**/*.geojson"):
        again = released / file.relative_to(RELEASED / "results")
        assert json.loads(again.read_text())["features"] == json.loads(file.read_text())["features"]
    reading = Review(released, {}, reader="dr. bo", blind=True).describe(3)["reading"]
    assert (reading["note"]["value"], len(reading["marks"]), len(reading["regions"])) == (
        "small focus",
        1,
        1,
    )


@pytest.mark.parametrize("since", ["nothing", "exclusion", "another model", "other features"])
def test_packs_of_this_release_and_the_last_are_taken_in_whatever_was_predicted_since(
    since, released, client, tmp_path
):
    study, results = released.parent, released
    readings = {"s03": ANSWERED | DRAWN | judged(released, "s03", 4, "right")}
    new = returned(tmp_path / "returned/new.json", released, "Ann", readings)
    shutil.copy(RELEASED / "answers.json", new.parent)
    if since in ("exclusion", "another model"):
        artefacts = study / "artefacts"
        shutil.copytree(RELEASED / "results/review/outlines/all/lesions", artefacts)
        wsimil.exclude(study / "store", artefacts)
        model = study / "models" / ("gattnet" if since == "exclusion" else "minet")
        results = study / "again"
        wsimil.predict(model, study / "store", out=results, heatmaps=False, client=client)
        assert SlideResult.require(results / "s03").key != SlideResult.require(released / "s03").key
    elif since == "other features":
        follow_scans(released)
        shutil.rmtree(study / "store")
        for folder in released.glob("s0?"):
            rewrite_result(folder, key="of other features")

    assert not wsimil.verdicts(results, new.parent).failed
    assert said(results, "Dr. Bo") == OF_DR_BO
    assert said(results, "Ann") == [("s03", "", "tumor", "0", "a note", "1")]
    verdicts = [r for r in read_rows(results / "verdicts.csv") if r["slide_id"] == "s03"]
    assert [(r["verdict"], r["note"]) for r in verdicts] == [
        ("right", ""),
        ("right", "at the edge"),
    ]


def test_verdicts_on_an_earlier_models_regions_are_not_the_new_ones(released, tmp_path):
    readings = {slide: judged(released, slide, 1, "right") for slide in ("s03", "s05")}
    file = returned(tmp_path / "a.json", released, "Ann", readings)
    # The new model finds nothing on s03, and nobody has drawn its maps yet.
    rewrite_result(released / "s03", prediction="normal")
    (released / "s03/drawing.json").unlink()
    ann = wsimil.verdicts(released, file).metrics["readers"][1]
    assert (ann["regions"], ann["earlier_regions"]) == ({"right": 1}, 1)
    rows = (row for row in read_rows(released / "verdicts.csv") if row["reader"])
    assert [(row["slide_id"], row["earlier"]) for row in rows] == [("s03", "1"), ("s05", "0")]


def test_answers_stay_with_their_scan_when_another_takes_its_name(released, tmp_path, warned):
    store, scan = released.parent / "store", SlideResult.require(released / "s01").fingerprint
    late = returned(tmp_path / "late.json", released, "Bo", {"s01": ANSWERED, "s02": ANSWERED})
    follow_scans(released)
    rewrite_result(released / "s01", fingerprint="another scan")
    assert read_reading(released / "s01", "Reader A").final is None
    with pytest.raises(InputError, match="No region"):
        wsimil.exclude(store, released)
    assert "another scan than the one that was read (1): s01" in warned[0]
    Review(released, {}, reader="Reader A").change(1, Change(answer="normal"))
    found = wsimil.verdicts(released, late)
    assert [(row["slide_id"], row["answer"]) for row in found.rows] == [
        ("s01", "normal"),
        ("s02", "tumor"),
    ]
    assert "1 of its slides are scans that these results do not have" in found.failed["late.json"]
    assert not read_rows(released / "verdicts.csv")

    rewrite_result(released / "s01", fingerprint=scan)
    assert not wsimil.verdicts(released, late).failed
    assert [said(released, who)[0][2] for who in ("Reader A", "Bo")] == ["tumor", "tumor"]
    assert [row["slide_id"] for row in wsimil.exclude(store, released).rows] == ["s01"]


def test_no_artefact_of_one_scan_cuts_tiles_from_the_next(released):
    store, exported = Store(released.parent / "store"), released / "review/outlines/all/artefacts"
    wsimil.verdicts(released)
    store.update_slide("s01", store.slide("s01").model_copy(update={"fingerprint": "another"}))
    for regions in (released, exported):
        assert "another" in wsimil.exclude(store.root, regions).failed["s01"]
    assert not store.slide("s01").excluded
    rewrite_result(released / "s01", fingerprint="another")
    follow_scans(released)
    assert not list(exported.glob("*.geojson"))


def test_answers_follow_a_scan_to_its_new_name(released):
    follow_scans(released)
    rewrite_result(shutil.copytree(released / "s02", released / "new"), slide_id="new")
    rewrite_result(released / "new", fingerprint=SlideResult.require(released / "s01").fingerprint)
    (released / "s01/slide.json").unlink()
    rewrite(released, rows={"s01": {"slide_id": "new"}})
    assert [(r["slide_id"], r["answer"]) for r in wsimil.verdicts(released).rows] == [
        ("new", "tumor")
    ]


def test_a_users_copy_of_a_slides_folder_is_left_alone(released):
    follow_scans(released)
    copy = shutil.copytree(released / "s01", released / "s01 backup")
    before = {file: file.read_bytes() for file in copy.iterdir()}
    assert [row["slide_id"] for row in wsimil.verdicts(released).rows] == ["s01"]
    assert {file: file.read_bytes() for file in copy.iterdir()} == before


def test_answers_follow_two_scans_whose_names_were_swapped(released, tmp_path):
    late = returned(tmp_path / "late.json", released, "Bo", {"s01": ANSWERED})
    Review(released, {}, reader="Reader A").change(2, Change(answer="normal"))
    follow_scans(released)
    scans = [SlideResult.require(released / slide).fingerprint for slide in ("s01", "s02")]
    for slide, scan in zip(("s02", "s01"), scans, strict=True):
        rewrite_result(released / slide, fingerprint=scan)
    rows = wsimil.verdicts(released, late).rows
    assert [(row["slide_id"], row["reader"], row["answer"]) for row in rows] == [
        ("s01", "Reader A", "normal"),
        ("s02", "Bo", "tumor"),
        ("s02", "Reader A", "tumor"),
    ]


def test_each_bad_file_is_named_and_the_good_one_is_taken_in(sample, tmp_path):
    good = returned(tmp_path / "returned/good.json", sample, "Ann", {"s00": ANSWERED})
    bad = returned(tmp_path / "bad.json", sample, "Bo", {"s05": judged(sample, "s05", 1, "right")})
    text, stored = bad.read_text(), json.loads(bad.read_text())
    grades = {"model_key": "other", "topic": {"task": "classes", "diagnoses": ["low", "high"]}}
    files = {
        "another question": json.dumps(stored | grades),
        "its slides differ": json.dumps(stored | {"readings": {"other": {}}}),
        "Upgrade wsimil": json.dumps(stored | {"format": 3}),
        "is damaged": text.replace("2027", "soon"),
        "plausible year": text.replace("2027", "9999"),
        "no geometry": text.replace('"Polygon"', '"Blob"'),
        "cut short": text[:-9],
        "holds no answers": "<!doctype html>",
    }
    for n, content in enumerate(files.values()):
        (good.parent / f"{n}.json").write_text(content)
    with pytest.raises(InputError, match=r"cut short.*Nothing was taken in"):
        wsimil.verdicts(sample, good.parent / "6.json")
    found = wsimil.verdicts(sample, good.parent)
    assert all(cause in found.failed[f"{n}.json"] for n, cause in enumerate(files))
    assert [(row["reader"], row["answer"]) for row in found.rows] == [("Ann", "tumor")]
    assert not list(sample.glob("s05/reading-*"))


def test_answers_on_one_biomarker_are_not_taken_for_another(released, client, tmp_path):
    work = shutil.copytree(FORMATS / "2/endpoints", tmp_path / "work")
    out = wsimil.predict(
        work / "biomarkers", work / "store", out=work / "out", heatmaps=False, client=client
    ).path
    rewrite(out / "marker", classes=ResultsManifest.read(out / "label").classes)
    new = returned(tmp_path / "new.json", out / "label", "Ann", {"s00": ANSWERED})
    old = tmp_path / "old.json"
    model_key = ResultsManifest.read(out / "label").model_key
    old.write_text(
        json.dumps(json.loads((RELEASED / "answers.json").read_text()) | {"model_key": model_key})
    )
    for file in (new, old):
        with pytest.raises(InputError, match=r"another question.*\(marker: normal, tumor\)"):
            wsimil.verdicts(out / "marker", file)
    # The same folder, after training on a column of corrected labels.
    new.write_text(json.dumps(json.loads(new.read_text()) | {"origin": folder_key(out / "marker")}))
    assert wsimil.verdicts(out / "marker", new).rows[0]["answer"] == "tumor"


@pytest.mark.parametrize("kind", ["slides", "entries", "corners"])
def test_a_file_past_a_limit_is_refused_before_it_takes_memory(kind, sample, tmp_path):
    file = returned(tmp_path / "a.json", sample, "Ann", {})
    count = {"slides": 10_001, "entries": 400_000, "corners": 0}[kind]
    readings = ",".join(f'"{n}":{{}}' for n in range(count)) or f'"a":[{"[0,0]," * 10**6}0]'
    file.write_text(file.read_text().replace('"readings": {}', f'"readings": {{{readings}}}'))
    wsimil.verdicts(sample)
    tracemalloc.start()
    with pytest.raises(InputError, match=rf"has over [\d,]+ {kind}"):
        wsimil.verdicts(sample, file)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20e6


def test_an_outline_of_random_corners_is_never_saved_nor_stalls_if_it_was(sample, tmp_path, warned):
    points = np.random.default_rng(0).integers(0, 500, (5000, 2)).tolist()
    tangle = {"label": "tumor", "points": points}
    readings = {"s00": ANSWERED | {"marks": DRAWN["marks"] | {"b": at(1, tangle)}}}
    found = wsimil.verdicts(sample, returned(tmp_path / "a.json", sample, "Ann", readings))
    assert "crosses itself over 2,000 times (1): s00" in found.failed["a.json"]
    reading = read_reading(sample / "s00", "Ann")
    assert (reading.final, list(reading.marks)) == ("tumor", ["a"])
    with pytest.raises(ValueError, match="may cross itself"):
        Change(marks={"b": tangle})

    (file,) = sample.glob("s00/reading-*")
    file.write_text(json.dumps(json.loads(file.read_text()) | {"marks": {"b": at(1, tangle)}}))
    assert wsimil.verdicts(sample).rows[0]["marks"] == 0
    assert "encloses no usable area" in warned[-1]


def test_an_edited_table_is_kept_and_costs_no_answer(sample, warned):
    review = Review(sample, {}, reader="Ann")
    review.change(0, Change(answer="tumor"))
    edited = write_table(sample / "readings.csv", "slide_id,my remark", [("s00", "ask Bo")])
    review.change(1, Change(answer="normal"))
    with pytest.raises(InputError, match=r"readings\.csv"):
        wsimil.verdicts(sample)
    assert "The answer is saved" in warned[0]
    assert read_rows(edited) == [{"slide_id": "s00", "my remark": "ask Bo"}]
    edited.unlink()
    assert [row["answer"] for row in wsimil.verdicts(sample).rows] == ["tumor", "normal"]


def test_released_answers_do_not_pass_to_a_scan_that_replaced_theirs(released, client):
    study = released.parent
    shutil.copytree(RELEASED / "results", released, dirs_exist_ok=True)
    shutil.copy(study / "slides/s04.tif", study / "slides/s02.tif")
    store = Store(study / "store")
    store.update_slide("s02", store.slide("s02").model_copy(update={"fingerprint": "other"}))
    settings = {"heatmaps": False, "replace": True, "client": client}
    wsimil.predict(study / "models/minet", store.root, out=released, **settings)
    shutil.rmtree(store.root)
    found = wsimil.verdicts(released, RELEASED / "answers.json")
    assert said(released, "Dr. Bo") == [OF_DR_BO[0], OF_DR_BO[2]]
    assert "1 of its slides" in found.failed["answers.json"]
