"""The table of slides in a results page."""


def test_numbers_sort_by_value_and_names_by_their_numbers(study, page):
    page.goto((study.path / "results/report.html").as_uri())
    in_order = ["-0.252", "-0.008", "1.4", "1.57", "1.9", "10", "s2", "s10"]
    page.evaluate(
        """(texts) => [...document.querySelectorAll("#slides tbody tr")].forEach((row, n) =>
            n < texts.length ? (row.cells[2].textContent = texts[n]) : row.remove())""",
        in_order[::-1],
    )
    page.get_by_role("button", name="Prediction").click()
    assert page.locator("#slides td:nth-child(3)").all_inner_texts() == in_order
