"""A pathologist's verdicts on regions. A verdict keeps its outline, so it survives a redraw."""

from pathlib import Path
from typing import Literal

from pydantic import Field, TypeAdapter

from wsimil.errors import InputError
from wsimil.files import Record, write_text
from wsimil.locks import file_lock
from wsimil.outputs.regions import (
    REGION_COLUMNS,
    Region,
    region_feature,
    region_row,
    write_features,
)
from wsimil.tables import write_csv

_COLOURS = {"right": [0, 158, 115], "wrong": [213, 94, 0], "artefact": [120, 120, 120]}


class Verdict(Record):
    """One region's verdict, its note, or both."""

    region: Region
    verdict: Literal["right", "wrong", "artefact"] | None
    note: str = Field(max_length=10_000)
    time: str


_VERDICTS = TypeAdapter(dict[str, Verdict])


def read_verdicts(folder: Path) -> dict[str, Verdict]:
    """Return a slide's verdicts, by region id."""
    path = folder / "verdicts.json"
    try:
        return _VERDICTS.validate_json(path.read_bytes()) if path.exists() else {}
    except ValueError:
        raise InputError(
            f"{path} is damaged. Restore it, or move it away to start again."
        ) from None


def all_verdicts(results: Path) -> dict[str, dict[str, Verdict]]:
    """Return every slide's verdicts, also of the slides that the latest prediction did not list."""
    folders = sorted(file.parent for file in results.glob("*/verdicts.json"))
    return {folder.name: read_verdicts(folder) for folder in folders}


def record_verdict(results: Path, slide_id: str, verdict: Verdict, origin: tuple[int, int]) -> None:
    """Save a verdict at once, with the slide's GeoJSON and the table of all slides' verdicts."""
    folder = results / slide_id
    with file_lock(results / ".verdicts.lock"):
        verdicts = read_verdicts(folder) | {verdict.region.id: verdict}
        verdicts = {key: each for key, each in verdicts.items() if each.verdict or each.note}
        write_text(folder / "verdicts.json", _VERDICTS.dump_json(verdicts).decode())
        features = (
            region_feature(
                each.region,
                origin,
                classification={
                    "name": each.verdict or "noted",
                    "color": _COLOURS.get(each.verdict or "", [0, 114, 178]),
                },
                metadata={"class": each.region.name, "note": each.note, "time": each.time},
            )
            for each in verdicts.values()
        )
        write_features(folder / "verdicts.geojson", features, origin)
        rows = (
            {"slide_id": name, **each.model_dump(exclude={"region"}), **region_row(each.region)}
            for name, of_slide in all_verdicts(results).items()
            for each in of_slide.values()
        )
        columns = ("slide_id", "verdict", "note", "time", *REGION_COLUMNS)
        write_csv(results / "verdicts.csv", columns, rows)
