"""A whole review in a browser, in the served viewer and in a pack."""

import base64
import io
import json
import re
import zlib

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect

import wsimil
from tests.browsing import cut_off_anywhere
from tests.making import read_rows
from wsimil import InputError
from wsimil.outputs.results import ResultsManifest, SlideResult
from wsimil.review.stored import read_reading
from wsimil.settings import Annotating
from wsimil.slides.annotations import drawn_area

MARKUP = "=<img src=x onerror=alert(1)></script>"
SQUARE = (3560, 3536, 3816, 3792)


@pytest.fixture(params=["view", "pack"])
def start(request, page, link, tmp_path):
    """A function that opens a review. It returns one that brings the answers into the results."""

    def start(results, reader="Ann", **options):
        if request.param == "view":
            page.goto(link(results, reader=reader, **options))
        else:
            page.context.set_offline(True)
            packed = wsimil.pack(results, out=tmp_path / "p.html", mb_per_slide=0.15, **options)
            page.goto(packed.path.as_uri())
            page.fill("#name", reader)
            page.keyboard.press("Enter")
        wait_for_slide(page)

        def finish():
            if request.param == "view":
                expect(page.locator("#saved")).to_have_text("Saved")
                return wsimil.verdicts(results)
            with page.expect_download() as download:
                page.get_by_role("button", name="Save answers").click()
            return wsimil.verdicts(results, download.value.path())

        return finish

    return start


def wait_for_slide(page, name=None):
    if name:
        expect(page.locator("#title")).to_have_text(name)
    expect(page.locator("#flag")).to_be_enabled()


def press(page, keys):
    for key in keys:
        page.keyboard.press(key)


def on_screen(page, is_colour):
    """Return the box of the pixels that have some colour, from a screenshot of the slide."""
    expect(page.locator("#map .leaflet-tile:not(.leaflet-tile-loaded)")).to_have_count(0)
    box = page.locator("#map").bounding_box()
    shot = page.screenshot(clip=box | {"height": box["height"] - 160})  # above the overview
    rows, columns = np.nonzero(is_colour(*np.asarray(Image.open(io.BytesIO(shot)), int).T[:3]).T)
    return np.add(
        [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1], [box["x"], box["y"]] * 2
    )


def test_an_outline_around_what_is_seen_arrives_on_its_pixels_despite_bounds(start, page, offset):
    finish = start(offset)
    page.locator("#opacity").fill("1")
    press(page, "n")
    hot = on_screen(page, lambda r, g, b: (r > 230) & (g > 200) & (b < 60))
    page.locator("#opacity").blur()
    press(page, "h")
    x0, y0, x1, y1 = seen = on_screen(page, lambda r, g, b: (r < 70) & (g < 70) & (b > 160))
    assert abs(seen - hot).max() <= 2
    press(page, "d")
    for corner in ((x0, y0), (x1, y0), (x1, y1), (x0, y1)):
        page.mouse.click(*map(float, corner))
    press(page, ["Enter"])
    page.select_option("#mark-label", "artefact")
    press(page, ["t", "Space", "r"])
    finish()

    plane, folder = SlideResult.require(offset / "tumor_7").plane, offset / "review/outlines/all"
    for kind, source in (("lesions", "drawn"), ("lesions", "region"), ("artefacts", "point")):
        area = drawn_area(
            folder / kind / "tumor_7.geojson", plane, Annotating(region_classes=[source])
        )
        # The region's own line hides the square's outermost pixels.
        assert area.bounds == pytest.approx(SQUARE, abs=4)
    (feature,) = json.loads((offset / "tumor_7/verdicts.geojson").read_text())["features"]
    assert np.min(feature["geometry"]["coordinates"][0], 0).tolist() == [2560, 1536]


def test_a_review_by_keyboard_can_be_undone_resumed_and_finished(start, page, sample):
    finish = start(sample, reader=MARKUP)
    press(page, "2gh")
    expect(page.get_by_text("The map is hidden")).to_be_visible()
    page.fill("#slide-note", MARKUP)
    press(page, ["Escape", "j"])
    wait_for_slide(page, "s01")
    expect(page.get_by_text("The map is hidden")).to_be_hidden()
    press(page, "34j")
    wait_for_slide(page, "s02")
    press(page, "u")
    wait_for_slide(page, "s01")
    expect(page.locator("#answers [aria-pressed=true]")).to_have_text("unsure")

    page.evaluate("history.replaceState(null, '', location.href.split('#')[0])")
    page.reload()
    wait_for_slide(page, "s02")
    expect(page.locator("#progress")).to_have_text("2 of 6 reviewed")
    for show, count in (("Flagged", 1), ("Unreviewed", 4)):
        page.select_option("#show", show)
        expect(page.locator("#worklist li")).to_have_count(count)
    for name in ("s02", "s03", "s04", "s05"):
        wait_for_slide(page, name)
        press(page, "1l")
    expect(page.locator("#progress")).to_have_text("All 6 reviewed")
    assert not cut_off_anywhere(page)
    page.emulate_media(media="screen")

    report = finish().report
    rows = read_rows(sample / "readings.csv")
    assert [row["answer"] for row in rows] == ["tumor", "unsure", *["normal"] * 4]
    assert (rows[0]["reader"], rows[0]["note"], rows[0]["flagged"]) == (f"'{MARKUP}",) * 2 + ("1",)
    page.goto(report.as_uri())
    expect(page.locator(".note").first).to_have_text(MARKUP)
    assert not cut_off_anywhere(page)


