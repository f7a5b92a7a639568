"""A model's weights as the decoder keeps them: its own copies, each in as few bytes as it may."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy import float32, ndarray
from torch import Tensor

from ..kernels.cpu.simd import STAND_INS
from ..kernels.screen import make_screen
from ..layers import matrix

RELU, RELU2, SILU, GELU, GELU_TANH = range(5)
ACTIVATIONS = {"relu": RELU, "relu2": RELU2, "silu": SILU, "swish": SILU, "gelu": GELU}
ACTIVATIONS |= {"gelu_new": GELU_TANH, "gelu_pytorch_tanh": GELU_TANH}


@dataclass(frozen=True)
class Savings:
    """Each way to read fewer bytes. Only `int8` changes the result."""

    vocabulary: bool = True  # compute only the logits that can win
    narrow: bool = True  # keep a weight in 16 bits if that loses nothing
    zeros: bool = True  # skip the down rows of zero activations
    screen: bool = True  # and the up rows that the screen proves zero
    int8: bool = False


class Matrix(NamedTuple):
    """Gives `x @ values.T * scale + bias`. The 16-bit floats are stored as their bits."""

    values: ndarray
    scale: ndarray
    bias: ndarray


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
    nearness: ndarray  # (heads, offsets): T5's bias, with offset 0 in the middle. May be empty
    head_eps: float  # of NanoChat's RMSNorm on each query and key, or -1 for none


class Block(NamedTuple):
    norm: Norm
    screen: tuple[ndarray, ndarray, ndarray, ndarray]  # empty, if there is none
    first: Matrix
    value: Matrix  # empty, unless it is gated
    down: Matrix  # with a row of `values` for each neuron, if it `skips`
    activation: int
    skips: bool


class Layer(NamedTuple):
    attention: Attention
    block: Block
    cross: Attention | None = None
    memory: Matrix | None = None  # makes the keys and values of `cross`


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
    """Everything from the tokens to the last norm."""

    embeddings: ndarray
    layers: list[Layer]
    norm: Norm
    key_heads: int
    head_dim: int
    first_norm: Norm | None = None
    positions: ndarray | None = None  # learned, and added to the embeddings
    rope: Rope | None = None
    longest: int | None = None  # the most tokens that it may be given
    limited_by: str = "length"


@dataclass(frozen=True)
class Model:
    decoder: Stack
    head: torch.nn.Linear  # the output layer, which `Vocabulary` copies
    encoder: Stack | None = None
    cap: float | None = None  # NanoChat's logits are `cap * tanh(z / cap)`


def floats(tensor: Tensor) -> ndarray:
    return tensor.detach().to("cpu", torch.float32, copy=True).contiguous().numpy()


def widened(stored: ndarray) -> ndarray:
    """Stored weights as float32."""
    if stored.dtype == np.uint16:
        return (stored.astype(np.uint32) << 16).view(float32)
    return (stored.view(np.float16) if stored.dtype == np.int16 else stored).astype(float32)


def norm(module: Any, dim: int, factor: float = 1) -> Norm:
    weight, bias = (getattr(module, name, None) for name in ("weight", "bias"))
    centred = isinstance(module, torch.nn.LayerNorm)
    return Norm(
        floats(torch.ones(dim) if weight is None else weight) * float32(factor),
        floats(torch.zeros(dim) if bias is None else bias),
        float(module.eps if hasattr(module, "eps") else module.variance_epsilon),
        centred,
    )


class Store:
    """Copies a model's parts, with these savings."""

    def __init__(self, savings: Savings) -> None:
        self.savings, self._tables = savings, dict[object, ndarray]()

    def exact(self, *tensors: Tensor) -> list[ndarray]:
        """Copies in one dtype: the narrowest that holds every value as it is."""
        narrow = (torch.bfloat16, torch.float16) if self.savings.narrow else ()
        parts = [part for tensor in tensors for part in tensor.split(1024)]
        fits = (d for d in narrow if all(torch.equal(p.to(d).to(p.dtype), p) for p in parts))
        dtype = next(fits, torch.float32)
        copies = (torch.empty(t.shape, dtype=dtype, device="cpu").copy_(t) for t in tensors)
        return [c.view(torch.uint8).numpy().view(type(STAND_INS[dtype])) for c in copies]

    def table(self, weight: Tensor) -> ndarray:
        """An embedding, or the output matrix. If they are tied, they stay so."""
        key = weight.data_ptr(), weight.shape
        if key not in self._tables:
            [self._tables[key]] = self.exact(weight)
        return self._tables[key]

    def matrices(self, *groups: tuple[Any, ...]) -> list[Matrix]:
        """For each group of projections, one matrix that gives all their outputs side by side."""
        weights = [torch.cat([matrix(layer) for layer in group]) for group in groups]
        if self.savings.int8:
            wholes, scales = zip(*map(quantise, weights), strict=True)
            values = [whole.contiguous().numpy() for whole in wholes]
        else:
            values, scales = self.exact(*weights), tuple(torch.ones(len(w)) for w in weights)
        biases = (np.concatenate([bias_of(layer) for layer in group]) for group in groups)
        return list(map(Matrix, values, map(floats, scales), biases))

    def attention(
        self,
        before: Any,
        qkv: tuple[Any, ...],
        out: Any,
        *,
        heads: int,
        scaling: float,
        nearness: Tensor | None = None,
        head_eps: float = -1,
    ) -> Attention:
        first, last = self.matrices(qkv, (out,))
        near = floats(torch.empty(0, 0) if nearness is None else nearness)
        before = norm(before, len(last.bias))
        return Attention(before, first, last, heads, float(scaling), near, float(head_eps))

    def block(
        self, before: Any, activation: str, first: Any, down: Any, value: Any = None
    ) -> Block:
        """`down(activation(first(x)) * value(x))`, with or without `value`."""
        if activation not in ACTIVATIONS:
            raise ValueError(f"the decoder has {', '.join(ACTIVATIONS)}, but not {activation}")
        skips = self.savings.zeros and ACTIVATIONS[activation] in (RELU, RELU2)
        up, last, *gated = self.matrices(*((layer,) for layer in (first, down, value) if layer))
        if skips:
            last = last._replace(values=np.ascontiguousarray(last.values.T))
        screened = skips and self.savings.screen and not self.savings.int8
        screen = screen_of(matrix(first), first.bias) if screened else NO_SCREEN
        second = gated[0] if gated else Matrix(up.values[:0], up.scale[:0], up.bias[:0])
        before = norm(before, len(last.bias))
        return Block(before, screen, up, second, last, ACTIVATIONS[activation], skips)


def quantise(weight: Tensor) -> tuple[Tensor, Tensor]:
    """The rows as int8, and each row's scale."""
    weight = weight.cpu().float()
    scale = (weight.abs().amax(dim=1) / 127).clamp(min=1e-30)
    return (weight / scale[:, None]).round().to(torch.int8), scale


def screen_of(weight: Tensor, bias: Tensor | None = None) -> Any:
    return tuple(part.cpu().numpy() for part in make_screen(weight, bias))


def bias_of(layer: Any) -> ndarray:
    return np.zeros(len(matrix(layer)), float32) if layer.bias is None else floats(layer.bias)


NO_SCREEN: Any = np.empty((0, 0), np.int8), *np.empty((3, 0), float32)
