"""Running an encoder in torch, on a CPU or a GPU."""

import copy
from contextlib import nullcontext
from itertools import pairwise
from queue import SimpleQueue

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_eval

from wsimil.embedding.encoder import Encoder
from wsimil.embedding.pixels import resized
from wsimil.embedding.timing import Clock
from wsimil.errors import SlideError
from wsimil.geometry import Pixels

_DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}
_CPU_BATCH = 2
"""Larger batches fall out of a core's cache."""
_GPU_LANES = 3
"""One batch is copied in, one computed and one copied out."""


def fold_batch_norm(encoder: Encoder) -> Encoder:
    """Fold each batch norm into the convolution declared before it, if that changes nothing."""
    if not any(type(module) is nn.BatchNorm2d for module in encoder.modules()):
        return encoder
    folded = copy.deepcopy(encoder)
    for parent in list(folded.modules()):
        for (name, conv), (next_name, norm) in pairwise(list(parent.named_children())):
            pair = type(conv) is nn.Conv2d and type(norm) is nn.BatchNorm2d
            if pair and conv.out_channels == norm.num_features:
                setattr(parent, name, fuse_conv_bn_eval(conv, norm))  # type: ignore[type-var,arg-type]
                setattr(parent, next_name, nn.Identity())
    before, after = encoder(encoder.probe()), folded(encoder.probe())
    return folded if (after - before).norm() < 1e-4 * before.norm() else encoder


class _Lane:
    """One batch's way to the device. On a GPU: a pinned buffer and a stream of its own."""

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._buffer = torch.empty(0, dtype=torch.uint8)
        self.stream = torch.Stream(device) if device.type == "cuda" else nullcontext()

    def upload(self, tiles: Tensor) -> Tensor:
        """Return uint8 tiles on the device, in the type that it resizes fastest."""
        if self._device.type == "cpu":
            return tiles
        if len(self._buffer) < tiles.numel():
            self._buffer = torch.empty(tiles.numel(), dtype=torch.uint8, pin_memory=True)
        staged = self._buffer[: tiles.numel()].view(tiles.shape).copy_(tiles)
        return staged.to(self._device, non_blocking=True).float()


class TorchEngine:
    """Batch norm folded, channels-last and in reduced precision. Many threads may call `encode`."""

    name = "torch"

    def __init__(
        self, encoder: Encoder, device: str, precision: str, cores: int, batch: int
    ) -> None:
        self.precision = precision
        self._device, self._dtype = torch.device(device), _DTYPES[precision]
        self._px = encoder.preset.input_px
        self._encoder = fold_batch_norm(encoder).to(self._device)
        for module in self._encoder.modules():
            if isinstance(module, nn.Conv2d | nn.Linear):  # or autocast would cast them each time
                module.to(self._dtype, memory_format=torch.channels_last)  # type: ignore[call-overload]
        on_gpu = self._device.type == "cuda"
        self._fixed_shape = on_gpu  # cuDNN tunes itself anew for every shape
        self.batch = batch if on_gpu else _CPU_BATCH
        self._lanes: SimpleQueue[_Lane] = SimpleQueue()
        for _ in range(_GPU_LANES if on_gpu else cores):
            self._lanes.put(_Lane(self._device))
        if on_gpu:
            torch.backends.cudnn.benchmark = True
            torch.backends.cudnn.allow_tf32 = False  # so that fp32 means fp32
            torch.cuda.synchronize()  # the lanes' streams do not wait for the weights' copy

    def encode(self, tiles: Pixels, clock: Clock) -> NDArray[np.float32]:
        """Return the features of tiles of any size, (B, H, W, 3)."""
        with clock.step("waiting"):
            lane = self._lanes.get()
        try:
            with clock.step("encoding"), lane.stream:
                return self._in_batches(torch.from_numpy(tiles), lane)
        finally:
            self._lanes.put(lane)

    def _in_batches(self, tiles: Tensor, lane: _Lane) -> NDArray[np.float32]:
        while True:
            batch = self.batch
            try:
                return np.concatenate([self._run(part, batch, lane) for part in tiles.split(batch)])
            except torch.OutOfMemoryError:
                if batch == 1:
                    raise SlideError(
                        "the GPU has no memory for even one tile. Free it, or use --device cpu."
                    ) from None
                self.batch = min(self.batch, batch // 2)

    @torch.inference_mode()
    def _run(self, tiles: Tensor, batch: int, lane: _Lane) -> NDArray[np.float32]:
        x = resized(lane.upload(tiles), self._px).float()
        if self._fixed_shape and len(x) < batch:
            x = torch.cat([x, x[-1:].expand(batch - len(x), -1, -1, -1)])
        with torch.autocast(self._device.type, self._dtype, enabled=self._dtype != torch.float32):
            features: Tensor = self._encoder(x.contiguous(memory_format=torch.channels_last))
        return features[: len(tiles)].cpu().numpy()
