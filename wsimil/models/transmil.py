"""TransMIL (Shao et al., arXiv 2106.00908), written from the paper."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn.functional import adaptive_avg_pool1d, conv2d, pad

from wsimil.models.layers import Head
from wsimil.models.opaque import OpaqueModel

_HEADS = 8
_LANDMARKS = 256
_EXACT_TOKENS = 1024
"""For up to this many, exact attention takes less work than the approximation's pseudo-inverse."""
_INVERSE_STEPS = 6
_RESIDUAL_KERNEL = 33


def _pseudo_inverse(a: Tensor) -> Tensor:
    """Approximate it by the iteration that Nyströmformer uses (Xiong et al., arXiv 2102.03902)."""
    z = a.mT / (a.sum(-1).amax(-1) * a.sum(-2).amax(-1))[..., None, None]
    eye = torch.eye(a.shape[-1], device=a.device)
    for _ in range(_INVERSE_STEPS):
        az = a @ z
        z = z @ (13 * eye - az @ (15 * eye - az @ (7 * eye - az))) / 4
    return z


def _landmarks(tokens: Tensor) -> Tensor:
    """Return the means of consecutive runs of tokens, (B, heads, landmarks, width)."""
    pooled: Tensor = adaptive_avg_pool1d(tokens.flatten(0, 1).mT, _LANDMARKS)
    return pooled.mT.reshape(*tokens.shape[:2], _LANDMARKS, -1)


class _NystromLayer(nn.Module):
    """x + attention(norm(x))."""

    def __init__(self, width: int, dropout: float) -> None:
        super().__init__()
        self.norm, self.qkv = nn.LayerNorm(width), nn.Linear(width, 3 * width, bias=False)
        self.residual = nn.Conv2d(
            _HEADS, _HEADS, (_RESIDUAL_KERNEL, 1), padding="same", groups=_HEADS, bias=False
        )
        self.out = nn.Sequential(nn.Linear(width, width), nn.Dropout(dropout))

    def forward(self, x: Tensor) -> Tensor:
        q, k, v = self.qkv(self.norm(x)).unflatten(2, (3, _HEADS, -1)).permute(2, 0, 3, 1, 4)
        q = q * q.shape[-1] ** -0.5
        if x.shape[1] <= _EXACT_TOKENS:
            mixed = (q @ k.mT).softmax(-1) @ v
        else:
            few_q, few_k = _landmarks(q), _landmarks(k)
            between = _pseudo_inverse((few_q @ few_k.mT).softmax(-1))
            mixed = (q @ few_k.mT).softmax(-1) @ (between @ ((few_q @ k.mT).softmax(-1) @ v))
        added: Tensor = self.out((mixed + self.residual(v)).transpose(1, 2).flatten(2))
        return x + added

    def class_token(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Return the output's first token, and its exact attention logits, (B, heads, tokens).

        For one query, the tokens can be averaged before they are projected. The convolution of
        the values is a weighted sum of the first few tokens, and so adds to the attention.
        """
        normed, tokens = self.norm(x), x.shape[1]
        to_q, to_k, to_v = self.qkv.weight.view(3, _HEADS, -1, x.shape[2])
        q = torch.einsum("bw,hdw->bhd", normed[:, 0], to_q)
        logits = torch.einsum("bhd,hdw->bhw", q * q.shape[-1] ** -0.5, to_k) @ normed.mT
        kernel = self.residual.weight.flatten(1)[:, _RESIDUAL_KERNEL // 2 :][:, :tokens]
        shares = logits.softmax(-1) + pad(kernel, (0, tokens - kernel.shape[1]))
        mixed = torch.einsum("bhw,hdw->bhd", shares @ normed, to_v)
        return x[:, 0] + self.out(mixed.flatten(1)), logits


class TransMIL(OpaqueModel):
    """Two layers of self-attention, with convolutions over a square of the tiles between them.

    As in the paper, the square is filled in the order of the bag, and not by the tiles' positions.
    """

    def __init__(
        self,
        features: int,
        classes: int = 2,
        *,
        widths: Sequence[int] = (512,),
        dropout: float = 0.1,
    ) -> None:
        super().__init__()
        if len(widths) != 1 or (width := widths[0]) % _HEADS:
            raise ValueError(f"it takes one width, a multiple of {_HEADS}; got {list(widths)}")
        self.embed, self.token = nn.Linear(features, width), nn.Parameter(torch.randn(1, 1, width))
        self.first, self.second = _NystromLayer(width, dropout), _NystromLayer(width, dropout)
        self.positions = nn.ModuleList(
            nn.Conv2d(width, width, edge, padding="same", groups=width) for edge in (7, 5, 3)
        )
        self.norm, self.head = nn.LayerNorm(width), Head(width, classes)

    def _before_last_layer(self, x: Tensor) -> Tensor:
        h, side = self.embed(x).relu(), math.isqrt(x.shape[1] - 1) + 1
        h = torch.cat([self.token.expand(len(h), -1, -1), h, h[:, : side**2 - h.shape[1]]], 1)
        h = self.first(h)
        square = h[:, 1:].mT.unflatten(2, (side, side))
        return torch.cat([h[:, :1], self._with_positions(square).flatten(2).mT], 1)

    def _with_positions(self, square: Tensor) -> Tensor:
        """Add the three convolutions, as one with the sum of their kernels."""
        large, middle, small = (each.get_parameter("weight") for each in self.positions)
        kernel = large + pad(middle, [1] * 4) + pad(small, [2] * 4)
        bias = torch.stack([each.get_parameter("bias") for each in self.positions]).sum(0)
        return square + conv2d(square, kernel, bias, padding="same", groups=len(kernel))

    def run_unpadded(self, x: Tensor) -> Tensor:
        token, _ = self.second.class_token(self._before_last_layer(x))
        return self.head.forward(self.norm(token))

    def attention(self, bag: Tensor) -> Tensor:
        """A tile that was repeated to fill the square gets both of its shares."""
        _, logits = self.second.class_token(self._before_last_layer(bag[None]))
        shares = logits[0, :, 1:].softmax(-1).mean(0)
        repeated = shares[len(bag) :]
        return shares[: len(bag)] + pad(repeated, (0, len(bag) - len(repeated)))
