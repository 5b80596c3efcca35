"""A survival study: does the slide predict outcome, and does it add anything to age and stage?

    python pipelines/survival.py SLIDES CLINICAL.csv --out study --covariates age stage

The table has a row for each slide, with its patient, a time and an event. The default model is
compared with a linear one on the same folds, and a copy without names is written for publication.
"""

import argparse
import logging
import shutil
from pathlib import Path

import wsimil


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("slides", type=Path)
    parser.add_argument("table", type=Path)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--time-column")
    parser.add_argument("--event-column")
    parser.add_argument("--covariates", nargs="*", default=[])
    parser.add_argument("--config", type=Path)
    args = parser.parse_args()
    logging.basicConfig(level="INFO", format="%(message)s")
    common = {
        "labels": args.table,
        "task": "survival",
        "time_column": args.time_column,
        "event_column": args.event_column,
        "config": args.config,
    }

    study = wsimil.run(args.slides, out=args.out, covariates=args.covariates, **common)
    linear = wsimil.train(args.out / "store", out=args.out / "linear", model="linear", **common)
    comparison = wsimil.compare([args.out / "model", linear.path], out=args.out / "comparison")
    shutil.rmtree(args.out / "published", ignore_errors=True)
    wsimil.share(args.out / "model", out=args.out / "published")
    print(study.metrics["summary"], study.report, comparison.report, sep="\n")


if __name__ == "__main__":
    main()
