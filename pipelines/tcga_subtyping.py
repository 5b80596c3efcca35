"""Subtyping on TCGA, cross-validated by patient and then by tissue source site.

    python pipelines/tcga_subtyping.py LUAD LUSC --out lung --config configs/tcga.yaml

Each folder is one class, as the GDC client downloads it. Only diagnostic (DX) slides are used. A
barcode such as TCGA-05-4250-01Z-00-DX1 gives the site (05) and the patient (TCGA-05-4250).
"""

import argparse
import logging
from pathlib import Path

import pandas as pd

import wsimil


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", type=Path, nargs="+")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--config", type=Path)
    args = parser.parse_args()
    logging.basicConfig(level=logging.WARNING, format="%(message)s")
    rows = [
        (file.absolute(), file.stem, file.name[:12], file.name[5:7], folder.absolute().name)
        for folder in args.folders
        for file in sorted(folder.rglob("TCGA-*-DX*.svs"))
    ]
    table = pd.DataFrame(rows, columns=["path", "slide_id", "patient_id", "site", "label"])
    if table.label.nunique() < max(2, len(args.folders)):
        parser.error("give two folders or more, of different names, each with TCGA-*-DX*.svs files")
    args.out.mkdir(parents=True, exist_ok=True)
    table.to_csv(labels := args.out / "slides.csv", index=False)

    store = wsimil.embed(labels, out=args.out / "store", config=args.config)
    for unit in ("patient", "site"):
        options = {"out": args.out / f"by-{unit}", "group_by": unit, "config": args.config}
        model = wsimil.train(store.path, labels=labels, **options)
        print(f"By {unit}: {model.metrics['summary']}\n  {model.report}")
    raise SystemExit(1 if store.failed else 0)


if __name__ == "__main__":
    main()
