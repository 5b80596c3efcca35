"""What is exported of outlines: each as one feature of its own class, and none in dispute."""

import json

import numpy as np
import pytest
import shapely

import wsimil
from tests.reviewing import SQUARE, at, into_three_classes, judged, returned
from wsimil import InputError
from wsimil.review.shapes import enclosed
from wsimil.viewer.app import make_app
from wsimil.viewer.review import Change, Review


def exported(results, path):
    file = results / "review/outlines" / f"{path}.geojson"
    return json.loads(file.read_text())["features"] if file.exists() else []


def names(features):
    return [each["properties"]["classification"]["names"] for each in features]


def drawn(label, points):
    return {"marks": {"a": at(1, {"label": label, "points": points})}}


def test_a_loop_that_crosses_its_own_start_is_one_area_and_a_figure_of_eight_keeps_both_halves():
    loop = [(-8, 0), (200, 0), (200, 200), (0, 200), (0, -8)]
    assert enclosed(loop).equals(shapely.box(0, 0, 200, 200))
    assert enclosed([(0, 0), (200, 200), (200, 0), (0, 200)]).area == 20_000
    assert enclosed([(5, 5)] * 3).is_empty


def test_marks_keep_their_classes_as_qupath_can_read_them_and_none_is_no_lesion(offset):
    review = Review(into_three_classes(offset, "none"), {}, reader="Ann")
    assert review.question.drawable == ["small", "a:large", "artefact"]
    review.mark(0, next(iter(review.regions(0))), "right")
    eight = (np.array([(0, 0), (200, 200), (200, 0), (0, 200)]) + 3000).tolist()
    for key, label, points in (("a", "a:large", eight), ("b", "small", [[3100, 3100]])):
        review.change(0, Change(marks={key: {"label": label, "points": points}}))
    expected = [["a", "large", "drawn"], ["small", "point"]]
    assert wsimil.verdicts(offset).metrics["readers"][0]["regions"] == {"right": 1}
    assert names(exported(offset, "all/lesions/tumor_7")) == expected
    web = make_app(review, "t").test_client()
    download = json.loads(web.get("/slides/0/verdicts.geojson?token=t").data)
    assert names(download["features"][1:]) == expected


@pytest.mark.parametrize("other", ["right", "wrong", "drawn lesion"])
def test_an_area_in_dispute_is_listed_and_neither_excluded_nor_truth(other, released, tmp_path):
    ann = {
        "s03": judged(released, "s03", 1, "artefact"),
        "s05": judged(released, "s05", 1, "right"),
    }
    bo = ann | {"s03": judged(released, "s03", 1, other)}
    if other == "drawn lesion":
        bo["s03"] = drawn("tumor", (np.array(SQUARE) * 1.2 + 130).tolist())
    ann["s07"], bo["s07"] = (judged(released, "s07", 1, each) for each in ("right", "wrong"))
    files = [returned(tmp_path / f"{n}.json", released, n, r) for n, r in (("A", ann), ("B", bo))]
    found = wsimil.verdicts(released, *files)

    assert [each["slide_id"] for each in found.metrics["disputed_areas"]] == ["s03", "s07"]
    assert "Disputed areas" in found.report.read_text()
    common = sorted(file.stem for file in released.glob("review/outlines/all/*/*.geojson"))
    assert common == ["s01", "s05"]
    (agreed,) = exported(released, "all/lesions/s05")
    assert agreed["properties"]["metadata"] == {"reader": "A; B"}
    assert list(released.glob("review/outlines/a-*/artefacts/s03.geojson"))
    assert [r["slide_id"] for r in wsimil.exclude(released.parent / "store", released).rows] == [
        "s01"
    ]


def test_a_users_files_among_the_outlines_are_neither_removed_nor_replaced(released, tmp_path):
    file = returned(tmp_path / "a.json", released, "Ann", {"s00": drawn("tumor", SQUARE)})
    wsimil.verdicts(released, file)
    folder = released / "review/outlines"
    mine = [folder / f"{n}.geojson" for n in ("all/lesions/s02", "all/lesions/s04", "mine/v2/s00")]
    for path in mine:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("mine")
    readings = {"s00": {"marks": {"a": at(2, None)}}, "s02": drawn("tumor", SQUARE)}
    found = wsimil.verdicts(released, returned(file, released, "Ann", readings))
    assert [path.read_text() for path in mine] == ["mine"] * 3
    assert not exported(released, "all/lesions/s00")
    assert "wsimil did not write" in found.failed["s02"]


def test_exclusion_waits_for_a_damaged_file_that_may_hold_a_dispute(released):
    next(released.glob("s01/reading-*")).write_text("{")
    with pytest.raises(InputError, match="is damaged"):
        wsimil.exclude(released.parent / "store", released)
