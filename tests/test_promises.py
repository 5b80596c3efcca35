"""What a release has promised: its public surface, and that its files keep opening.

`surface.txt` has what the manual shows. The samples in `formats/` never change.
"""

import inspect
import json
import re
import shutil
from collections import defaultdict
from pathlib import Path

import pytest
import typer

import wsimil
import wsimil.models
from tests.making import read_rows
from wsimil import InputError
from wsimil.cli.commands import app, with_settings
from wsimil.outputs.results import ResultsManifest
from wsimil.review.stored import read_reading, read_verdicts

HERE = Path(__file__).parent
MANUAL = " ".join(
    page.read_text(encoding="utf-8")
    for page in (HERE.parent / "README.md", *HERE.parent.glob("docs/*.md"))
)
SAMPLES = sorted((HERE / "formats").iterdir())
SLIDES = {"1": 6, "2": 12, "3": 12}
"""In each format's sample."""
COLUMNS = {"regression": "value", "survival": "risk", "ordinal": "p_2"}
ENDPOINTS = sorted(model for task in COLUMNS for model in HERE.glob(f"formats/*/endpoints/{task}"))


def shown_in_manual(name):
    return re.search(rf"\b{name}\b", MANUAL) is not None


def surface():
    """Yield the Python names that the manual shows, and each flag with its commands."""
    for module in (wsimil, wsimil.models):
        for name in filter(shown_in_manual, module.__all__):
            thing, title = getattr(module, name), f"{module.__name__}.{name}"
            if isinstance(thing, dict):
                yield f"{title}[{', '.join(thing)}]"
            elif isinstance(thing, type) and issubclass(thing, Exception):
                yield f"{title}({thing.__base__.__name__})"
            else:
                parameters = inspect.signature(thing).parameters.values()
                yield f"{title}({', '.join(map(_parameter, parameters))})"
    names = [each.name or each.callback.__name__ for each in app.registered_commands]
    commands_of = defaultdict(list)
    for name, command in sorted(typer.main.get_command(with_settings(names)).commands.items()):
        for parameter in command.params:
            commands_of["/".join(parameter.opts + parameter.secondary_opts)].append(name)
    yield from (f"{flag}: {' '.join(commands)}" for flag, commands in sorted(commands_of.items()))


def _parameter(p):
    has_plain_default = p.default is not p.empty and "<" not in repr(p.default)
    star = "" if p.kind is p.POSITIONAL_OR_KEYWORD else "*"
    return f"{star}{p.name}={p.default!r}" if has_plain_default else f"{star}{p.name}"


def test_the_public_surface_is_the_pinned_one():
    assert list(surface()) == (HERE / "surface.txt").read_text().splitlines(), (
        "Run `python -m tests.test_promises`. What goes or changes needs a step in CHANGELOG.md."
    )


@pytest.mark.parametrize("sample", SAMPLES, ids=lambda path: path.name)
def test_released_stores_and_models_give_the_same_predictions(sample, client, tmp_path):
    work = shutil.copytree(sample, tmp_path / "sample")
    for model in sorted(work.glob("models/*")):
        for store in (work / "store", work / "imported"):
            out = tmp_path / model.name / store.name
            found = wsimil.predict(model, store, out=out, heatmaps=False, client=client).table
            for row in read_rows(model / "predictions.csv"):
                now = found.set_index("slide_id").p_tumor[row["slide_id"]]
                assert now == pytest.approx(float(row["p_tumor"]), abs=1e-5)


@pytest.mark.parametrize("sample", SAMPLES, ids=lambda path: path.name)
def test_released_results_are_drawn_again_and_keep_their_verdicts(sample, client, tmp_path):
    work = shutil.copytree(sample, tmp_path / "sample")
    outcome = wsimil.heatmap(work / "results", slides=work / "slides", client=client)
    assert not outcome.failed
    assert len(list(work.glob("results/*/overlay.png"))) == SLIDES[sample.name]
    before, after = (read_rows(f / "results/predictions.csv") for f in (sample, work))
    assert [row["p_tumor"] for row in before] == [row["p_tumor"] for row in after]
    (verdict,) = (v for f in work.glob("results/s*") for v in read_verdicts(f).values())
    assert (verdict.verdict, verdict.note, verdict.region.shape.area > 0) == (
        "artefact",
        "a note",
        True,
    )


