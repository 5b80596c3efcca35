"""CAMELYON16 by its official split, with heatmaps scored against its XML annotations.

    python pipelines/camelyon16.py DATA --out camelyon16 --config configs/camelyon16.yaml

Anywhere under DATA lie normal_001.tif, tumor_001.tif, test_001.tif and the others, their unpacked
XML files, and reference.csv with the test slides' labels.
"""

import argparse
import logging
import re
from pathlib import Path

import pandas as pd

import wsimil


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--config", type=Path)
    args = parser.parse_args()
    logging.basicConfig(level=logging.WARNING, format="%(message)s")
    files = sorted(args.data.rglob("*.tif"))  # the masks among them have longer names
    train = [file for file in files if re.fullmatch(r"(normal|tumor)_\d+", file.stem, re.I)]
    test = [file for file in files if re.fullmatch(r"test_\d+", file.stem, re.I)]
    reference = next(args.data.rglob("reference.csv"), None)
    if not (train and test and reference):
        parser.error(f"{args.data} needs training slides, test slides and reference.csv")

    rows = [(file.stem, file.stem.partition("_")[0]) for file in train]
    listed = pd.read_csv(reference, header=None, usecols=[0, 1], dtype=str)
    tested = [
        (name, label) for name, label in listed.to_numpy() if name.lower().startswith("test_")
    ]
    args.out.mkdir(parents=True, exist_ok=True)
    for part, own in (("train", rows), ("test", tested)):
        table = pd.DataFrame(own, columns=["slide_id", "label"])
        table.assign(label=table.label.str.lower()).to_csv(args.out / f"{part}.csv", index=False)

    out, config = args.out, args.config
    store = wsimil.embed(train, out=out / "store", config=config)
    model = wsimil.train(store.path, labels=out / "train.csv", out=out / "model", config=config)
    results = wsimil.predict(
        model.path, test, labels=out / "test.csv", out=out / "test", config=config
    )
    maps = wsimil.evaluate(results.path, truth=args.data, config=config)
    print(results.metrics["summary"], maps.metrics["truth"]["summary"], maps.report, sep="\n")
    raise SystemExit(1 if store.failed or results.failed or maps.failed else 0)


if __name__ == "__main__":
    main()
