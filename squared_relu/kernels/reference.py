"""The algorithm in plain PyTorch: slow, short, and the definition that the other two follow.

Each back end has the same two functions. They take contiguous matrices with one row for each
token and at least one token, leave checking to their callers, and return float32.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from .screen import Screen, sample_of, upper_bound


class Weights(NamedTuple):
    """Contiguous tensors on one device, each float32, float16 or bfloat16 (not always alike).

    A block with a `value` matrix is gated. Then `up`, `up_bias` and `screen` are the gate's, and
    each activation that is not zero is multiplied by `value[j] · x + value_bias[j]`.
    """

    up: Tensor  # (hidden, dim): row j makes neuron j's pre-activation
    rows: Tensor  # (hidden, out): row j is what neuron j adds to the output
    up_bias: Tensor | None = None  # (hidden,)
    down_bias: Tensor | None = None  # (out,)
    squared: bool = True  # ReLU² or plain ReLU
    screen: Screen | None = None
    value: Tensor | None = None  # (hidden, dim)
    value_bias: Tensor | None = None  # (hidden,)
    sample: Tensor | None = None  # of `up` when it was screened, for the GPU to compare with it


def down(h: Tensor, rows: Tensor) -> Tensor:
    """`h @ rows`, (tokens, hidden) by (hidden, out), without the rows where `h` is zero."""
    out = h.new_zeros(len(h), rows.shape[1], dtype=torch.float32)
    for token, activations in enumerate(h):
        live = activations != 0  # true for NaN, which must reach the output
        out[token] = (activations[live, None].float() * rows[live].float()).sum(dim=0)
    return out


def block(x: Tensor, weights: Weights) -> Tensor:
    """The whole block, for `x` of shape (tokens, dim)."""
    h = x.new_zeros(len(x), len(weights.up), dtype=torch.float32)
    for token, features in enumerate(x.float()):
        passed = torch.ones_like(h[token], dtype=torch.bool)
        if weights.screen is not None:
            passed = ~(upper_bound(features, weights.screen) <= 0)  # a NaN bound passes
            passed |= _stale(weights, weights.screen)
        z = _project(features, weights.up, weights.up_bias, passed)
        h[token, passed] = z.relu().square() if weights.squared else z.relu()
        if weights.value is not None:
            live = h[token] != 0
            h[token, live] *= _project(features, weights.value, weights.value_bias, live)
    out = down(h, weights.rows)
    return out if weights.down_bias is None else out + weights.down_bias


def _stale(weights: Weights, screen: Screen) -> Tensor | bool:
    """The neurons of which the screen proves nothing, since their weights have changed."""
    if weights.sample is None:
        return False
    rewritten = (sample_of(weights.up) != weights.sample).any()
    bias = 0 if weights.up_bias is None else weights.up_bias
    return rewritten | ~(screen.offset >= bias)


def _project(features: Tensor, matrix: Tensor, bias: Tensor | None, wanted: Tensor) -> Tensor:
    z = (matrix[wanted].float() * features).sum(dim=1)
    return z if bias is None else z + bias[wanted]


def scaled_squares(z: Tensor) -> tuple[Tensor, Tensor]:
    """ReLU² of a float16 `z`, in place, as `h * scale`: a large token is scaled to fit float16."""
    root = z.amax(dim=1, keepdim=True).float().div_(128).clamp_(min=1)
    return z.relu_().div_(root).square_(), root.square_()
