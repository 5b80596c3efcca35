"""Dice with the true lesions of a mosaic cohort, with and without --detail, and what it costs.

    python scripts/detail.py RESULTS COHORT/test --out WORK --slides 6

It takes the first tumour slides of RESULTS, which it copies and does not change.
"""

import argparse
import resource
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import shapely

import wsimil
from wsimil.heatmaps.lesions import match
from wsimil.outputs.results import ResultsManifest, SlideResult
from wsimil.outputs.tiles import read_placed_tiles
from wsimil.settings import Drawing


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path)
    parser.add_argument("cohort", type=Path)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--slides", type=int, default=6)
    parser.add_argument("--detail", type=int, default=4)
    args = parser.parse_args()
    labels = pd.read_csv(args.cohort / "labels.csv").query("label == 'tumor'")[: args.slides]
    manifest = ResultsManifest.read(args.results)
    rows = [row for row in manifest.slides if row.slide_id in set(labels.slide_id)]
    for row in rows:
        shutil.copytree(args.results / row.slide_id, args.out / row.slide_id, dirs_exist_ok=True)
    manifest.model_copy(update={"slides": rows}).write(args.out)
    assert not wsimil.heatmap(args.out, detail=args.detail, workers=1).failed

    table = []
    for row in labels.itertuples():
        y, x = np.argwhere(np.load(args.cohort / f"truth/{row.slide_id}.npy") == 2).T * row.cell_px
        lesion = shapely.union_all(shapely.box(x, y, x + row.cell_px, y + row.cell_px))
        result = SlideResult.require(folder := args.out / row.slide_id)
        coarse, fine = (
            read_placed_tiles(folder, result, Drawing(detail=n)) for n in (1, args.detail)
        )
        table.append(
            {
                "slide_id": row.slide_id,
                "Dice": match(coarse, "tumor", lesion).dice,
                "Dice with detail": match(fine, "tumor", lesion).dice,
                "tiles": result.n_tiles,
                "shifted tiles": fine.detail.shifted_tiles,
            }
        )
    found = pd.DataFrame(table).set_index("slide_id")
    print(pd.concat([found, found.mean().to_frame("mean").T]).round(3))
    workers = resource.getrusage(resource.RUSAGE_CHILDREN)
    print(f"The workers took {workers.ru_utime + workers.ru_stime:.0f} CPU-s.")


if __name__ == "__main__":
    main()
