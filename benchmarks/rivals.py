"""`auto` against CLAM-SB and TransMIL, with default settings and on the same folds.

    python -m benchmarks.rivals STORE LABELS --out WORK [--fold-column fold]

It prints what `wsimil compare` makes of the three. `tcga` and `mosaic` leave such stores.
"""

import argparse
import time
from pathlib import Path

import wsimil

MODELS = ("auto", "clam-sb", "transmil")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("store", type=Path)
    parser.add_argument("labels", type=Path)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--fold-column")
    args = parser.parse_args()
    folds = {"fold_column": args.fold_column} if args.fold_column else {}
    for name in MODELS:
        start = time.monotonic()
        wsimil.train(args.store, labels=args.labels, out=args.out / name, model=name, **folds)
        print(f"{name}: {time.monotonic() - start:.0f} s", flush=True)
    found = wsimil.compare([args.out / name for name in MODELS], out=args.out / "comparison")
    print((found.path / "table.csv").read_text(encoding="utf-8-sig"), found.table.to_string())


if __name__ == "__main__":
    main()
