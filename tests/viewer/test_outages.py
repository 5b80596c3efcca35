"""The served viewer when its server is slow, hangs, refuses a change, or is started again."""

import stat
import urllib.error
import urllib.request

import platformdirs
import pytest
from playwright.sync_api import expect

import wsimil
from tests.browsing import press, wait_for_slide
from tests.reviewing import rewrite, rewrite_result
from wsimil.outputs.results import ResultsManifest
from wsimil.review.stored import read_reading
from wsimil.viewer.app import make_app
from wsimil.viewer.review import Change, Review


def test_changes_outlive_a_restart_on_other_results_and_the_old_link_does_not(page, served, sample):
    server = served(sample, reader="Ann")
    page.goto((old_link := server.link) + "#5")
    wait_for_slide(page)
    server.stop()
    press(page, ["2", "n", "r", "c", "x", "Escape", "t", "Space", "m"])
    expect(page.locator("#unsaved")).to_contain_text("4 changes to s05 are not saved")
    expect(page.locator("#gaps")).to_be_visible()
    rewrite(sample, slides=ResultsManifest.read(sample).slides[::-1])
    server.start()
    expect(page.locator("#saved")).to_have_text("Saved")
    expect(page.locator("#notices > :visible")).to_have_count(0)
    reading = read_reading(sample / "s05", "Ann")
    assert (reading.final, reading.note.value, len(reading.drawn)) == ("tumor", "x", 1)
    assert [each.verdict for each in reading.regions.values()] == ["right"]
    expect(page.locator("#geojson")).to_be_visible()

    with pytest.raises(urllib.error.HTTPError, match="403"):
        urllib.request.urlopen(old_link)
    secrets = platformdirs.user_cache_path("wsimil").glob("viewers/*")
    assert {stat.S_IMODE(file.stat().st_mode) for file in secrets} == {0o600}


def test_a_hung_server_is_reported_and_keys_go_to_the_slide_that_is_opening(page, served, sample):
    server = served(sample, reader="Ann")
    page.clock.install()
    page.goto(server.link + "#0")
    wait_for_slide(page)
    server.answering.clear()
    press(page, "2l1r")
    expect(page.locator("#said")).to_contain_text("still opening")
    press(page, "c")
    page.keyboard.type("fold at 1 o clock")
    page.clock.run_for(6000)
    expect(page.locator("#unsaved")).to_contain_text("3 changes to s00, s01 are not saved")
    expect(page.locator("#problem")).to_contain_text("slow to open")
    server.answering.set()
    expect(page.locator("#saved")).to_have_text("Saved")
    first, second = (read_reading(sample / slide, "Ann") for slide in ("s00", "s01"))
    assert (first.final, first.note) == ("tumor", None)
    assert (second.final, second.note.value) == ("normal", "fold at 1 o clock")


def test_a_change_that_is_refused_holds_up_no_other_and_can_be_downloaded(page, link, sample):
    page.goto(link(sample, reader="Ann") + "#0")
    wait_for_slide(page)
    before = (sample / "s00/slide.json").read_text()
    rewrite_result(sample / "s00", fingerprint="another scan")
    press(page, "2j1")
    expect(page.locator("#unsaved")).to_contain_text("A change to s00 is not saved")
    assert read_reading(sample / "s01", "Ann").final == "normal"
    assert read_reading(sample / "s00", "Ann").final is None
    with page.expect_download() as download:
        page.get_by_role("button", name="Download the changes").click()
    expect(page.locator("#saved")).to_have_text("Saved")
    (sample / "s00/slide.json").write_text(before)
    assert wsimil.verdicts(sample, download.value.path()).rows[0]["answer"] == "tumor"


def test_no_error_gives_a_coded_slides_name_to_a_blind_reader(offset, warned):
    Review(offset, {}, reader="Ann").change(0, Change(note="x"))
    next(offset.glob("*/reading-*")).write_text("{")
    rewrite_result(offset / "tumor_7", fingerprint="another scan")
    web = make_app(Review(offset, {}, reader="Ann", blind=True), "t").test_client()
    replies = [web.get(f"/slides{path}?token=t") for path in ("", "/0", "/0/tissue/0/0/0")]
    replies.append(web.patch("/slides/0/reading?token=t", json={"answer": "normal"}))
    assert [reply.status_code for reply in replies] == [200, 409, 409, 409]
    assert not [r.text for r in replies if "tumor_7" in r.text or "private-folder" in r.text]
    assert "private-folder" in warned[0]