@pytest.mark.parametrize("sample", SAMPLES, ids=lambda path: path.name)
def test_no_released_bag_is_redone_unasked(sample, client, tmp_path):
    work = shutil.copytree(sample, tmp_path / "sample")
    before = {file: file.stat().st_mtime_ns for file in work.glob("store/**/c.*")}
    outcome = wsimil.embed(work / "slides", out=work / "store", client=client)
    assert [row["status"] for row in outcome.rows] == ["done"] * SLIDES[sample.name]
    assert {file: file.stat().st_mtime_ns for file in work.glob("store/**/c.*")} == before


@pytest.mark.parametrize("model", ENDPOINTS, ids=lambda path: f"{path.parts[-3]}-{path.name}")
def test_released_models_of_other_endpoints_predict_as_before(model, client, tmp_path):
    work, task = shutil.copytree(model.parent, tmp_path / "sample"), model.name
    column = COLUMNS[task]
    found = wsimil.predict(
        work / task, work / "store", out=tmp_path / "out", heatmaps=False, client=client
    ).table.set_index("slide_id")
    before = {
        row["slide_id"]: float(row[column]) for row in read_rows(work / task / "predictions.csv")
    }
    assert len(before) == 4
    assert found[column][list(before)].to_dict() == pytest.approx(before, abs=1e-4)


@pytest.mark.parametrize("sample", SAMPLES[1:], ids=lambda path: path.name)
def test_released_folders_of_biomarkers_predict_as_before(sample, client, tmp_path):
    work, out = shutil.copytree(sample / "endpoints", tmp_path / "sample"), tmp_path / "out"
    wsimil.predict(work / "biomarkers", work / "store", out=out, heatmaps=False, client=client)
    for name, column in (("label", "p_tumor"), ("marker", "p_1")):
        before, after = (
            {r["slide_id"]: float(r[column]) for r in read_rows(folder / name / "predictions.csv")}
            for folder in (work / "biomarkers", out)
        )
        assert len(before) == 4
        assert {key: after[key] for key in before} == pytest.approx(before, abs=1e-5)


@pytest.mark.parametrize("sample", SAMPLES[1:], ids=lambda path: path.name)
def test_released_shared_models_and_readings_open(sample, client, tmp_path):
    work = shutil.copytree(sample, tmp_path / "sample")
    found = wsimil.predict(
        work / "shared-model", work / "store", out=tmp_path / "out", heatmaps=False, client=client
    ).table
    before = [float(row["p_tumor"]) for row in read_rows(work / "results/predictions.csv")]
    assert found.p_tumor.tolist() == pytest.approx(before, abs=1e-5)
    readings = [read_reading(folder, "Reader A") for folder in work.glob("results/s*")]
    assert [reading.answer.value for reading in readings if reading.answer] == ["tumor"]


def test_format_1_results_open_where_they_are_now_and_their_model_lacks_a_recipe(
    client, tmp_path, caplog
):
    work = shutil.copytree(SAMPLES[0], tmp_path / "sample")
    rows = ResultsManifest.read(work / "results").slides
    assert rows[0].warnings[0].kind == "seen_in_training"
    assert not wsimil.evaluate(work / "results", faithfulness=True, client=client).failed
    assert not wsimil.heatmap(work / "results", client=client).failed
    assert len(list(work.glob("results/*/overlay.png"))) == 6
    wsimil.predict(work / "models/minet", work / "store", out=tmp_path / "out", client=client)
    assert "tissue settings are unknown" in caplog.text
    assert "tissue detection" not in caplog.text


def test_a_newer_format_is_refused(tmp_path):
    opening = {
        "store.json": wsimil.status,
        "results.json": wsimil.heatmap,
        "model.json": lambda folder: wsimil.predict(folder, folder, out=tmp_path / "out"),
    }
    for name, open_it in opening.items():
        (tmp_path / name).write_text(json.dumps({"format": 99}))
        with pytest.raises(InputError, match=r"has format 99.*Upgrade wsimil"):
            open_it(tmp_path)


if __name__ == "__main__":
    (HERE / "surface.txt").write_text("".join(f"{line}\n" for line in surface()))
