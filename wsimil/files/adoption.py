"""Recognise the files in a folder from a release that kept no record of what it wrote.

A file counts only if the folder's manifest calls for it, and it begins as that release wrote it.
These formats can no longer change, so they are spelt out here.
"""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

DEPTH = 4
"""How many folders may lie between a manifest and its files: `review/outlines/all/lesions`."""

_START_BYTES = 2**16
_PAGE = r"<!doctype html>.*?· wsimil</title>"
_GEOJSON = r'\{"type": ?"FeatureCollection", ?"origin"'
_JPEG = r".*?\ufffd\x00\x08wsimil"
_PICTURES = ("overlay.png", "preview.jpg", "for.jpg", "against.jpg", "examples.jpg")
_STARTS = {
    "predictions.csv": r"slide_id,patient_id,[^\n]*(label|distance|site|_fold)\r?\n",
    "patients.csv": r"patient_id,[^\n]*,n_slides,n_failed,(label|label,time,event)\r?\n",
    "evaluation.csv": r"slide_id,prediction,tile_auc,dice,",
    "verdicts.csv": r"slide_id,verdict,note,time,rank,[^\n]*,n_tiles(,reader)?\r?\n",
    "readings.csv": r"slide_id,reader,first_answer,answer,flagged,note,marks,time\r?\n",
    "codes.csv": r"code,slide_id\r?\n",
    "overview.csv": r"column,metric,patients,value,low,high,p_value,adjusted_p_value\r?\n",
    "table.csv": r"Run,n,Patients,",
    "differences.csv": r"first,second,metric,value,low,high,p_value,adjusted_p_value\r?\n",
    "confusion.csv": r"label,predicted,\w+\r?\n",
    "tiles.csv": r"x,y,size,attention,",
    "regions.csv": r"rank,class,x,y,width,height,area_mm2,evidence_share,top_score,n_tiles\r?\n",
    "metrics.json": r'\{\n "',
    "evaluation.json": r'\{\n "',
    "agreement.json": r'\{\n "format": 1,\n "readers"',
    "detail.json": r'\{"key":',
    "verdicts.json": r'\{("[0-9a-f]{16}":|\}$)',
    "overlay.png": r".*?tEXtwsimil\.frame",
    "MODEL_CARD.md": r"# Model card\n",
    ".html": _PAGE,
    ".geojson": _GEOJSON,
    ".jpg": r"\ufffd+\x00\x10JFIF",
    ".tif": r"II[*+]\x00",
    ".svg": r".*?a chart of wsimil",
    ".csv": r"series,",
    ".xml": r'.*?(Name="Region 1"|<Annotations />)',
}
"""By name, or else by suffix."""


def released_files(folder: Path) -> list[Path]:
    """Return the files that a release wrote as the output `folder`, in its subfolders too."""
    kinds = (_model, _results, _slide, _comparison, _overview, _store, _contact_sheet)
    named = dict.fromkeys(folder / name for kind in kinds for name in kind(folder))
    return [path for path in named if _is_inside(path, folder) and _begins_as_released(path)]


def _model(folder: Path) -> Iterator[str]:
    if model := _manifest(folder / "model.json", "key", "members", "familiar_limit"):
        yield from ("model.json", "predictions.csv", "metrics.json", "MODEL_CARD.md")
        yield from _report(folder)
        if model.get("measures_checksum"):
            yield "distribution.safetensors"
        with suppress(LookupError, TypeError):
            files = (member["file"] for member in model["members"])
            yield from (f for f in files if re.fullmatch(r"members/\w+/[^/]+\.safetensors", f))


def _results(folder: Path) -> Iterator[str]:
    if _manifest(folder / "results.json", "model_key", "slides"):
        yield from ("results.json", "predictions.csv", "patients.csv", "metrics.json")
        yield from ("evaluation.json", "evaluation.csv", "verdicts.csv", "readings.csv")
        yield from ("review/agreement.json", "review/report.html", "review/codes.csv")
        yield from _report(folder)
        for path in folder.glob("review/outlines/*/*/*.geojson"):
            reader, kind = path.parts[-3:-1]
            is_named_so = re.fullmatch(r"all|unnamed|.+-[0-9a-f]{6}", reader)
            if (
                is_named_so
                and kind in ("lesions", "artefacts")
                and any(_reviews(folder / path.stem))
            ):
                yield str(path.relative_to(folder))


def _slide(folder: Path) -> Iterator[str]:
    """A slide's folder of results stands alone, since its results may no longer list it."""
    if _manifest(folder / "slide.json", "slide_id", "key", "logit"):
        yield from ("slide.json", "tiles.csv", "detail.json")
        yield from (f"earlier/{name}" for name in _PICTURES)
    if drawing := _manifest(folder / "drawing.json", "key", "regions", "files"):
        maps = ("tiles.geojson", "regions.geojson", "regions.csv", "heatmap.tif")
        for_asap = (f"{folder.name}_likelihood_map.tif", f"{folder.name}.xml")
        yield from ("drawing.json", *_PICTURES)
        yield from (name for name in (*maps, *for_asap) if name in drawing["files"])
    if reviews := list(_reviews(folder)):
        yield from (*reviews, "verdicts.geojson")


def _reviews(folder: Path) -> Iterator[str]:
    if _begins_as_released(folder / "verdicts.json"):
        yield "verdicts.json"
    for path in folder.glob(f"reading-{'[0-9a-f]' * 16}.json"):
        if _manifest(path, "reader", "answer"):
            yield path.name


def _comparison(folder: Path) -> Iterator[str]:
    if _manifest(folder / "comparison.json", "runs", "pairs"):
        yield from ("comparison.json", "table.csv", "differences.csv", *_report(folder))


def _overview(folder: Path) -> Iterator[str]:
    if _manifest(folder / "biomarkers.json", "format", "columns"):
        yield from ("biomarkers.json", "overview.csv", "predictions.csv", "report.html")


def _store(folder: Path) -> Iterator[str]:
    if _manifest(folder / "store.json", "format", "tiling"):
        yield "store.json"
        for mask in folder.glob("masks/*.jpg"):
            if (folder / f"{mask.stem}.zarr").is_dir() or _begins(mask, _JPEG):
                yield f"masks/{mask.name}"


def _contact_sheet(folder: Path) -> Iterator[str]:
    if _begins(folder / "index.html", _PAGE):
        yield "index.html"
        yield from (mask.name for mask in folder.glob("*.jpg") if _begins(mask, _JPEG))


def _report(folder: Path) -> Iterator[str]:
    yield "report.html"
    for chart in filter(_begins_as_released, folder.glob("charts/*.svg")):
        yield from (f"charts/{chart.name}", f"charts/{chart.stem}.csv")


def _manifest(path: Path, *keys: str) -> dict[str, Any] | None:
    with suppress(OSError, ValueError, RecursionError):
        stored = json.loads(path.read_bytes()) if path.is_file() else None
        if isinstance(stored, dict) and stored.keys() >= set(keys):
            return stored
    return None


def _is_inside(path: Path, folder: Path) -> bool:
    return path.resolve() == folder.resolve() / path.relative_to(folder)


def _begins_as_released(path: Path) -> bool:
    return _begins(path, _STARTS.get(path.name, _STARTS.get(path.suffix, "")))


def _begins(path: Path, pattern: str) -> bool:
    with suppress(OSError):
        if path.is_file():
            with path.open("rb") as file:
                start = file.read(_START_BYTES).decode(errors="replace")
            return bool(re.match(pattern, start, re.DOTALL))
    return False
