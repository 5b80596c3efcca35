"""Slide AUC, tile AUC, regions and faithfulness on a mosaic or needle cohort.

    python -m benchmarks.mosaic COHORT --out WORK --models auto gattnet minet
    python -m benchmarks.mosaic NEEDLE_COHORT --out WORK --seeds 0 1 2

Features are kept in WORK/train and WORK/test, and models beside them.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
import shapely
from sklearn.metrics import roc_auc_score

import wsimil
from wsimil.heatmaps.regions import find_regions
from wsimil.outputs.results import SlideResult
from wsimil.outputs.tiles import read_placed_tiles


def against_truth(results, part):
    aucs, hits, without_region = [], [], []
    for row in pd.read_csv(part / "labels.csv").itertuples():
        result = SlideResult.require(results / row.slide_id)
        tiles = read_placed_tiles(results / row.slide_id, result)
        regions = find_regions(tiles, "tumor", predicted=result.prediction == "tumor")
        if row.label == "normal":
            without_region.append(not regions)
            continue
        shape = shapely.from_geojson((part / "truth" / f"{row.slide_id}.geojson").read_text())
        hits.append(bool(regions) and regions[0].shape.intersection(shape).area > 0)
        inside = shapely.intersects_xy(shape, tiles.coords + tiles.edge / 2)
        if inside.any():
            aucs.append(roc_auc_score(inside, tiles.columns["score_tumor"]))
    return {
        "tile AUC": np.mean(aucs),
        "first region hits": np.mean(hits),
        "normal, no region": np.mean(without_region),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cohort", type=Path)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--models", nargs="+", default=["auto"])
    parser.add_argument("--seeds", nargs="+", type=int, default=[0])
    parser.add_argument("--faithfulness", action="store_true")
    args = parser.parse_args()
    train, test = (
        wsimil.embed(args.cohort / part / "slides", out=args.out / part).path
        for part in ("train", "test")
    )
    for name, seed in ((name, seed) for name in args.models for seed in args.seeds):
        out, labels = args.out / f"{name}-{seed}", args.cohort / "train/labels.csv"
        model = wsimil.train(train, labels=labels, out=out / "model", model=name, seed=seed)
        labels = args.cohort / "test/labels.csv"
        results = wsimil.predict(model.path, test, labels=labels, out=out / "test", heatmaps=False)
        figures = {
            "out-of-fold AUC": model.metrics["slides"]["auc"]["value"],
            "test AUC": results.metrics["slides"]["auc"]["value"],
            "test accuracy": (results.table.prediction == results.table.label).mean(),
            **against_truth(results.path, args.cohort / "test"),
        }
        if args.faithfulness:
            found = wsimil.evaluate(results.path, faithfulness=True).metrics["faithfulness"]
            figures |= {
                f"dropping by {k}": v for k, v in found["by_call"]["tumor"]["areas"].items()
            }
        print(name, seed, *(f"| {k} {v:.3f}" for k, v in figures.items()), flush=True)


if __name__ == "__main__":
    main()
