"""A model at its frozen threshold, on test slides in their own and in other labs' colours.

    python scripts/other_labs.py COHORT OTHER_LABS --out WORK [--stain macenko]

COHORT has the parts train and test, and OTHER_LABS has the test part again in other colours.
"""

import argparse
from pathlib import Path

import wsimil


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cohort", type=Path)
    parser.add_argument("other_labs", type=Path)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--stain", default="none")
    args = parser.parse_args()
    parts = {"train": args.cohort / "train", "test": args.cohort / "test"}
    parts["other-labs"] = args.other_labs / "test"
    stores = {
        name: wsimil.embed(part / "slides", out=args.out / name, stain=args.stain).path
        for name, part in parts.items()
    }
    labels = {name: part / "labels.csv" for name, part in parts.items()}
    model = wsimil.train(stores["train"], labels=labels["train"], out=args.out / "auto-0/model")
    for name in ("test", "other-labs"):
        out = args.out / "auto-0" / name
        found = wsimil.predict(
            model.path, stores[name], labels=labels[name], out=out, heatmaps=False
        )
        table, kinds = found.table, {each["kind"] for each in found.metrics["warnings"]}
        print(
            f"{name}: AUC {found.metrics['slides']['auc']['value']:.3f}, accuracy "
            f"{(table.prediction == table.label).mean():.1%}, out of distribution "
            f"{(table.distance > 1).mean():.1%}, warnings: {', '.join(sorted(kinds))}",
            flush=True,
        )


if __name__ == "__main__":
    main()
