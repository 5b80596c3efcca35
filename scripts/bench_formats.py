"""Check the readers that do not use OpenSlide, and slides at URLs.

    python scripts/bench_formats.py same SCAN.svs COPY…   tiles and features of copies of one scan
    python scripts/bench_formats.py speed SCAN.svs        an OME-TIFF against the usual loop
    python scripts/bench_formats.py http SLIDES           a server that drops connections

`--encoder` chooses the encoder of `same` and `http`.
"""

import argparse
import json
import re
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

import imagecodecs
import numpy as np
import openslide
import tifffile

import wsimil
from wsimil.geometry import lay_grid
from wsimil.slides.formats import open_slide
from wsimil.slides.tiles import tile_reader
from wsimil.store.store import Store

STORED_PX, TILE_PX, SPAN = 512, 256, 128


def same(paths, work, options):
    table = work / "slides.csv"
    table.write_text("slide_id,path\n" + "".join(f"{p.name},{p.absolute()}\n" for p in paths))
    store = Store(wsimil.embed(table, out=work / "store", **options).path)
    bags = [store.bag(path.name, store.encoder(()).name) for path in paths]
    rows = [dict(zip(map(tuple, b.coords()), b.read().astype(float), strict=True)) for b in bags]
    for path, own in zip(paths, rows, strict=True):
        shared = sorted(own.keys() & rows[0].keys())
        ours, scan = (np.array([each[corner] for corner in shared]) for each in (own, rows[0]))
        a, b = ours - scan.mean(0), scan - scan.mean(0)
        cosine = (a * b).sum(1) / np.linalg.norm(a, axis=1) / np.linalg.norm(b, axis=1)
        print(
            f"{path.name}: {len(own)} tiles, {len(own.keys() ^ rows[0].keys())} not shared; "
            f"features equal: {np.array_equal(ours, scan)}; median centred cosine "
            f"{np.median(cosine):.4f}"
        )


def write_repeated(path, pixels, across, *, layout):
    """Write `across` × 16 JPEG tiles of a scan's pixels, as a generic TIFF or an OME-TIFF."""
    grid = range(0, min(pixels.shape[:2]) - STORED_PX + 1, STORED_PX)
    tiles = [pixels[y : y + STORED_PX, x : x + STORED_PX] for y in grid for x in grid]
    shape, planar = (16 * STORED_PX, across * STORED_PX), layout == "planes"
    planes = [[tile[..., c] for tile in tiles] for c in range(3)] if planar else [tiles]
    coded = [[imagecodecs.jpeg_encode(t.copy(), 85) for t in plane] for plane in planes]
    tifffile.imwrite(
        path,
        (plane[n % len(plane)] for plane in coded for n in range(16 * across)),
        shape=(3, *shape) if planar else (*shape, 3),
        dtype="uint8",
        tile=(STORED_PX, STORED_PX),
        compression="jpeg",
        photometric="rgb" if planar else "ycbcr",
        planarconfig="separate" if planar else "contig",
        ome=layout != "generic",
        **({"metadata": None} if layout == "generic" else {}),
    )
    return path


def read_all(path, usual):
    """Print tiles per CPU second and the peak memory. Each call has a process of its own."""
    with open_slide(path) as slide:
        coords, start = lay_grid(slide.plane.whole, TILE_PX), time.process_time()
        if usual:
            handle = openslide.OpenSlide(path)
            for corner in coords.tolist():
                np.asarray(handle.read_region(corner, 0, (TILE_PX, TILE_PX)).convert("RGB"))
        else:
            out = np.empty((16, TILE_PX, TILE_PX, 3), np.uint8)
            for span in np.split(coords, len(coords) // SPAN):  # as embedding hands them out
                with closing(tile_reader(slide, span, TILE_PX, 1)) as reader:
                    for row in range(0, SPAN, len(out)):
                        assert not reader.read(range(row, row + len(out)), out)
    peak = int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1024
    print(json.dumps([len(coords), len(coords) / (time.process_time() - start), peak]))


def speed(paths, work, _):
    with open_slide(paths[0]) as scan:
        pixels = np.asarray(scan.read((0, 0), 0, scan.levels[0].size))
    for layout in ("generic", "interleaved", "planes"):
        for across in (10, 100):
            path = write_repeated(work / f"{layout}.tif", pixels, across, layout=layout)
            command = [sys.executable, __file__, "usual" if layout == "generic" else "ours", path]
            tiles, rate, peak = json.loads(subprocess.check_output(command))
            who = "usual loop" if layout == "generic" else f"OME-TIFF, {layout}"
            print(f"{who}: {tiles:,} tiles, {rate:,.0f} per CPU second, {peak:.0f} MB", flush=True)


def http(paths, work, options):
    sys.path.insert(0, str(Path(__file__).parents[1] / "tests/slides"))
    from serving import serving

    local = Store(wsimil.embed(paths[0], out=work / "local", **options).path)
    name = local.encoder(()).name
    with serving(paths[0], drop_every=2) as server:
        for run in ("first", "second"):
            server.sent = server.dropped = 0
            outcome = wsimil.embed(server.url, out=work / "remote", **options)
            print(f"{run} run: {server.sent:,} bytes sent, {server.dropped} connections dropped")
    remote, equal = Store(outcome.path), 0
    for slide_id in local.ids():
        a, b = (store.bag(slide_id, name) for store in (local, remote))
        records = [bag.slide.model_dump(exclude={"path", "stat"}) for bag in (a, b)]
        same_records = (records[0], a.features) == (records[1], b.features)
        equal += same_records and np.array_equal(a.coords(), b.coords())
    print(f"{equal} of {len(local.ids())} slides have equal tiles, features and records")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["same", "speed", "http", "usual", "ours"])
    parser.add_argument("paths", nargs="+", type=Path)
    parser.add_argument("--encoder")
    args = parser.parse_args()
    if args.what in ("usual", "ours"):
        return read_all(args.paths[0], usual=args.what == "usual")
    with tempfile.TemporaryDirectory() as work:
        measure = {"same": same, "speed": speed, "http": http}[args.what]
        return measure(args.paths, Path(work), {"encoder": args.encoder})


if __name__ == "__main__":
    main()
