import json
import re
import shutil
import subprocess

import pytest
from playwright.sync_api import expect

import wsimil
from tests.making import QUICK, command, read_rows, write_table
from wsimil.viewer.app import make_app
from wsimil.viewer.review import Review

MARKUP = "=<img src=x onerror=alert(1)>"


@pytest.fixture
def serve():
    servers = []

    def serve(results):
        arguments = command("view", results, "--no-browser")
        servers.append(subprocess.Popen(arguments, stdout=subprocess.PIPE, text=True))
        return re.search(r"http://127\.0\.0\.1:\S+", servers[-1].stdout.readline())[0]

    yield serve
    for server in servers:
        server.terminate()
        server.communicate()


def test_every_route_needs_the_token_and_a_loopback_host(results):
    web = make_app(Review(results, {}), "secret").test_client()
    for path in (
        "/",
        "/slides",
        "/slides/1/tissue/0/1/1",
        "/static/viewer.js",
        "/leaflet/leaflet.js",
    ):
        assert web.get(f"{path}?token=secret").status_code == 200
        assert web.get(path).status_code == web.get(f"{path}?token=é").status_code == 403
        assert web.get(f"{path}?token=secret", headers={"Host": "lab.test"}).status_code == 400


def test_only_the_slides_and_regions_of_these_results_are_served(results):
    web = make_app(Review(results, {}), "t").test_client()
    for path in (
        "/slides/12",
        "/slides/1/tissue/-16/0/0",
        "/slides/1/maps/x/0/0/0",
        "/results.json",
    ):
        assert web.get(f"{path}?token=t").status_code == 404
    region = web.get("/slides/1?token=t").json["regions"][0]["id"]
    assert web.put("/slides/1/regions/x?token=t", json={"verdict": "right"}).status_code == 404
    assert web.put(f"/slides/1/regions/{region}?token=t", json={"verdict": "x"}).status_code == 400


def test_a_pathologist_reviews_a_slide_and_the_answer_comes_back(
    results, store, serve, page, client
):
    page.goto(serve(results))
    expect(page.locator("#title")).to_have_text("s00")
    page.keyboard.press("j")
    expect(page.locator("#regions li").first).to_contain_text("Region 1")
    scale = page.locator(".leaflet-control-scale-line")
    before = scale.inner_text()
    for _ in range(2):
        page.get_by_role("button", name="Zoom in").click()
        page.wait_for_timeout(400)
    expect(scale).not_to_have_text(before)
    page.select_option("#kind", "evidence")
    expect(page.locator("img.leaflet-tile-loaded[src*='/maps/evidence/']").first).to_be_attached()
    page.locator("#map").hover()
    expect(page.locator("#values")).to_contain_text("Evidence for tumor")
    page.keyboard.press("n")
    page.keyboard.press("a")
    page.fill("#note", MARKUP)
    expect(page.locator("#saved")).to_have_text("Saved")

    wsimil.heatmap(results, map="attention", client=client)
    page.reload()
    page.get_by_text("Region 1: artefact").click()
    expect(page.locator("#note")).to_have_value(MARKUP)
    with page.expect_download() as download:
        page.get_by_text("all, as CSV").click()
    (row,) = read_rows(download.value.path())
    assert (row["slide_id"], row["verdict"], row["note"]) == ("s01", "artefact", f"'{MARKUP}")
    (feature,) = json.loads((results / "s01/verdicts.geojson").read_text())["features"]
    assert feature["properties"]["classification"]["name"] == "artefact"
    assert wsimil.exclude(store, results).rows == [
        {"slide_id": "s01", "excluded": int(row["n_tiles"])}
    ]


def test_markup_and_formulas_stay_text_everywhere(cohort, fast, serve, page, tmp_path):
    (tmp_path / "slides").mkdir()
    names, classes = [f"{MARKUP} {n}%" for n in range(6)], ["$a$ </script>", f"{MARKUP},\"'"]
    for n, name in enumerate(names):
        shutil.copy(cohort / f"slides/s{n:02}.tif", tmp_path / f"slides/{name}.tif")
    rows = [(name, name, classes[n % 2], f"{MARKUP}{n // 3}") for n, name in enumerate(names)]
    labels = write_table(tmp_path / "l.csv", "slide,patient,label,site", rows)
    study = wsimil.run(tmp_path / "slides", labels=labels, out=tmp_path / "s", **fast, **QUICK)
    assert not study.failed
    pages = [(study.path / name / "report.html").as_uri() for name in ("model", "results")]
    for address in (*pages, serve(study.path / "results") + "#1"):
        page.goto(address)
        expect(page.locator("body")).to_contain_text(classes[1])
        assert page.locator("img[src=x]").count() == 0
    for table in study.path.rglob("*.csv"):
        cells = [cell for row in read_rows(table) for cell in (*row, *row.values())]
        assert not [cell for cell in cells if cell.startswith("=")]
