"""What a pack holds, where it may be written, and how packs get on in one browser."""

import base64
import json
import re
import stat
import zlib

import pytest
from playwright.sync_api import expect

import wsimil
from tests.browsing import press, wait_for_slide
from tests.making import read_rows
from tests.reviewing import rewrite, rewrite_result
from wsimil import InputError
from wsimil.files.ownership import RECORD
from wsimil.outputs.results import ResultsManifest
from wsimil.tables import write_csv
from wsimil.viewer.review import Change, Review


def contents(pack):
    """Return a pack's text, and every part of it that is encoded or compressed."""
    text = pack.read_text()
    lines = re.findall(r'id="slide-\w+">(.*?)\n\.</script>', text, re.S)
    parts = map(
        base64.b64decode, [re.search(r'"rows": "(.*?)"', text)[1], *" ".join(lines).split()]
    )
    return [text.encode(), *(p if p.startswith(b"RIFF") else zlib.decompress(p) for p in parts)]


def test_a_blind_coded_pack_has_the_same_bytes_whatever_the_labels_and_names_nobody(
    offset, tmp_path
):
    packs = []
    for label in ("normal", "tumor"):
        private = {"label": label, "patient_id": "MRN-4711", "site": "St Mary"}
        rewrite(offset, rows={"tumor_7": private})
        packs.append(
            contents(
                wsimil.pack(
                    offset, out=tmp_path / "p.html", blind=True, codes=True, mb_per_slide=0.15
                ).path
            )
        )
    assert packs[0] == packs[1]
    assert not re.search(
        rb"tumor_7|MRN-4711|St Mary|private-folder|offset0|pytest-", b"".join(packs[0])
    )


def test_codes_are_private_and_stay_when_slides_are_added(sample, tmp_path):
    everything = ResultsManifest.read(sample).slides
    rewrite(sample, slides=everything[:3])
    before = wsimil.pack(sample, out=tmp_path / "p.html", codes=True).rows
    rewrite(sample, slides=everything, model_key="retrained")
    after = wsimil.pack(sample, out=tmp_path / "p.html", codes=True).rows
    assert all(row in after for row in before)
    assert len({row["code"] for row in read_rows(sample / "review/codes.csv")}) == 6
    assert stat.S_IMODE((sample / "review/codes.csv").stat().st_mode) == 0o600


def test_a_pack_replaces_only_a_pack(sample, tmp_path):
    mine, report = tmp_path / "mine.html", wsimil.verdicts(sample).report
    mine.write_text("<!doctype html>mine")
    edited = wsimil.pack(sample, out=tmp_path / "edited.html", count=1).path
    edited.write_text(edited.read_text() + "<p>Dear colleague</p>")
    for out in (mine, report, edited):
        before = out.read_bytes()
        with pytest.raises(InputError, match=re.escape(out.name)):
            wsimil.pack(sample, out=out, count=2)
        assert out.read_bytes() == before
    # A released pack is in no record.
    edited.write_text(
        re.sub("<title>.*?</title>", "<title>Review · wsimil</title>", edited.read_text(), count=1)
    )
    (tmp_path / RECORD).unlink()
    assert len(wsimil.pack(sample, out=edited, count=2).rows) == 2


def test_only_takes_wsimils_own_tables(sample, tmp_path, warned):
    odd = "=B7 & <b>x"
    rewrite_result((sample / "s02").rename(sample / odd), slide_id=odd)
    rewrite(sample, rows={"s02": {"slide_id": odd}, "s03": {"status": "failed"}})
    write_csv(table := tmp_path / "t.csv", ["slide_id"], [{"slide_id": odd}, {"slide_id": "s03"}])
    assert [
        row["slide_id"] for row in wsimil.pack(sample, out=tmp_path / "p.html", only=table).rows
    ] == [odd]
    assert warned == ["Left out, since they have no prediction (1): s03."]


def enter(page, pack, name="Ann"):
    page.goto(pack.as_uri())
    expect(page.locator("#name")).to_have_value("")
    page.fill("#name", name)
    page.keyboard.press("Enter")


def download(page):
    with page.expect_download() as started:
        page.click("#send")
    return started.value


def test_packs_are_told_apart_and_downloaded_means_in_a_file(page, sample, tmp_path):
    packs = [
        wsimil.pack(sample, out=tmp_path / f"{middle}.html", only=["s00", middle, "s05"]).path
        for middle in ("s01", "s02")
    ]
    enter(page, packs[0])
    wait_for_slide(page)
    press(page, "j1")
    title = page.title()
    enter(page, packs[1])
    wait_for_slide(page)
    press(page, "j2")
    other_title, other_file = page.title(), download(page)
    expect(page.locator("#saved")).to_have_text("Downloaded: send the file back")
    page.goto(packs[0].as_uri())
    expect(page.locator("#saved")).to_have_text("Kept in this browser")
    file = download(page)
    assert title != other_title
    assert title.split()[1] in file.suggested_filename.replace(other_title.split()[1], "")
    assert other_title.split()[1] in other_file.suggested_filename
    rows = wsimil.verdicts(sample, file.path(), other_file.path()).rows
    assert [(row["slide_id"], row["answer"]) for row in rows] == [
        ("s01", "normal"),
        ("s02", "tumor"),
    ]


def test_a_slide_that_was_seen_is_not_blind_and_no_name_is_offered_unasked(
    page, sample, tmp_path, warned
):
    enter(page, wsimil.pack(sample, out=tmp_path / "open.html", only="s00").path, "Dr. Ann")
    wait_for_slide(page)
    Review(sample, {}, reader="Bo").change(1, Change(seen=True))
    blind = wsimil.pack(sample, out=tmp_path / "blind.html", only=["s00", "s01"], blind=True).path
    assert "Bo has seen with a result, and so cannot read blind any more (1): s01" in warned[0]
    enter(page, blind, "dr ann")
    page.get_by_role("button", name="Go on as Dr. Ann").click()
    for slide, text in (("s00", "does not count as blind"), ("s01", "Your blind answer, tumor")):
        page.locator("#worklist button", has_text=slide).click()
        press(page, "2")
        expect(page.locator("#first")).to_contain_text(text)
    rows = wsimil.verdicts(sample, download(page).path()).rows
    assert [(row["reader"], row["first_answer"]) for row in rows] == [
        ("Dr. Ann", None),
        ("Dr. Ann", "tumor"),
    ]
    page.set_viewport_size({"width": 390, "height": 800})
    expect(page.locator("#reader")).to_be_in_viewport()
    page.click("#other-reader")
    expect(page.locator("#name")).to_be_visible()
    expect(page.locator("#name")).to_have_value("")


def test_a_browser_that_keeps_nothing_says_so_and_still_downloads(page, sample, tmp_path):
    page.add_init_script("Storage.prototype.setItem = () => { throw new Error('full'); }")
    enter(page, wsimil.pack(sample, out=tmp_path / "p.html", count=1).path)
    wait_for_slide(page)
    press(page, "12")
    expect(page.locator("#unsaved")).to_contain_text("This browser keeps nothing")
    assert wsimil.verdicts(sample, download(page).path()).rows[0]["answer"] == "tumor"
    expect(page.locator("#unsaved")).to_be_hidden()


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
        ({"only": "s33"}, "match no slide"),
        ({"pick": "least"}, "--pick must be"),
        ({"mb_per_slide": 500}, "over the limit"),
    ):
        with pytest.raises(InputError, match=message):
            packed(**options)
