"""Stores made of public features of TCGA slides (Chen et al., CVPR 2022).

Each `.npz` has `features`, the `bag` of each row, and each bag's `slide_id`.
"""

import numpy as np
import pandas as pd

import wsimil

LARGE_ROWS = 1500
LESION_ROWS = (2, 20)
LARGE_BAGS = {"train": 60, "test": 100}


def imported(folder, name, out):
    """Return the store of one collection."""
    if not (out / name / "done").exists():
        data, bags = dict(np.load(folder / f"{name}.npz")), out / f"{name}-bags"
        bags.mkdir(parents=True, exist_ok=True)
        for index, slide_id in enumerate(data["slide_id"]):
            np.save(bags / f"{slide_id}.npy", data["features"][data["bag"] == index])
        wsimil.import_features(bags, out=out / name)
        (out / name / "done").touch()
    return out / name


def large_bags(folder, out, seed):
    """Return a store and a table of large bags of lung regions. Half have a few kidney regions.

    The training and the test bags take their rows from different patients.
    """
    if not (out / "labels.csv").exists():
        rng, rows = np.random.default_rng(seed), []
        lung, kidney = (_halves(folder / f"{name}.npz", rng) for name in ("nsclc", "rcc"))
        (out / "bags").mkdir(parents=True, exist_ok=True)
        for half, (part, count) in enumerate(LARGE_BAGS.items()):
            for n in range(count):
                bag = rng.choice(lung[half], LARGE_ROWS, replace=False)
                lesion = n % 2 * round(np.exp(rng.uniform(*np.log(LESION_ROWS))))
                bag[rng.choice(LARGE_ROWS, lesion, replace=False)] = rng.choice(
                    kidney[half], lesion
                )
                np.save(out / f"bags/{part}{n}.npy", bag)
                rows.append((f"{part}{n}", f"{part}{n}", n % 2, part))
        wsimil.import_features(out / "bags", out=out / "store")
        table = pd.DataFrame(rows, columns=["slide_id", "patient_id", "label", "part"])
        table.to_csv(out / "labels.csv", index=False)
    return out / "store", pd.read_csv(out / "labels.csv")


def _halves(path, rng):
    data = dict(np.load(path))
    patients, patient_of = np.unique([name[:12] for name in data["slide_id"]], return_inverse=True)
    is_first = (rng.random(len(patients)) < 0.5)[patient_of[data["bag"]]]
    return data["features"][is_first], data["features"][~is_first]
