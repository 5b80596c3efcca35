"""Compare an encoder's features with fp32 on the CPU, and time it."""

import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from wsimil.diagnostics.checks import Check, verdict
from wsimil.embedding.engines import Loaded, load_engine
from wsimil.embedding.timing import Clock
from wsimil.settings import Inference
from wsimil.slides.synthetic import draw_slide
from wsimil.specs.geometry import Pixels
from wsimil.specs.recipe import EncoderSpec

_TILE_PX, _TILES_ACROSS = 256, 4
_LEAST_COSINE_FP32, _LEAST_COSINE_HALF = 0.999, 0.97
_CPU_BATCH = 4
_GPU_THREADS = 3
"""One batch is copied in, one computed and one copied out."""


@dataclass(frozen=True, kw_only=True)
class EncoderTrial:
    """An encoder as `embed` would run it on one worker."""

    spec: EncoderSpec
    inference: Inference
    device: str
    cores: int
    tick: Callable[[], None]

    def check_features(self) -> Check:
        """Compare each tile's features by their cosine, after the tiles' mean is taken away."""
        loaded, tiles = self._load(), _drawn_tiles()
        engine = loaded.engine
        how = f"{self.spec.name} in {engine.name}, {engine.precision}"
        features = self._encode(loaded, tiles)
        remedy = "Try --precision fp32, and then --engine torch. If it still fails, report it."
        if not np.isfinite(features).all():
            return verdict("features", f"{how}: not finite.", passed=False, remedy=remedy)
        if (self.device, engine.name, engine.precision) == ("cpu", "torch", "fp32"):
            detail = f"{how}: finite. This is the reference, so there is nothing to compare."
            return Check(name="features", status="ok", detail=detail)
        plain = Inference(precision="fp32", engine="torch")
        reference = self._encode(load_engine(self.spec, plain, "cpu", self.cores), tiles)
        ours, theirs = features - reference.mean(0), reference - reference.mean(0)
        lengths = np.linalg.norm(ours, axis=1) * np.linalg.norm(theirs, axis=1)
        worst = float(((ours * theirs).sum(1) / lengths).min())
        least = _LEAST_COSINE_FP32 if engine.precision == "fp32" else _LEAST_COSINE_HALF
        detail = (
            f"{how}, against torch in fp32 on the CPU: the lowest centred cosine of "
            f"{len(tiles)} synthetic tiles is {worst:.4f} (at least {least} is needed)."
        )
        return verdict("features", detail, passed=worst >= least, remedy=remedy)

    def tiles_per_second(self, seconds: float) -> float:
        """Encode tiles that are already in memory, for about `seconds`."""
        engine, on_gpu = self._load().engine, self.device == "cuda"
        threads = _GPU_THREADS if on_gpu else self.cores
        size = self.inference.batch_size if on_gpu else _CPU_BATCH
        batch = np.take(_drawn_tiles(), range(size), axis=0, mode="wrap")
        engine.encode(batch, Clock())  # the first batch of a shape is slow

        def encode_until(end: float) -> int:
            tiles = 0
            while not tiles or time.perf_counter() < end:
                tiles += len(engine.encode(batch, Clock()))
            return tiles

        self.tick()
        start = time.perf_counter()
        with ThreadPoolExecutor(threads) as pool:
            tiles = sum(pool.map(encode_until, [start + seconds] * threads))
        return tiles / (time.perf_counter() - start)

    def _load(self) -> Loaded:
        return load_engine(self.spec, self.inference, self.device, self.cores)

    def _encode(self, loaded: Loaded, tiles: Pixels) -> NDArray[np.float32]:
        engine = loaded.engine
        self.tick()
        with ThreadPoolExecutor(self.cores) as pool:
            parts = np.array_split(tiles, min(self.cores, len(tiles)))
            return np.concatenate(list(pool.map(lambda part: engine.encode(part, Clock()), parts)))


def _drawn_tiles() -> Pixels:
    """Return tiles of stroma, lesion and the tissue's edge."""
    edge = _TILE_PX * _TILES_ACROSS
    rows = np.split(draw_slide((edge, edge), 0, lesion=True), _TILES_ACROSS)
    return np.stack([tile for row in rows for tile in np.split(row, _TILES_ACROSS, axis=1)])
