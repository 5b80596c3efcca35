import json
import shutil

from playwright.sync_api import expect

from wsimil.outputs.results import ResultsManifest
from wsimil.report.pages import write_results_report


def test_the_model_report_opens_alone_with_the_result_first(study, page, tmp_path):
    page.goto(shutil.copy(study.report, tmp_path / "mailed.html").as_uri())
    metrics = json.loads((study.path / "model/metrics.json").read_text())
    expect(page.locator("p").first).to_have_text(metrics["summary"])
    for title in ("Baselines on the same folds", "What was chosen, and why", "Methods"):
        expect(page.get_by_role("heading", name=title)).to_be_visible()
    assert page.evaluate(
        "document.images.length > 4 && [...document.images].every(i => i.naturalWidth)"
    )


def test_the_results_report_sorts_filters_and_shows_the_strongest_tiles(study, page, tmp_path):
    page.goto(shutil.copy(study.path / "results/report.html", tmp_path / "mailed.html").as_uri())
    page.get_by_role("button", name="Probability of tumor").click()
    shown = [float(text) for text in page.locator("#slides td:nth-child(4)").all_inner_texts()]
    assert shown == sorted(study.table.p_tumor.round(3))
    page.fill("#filter", "s03")
    expect(page.locator("#slides tbody tr:visible")).to_have_count(1)
    page.get_by_role("button", name="Details of s03").click()
    expect(page.locator("dialog")).to_contain_text("Strongest evidence for tumor")


def test_a_report_of_two_thousand_slides_can_be_mailed(study, tmp_path):
    results = ResultsManifest.read(study.path / "results")
    rows = [results.slides[1].model_copy(update={"slide_id": str(n)}) for n in range(2000)]
    for row in rows:
        (tmp_path / row.slide_id).symlink_to(study.path / "results/s01")
    write_results_report(tmp_path, results.model_copy(update={"slides": rows}))
    text = (tmp_path / "report.html").read_text()
    assert text.count('class="thumbnail"') == 2000
    assert len(text) < 20e6
