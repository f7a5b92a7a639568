"""The decoder's matrix products, made of the CPU kernel's loops. A token is a row of `x`."""

from typing import Any

import numpy as np
from numba import types
from numba.extending import overload
from numpy import float32, intp, ndarray, uintp

from ..kernels.cpu import loops
from ..kernels.cpu.cache import entry, inner
from ..kernels.cpu.integers import rounded, to_bounds
from ..kernels.cpu.shares import in_shares
from .weights import Matrix

GROUP = 8  # tokens, which stay in the first-level cache while a tile of rows goes by


@in_shares
def dots(share: int, shares: int, x: ndarray, values: ndarray, wanted: Any, out: Any) -> None:
    """`out = x @ values.T`, but only where it is `wanted`."""
    start, stop = len(values) * share // shares, len(values) * (share + 1) // shares
    found, tile = np.empty(stop - start + 1, intp), loops.tile_rows(len(x), values)
    for first in range(start, stop, tile):
        for token in range(0, len(x), GROUP):
            few, last = slice(token, token + GROUP), min(first + tile, stop)
            loops.project(x[few], values, wanted[few], first, last, found, out[few])


@inner
def every(x: ndarray, matrix: ndarray) -> ndarray:
    return np.ones((len(x), len(matrix)), np.int8)


def operand(x: ndarray, values: ndarray) -> Any:
    """What to multiply `values` by, and then each token's result: int8 takes integers."""


@overload(operand)
def _operand(x: Any, values: Any) -> Any:
    def whole(x: Any, values: Any) -> Any:
        return rounded(x)

    def plain(x: Any, values: Any) -> Any:
        return x, np.ones((len(x), 1), float32)

    return whole if values.dtype == types.int8 else plain


@inner
def product(shares: int, x: ndarray, matrix: Matrix, wanted: ndarray) -> ndarray:
    """The matrix's answer to `x` where it is `wanted`, and zero elsewhere."""
    (given, steps), out = operand(x, matrix.values), np.empty(wanted.shape, float32)
    dots(shares, given, matrix.values, wanted, out)
    for token in range(len(out)):
        step = steps[token, 0]
        for j in range(uintp(wanted.shape[1])):
            z = out[token, j] * step * matrix.scale[j] + matrix.bias[j]
            out[token, j] = z if wanted[token, j] else float32(0)
    return out


@entry
def linear(shares: int, x: ndarray, matrix: Matrix) -> ndarray:
    return product(shares, x, matrix, every(x, matrix.values))


@inner
def live_rows(shares: int, h: ndarray, down: Matrix) -> ndarray:
    """The answer of a matrix that has a row for each neuron, from the live rows alone."""
    (tokens, hidden), rows = h.shape, down.values
    out = np.empty((tokens, rows.shape[1]), float32)
    at = intp(h.ctypes.data), intp(rows.ctypes.data), intp(out.ctypes.data)
    loops.down(shares, tokens, hidden, rows.shape[1], rows[0, 0], *at)
    for token in range(tokens):
        for i in range(uintp(out.shape[1])):
            out[token, i] = out[token, i] * down.scale[i] + down.bias[i]
    return out


@entry
def bounds(shares: int, x: ndarray, screen: Any) -> ndarray:
    """For each row that the screen is a copy of, a number that its product cannot pass."""
    (p, facts), out = rounded(x), np.empty((len(x), len(screen[0])), float32)
    dots(shares, p, screen[0], every(x, screen[0]), out)
    to_bounds(out, facts, screen[1:], intp(0), out.shape[1])
    return out


@entry
def chosen_rows(x: ndarray, matrix: Matrix, token: int, rows: ndarray) -> ndarray:
    """`values[rows] @ x[token] + bias[rows]`, for a matrix that is not in int8."""
    out = np.empty((1, len(matrix.values)), float32)
    loops.dot_rows(x[token : token + 1], matrix.values, rows, out, intp(0))
    found = np.empty(len(rows), float32)
    for place, row in enumerate(rows):
        found[place] = out[0, row] + matrix.bias[row]
    return found
