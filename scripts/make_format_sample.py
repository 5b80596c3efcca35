"""Write the tiny store, models and results that pin a format version. Run it once a version.

python -m scripts.make_format_sample tests/formats/2
"""

import shutil
import sys
import tempfile
from pathlib import Path

import wsimil
from tests.making import save_tiny_encoder, write_cohort, write_table
from wsimil.models import NETWORKS
from wsimil.viewer.review import Review

with tempfile.TemporaryDirectory(prefix="wsimil-") as folder:
    work = write_cohort(Path(folder), 6, size=(512, 512))
    encoder = str(save_tiny_encoder(work / "encoder"))
    store = wsimil.embed(work / "slides", out=work / "store", encoder=encoder, tile_px=128).path
    rows = [
        (f"s{n:02}", ("normal", "tumor")[n % 2], "train" if n < 4 else "test") for n in range(6)
    ]
    options = {"labels": write_table(work / "labels.csv", "slide,label,split", rows)}
    options |= {"fold_column": "split", "inner_folds": 2, "widths": (4, 4), "workers": 1}
    for name in NETWORKS:
        options_of_one = {"attention_width": 2} if "attnet" in name and name != "gattnet" else {}
        wsimil.train(store, out=work / "models" / name, model=name, **options, **options_of_one)
    results = wsimil.predict(work / "models/gattnet", store, out=work / "results").path
    review = Review(results, {})
    index = next(i for i, row in enumerate(review.worklist()) if row["regions"])
    review.mark(index, next(iter(review.regions(index))), "artefact", "a note")
    wsimil.import_features(
        wsimil.export(store, format="stamp", out=work / "h5").path, out=work / "imported"
    )
    remade = ("encoder", "h5", "logs", ".*", "masks", "*.html", "*.png", "*.jpg", "metrics.json")
    shutil.copytree(work, sys.argv[1], ignore=shutil.ignore_patterns(*remade))
