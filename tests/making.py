"""Real files for tests: slides in several formats, encoders, bags and results."""

import csv
import subprocess
import sys

import numpy as np
import tifffile
from PIL import Image

from wsimil.outputs.results import SlideResult
from wsimil.outputs.tiles import Tiles
from wsimil.slides.synthetic import draw_slide, write_slide

QUICK = {"folds": 3, "inner_folds": 2, "epochs": 6}
PINK, GLASS = (228, 160, 200), (243, 243, 243)
_LEICA = """<?xml version="1.0"?>
<scn xmlns="http://www.leica-microsystems.com/scn/2010/10/01">
<collection sizeX="{whole[0]}" sizeY="{whole[1]}"><barcode></barcode><image>
<pixels sizeX="{size[0]}" sizeY="{size[1]}">
<dimension sizeX="{size[0]}" sizeY="{size[1]}" r="0" ifd="0"/></pixels>
<view sizeX="{view[0]}" sizeY="{view[1]}" offsetX="{offset[0]}" offsetY="{offset[1]}"/>
<scanSettings><objectiveSettings><objective>20</objective></objectiveSettings>
<illuminationSettings><illuminationSource>brightfield</illuminationSource></illuminationSettings>
</scanSettings></image></collection></scn>"""


def tissue(width, height, seed=0):
    """Pink, with grain at every scale that matters, from edge to edge."""
    rng = np.random.default_rng(seed)
    grain = rng.integers(0, 60, (height // 4 + 1, width // 4 + 1, 1), np.uint8)
    return np.array(PINK, np.uint8) - grain.repeat(4, 0).repeat(4, 1)[:height, :width]


def write_tiff(path, pixels, mpp=0.5, *, tile=256, colour="ycbcr", levels=(1, 4), absent=()):
    """Write a generic TIFF, or Aperio's if the name ends in .svs. `colour` None is lossless."""
    path.parent.mkdir(parents=True, exist_ok=True)
    options = {"tile": (tile, tile), "photometric": "rgb", "metadata": None, "compression": "zlib"}
    if colour:
        options |= {"compression": "jpeg", "compressionargs": {"outcolorspace": colour}}
    if aperio := path.suffix == ".svs":
        options["description"] = f"Aperio Image Library v12\nJPEG|MPP = {mpp}"
    with tifffile.TiffWriter(path) as tiff:
        for step in levels:
            per_cm = 1e4 / (mpp * step) if mpp else 1
            unit = "CENTIMETER" if mpp else "NONE"
            tiff.write(
                np.asarray(Image.fromarray(pixels).reduce(step)),
                subfiletype=int(step > 1 and not aperio),
                resolution=(per_cm, per_cm),
                resolutionunit=unit,
                **options,
            )
    if absent:
        with tifffile.TiffFile(path, mode="r+") as tiff:
            counts = [0 if i in absent else n for i, n in enumerate(tiff.pages[0].databytecounts)]
            tiff.pages[0].tags["TileByteCounts"].overwrite(counts)
    return path


def write_leica(path, pixels, origin):
    """Write a slide at 0.5 µm per pixel whose bounds begin at `origin`."""
    size = np.array(pixels.shape[1::-1])
    nanometres = {"whole": size + origin + 300, "view": size, "offset": np.array(origin)}
    text = _LEICA.format(size=size, **{name: 500 * px for name, px in nanometres.items()})
    options = {"resolution": (2e4, 2e4), "resolutionunit": "CENTIMETER", "metadata": None}
    tifffile.imwrite(path, pixels, tile=(256, 256), compression="zlib", description=text, **options)
    return path


def spoil_tiles(path, indices):
    """Overwrite stored tiles of level 0."""
    with tifffile.TiffFile(path) as tiff:
        offsets, counts = tiff.pages[0].dataoffsets, tiff.pages[0].databytecounts
    with path.open("r+b") as file:
        for index in indices:
            file.seek(offsets[index])
            file.write(bytes(counts[index]))


def write_table(path, header, rows):
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([header.split(","), *rows])
    return path


def read_rows(path):
    with path.open(newline="", encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


def write_cohort(folder, count, size=(1280, 1024)):
    """Write `slides/` and `labels.csv`. Odd slides have a lesion."""
    for n in range(count):
        write_slide(folder / "slides" / f"s{n:02}.tif", draw_slide(size, n, lesion=n % 2 == 1))
    rows = [(f"s{n:02}", f"p{n}", ("normal", "tumor")[n % 2]) for n in range(count)]
    write_table(folder / "labels.csv", "slide_id,patient_id,label", rows)
    return folder


def save_tiny_encoder(folder, seed=0, architecture="test_resnet"):
    """Save a small CNN as timm would. Its random filters are enough to tell colours apart."""
    import timm
    import torch
    from timm.models._hub import save_for_hf

    torch.manual_seed(seed)
    model = timm.create_model(architecture)
    for module in model.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            torch.nn.init.uniform_(module.weight, 0.5, 1.5)
            module.running_mean.normal_(0, 0.1)
    if architecture == "test_resnet":
        model.pretrained_cfg = model.pretrained_cfg | {"input_size": (3, 64, 64)}
    save_for_hf(model, str(folder), safe_serialization=True)
    return folder


def write_bags(folder, signals, seed=0, width=16):
    """Write a bag of noise for each id. Three of its rows carry the signal, unless that is 0."""
    folder.mkdir(parents=True)
    rng = np.random.default_rng(seed)
    for name, signal in signals.items():
        bag = rng.normal(size=(rng.integers(12, 30), width))
        bag[:3, 4 * signal - 4 : 4 * signal] += 6
        np.save(folder / f"{name}.npy", bag.astype(np.float32))
    return folder


def write_result(folder, coords, edge, score, plane, path=None, prediction="tumor"):
    """Store a result whose evidence follows its score."""
    score = np.asarray(score, float)
    columns = {
        "attention": (score + 0.01) / (score + 0.01).sum(),
        "score_normal": 1 - score,
        "score_tumor": score,
        "evidence_normal": 0.1 - score,
        "evidence_tumor": score - 0.1,
    }
    Tiles(coords=np.asarray(coords), edge=edge, columns=columns).write(folder)
    result = SlideResult(
        slide_id=folder.name,
        key="k",
        bag=[folder.name],
        fold=None,
        classes=["normal", "tumor"],
        prediction=prediction,
        probabilities=[0.1, 0.9],
        logit=[0, 0],
        bias=[0, 0],
        n_tiles=len(score),
        concepts=0,
        distance=0,
        tile_px_level0=edge,
        has_coords=True,
        plane=plane,
        fingerprint=None,
        path=path and str(path),
    )
    result.write(folder)
    return result


def contents(store):
    """Return the bytes of every array and attribute in a store."""
    files = sorted(file for file in store.glob("*.zarr/**/*") if file.is_file())
    return {str(file.relative_to(store)): file.read_bytes() for file in files}


def command(*arguments):
    return [sys.executable, "-m", "wsimil", *map(str, arguments)]


def cli(*arguments, **options):
    return subprocess.run(command(*arguments), capture_output=True, text=True, **options)


def messages(metrics):
    """Return the messages of some metrics' warnings."""
    return [each["message"] for each in metrics["warnings"]]
