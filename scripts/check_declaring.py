"""Import features that look like CLAM's, with a true declaration and with false ones.

    python scripts/check_declaring.py SLIDES --labels LABELS.csv --wrong resnet50.tv_in1k

The features are exported from a store and stripped of wsimil's attribute. Then they are computed
again as CLAM would: from level 0, with PIL's resize. `--wrong` is an encoder of the same width.
"""

import argparse
import logging
import tempfile
from pathlib import Path

import h5py
import openslide
import torch
from PIL import Image
from torchvision.transforms.functional import pil_to_tensor

import wsimil
from wsimil.embedding.encoder import load_as
from wsimil.settings import DEFAULT_ENCODER
from wsimil.store.store import Store


def recompute(folder, store, resample):
    """Replace the first slide's features, and return its file."""
    slide_id, encoder = store.ids()[0], load_as(store.encoder(()))
    record, path = store.slide(slide_id), folder / f"h5_files/{slide_id}.h5"
    size, px = (record.tile_px_level0,) * 2, (encoder.preset.input_px,) * 2
    with openslide.OpenSlide(record.path) as slide, h5py.File(path, "r+") as file:
        regions = (slide.read_region(corner, 0, size) for corner in file["coords"][:].tolist())
        tiles = [pil_to_tensor(each.convert("RGB").resize(px, resample)) for each in regions]
        file["features"][:] = torch.cat([encoder(tile[None].float()) for tile in tiles]).numpy()
    return path, record.tile_px_level0


def declare(title, features, out, **options):
    try:
        wsimil.import_features(features, out=out / title, **options)
        print(f"{title}: accepted", flush=True)
    except wsimil.InputError as error:
        print(f"{title}: refused. {error}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("slides", type=Path)
    parser.add_argument("--labels", type=Path, required=True)
    parser.add_argument("--encoder", default=DEFAULT_ENCODER)
    parser.add_argument("--wrong", required=True)
    args = parser.parse_args()
    logging.basicConfig(format="  %(message)s")
    logging.getLogger("wsimil.jobs.declaration").setLevel("INFO")
    with tempfile.TemporaryDirectory() as folder:
        work = Path(folder)
        store = Store(wsimil.embed(args.slides, out=work / "store", encoder=args.encoder).path)
        clam = wsimil.export(store.root, format="clam", out=work / "clam").path
        for path in clam.glob("h5_files/*.h5"):
            with h5py.File(path, "r+") as file:
                del file.attrs["wsimil"]
        truth = {"slides": args.slides, "made_with": args.encoder}
        declare("true", clam, work, **truth)
        declare("other weights", clam, work, **truth | {"made_with": args.wrong})
        declare("other tiling", clam, work, **truth, mpp=1)
        quick = {"model": "attnet", "folds": 2, "inner_folds": 2, "epochs": 3}
        model = wsimil.train(work / "true", labels=args.labels, out=work / "model", **quick).path
        first = store.slide(store.ids()[0]).path
        for title, source in (("store", work / "true"), ("slide", first)):
            row = wsimil.predict(model, source, out=work / f"from {title}", heatmaps=False).rows[0]
            print(f"predicted from the {title}:", {k: row[k] for k in row if k.startswith("p_")})
        for resample in (Image.Resampling.BILINEAR, Image.Resampling.BICUBIC):
            path, edge = recompute(clam, store, resample)
            declare(f"level 0, {resample.name.lower()}", path, work, tile_px_level0=edge, **truth)


if __name__ == "__main__":
    main()