def test_a_blind_page_holds_nothing_of_the_result_until_the_answer(start, page, offset):
    finish = start(offset, blind=True)
    press(page, "nmvs")
    shown = page.evaluate("""() => {
      const copy = document.body.cloneNode(true);
      for (const part of copy.querySelectorAll("script, #answers, #mark-label")) part.remove();
      return copy.innerHTML;
    }""")
    assert not re.search(r"tumor|Predicted|Label:|/maps/|Region 1|Score for", shown)
    assert page.locator("#map .leaflet-layer").count() == 1
    assert page.evaluate("(now.slide.pictures ?? []).every((each) => each.kind !== 'result')")
    press(page, "1")
    expect(page.locator("#call")).to_have_text("Predicted: tumor, p(tumor) = 0.90. Label: tumor.")
    expect(page.locator("#map .leaflet-layer")).to_have_count(2)
    press(page, "2")
    (row,) = finish().rows
    assert (row["slide_id"], row["first_answer"], row["answer"]) == ("tumor_7", "normal", "tumor")


def test_a_finger_draws_and_reads_a_value_on_a_tablet(browser, link, offset):
    page = browser.new_page(viewport={"width": 820, "height": 1100}, has_touch=True)
    page.goto(link(offset, reader="Ann"))
    assert page.locator("#map").bounding_box()["width"] == 820
    page.get_by_text("Region 1").tap()
    page.locator("#map").tap()
    expect(page.locator("#values")).to_contain_text("Score for tumor1")
    page.locator("#outline").tap()
    session = page.context.new_cdp_session(page)
    path = [[{"x": x, "y": y}] for x, y in ((300, 300), (400, 300), (400, 400), (300, 400))]
    for kind, points in zip(("Start", *["Move"] * 3, "End"), [*path, []], strict=True):
        session.send("Input.dispatchTouchEvent", {"type": f"touch{kind}", "touchPoints": points})
    expect(page.locator("#saved")).to_have_text("Saved")
    page.close()
    (drawn,) = read_reading(offset / "tumor_7", "ann").drawn.values()
    assert drawn.area(0).area == pytest.approx(100**2, rel=0.03)


def test_a_save_that_fails_says_so_and_is_sent_again(page, link, sample):
    page.goto(link(sample) + "#0")
    wait_for_slide(page)
    page.route("**/reading?*", lambda route: route.abort())
    press(page, "2g")
    expect(page.locator("#saved")).to_have_text("Not saved")
    page.unroute("**/reading?*")
    page.get_by_role("button", name="Try again").click()
    expect(page.locator("#saved")).to_have_text("Saved")
    reading = read_reading(sample / "s00", "")
    assert (reading.final, reading.flagged.value) == ("tumor", True)


def test_a_pack_keeps_to_its_size_and_holds_no_name_or_path(offset, tmp_path):
    text = wsimil.pack(
        offset, out=tmp_path / "p.html", codes=True, mb_per_slide=0.1
    ).path.read_text()
    (slide,) = re.findall(r'id="slide-\w+">(.*?)</script>', text, re.S)
    assert 70_000 < len(slide) < 100_000
    zipped = [re.search(r'"rows": "(.*?)"', text)[1], *slide.split()[:2]]
    unzipped = [zlib.decompress(base64.b64decode(each)).decode() for each in zipped]
    assert not re.search("tumor_7|private-folder|offset0", "".join([text, *unzipped]))
    fields = [each for each in json.loads(unzipped[1])["pictures"] if each["kind"] == "result"]
    assert {each["downsample"] for each in fields} == {1}
    assert read_rows(offset / "review/codes.csv") == [{"code": "Slide 1", "slide_id": "tumor_7"}]


def test_slides_are_chosen_for_a_pack_and_one_that_is_lost_is_reported(sample, tmp_path):
    def packed(**options):
        outcome = wsimil.pack(sample, out=tmp_path / "p.html", **options)
        return [row["slide_id"] for row in outcome.rows], list(outcome.failed)

    (table := tmp_path / "mine.csv").write_text("For Ann\n\nSlide ID;why\nS03.tif;x\n", "utf-8-sig")
    (sample.parent / "slides/s01.tif").unlink()
    assert packed(only=["s01", table]) == (["s03"], ["s01"])
    wrong = {r.slide_id for r in ResultsManifest.read(sample).slides if r.label != r.prediction}
    assert {slide for part in packed(pick="wrong") for slide in part} == wrong
    for options, message in (
        ({"only": "s33"}, "match no predicted slide"),
        ({"pick": "least"}, "--pick must be"),
        ({"mb_per_slide": 500}, "over the limit"),
    ):
        with pytest.raises(InputError, match=message):
            packed(**options)
