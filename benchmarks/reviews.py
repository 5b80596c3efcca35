"""Measure a review in Chromium: a pack's round trip, 2,000 slides, and servers that are killed.

    python -m benchmarks.reviews RESULTS [pack] [first_slide] [many] [kills] --out WORK

RESULTS needs 30 drawn slides. It is copied, and not changed.
"""

import argparse
import json
import random
import re
import shutil
import subprocess
import sys
import threading
import time
import urllib.request
from contextlib import contextmanager, suppress
from http.client import HTTPException
from pathlib import Path

import numpy as np
import psutil
from playwright.sync_api import expect, sync_playwright

import wsimil
from wsimil.outputs.drawings import DrawingRecord
from wsimil.outputs.results import ResultsManifest, SlideResult
from wsimil.review.readings import Answer, Reading, Verdict
from wsimil.review.stored import all_readings, read_reading, save_reading
from wsimil.settings import Annotating
from wsimil.slides.annotations import drawn_area

ELAPSED_WHEN = """([selector, text]) => new Promise(function look(resolve) {
  const found = document.querySelector(selector)?.textContent.includes(text);
  requestAnimationFrame(() => found ? resolve(performance.now() / 1000) : look(resolve));
})"""


@contextmanager
def serving(results, reader):
    words = [sys.executable, "-m", "wsimil", "view", results, "--no-browser", "--reader", reader]
    with subprocess.Popen(words, stdout=subprocess.PIPE, text=True) as server:
        try:
            yield server, re.search(r"http://\S+", server.stdout.readline())[0]
        finally:
            server.kill()


def cpu_seconds():
    """Return the CPU time of the browser and the servers, which other load does not inflate."""
    total = 0
    for child in psutil.Process().children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            if child.name() not in ("node", "MainThread"):  # Playwright's driver
                total += sum(child.cpu_times()[:2])
    return total


def opening(page, address, selector):
    """Return the seconds, and the CPU-seconds, from opening a page until it has an element."""
    page.goto("about:blank")
    page.wait_for_timeout(1000)
    before = cpu_seconds()
    page.goto(address, wait_until="commit")
    return page.evaluate(ELAPSED_WHEN, [selector, ""]), cpu_seconds() - before


def report(name, timings):
    (seconds, cpu), most = np.median(timings, 0), np.max(timings, 0)
    print(
        f"{name}: median {seconds:.2f} s (most {most[0]:.2f}), {cpu:.2f} CPU-s (most {most[1]:.2f})"
    )


def first_slide(results, work, page):
    """Open the file that `pack` has left."""
    address = (work / "review.html").as_uri()
    report("first slide", [opening(page, address, "#map canvas") for _ in range(3)])


def pack(results, work, page):
    start = time.process_time()
    packed = wsimil.pack(results, out=work / "review.html", count=30, reader="Ann")
    size, spent = packed.path.stat().st_size / 30e6, time.process_time() - start
    print(f"pack: {size:.3f} MB and {spent / 30:.1f} CPU-s a slide")
    page.context.set_offline(True)
    page.goto(packed.path.as_uri())

    answers, given = ResultsManifest.read(results).classes, {}
    corners = np.array([(200, 200), (420, 230), (330, 460)])
    for n, slide_id in enumerate(row["slide_id"] for row in packed.rows):
        expect(page.locator("#title")).to_have_text(slide_id)
        expect(page.locator("#point")).to_be_enabled()
        page.keyboard.press(str(n % 2 + 1))
        page.keyboard.press("d")
        box = page.locator("#map").bounding_box()
        for x, y in corners.tolist():
            page.mouse.click(box["x"] + x, box["y"] + y)
        page.keyboard.press("Enter")
        # A whole slide is shown centred, which gives each corner's place without the page's help.
        x, y, width, height = SlideResult.require(results / slide_id).plane.scanned
        fitting = min(box["width"] / width, box["height"] / height)
        scale = 2 ** (np.floor(4 * np.log2(fitting)) / 4)
        points = (corners - (box["width"] / 2, box["height"] / 2)) / scale
        points = (points + np.array([x + width / 2, y + height / 2])).clip(
            (x, y), (x + width, y + height)
        )
        given[slide_id] = answers[n % 2], np.r_[points.min(0), points.max(0)], scale
        if n == 14:
            page.reload()
            expect(page.locator("#point")).to_be_enabled()
        page.keyboard.press("l")
    with page.expect_download() as download:
        page.click("#send")
    arrived = {
        r["slide_id"]: r["answer"] for r in wsimil.verdicts(results, download.value.path()).rows
    }
    errors = []
    for slide_id, (_, bounds, scale) in given.items():
        file = results / f"review/outlines/all/lesions/{slide_id}.geojson"
        area = drawn_area(file, SlideResult.require(results / slide_id).plane, Annotating())
        errors.append(abs(area.bounds - bounds).max() * scale)
    right = sum(arrived[slide_id] == answer for slide_id, (answer, *_) in given.items())
    print(f"{right} of 30 answers arrived, in {Path(download.value.path()).stat().st_size} bytes")
    print(f"{len(errors)} outlines, at most {max(errors):.2f} screen pixels from the clicks")
    page.context.set_offline(False)


