"""One thread's products with the rows of a matrix: dot products with them, and sums of them.

The rows that a token needs are listed, and the list is cut into streams that are walked side by
side. While one row of a stream is read, the next is prefetched, which keeps the memory bus busy
although the rows lie scattered. A batch goes through the rows in tiles that fit in cache, so a row
that several tokens need is fetched from memory once.

`fastmath` stays off, because it would let the compiler assume that there is no NaN.
"""

from collections.abc import Iterable

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros
from numpy import float32, intp, ndarray, uintp

from .cache import inlined, inner
from .simd import (
    CACHE_LINE,
    LANES,
    dot,
    fma,
    itemsize,
    load,
    load_one,
    nonzero_bits,
    prefetch,
    store,
    total,
    zero_sums,
)

AHEAD_BYTES = 1024  # how far four streams prefetch; half of it is a whole number of vectors
TILE_BYTES = 256 * 1024
GROUP = 8  # tokens, which stay in the first-level cache while a tile of rows goes by

Four = tuple[int, int, int, int]
Rows = Iterable[int]
Leg = tuple[int, int, Rows, int]  # from and to which column, the rows to prefetch, and how far on


@inner
def sum_live_rows(h: ndarray, rows: ndarray, neurons: range, out: ndarray) -> None:
    """`out = h[:, neurons] @ rows[neurons]`, reading only the rows where `h` is not zero."""
    out[:] = 0
    found = np.empty(len(neurons), intp)
    for tile in tiles(neurons, rows, len(h)):
        for token in range(len(h)):
            add_rows(h, token, rows, nonzero(h, token, tile, found), out)


@inlined
def add_rows(h: ndarray, token: int, rows: ndarray, live: ndarray, out: ndarray) -> None:
    """Add `h[token, j] * rows[j]` to `out[token]`, for each `j` in `live`, in eight streams."""
    steps = len(live) // 8
    half = 4 * steps
    for step in range(steps):
        now = one_from_each(live, step, steps) + one_from_each(live, half + step, steps)
        coming = one_from_each(live, step + 1, steps) + one_from_each(live, half + step + 1, steps)
        add_together(h, token, rows, now, coming, out)
    rest = live[8 * steps :]
    if len(rest):
        add_together(h, token, rows, rest, rest[:0], out)


