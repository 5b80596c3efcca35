"""The headline AUC on features of pure noise, with labels that go with site and folds by site.

python scripts/site_noise.py
"""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score

import wsimil
from wsimil.cluster.connect import shared
from wsimil.settings import Compute

POSITIVE_SHARES = (0.1, 0.9, 0.2, 0.8, 0.5)
SLIDES_A_SITE = 20


def aucs(folder, seed, client):
    """Return the headline AUC, and that of the folds' raw probabilities pooled."""
    rng, rows = np.random.default_rng(seed), []
    (folder / "bags").mkdir(parents=True)
    for site, share in enumerate(POSITIVE_SHARES):
        for n in range(SLIDES_A_SITE):
            np.save(folder / f"bags/s{site}-{n}.npy", rng.normal(size=(10, 16)))
            rows.append((f"s{site}-{n}", f"p{site}-{n}", int(n < share * SLIDES_A_SITE), site))
    pd.DataFrame(rows, columns=["slide", "patient", "label", "site"]).to_csv(folder / "labels.csv")
    store = wsimil.import_features(folder / "bags", out=folder / "store").path
    settings = {"group_by": "site", "seed": seed, "inner_folds": 2, "epochs": 2, "client": client}
    found = wsimil.train(store, labels=folder / "labels.csv", out=folder / "model", **settings)
    raw = roc_auc_score(found.table.label == "1", found.table.p_1)
    return found.metrics["slides"]["auc"]["value"], raw


def main():
    with tempfile.TemporaryDirectory() as work, shared(Compute(), "model", 10) as compute:
        found = np.array([aucs(Path(work) / str(seed), seed, compute.client) for seed in range(10)])
    for name, values in zip(("Headline", "Pooled raw"), found.T, strict=True):
        print(f"{name}: mean {values.mean():.3f}, from {values.min():.3f} to {values.max():.3f}")


if __name__ == "__main__":
    main()
