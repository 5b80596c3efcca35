"""Running an encoder in OpenVINO, one stream a core."""

import sys
import warnings
from collections.abc import Sequence
from pathlib import Path
from queue import SimpleQueue
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from wsimil.embedding.colour_table import ColourTable
from wsimil.embedding.engine import Engine
from wsimil.embedding.pixels import encoder_input
from wsimil.embedding.specs import cache_folder
from wsimil.embedding.timing import Clock
from wsimil.files.locks import file_lock
from wsimil.files.records import digest
from wsimil.specs.geometry import Pixels
from wsimil.specs.recipe import EncoderSpec

# OpenVINO reports its use through this package, from the moment it is imported. With the import
# blocked it takes its own stub, which does nothing. A test watches every socket to prove it.
sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]

import openvino as ov


def _convert(spec: EncoderSpec, path: Path) -> None:
    from wsimil.embedding.encoder import load_as

    encoder = load_as(spec)
    probe = encoder.probe()
    with warnings.catch_warnings(action="ignore"):  # the exporter's, about torch's own insides
        exported = torch.export.export(encoder, (probe[:1],))
        model = ov.convert_model(exported, input=[probe[:1].shape])
    steps = ov.preprocess.PrePostProcessor(model)
    steps.input().tensor().set_element_type(ov.Type.u8).set_layout(ov.Layout("NHWC"))
    steps.input().model().set_layout(ov.Layout("NCHW"))
    model = steps.build()
    exact = ov.Core().compile_model(model, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    theirs = exact(probe[1:].permute(0, 2, 3, 1).byte().contiguous().numpy())[0]
    ours = encoder(probe[1:]).numpy()
    if not np.linalg.norm(theirs - ours) < 1e-3 * np.linalg.norm(ours):
        raise RuntimeError("its features differ from torch's")
    ov.save_model(model, path, compress_to_fp16=False)


def _converted(spec: EncoderSpec) -> Path:
    name = f"{spec.name}-{digest(spec.probe)}" if spec.probe else spec.name  # code can change
    folder = cache_folder() / "openvino" / f"{name}-{ov.__version__.partition('-')[0]}"
    folder.mkdir(parents=True, exist_ok=True)
    with file_lock(folder / "lock"):
        if not (folder / "whole").exists():
            _convert(spec, folder / "model.xml")
            (folder / "whole").touch()
    return folder / "model.xml"


class OpenVinoEngine(Engine):
    """The converted model is cached, so later runs never import timm."""

    name = "openvino"

    def __init__(self, spec: EncoderSpec, precision: str, cores: int) -> None:
        self._precision, self._interpolation = precision, spec.interpolation
        options = {
            "INFERENCE_PRECISION_HINT": {"fp32": "f32", "bf16": "bf16"}[precision],
            "NUM_STREAMS": cores,
            "INFERENCE_NUM_THREADS": cores,
            "ENABLE_CPU_PINNING": False,  # two workers on a node would pin the same cores
            "ENABLE_HYPER_THREADING": True,
        }
        compiled = ov.Core().compile_model(_converted(spec), "CPU", options)
        self._px = compiled.input().shape[1]
        self._requests: SimpleQueue[Any] = SimpleQueue()
        for _ in range(cores):
            self._requests.put(compiled.create_infer_request())
        # OpenVINO's bindings set themselves up on their first array, and deadlock on the
        # interpreter's lock if two threads do that at once.
        self.encode(np.zeros((1, self._px, self._px, 3), np.uint8), Clock())

    @property
    def precision(self) -> str:
        return self._precision

    def prepare(self, tiles: Pixels, clock: Clock, colours: ColourTable | None = None) -> Tensor:
        with clock.step("reading"):
            small = encoder_input(torch.from_numpy(tiles), self._px, colours, self._interpolation)
            return small.permute(0, 2, 3, 1).clone(memory_format=torch.contiguous_format)

    def run(self, pieces: Sequence[Tensor], clock: Clock) -> NDArray[np.float32]:
        tiles = [tile for piece in pieces for tile in piece.numpy()]
        with clock.step("waiting"):
            request = self._requests.get()
        try:
            with clock.step("encoding"):
                each = [request.infer(tile[None], share_inputs=True)[0] for tile in tiles]
        finally:
            self._requests.put(request)
        return np.concatenate(each)
