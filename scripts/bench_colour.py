"""The speed of `wsimil embed` with --stain and --icc, as a share of its speed without.

    python scripts/bench_colour.py SLIDE

The slide is copied with an ICC profile. The settings take turns on a worker that is running,
and each one's median time counts, with the fit to the slide.
"""

import argparse
import tempfile
import time
from collections import defaultdict
from pathlib import Path

import numpy as np
import openslide
from distributed import Client
from PIL import ImageCms

import wsimil
from wsimil.slides.synthetic import write_slide

SETTINGS = {
    "none": {},
    "reinhard": {"stain": "reinhard"},
    "macenko": {"stain": "macenko"},
    "icc": {"icc": True},
}


def copy_with_profile(source, path):
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    with openslide.OpenSlide(source) as slide:
        picture = slide.read_region((0, 0), 0, slide.dimensions).convert("RGB")
        mpp = float(slide.properties[openslide.PROPERTY_NAME_MPP_X])
    write_slide(path, np.asarray(picture), mpp, icc_profile=profile)
    return path


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("slide", type=Path)
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    seconds = defaultdict(list)
    with (
        tempfile.TemporaryDirectory() as folder,
        Client(n_workers=1, threads_per_worker=1, dashboard_address=None) as client,
    ):
        slide = copy_with_profile(args.slide, Path(folder) / "slide.tif")
        wsimil.embed(slide, out=Path(folder) / "warm-up", client=client)
        for turn in range(args.rounds):
            for name, settings in SETTINGS.items():
                start, out = time.monotonic(), Path(folder) / f"{name}-{turn}"
                (row,) = wsimil.embed(slide, out=out, client=client, **settings).rows
                seconds[name].append(time.monotonic() - start)
                if row["status"] != "done" or row["warnings"]:
                    raise SystemExit(f"{name}: {row}")
    for name, times in seconds.items():
        share = np.median(seconds["none"]) / np.median(times)
        print(f"{name}: {row['n_tiles']} tiles in {np.median(times):.1f} s, {share:.0%}")


if __name__ == "__main__":
    main()