@inlined
def add_together(
    h: ndarray, token: int, rows: ndarray, now: Rows, coming: Rows, out: ndarray
) -> None:
    """`add_rows` for a few rows, in one pass over `out`."""
    for start, stop, prefetched, ahead in legs(rows, now, coming, AHEAD_BYTES // 2):
        for column in range(start, stop, LANES):
            for j in prefetched:
                prefetch(rows, j, column + ahead)
            sums = load(out, token, column)
            for j in now:
                sums = fma(load_one(h, token, j), load(rows, j, column), sums)
            store(out, token, column, sums)
    for column in range(stop, rows.shape[1]):  # too few to fill a vector
        for j in now:
            out[token, column] += h[token, j] * load_one(rows, j, column)


@inner
def dot_all(x: ndarray, matrix: ndarray, neurons: range, out: ndarray) -> None:
    """`out[:, neurons] = x @ matrix[neurons].T`. A batch takes a row with four tokens at once."""
    if len(x) == 1:
        dot_rows(x, intp(0), matrix, np.arange(intp(neurons.start), intp(neurons.stop)), out)
        return
    last = len(x) - 1
    for tile in tiles(neurons, matrix, len(x)):
        for group in range(0, len(x), GROUP):
            for j in tile:
                walk = legs(matrix, (j,), (j + 1,), 2 * AHEAD_BYTES)
                for t in range(group, min(group + GROUP, len(x)), 4):
                    tokens = t, min(t + 1, last), min(t + 2, last), min(t + 3, last)
                    four_dots(x, tokens, matrix, (j, j, j, j), walk, out)


@inner
def dot_wanted(x: ndarray, matrix: ndarray, wanted: ndarray, neurons: range, out: ndarray) -> None:
    """As `dot_all`, but only where `wanted` is not zero."""
    found = np.empty(len(neurons), intp)
    for tile in tiles(neurons, matrix, len(x)):
        for token in range(len(x)):
            dot_rows(x, token, matrix, nonzero(wanted, token, tile, found), out)


@inlined
def dot_rows(x: ndarray, token: int, matrix: ndarray, rows: ndarray, out: ndarray) -> None:
    """Set `out[token, j]` to `matrix[j] · x[token]`, for each `j` in `rows`."""
    steps = (len(rows) + 3) // 4
    for step in range(steps):
        now = one_from_each(rows, step, steps)
        coming = one_from_each(rows, step + 1, steps)
        walk = legs(matrix, now, coming, AHEAD_BYTES)
        four_dots(x, (token, token, token, token), matrix, now, walk, out)


@inlined  # so that a token or a row that is given four times is loaded once
def four_dots(
    x: ndarray, tokens: Four, matrix: ndarray, rows: Four, walk: tuple[Leg, Leg], out: ndarray
) -> None:
    """Set `out[token, row]` for four pairs of a token and a row."""
    a = b = c = d = zero_sums(x)
    for start, stop, prefetched, ahead in walk:
        for column in range(start, stop, LANES):
            for row in prefetched:
                prefetch(matrix, row, column + ahead)
            a = dot(a, x, tokens[0], matrix, rows[0], column)
            b = dot(b, x, tokens[1], matrix, rows[1], column)
            c = dot(c, x, tokens[2], matrix, rows[2], column)
            d = dot(d, x, tokens[3], matrix, rows[3], column)
    for pair, sums in enumerate((a, b, c, d)):
        token = uintp(tokens[pair])
        neuron = uintp(rows[pair])
        out[token, neuron] = finish_dot(sums, x, token, matrix, neuron)


@inlined
def finish_dot(sums: object, x: ndarray, token: int, matrix: ndarray, row: int) -> float:
    """Add up the lanes, and the products of the last columns, which are too few for a vector."""
    product = total(sums)
    width = matrix.shape[1]
    for column in range(width - width % LANES, width):
        product += x[token, column] * load_one(matrix, row, column)
    return product


@inlined
def legs(matrix: ndarray, now: Rows, coming: Rows, distance: int) -> tuple[Leg, Leg]:
    """A walk along the rows that are read `now`, which prefetches so many bytes ahead.

    The first leg prefetches further along the same rows. The second, near their end, prefetches
    the start of the `coming` ones.
    """
    end = matrix.shape[1] - matrix.shape[1] % LANES
    ahead = distance // itemsize(matrix)
    turn = max(end - ahead, 0)
    return (0, turn, now, ahead), (turn, end, coming, -turn)


@inlined
def one_from_each(items: ndarray, step: int, steps: int) -> Four:
    """The `step`th item of four streams of `steps` items. Past the end, the last item repeats."""
    last = len(items) - 1
    return (
        items[min(step, last)],
        items[min(step + steps, last)],
        items[min(step + 2 * steps, last)],
        items[min(step + 3 * steps, last)],
    )


@inner
def nonzero(h: ndarray, token: int, neurons: range, found: ndarray) -> ndarray:
    """The neurons at which `h[token]` is NaN or not zero, written at the start of `found`."""
    count = 0
    rest = neurons.stop - len(neurons) % LANES
    for first in range(neurons.start, rest, LANES):
        bits = intp(nonzero_bits(load(h, token, first)))
        while bits:
            found[uintp(count)] = first + trailing_zeros(bits)
            count += 1
            bits &= bits - 1
    for j in range(rest, neurons.stop):
        found[uintp(count)] = j
        count += load_one(h, token, j) != 0
    return found[:count]


@inner
def tiles(neurons: range, matrix: ndarray, tokens: int) -> list[range]:
    """The rows to finish for every token before going on to the next. A lone token has one tile."""
    start, stop = intp(neurons.start), intp(neurons.stop)
    rows = len(neurons) if tokens == 1 else TILE_BYTES // matrix.strides[0]
    size = max(intp(rows), 16)
    firsts = range(start, stop, size)  # type: ignore[call-overload]
    return [range(first, min(first + size, stop)) for first in firsts]


@inner
def aligned_empty(height: int, width: int) -> ndarray:
    """A float32 matrix that starts on a cache line, so that no vector straddles two."""
    room = np.empty(height * width + CACHE_LINE // 4, float32)
    skip = -intp(room.ctypes.data) % CACHE_LINE // 4
    return room[skip : skip + height * width].reshape(height, width)