def read_by_two(folder, answer):
    regions = DrawingRecord.read(folder).regions
    for reader in ("Ann", "Bo"):
        now = Reading().next_time()
        after = Reading(
            reader=reader,
            answer=Answer(value=answer, time=now),
            regions={r.id: Verdict(region=r, verdict="right", note="", time=now) for r in regions},
        )
        save_reading(folder, after)


def two_thousand(results, work):
    """Return results of 2,000 slides, which two readers have been through."""
    manifest, many, rows = ResultsManifest.read(results), work / "many", []
    drawn = [r for r in manifest.predicted if DrawingRecord.read(results / r.slide_id).regions]
    for n in range(2000):
        row, folder = drawn[n % len(drawn)], many / f"slide-{n:04}"
        source = results / row.slide_id
        SlideResult.require(source).model_copy(update={"slide_id": folder.name}).write(folder)
        (folder / "tiles.csv").symlink_to(source / "tiles.csv")
        shutil.copy(source / "drawing.json", folder)
        if n < len(drawn):
            read_by_two(folder, row.prediction)
        else:
            for file in (many / rows[n % len(drawn)].slide_id).glob("reading-*.json"):
                shutil.copy(file, folder)
        rows.append(row.model_copy(update={"slide_id": folder.name}))
    manifest.model_copy(update={"slides": rows}).write(many)
    wsimil.verdicts(many)
    return many


def many(results, work, page):
    with serving(two_thousand(results, work), "Ann") as (_, link):
        report(
            "list of 2,000", [opening(page, link, "#worklist ul:nth-child(80)") for _ in range(3)]
        )
        saves = {"diagnosis saved": [], "verdict saved": []}
        expect(page.locator("#regions li").first).to_be_visible(timeout=60_000)
        page.keyboard.press("n")
        expect(page.locator("#answer")).to_be_visible()
        page.wait_for_timeout(4000)
        page.evaluate("addEventListener('keydown', () => { pressed = performance.now() }, true)")
        for n in range(10):
            for timings, key in zip(saves.values(), ("34"[n % 2], "wr"[n % 2]), strict=True):
                before = cpu_seconds()
                page.keyboard.press(key)
                saved = page.evaluate(ELAPSED_WHEN, ["#saved", "Saved"])
                timings.append((saved - page.evaluate("pressed") / 1000, cpu_seconds() - before))
    for name, timings in saves.items():
        report(name, timings)


def kills(results, work, page):
    ids = [row.slide_id for row in ResultsManifest.read(results).slides[:2]]
    saved, lost = [], 0

    def mark_until_killed(reader, link):
        with suppress(OSError, HTTPException):
            while True:
                index, key = random.randrange(len(ids)), str(random.random())
                body = {"marks": {key: {"label": "artefact", "points": [[5, 5]]}}}
                url = link.replace("?", f"slides/{index}/reading?")
                headers = {"Content-Type": "application/json"}
                request = urllib.request.Request(
                    url, json.dumps(body).encode(), headers, method="PATCH"
                )
                urllib.request.urlopen(request).read()
                saved.append((ids[index], reader, key))

    for _ in range(5):
        with serving(results, "Cy") as one, serving(results, "Di") as other:
            servers = {"Cy": one, "Di": other}
            threads = [
                threading.Thread(target=mark_until_killed, args=(reader, link))
                for reader, (_, link) in servers.items()
            ]
            for thread in threads:
                thread.start()
            for server, _ in servers.values():
                time.sleep(random.uniform(0.3, 1))
                server.kill()
        for thread in threads:
            thread.join()
        all_readings(results, damaged := {})
        assert not damaged
        kept = {(s, r): read_reading(results / s, r).drawn for s in ids for r in servers}
        lost += sum(key not in kept[slide_id, reader] for slide_id, reader, key in saved)
    print(f"10 servers killed while saving: {len(saved)} marks confirmed, {lost} lost")


def main():
    parts = {part.__name__: part for part in (pack, first_slide, many, kills)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path)
    parser.add_argument("parts", nargs="*", default=list(parts))
    parser.add_argument("--out", type=Path, required=True)
    args = parser.parse_args()
    work = args.out.absolute()
    results = shutil.copytree(
        args.results, work / "results", ignore=shutil.ignore_patterns("store")
    )
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 1280, "height": 800})
        for name in args.parts:
            parts[name](results, work, page)


if __name__ == "__main__":
    main()
