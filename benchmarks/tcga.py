"""Default training on the TCGA lung and kidney bags, and on labels that should fool no one.

    python -m benchmarks.tcga FOLDER --out WORK

FOLDER holds nsclc.npz, nsclc.csv, rcc.npz and rcc.csv.
"""

import argparse
import time
from pathlib import Path

import numpy as np
import pandas as pd

import wsimil
from benchmarks.tcga_bags import imported

STUDIES = ("lung", "kidney", "shuffled", "site")
CONTROL_PATIENTS = 300


def labels_for(study, table):
    """Return the table and the settings. The controls take a random part of the lung cohort."""
    if study in ("lung", "kidney"):
        return table, {"fold_column": "fold"}
    rng = np.random.default_rng(0)
    table = table[table.case_id.isin(rng.permutation(table.case_id.unique())[:CONTROL_PATIENTS])]
    unit = table.case_id if study == "shuffled" else table.site
    values = table.groupby(unit).label.first()
    dealt = values if study == "shuffled" else np.resize(["a", "b"], len(values))
    table = table.assign(label=unit.map(pd.Series(rng.permutation(dealt), values.index)))
    return table, {}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--studies", nargs="+", choices=STUDIES, default=STUDIES)
    args = parser.parse_args()
    for study in args.studies:
        name = "rcc" if study == "kidney" else "nsclc"
        store = imported(args.folder, name, args.out)
        table, settings = labels_for(study, pd.read_csv(args.folder / f"{name}.csv"))
        table.to_csv(labels := args.out / f"{study}.csv", index=False)
        start = time.monotonic()
        found = wsimil.train(store, labels=labels, out=args.out / study, **settings).metrics
        print(
            f"{study}: pooled AUC {(found['pooled'] or found['slides'])['auc']['value']:.4f}, "
            f"mean features' headline {found['baselines']['mean_features']['auc']['value']:.4f}, "
            f"calibration error {found['calibration_error']:.3f}, {time.monotonic() - start:.0f} s",
            *(found["summary"], *(each["message"] for each in found["warnings"])),
            sep="\n  ",
            flush=True,
        )


if __name__ == "__main__":
    main()
