"""Compare every engine's features with those of the reference pixels in eager fp32.

python -m benchmarks.fidelity SLIDE...
"""

import sys
import tempfile
from itertools import product
from pathlib import Path

import wsimil
from benchmarks.measuring import centred_cosine, usual_loop

with tempfile.TemporaryDirectory() as folder:
    reference = None
    for engine, precision in product(("openvino", "torch"), ("fp32", "auto")):
        out = Path(folder) / f"{engine}-{precision}"
        wsimil.embed(sys.argv[1:], out=out, engine=engine, precision=precision, min_focus=0)
        bags = wsimil.Bags(out)
        reference = reference or usual_loop(out, bags.ids)
        for slide_id in bags.ids:
            median, worst = centred_cosine(bags[slide_id]["features"], reference[slide_id])
            print(f"{engine} {precision} {slide_id}: median {median:.4f}, worst {worst:.4f}")
