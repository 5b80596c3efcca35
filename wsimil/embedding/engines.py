"""Choose the engine for an encoder, and load it once a process."""

import threading
from functools import lru_cache
from importlib.util import find_spec
from typing import NamedTuple, Protocol

import numpy as np
import torch
from numpy.typing import NDArray

from wsimil.embedding.timing import Clock
from wsimil.errors import SlideError, WsimilError
from wsimil.geometry import Pixels
from wsimil.models.hardware import cpu_has_bf16
from wsimil.recipe import EncoderSpec
from wsimil.settings import Inference

_CPU_JOB = 8
_loading = threading.Lock()


class Engine(Protocol):
    """Something that turns tiles into features."""

    name: str
    precision: str

    def encode(self, tiles: Pixels, clock: Clock) -> NDArray[np.float32]: ...


class Loaded(NamedTuple):
    """An engine, how many tiles to hand it at a time, and a line for the log."""

    engine: Engine
    job_tiles: int
    note: str


def load_engine(spec: EncoderSpec, inference: Inference, device: str, cores: int) -> Loaded:
    """Return the fastest engine that keeps the features, for `device`: 'cpu' or 'cuda'."""
    with _loading:
        return _load(spec, inference, device, cores)


@lru_cache(maxsize=8)
def _load(spec: EncoderSpec, inference: Inference, device: str, cores: int) -> Loaded:
    torch.set_num_threads(1)  # each thread works on its own batch, which beats sharing one
    precision: str = inference.precision
    if precision == "auto":
        precision = "fp16" if device == "cuda" else "bf16" if cpu_has_bf16() else "fp32"
    why_not = ""
    if inference.engine != "torch" and (device == "cpu" or inference.engine == "openvino"):
        try:
            engine = _openvino(spec, precision, cores)
            return Loaded(
                engine, _CPU_JOB, f"{spec.name} runs in OpenVINO, {precision}, on the CPU."
            )
        except WsimilError:
            raise
        except Exception as error:  # a conversion can fail in any way, and torch is still right
            why_not = f" OpenVINO cannot take it: {' '.join(str(error).split())[:200]}."
            if inference.engine == "openvino":
                raise SlideError(f"{spec.name}:{why_not} Use --engine torch.") from error

    from wsimil.embedding.encoder import load_as
    from wsimil.embedding.torch_engine import TorchEngine

    return Loaded(
        TorchEngine(load_as(spec), device, precision, cores, inference.batch_size),
        inference.batch_size if device == "cuda" else _CPU_JOB,
        f"{spec.name} runs in torch, {precision}, on the {'GPU' if device == 'cuda' else 'CPU'}."
        + why_not,
    )


def _openvino(spec: EncoderSpec, precision: str, cores: int) -> Engine:
    if not find_spec("openvino"):
        raise RuntimeError("it is not installed")
    if precision == "fp16":
        raise RuntimeError("fp16 is for GPUs")

    from wsimil.embedding.openvino_engine import OpenVinoEngine

    return OpenVinoEngine(spec, precision, cores)
