"""A model's weights as the decoder keeps them: its own copies, each in as few bytes as it may."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy import float32, ndarray
from torch import Tensor, nn

from ..kernels.cpu.integers import NO_SCREEN, ScreenArrays
from ..kernels.cpu.loops import GELU, GELU_TANH, RELU, RELU2, SILU, Block, Matrix
from ..kernels.cpu.simd import CACHE_LINE, as_array
from ..kernels.screen import make_screen
from ..layers import matrix

SLAB_BYTES = 2**26
ACTIVATIONS = {
    "relu": RELU,
    "relu2": RELU2,
    "silu": SILU,
    "swish": SILU,
    "gelu": GELU,
    "gelu_new": GELU_TANH,
    "gelu_pytorch_tanh": GELU_TANH,
}


@dataclass(frozen=True)
class Savings:
    """Each way to read fewer bytes. Only `int8` changes the result."""

    vocabulary: bool = True  # compute only the logits that can win
    narrow: bool = True  # keep a weight in 16 bits if that loses nothing
    zeros: bool = True  # skip the down rows of zero activations
    screen: bool = True  # and the up rows that the screen proves zero
    int8: bool = False


class Norm(NamedTuple):
    weight: ndarray
    bias: ndarray
    eps: float
    centred: bool  # LayerNorm subtracts the mean, and RMSNorm does not


class Attention(NamedTuple):
    norm: Norm
    qkv: Matrix  # only the queries, if the keys and values come from an encoder
    out: Matrix
    heads: int
    scaling: float
    position_bias: ndarray = np.empty((0, 0), float32)  # T5's: (heads, offsets), 0 in the middle
    qk_norm_eps: float = -1.0  # of NanoChat's RMSNorm on each query and key; negative for none


class Layer(NamedTuple):
    attention: Attention
    block_norm: Norm
    block: Block
    cross: Attention | None = None
    cross_kv: Matrix | None = None  # makes its keys and values from the encoder's output


class Rope(NamedTuple):
    """Rotary position embedding: each pair of a head's features turns at its own frequency."""

    inv_freq: ndarray
    scale: float

    def table(self, length: int) -> ndarray:
        """The cosines and sines, of shape (length, 2, head_dim / 2)."""
        angles = np.arange(length, dtype=float32)[:, None] * self.inv_freq
        return np.stack([np.cos(angles), np.sin(angles)], axis=1) * float32(self.scale)


@dataclass(frozen=True)
class Stack:
    """Everything from the tokens to the last norm. A family's `read` returns one."""

    embeddings: ndarray
    layers: list[Layer]
    norm: Norm
    kv_heads: int
    head_dim: int
    first_norm: Norm | None = None  # of the embeddings, before the first layer
    position_embeddings: ndarray | None = None
    rope: Rope | None = None
    longest: int | None = None  # the most tokens that it may be given
    limited_by: str = "length"  # what an error calls that limit
    slides: bool = False  # whether a longer text goes on, with only its latest tokens in view
    encoder: "Stack | None" = None  # whose output the layers' `cross` attends to
    logit_cap: float | None = None  # NanoChat's logits are `cap * tanh(z / cap)`


class Store:
    """Copies a model's parts, with these savings."""

    def __init__(self, savings: Savings, dim: int) -> None:
        self.savings = savings
        self._dim = dim
        self._tables: dict[object, ndarray] = {}
        self._slab = np.empty(0, np.uint8)  # what is left of it

    def copy(self, tensor: Tensor, dtype: torch.dtype) -> ndarray:
        """Side by side in NumPy's memory, whose huge pages on Linux make it quicker to read."""
        size = tensor.numel() * dtype.itemsize
        if size + CACHE_LINE > len(self._slab):
            self._slab = np.empty(max(size + CACHE_LINE, SLAB_BYTES), np.uint8)
        start = -self._slab.ctypes.data % CACHE_LINE
        room = torch.from_numpy(self._slab[start : start + size])
        self._slab = self._slab[start + size :]
        return as_array(room.view(dtype).view(tensor.shape).copy_(tensor))

    def exact(self, tensor: Tensor) -> ndarray:
        """A copy in the narrowest dtype that holds every value as it is."""
        parts = tensor.split(1024)
        for narrow in torch.bfloat16, torch.float16:
            if self.savings.narrow and all(part.to(narrow).to(part).equal(part) for part in parts):
                return self.copy(tensor, narrow)
        return self.copy(tensor, torch.float32)

    def table(self, weight: Tensor) -> ndarray:
        """An embedding, or the output matrix. If they are tied, they stay so."""
        key = weight.data_ptr(), weight.shape
        if key not in self._tables:
            self._tables[key] = self.exact(weight)
        return self._tables[key]

    def norm(self, module: Any, factor: float = 1) -> Norm:
        weight = getattr(module, "weight", None)
        bias = getattr(module, "bias", None)
        return Norm(
            weight=floats(torch.ones(self._dim) if weight is None else weight) * float32(factor),
            bias=floats(torch.zeros(self._dim) if bias is None else bias),
            eps=float(module.eps if hasattr(module, "eps") else module.variance_epsilon),
            centred=isinstance(module, nn.LayerNorm),
        )

    def matrix(self, *layers: nn.Linear, transposed: bool = False) -> Matrix:
        """One matrix that gives the outputs of all these projections, side by side."""
        weight = torch.cat([matrix(layer) for layer in layers])
        bias = np.concatenate([bias_of(layer) for layer in layers])
        scale = torch.ones(len(weight))
        if self.savings.int8:
            weight, scale = quantise(weight)
        if transposed:
            weight = weight.T
        values = self.copy(weight, torch.int8) if self.savings.int8 else self.exact(weight)
        return Matrix(values, floats(scale), bias)

    def screen(self, layer: nn.Linear) -> ScreenArrays:
        parts = make_screen(matrix(layer), layer.bias)
        return ScreenArrays(*(self.copy(part, part.dtype) for part in parts))

    def block(
        self, activation: str, up: nn.Linear, down: nn.Linear, value: nn.Linear | None = None
    ) -> Block:
        """`down(activation(up(x)) * value(x))`, with or without `value`.

        So in a gated block `up` is the gate, and `value` is what transformers calls `up_proj`.
        """
        if activation not in ACTIVATIONS:
            raise ValueError(f"the decoder has {', '.join(ACTIVATIONS)}, but not {activation}")
        skips = self.savings.zeros and ACTIVATIONS[activation] in (RELU, RELU2)
        screened = skips and self.savings.screen and not self.savings.int8
        first = self.matrix(up)
        return Block(
            up=first,
            value=self.matrix(value) if value else first._replace(values=first.values[:0]),
            down=self.matrix(down, transposed=skips),
            screen=self.screen(up) if screened else NO_SCREEN,
            activation=ACTIVATIONS[activation],
            skips=skips,
        )


def floats(tensor: Tensor) -> ndarray:
    return tensor.to("cpu", torch.float32, copy=True).contiguous().numpy()


def quantise(weight: Tensor) -> tuple[Tensor, Tensor]:
    """The rows as int8, and each row's scale."""
    weight = weight.cpu()
    scale = (weight.abs().amax(dim=1).float() / 127).clamp(min=1e-30)
    bands = zip(weight.split(64), scale[:, None].split(64), strict=True)  # which stay in cache
    return torch.cat([(rows / step).round_().to(torch.int8) for rows, step in bands]), scale


def bias_of(layer: nn.Linear) -> ndarray:
    return np.zeros(len(matrix(layer)), float32) if layer.bias is None else floats(layer.bias)
