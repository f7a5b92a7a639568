"""Dot products with int8 weights in integers, which take half as many instructions as in floats.

A token `x` is rounded to 16-bit integers `p`, so that `x = step * p + e`. For a row `q` of int8,

    q·x  ≤  step * (q·p) + 128 * sum(|e|),

and the screen uses the right side in place of `q·x`. That lifts its bounds by a few hundredths of
their slack. `q·p` is exact until its lanes are added up, so it stays within the rounding that
`screen` allows for.
"""

from typing import Any, NamedTuple

import numpy as np
from numba import types
from numba.extending import overload
from numpy import float32, float64, ndarray

from ..screen import HUGE, TINY
from .cache import in_any_order, inner
from .products import dot_all


class ScreenArrays(NamedTuple):
    """A `Screen`, as the loops take it."""

    q: ndarray
    scale: ndarray
    slack: ndarray
    offset: ndarray


NO_SCREEN = ScreenArrays(np.empty((0, 0), np.int8), *np.empty((3, 0), float32))


@inner
def largest_magnitude(x: ndarray) -> float:
    """NaN if there is one. Magnitudes are ordered as their bits are, whose loop is vectorised."""
    bits = x.view(np.uint32)
    most = np.uint32(0)
    for i in range(len(bits)):
        most = max(most, np.uint32(bits[i] & 0x7FFFFFFF))
    return float64(np.uint32(most).view(float32))


@in_any_order
def rounding_sums(x: ndarray, p: ndarray, step: float) -> tuple[float, float]:
    """‖x‖², and the sum of |e|."""
    squares = errors = 0.0
    for i in range(len(x)):
        feature = float64(x[i])
        squares += feature * feature
        errors += abs(feature - float64(step) * p[i])
    return squares, errors


@inner
def rounded(x: ndarray) -> tuple[ndarray, ndarray]:
    """The integers `p`, and each token's step, which is NaN if the token is not finite."""
    tokens, dim = x.shape
    p = np.zeros((tokens, dim), np.int16)
    steps = np.full(tokens, np.nan, float32)
    most = min(2**15 - 1, 2**28 // dim)  # so that a lane's dim / 16 products fit in 32 bits
    for token in range(tokens):
        largest = largest_magnitude(x[token])
        if largest < np.inf:
            steps[token] = max(largest / most, 1e-30)
            inverse = 1 / float64(steps[token])
            for i in range(dim):
                p[token, i] = np.rint(x[token, i] * inverse)
    return p, steps


@inner
def upper_bounds(x: ndarray, screen: ScreenArrays, neurons: range, out: ndarray) -> None:
    """Write `screen.upper_bound` to `out[:, neurons]`."""
    p, steps = rounded(x)
    dot_all(p, screen.q, neurons, out)
    for token, step in enumerate(steps):
        squares, errors = rounding_sums(x[token], p[token], step)
        margin = float32(128 * errors)
        norm = float32(np.sqrt(squares) if TINY**2 <= squares <= HUGE**2 else np.inf)
        for j in neurons:
            dot = step * out[token, j] + margin
            out[token, j] = screen.scale[j] * dot + screen.slack[j] * norm + screen.offset[j]


def operand(x: ndarray, values: ndarray) -> Any:
    """What to multiply `values` by, and then each token's products: int8 takes integers."""


@overload(operand, strict=False)
def _operand(x: types.Array, values: types.Array) -> object:
    if values.dtype == types.int8:
        return lambda x, values: rounded(x)
    return lambda x, values: (x, np.ones(len(x), float32))
