"""The CPU kernels, for `SparseFFN` and the decoder alike. Numba compiles them on first use.

`feed_forward` is the block. Each thread takes a share of the neurons, finds their `activations`,
and adds their down rows into sums of its own. Those are added up at the end.

Python calls an `@entry` here through `threads.run`, which supplies `shares`, the number of threads.
Only compiled code calls an `@inner`. A function under `@in_shares` is called without its first
argument, and runs once for each `share`.
"""

import math
from typing import NamedTuple

import numpy as np
from numba import carray
from numpy import float32, intp, ndarray

from .cache import entry, inner
from .integers import ScreenArrays, operand, upper_bounds
from .products import add_rows, aligned_empty, dot_all, dot_wanted, nonzero, sum_live_rows
from .shares import in_shares, share_of
from .simd import itemsize, load_one, pointer

RELU, RELU2, SILU, GELU, GELU_TANH = range(5)


class Matrix(NamedTuple):
    """Gives `x @ values.T * scale + bias`. The scale is 1 unless the values are int8."""

    values: ndarray
    scale: ndarray
    bias: ndarray


class Block(NamedTuple):
    """Gives `down(activation(up(x)) * value(x))`."""

    up: Matrix
    value: Matrix  # with no rows, unless the block is gated
    down: Matrix  # if the block `skips`, its values are transposed: a row for each neuron
    screen: ScreenArrays  # of `up`, or with no rows
    activation: int
    skips: bool  # whether the rows of zero activations go unread


@entry
def block(shares: int, tokens: int, x_address: int, out_address: int, weights: Block) -> int:
    """`feed_forward`, for the addresses of two float32 tensors."""
    x = carray(pointer(x_address), (tokens, weights.up.values.shape[1]), float32)
    out = carray(pointer(out_address), (tokens, len(weights.down.bias)), float32)
    return feed_forward(shares, x, weights, out)


@inner
def feed_forward(shares: int, x: ndarray, block: Block, out: ndarray) -> int:
    """Write the block's output to `out`. Returns how many activations are not zero."""
    tokens, width = out.shape
    h = aligned_empty(tokens, len(block.up.values))
    partial = aligned_empty(shares * tokens, width)  # each thread's sums, one below the other
    spare = np.empty_like(h)
    block_share(shares, x, block, h, spare, partial)
    if block.skips:
        sum_shares(partial, out)
        for token in range(tokens):
            for i in range(width):
                out[token, i] = out[token, i] * block.down.scale[i] + load_one(block.down.bias, i)
    else:  # only the decoder has such blocks, as for GELU
        linear_share(shares, h, block.down, out)
    fired = 0
    for token in range(tokens):
        for j in range(h.shape[1]):
            fired += h[token, j] != 0
    return fired


@in_shares
def block_share(
    share: int, shares: int, x: ndarray, block: Block, h: ndarray, spare: ndarray, partial: ndarray
) -> None:
    """One thread's neurons: their activations, and the sum of their down rows."""
    neurons = share_of(share, shares, h.shape[1])
    activations(x, block, neurons, h, spare)
    if block.skips:
        tokens = len(x)
        sums = partial[share * tokens : (share + 1) * tokens]
        sum_live_rows(h, block.down.values, neurons, sums)


@inner
def activations(x: ndarray, block: Block, neurons: range, h: ndarray, spare: ndarray) -> None:
    """Fill `h[:, neurons]`. `spare` is room of the same shape."""
    if len(block.screen.q):
        upper_bounds(x, block.screen, neurons, spare)
        activate(spare, intp(RELU), neurons)  # zero where the screen proves a neuron zero
        project(x, block.up, neurons, h, wanted=spare)
    else:
        project(x, block.up, neurons, h, wanted=None)
    activate(h, block.activation, neurons)
    if len(block.value.values):
        if block.skips:
            project(x, block.value, neurons, spare, wanted=h)
        else:
            project(x, block.value, neurons, spare, wanted=None)
        for token in range(len(x)):
            for j in neurons:
                h[token, j] *= spare[token, j]


@inner
def project(
    x: ndarray, matrix: Matrix, neurons: range, out: ndarray, wanted: ndarray | None
) -> None:
    """Write the matrix's output to `out[:, neurons]`, but zero wherever `wanted` is zero."""
    features, steps = operand(x, matrix.values)  # for int8 weights, x ≈ step * features
    if wanted is None:
        dot_all(features, matrix.values, neurons, out)
    else:
        dot_wanted(features, matrix.values, wanted, neurons, out)
    for token, step in enumerate(steps):
        for j in neurons:
            scale = step * matrix.scale[j] if itemsize(matrix.values) == 1 else float32(1)
            z = out[token, j] * scale + load_one(matrix.bias, j)
            out[token, j] = z if wanted is None or wanted[token, j] != 0 else float32(0)


@inner
def activate(h: ndarray, kind: int, neurons: range) -> None:
    for token in range(len(h)):
        if kind in (RELU, RELU2):  # in a loop of their own, which is vectorised
            for j in neurons:
                z = float32(0) if h[token, j] <= 0 else h[token, j]  # a NaN stays
                h[token, j] = z * z if kind == RELU2 else z
        else:
            for j in neurons:
                h[token, j] = smooth_activation(h[token, j], kind)


@inner
def smooth_activation(z: float32, kind: int) -> float32:
    one = float32(1)
    if kind == GELU:
        return z * (one + math.erf(z * float32(0.5**0.5))) / float32(2)
    gate = z
    if kind == GELU_TANH:  # (1 + tanh(u)) / 2 is the sigmoid of 2u
        gate = float32((8 / math.pi) ** 0.5) * (z + float32(0.044715) * z * z * z)
    return z / (one + math.exp(-gate))


@entry
def linear(shares: int, x: ndarray, matrix: Matrix) -> ndarray:
    """A dense product."""
    out = np.empty((len(x), len(matrix.values)), float32)
    linear_share(shares, x, matrix, out)
    return out


@in_shares
def linear_share(share: int, shares: int, x: ndarray, matrix: Matrix, out: ndarray) -> None:
    project(x, matrix, share_of(share, shares, out.shape[1]), out, wanted=None)


@entry
def down(
    shares: int,
    sizes: tuple[int, int, int],
    h_address: int,
    rows_address: int,
    out_address: int,
    like: np.generic,
) -> None:
    """`out = h @ rows`, where `rows` holds numbers `like` this one, and the others float32."""
    tokens, hidden, width = sizes
    h = carray(pointer(h_address), (tokens, hidden), float32)
    rows = carray(pointer(rows_address), (hidden, width), type(like))
    partial = aligned_empty(shares * tokens, width)
    down_share(shares, h, rows, partial)
    sum_shares(partial, carray(pointer(out_address), (tokens, width), float32))


@in_shares
def down_share(share: int, shares: int, h: ndarray, rows: ndarray, partial: ndarray) -> None:
    out = partial[share * len(h) :][: len(h)]
    if len(h) > 1:
        sum_live_rows(h, rows, share_of(share, shares, len(rows)), out)
        return
    out[:] = 0
    token = intp(0)  # it has few live rows, so share those out evenly
    live = nonzero(h, token, range(len(rows)), np.empty(len(rows), intp))
    ours = share_of(share, shares, len(live))
    add_rows(h, token, rows, live[ours.start : ours.stop], out)


@inner
def sum_shares(partial: ndarray, out: ndarray) -> None:
    """`partial` has the threads' sums one below the other."""
    out[:] = 0
    for row in range(len(partial)):
        token = row % len(out)
        for i in range(out.shape[1]):
            out[token, i] += partial[row, i]
