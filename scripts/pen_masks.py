"""How much pen is tiled, and how much clean tissue, on thumbnails that come with a mask.

    python scripts/pen_masks.py THUMBNAILS

Each is written as a slide at 16 µm per pixel, and gets tiles of the usual 128 µm. There are no
masks of the tissue, so clean tissue is taken to be what is clearly pink or purple, and more than
a tile away from the mask.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image
from scipy.ndimage import maximum_filter

from wsimil.settings import Tiling, Tissue
from wsimil.slides.formats import open_slide
from wsimil.slides.synthetic import write_slide
from wsimil.tiling.layout import lay_tiles

for mask in sorted(Path(sys.argv[1]).glob("*_mask.png")):
    pixels = np.asarray(Image.open(str(mask).replace("_mask", "")).convert("RGB"))
    pen = np.asarray(Image.open(mask).convert("L")) > 127
    with tempfile.TemporaryDirectory() as folder:
        write_slide(path := Path(folder) / "slide.tif", pixels, 16)
        with open_slide(path) as slide:
            coords = lay_tiles(slide, 16, Tiling(mpp=16, tile_px=8), Tissue()).coords
    tiled = np.zeros_like(pen)
    for x, y in coords:
        tiled[y : y + 8, x : x + 8] = True
    red, green, blue = pixels.astype(int).transpose(2, 0, 1)
    clean = (red - green > 20) & (blue > green) & ~maximum_filter(pen, 17)
    kept = f"{tiled[clean].mean():.1%} of clean tissue kept" if clean.mean() > 0.01 else "no tissue"
    print(f"{mask.stem}: {tiled[pen].mean():.1%} of the mask tiled, {kept}")
