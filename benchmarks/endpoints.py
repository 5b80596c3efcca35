"""Default training on the TCGA tables of survival, continuous targets and biomarkers.

    python -m benchmarks.endpoints FOLDER --out WORK [--tasks survival regression classes]

Each figure is by patient, and is the mean over the table's five folds.
"""

import argparse
from pathlib import Path

import numpy as np

import wsimil
from benchmarks.tcga_bags import imported
from wsimil.evaluation.bootstrap import estimate
from wsimil.outputs.runs import read_run
from wsimil.targets.chance import headline

# For each task: a table, its features, and its label columns.
TABLES = {
    "survival": [
        ("survival_kirc", "rcc", ["time_months"]),
        ("survival_luad", "nsclc", ["time_months"]),
        ("survival_coadread", "crc", ["time_months"]),
        ("survival_gbmlgg", "glioma", ["time_months"]),
    ],
    "regression": [
        ("regression_nsclc", "nsclc", ["proliferation", "hrd"]),
        ("regression_crc", "crc", ["purity", "leukocyte_fraction"]),
    ],
    "classes": [
        ("multilabel_crc", "crc", ["msi_high", "TP53", "BRAF", "KRAS"]),
        ("multilabel_glioma", "glioma", ["IDH1", "ATRX", "TP53", "CIC", "EGFR", "PTEN"]),
    ],
}


def figure(args, task, table, features, column):
    settings = {"time_column" if task == "survival" else "label_column": column}
    model = wsimil.train(
        imported(args.folder, features, args.out),
        labels=args.folder / f"{table}.csv",
        out=args.out / f"{table}-{column}-{args.model}",
        task=task,
        fold_column="fold",
        model=args.model,
        **settings,
    )
    run = read_run(model.path)
    found = headline(run.target, estimate(run.target, run.scored.by_patient(), by_fold=True)).value
    print(f"{table}, {column}: {found:.3f}", flush=True)
    return found


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--tasks", nargs="+", choices=TABLES, default=TABLES)
    parser.add_argument("--model", default="auto")
    args = parser.parse_args()
    for task in args.tasks:
        found = [
            figure(args, task, table, features, column)
            for table, features, columns in TABLES[task]
            for column in columns
        ]
        print(f"Mean for {task}: {np.mean(found):.3f}", flush=True)


if __name__ == "__main__":
    main()
