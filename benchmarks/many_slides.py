"""200 and 2,000 small slides, 5 % of them bad: memory, open files, a rerun and `check`.

python -m benchmarks.many_slides --encoder resnet18.a1_in1k
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np

import wsimil
from benchmarks.measuring import watch, wsimil_command
from wsimil.slides.synthetic import draw_slide, write_slide


def write_slides(folder, count):
    """Return the ids of the bad ones."""
    pixels, bad = draw_slide((2048, 2048), 0, lesion=True), set()
    for n in range(count):
        path, kind = folder / f"{n:04}.tif", n // 20 % 5 if n % 20 == 7 else None
        x, y = 600 + n % 50 * 6, 600 + n // 50 * 6
        tissue = pixels[y : y + 256, x : x + 512]
        write_slide(path, np.full_like(tissue, 243) if kind == 0 else tissue, kind != 1 and 0.5)
        if kind is not None:
            bad.add(path.stem)
            whole = path.read_bytes()
            path.write_bytes([whole, whole, b"", whole[: len(whole) // 2], b"text"][kind])
    return bad


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--encoder", default="resnet18.a1_in1k")
encoder = parser.parse_args().encoder
wsimil.fetch(encoder=encoder)
for count in (20, 200, 2000):  # the first fills the cache of converted encoders
    with tempfile.TemporaryDirectory() as folder:
        slides, store = Path(folder) / "slides", Path(folder) / "store"
        bad = write_slides(slides, count)
        embed = wsimil_command("embed", slides, "--out", store, "--encoder", encoder)
        first, again, check = watch(embed), watch(embed), watch(wsimil_command("check", slides))
        status = wsimil.status(store)
        assert status.failed.keys() == bad
        assert sum(row["status"] == "done" for row in status.rows) == count - len(bad)
        print(
            f"{count} slides, {len(bad)} bad and named: {first.seconds:.0f} s, {first.gb:.2f} GB, "
            f"{first.files} open files; again {again.seconds:.1f} s; "
            f"check {count / check.seconds:.0f} slides/s",
            flush=True,
        )
