"""The loops of the CPU kernel, compiled by Numba on first use and cached on disk.

Each thread takes a share of the neurons and lists the rows that a token needs. It cuts the list
into streams, four for dot products and eight for sums of rows, and walks them side by side. It
prefetches a little ahead in each, which keeps the memory bus busy although the rows lie scattered.
A batch goes through the rows in tiles that fit in cache, so a row that several tokens need is
fetched from memory once.

`fastmath` stays off, because it would let the compiler assume that there is no NaN.
"""

from typing import Any

import numpy as np
from numba import carray
from numba.cpython.unsafe.numbers import trailing_zeros
from numpy import float32, ndarray

from . import simd
from .cache import entry, inner
from .integers import rounded, to_bounds
from .shares import in_shares
from .simd import LANES, dot, fma, load, load_one, prefetch, splat, store, total

TILE_BYTES = 128 * 1024

Four = tuple[int, int, int, int]


@inner
def add_rows(h: ndarray, rows: ndarray, live: ndarray, out: ndarray, first: int, end: int) -> None:
    """Add `h[token, j] * rows[j]` to `out[token]`, for `j` in `live` and tokens `first:end`."""
    width = rows.shape[1]
    whole, steps = width - width % LANES, len(live) // 8
    route, half = legs(rows, simd.AHEAD_BYTES // 2), 4 * steps
    for step in range(steps):
        a, b = one_from_each(live, step, steps), one_from_each(live, step + half, steps)
        if step == 0:
            prefetch_starts(rows, a, route)
            prefetch_starts(rows, b, route)
        for token in range(first, end):  # outside the columns, to keep its factors in registers
            of_a, of_b = factors(h, token, a), factors(h, token, b)
            for start, stop, steps_on, shift in route:
                after_a = one_from_each(live, step + steps_on, steps)
                after_b = one_from_each(live, step + steps_on + half, steps)
                for column in range(start, stop, LANES):
                    if token == first:  # the others find these rows in cache
                        prefetch_four(rows, after_a, column + shift)
                        prefetch_four(rows, after_b, column + shift)
                    sums = add_four(load(out, token, column), of_a, rows, a, column)
                    store(out, token, column, add_four(sums, of_b, rows, b, column))
    rest = live[8 * steps :]
    for token in range(first, end):  # the rows and columns that are left over
        for column in range(0, whole if len(rest) else 0, LANES):
            sums = load(out, token, column)
            for j in rest:
                sums = fma(splat(load_one(h, token, j)), load(rows, j, column), sums)
            store(out, token, column, sums)
        for column in range(whole, width):
            for j in live:
                out[token, column] += h[token, j] * load_one(rows, j, column)


@inner
def factors(h: ndarray, token: int, four: Four) -> tuple[float, float, float, float]:
    return h[token, four[0]], h[token, four[1]], h[token, four[2]], h[token, four[3]]


@inner
def add_four(sums: Any, times: Any, rows: ndarray, four: Four, column: int) -> Any:
    sums = fma(splat(times[0]), load(rows, four[0], column), sums)
    sums = fma(splat(times[1]), load(rows, four[1], column), sums)
    sums = fma(splat(times[2]), load(rows, four[2], column), sums)
    return fma(splat(times[3]), load(rows, four[3], column), sums)


@inner
def dot_rows(x: ndarray, matrix: ndarray, wanted: ndarray, out: ndarray, token: int) -> None:
    """Set `out[token, j]` to `matrix[j] · x[token]`, for each `j` in `wanted`."""
    width = matrix.shape[1]
    steps, route = (len(wanted) + 3) // 4, legs(matrix, simd.AHEAD_BYTES)
    for step in range(steps):
        a, b, c, d = one_from_each(wanted, step, steps)
        sum_a = sum_b = sum_c = sum_d = simd.zero_sums(x)
        for start, stop, steps_on, shift in route:
            coming = one_from_each(wanted, step + steps_on, steps)
            for column in range(start, stop, LANES):
                prefetch_four(matrix, coming, column + shift)
                sum_a = dot(x, token, matrix, a, column, sum_a)
                sum_b = dot(x, token, matrix, b, column, sum_b)
                sum_c = dot(x, token, matrix, c, column, sum_c)
                sum_d = dot(x, token, matrix, d, column, sum_d)
        out[token, a], out[token, b] = total(sum_a), total(sum_b)
        out[token, c], out[token, d] = total(sum_c), total(sum_d)
    for column in range(width - width % LANES, width):
        for j in wanted:
            out[token, j] += x[token, column] * load_one(matrix, j, column)


@inner
def dot_batch(x: ndarray, matrix: ndarray, start: int, stop: int, out: ndarray) -> None:
    """`out[:, start:stop] = x @ matrix[start:stop].T`, in one stream, four tokens at a time."""
    width, last = matrix.shape[1], len(x) - 1
    whole = width - width % LANES
    ahead = 2 * simd.AHEAD_BYTES // matrix.itemsize  # may pass the end: a prefetch cannot fault
    for j in range(start, stop):
        for a in range(0, len(x), 4):
            b, c, d = min(a + 1, last), min(a + 2, last), min(a + 3, last)
            sum_a = sum_b = sum_c = sum_d = simd.zero_sums(x)
            for column in range(0, whole, LANES):
                prefetch(matrix, j, column + ahead)
                sum_a = dot(x, a, matrix, j, column, sum_a)
                sum_b = dot(x, b, matrix, j, column, sum_b)
                sum_c = dot(x, c, matrix, j, column, sum_c)
                sum_d = dot(x, d, matrix, j, column, sum_d)
            out[a, j], out[b, j] = total(sum_a), total(sum_b)
            out[c, j], out[d, j] = total(sum_c), total(sum_d)
        for column in range(whole, width):
            for token in range(len(x)):
                out[token, j] += x[token, column] * load_one(matrix, j, column)


@inner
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
def legs(matrix: ndarray, ahead_bytes: int) -> tuple[Four, Four]:
    """Each row is walked in two legs: (start, stop, steps on, columns on) says what they prefetch.

    The first prefetches further along the same rows. The second, near the rows' end, prefetches
    the start of the next step's. Short rows look several steps on.
    """
    whole = matrix.shape[1] - matrix.shape[1] % LANES
    steps_on, ahead = divmod(ahead_bytes // matrix.itemsize, max(whole, 1))
    turn = whole - ahead
    return (0, turn, steps_on, ahead), (turn, whole, steps_on + 1, -turn)


@inner
def prefetch_four(matrix: ndarray, rows: Four, column: int) -> None:
    prefetch(matrix, rows[0], column)
    prefetch(matrix, rows[1], column)
    prefetch(matrix, rows[2], column)
    prefetch(matrix, rows[3], column)


@inner
def prefetch_starts(matrix: ndarray, rows: Four, route: tuple[Four, Four]) -> None:
    """For the first step: the part of its rows that a step before it would have prefetched."""
    (_, _, steps_on, ahead), (_, whole, _, _) = route
    for column in range(0, whole if steps_on else ahead, LANES):
        prefetch_four(matrix, rows, column)


@inner
def nonzero(h: ndarray, token: int, start: int, stop: int, found: ndarray) -> Any:
    """List in `found` the neurons from `start` to `stop` where `h[token]` is not zero."""
    count, rest = np.uintp(0), stop - (stop - start) % LANES
    for first in range(start, rest, LANES):
        bits = simd.nonzero_bits(h, token, first)
        while bits:
            found[count] = first + np.intp(trailing_zeros(bits))
            count, bits = count + np.uintp(1), bits & (bits - 1)
    for j in range(rest, stop):
        found[count] = j
        count += np.uintp(load_one(h, token, j) != 0)  # true for NaN
    return np.intp(count)


@inner
def tile_rows(tokens: int, matrix: ndarray) -> int:
    """How many rows to finish for every token before going on to the next rows."""
    if tokens == 1:
        return len(matrix)
    return max(TILE_BYTES // (matrix.shape[1] * matrix.itemsize), 16)


@inner
def clear(out: ndarray) -> None:
    for token in range(len(out)):
        for column in range(out.shape[1]):
            out[token, column] = 0


@inner
def accumulate(
    h: ndarray, rows: ndarray, start: int, stop: int, common: ndarray, found: ndarray, out: ndarray
) -> None:
    """`out = h[:, start:stop] @ rows[start:stop]`, reading the live rows only."""
    tokens = len(h)
    clear(out)
    # First the rows that every token needs, in one pass. For a single token that is all of them.
    for j in range(np.uintp(start), np.uintp(stop)):
        common[0, j] = 1
    for token in range(tokens):
        for j in range(np.uintp(start), np.uintp(stop)):
            common[0, j] &= h[token, j] != 0  # true for NaN
    count = nonzero(common, np.intp(0), start, stop, found)
    add_rows(h, rows, found[:count], out, np.intp(0), tokens)
    if tokens == 1:
        return
    tile = tile_rows(tokens, rows)
    for first in range(start, stop, tile):
        for token in range(tokens):
            count = 0
            for j in range(np.uintp(first), np.uintp(min(first + tile, stop))):
                found[np.uintp(count)] = j
                count += (h[token, j] != 0) & (common[0, j] == 0)
            add_rows(h, rows, found[:count], out, token, token + 1)


@inner
def project(
    x: ndarray, matrix: ndarray, wanted: ndarray, start: int, stop: int, found: ndarray, z: ndarray
) -> None:
    """`z = x @ matrix.T`, for the neurons from `start` to `stop` where `wanted` is not zero."""
    count = 0
    for token in range(len(x)):
        for j in range(np.uintp(start), np.uintp(stop)):
            count += wanted[token, j]
    if len(x) > 1 and count == len(x) * (stop - start):  # every token wants every row
        dot_batch(x, matrix, start, stop, z)
        return
    tile = tile_rows(len(x), matrix)
    for first in range(start, stop, tile):
        for token in range(len(x)):
            count = nonzero(wanted, token, first, min(first + tile, stop), found)
            dot_rows(x, matrix, found[:count], z, token)


@inner
def apply_screen(
    x: ndarray, q: ndarray, terms: Any, start: int, stop: int, found: ndarray, room: Any
) -> None:
    """Clear `wanted` where the screen proves a neuron zero."""
    (wanted, bounds), (p, facts) = room, rounded(x)
    project(p, q, wanted, start, stop, found, bounds)
    to_bounds(bounds, facts, terms, start, stop)
    for token in range(len(x)):
        for j in range(np.uintp(start), np.uintp(stop)):
            wanted[token, j] = not bounds[token, j] <= 0  # a NaN bound passes


@inner
def activate(
    h: ndarray, bias: ndarray, squared: bool, wanted: ndarray, start: int, stop: int
) -> None:
    for token in range(len(h)):
        for j in range(np.uintp(start), np.uintp(stop)):
            z = h[token, j] + (bias[0, j] if len(bias) else float32(0))
            z = float32(0) if (z <= 0) | (wanted[token, j] == 0) else z  # a NaN stays
            h[token, j] = z * z if squared else z


@inner
def apply_values(
    x: ndarray, value: ndarray, bias: ndarray, start: int, stop: int, found: ndarray, room: Any
) -> None:
    """Multiply a gated block's `h` by `x @ value.T + bias`, reading the live rows only."""
    live, h = room
    v = np.empty_like(h)
    for token in range(len(h)):
        for j in range(np.uintp(start), np.uintp(stop)):
            live[token, j] = h[token, j] != 0  # true for NaN
    project(x, value, live, start, stop, found, v)
    for token in range(len(h)):
        for j in range(np.uintp(start), np.uintp(stop)):
            product = h[token, j] * (v[token, j] + (bias[0, j] if len(bias) else float32(0)))
            h[token, j] = product if live[token, j] else float32(0)


@inner
def sum_shares(partial: ndarray, bias: ndarray, out: ndarray) -> None:
    for token in range(len(out)):
        for column in range(out.shape[1]):
            out[token, column] = bias[0, column] if len(bias) else float32(0)
        for share in range(len(partial)):
            for column in range(out.shape[1]):
                out[token, column] += partial[share, token, column]


@inner
def matrix_at(address: int, like: Any, height: int, width: int) -> ndarray:
    """The matrix at `address`, with the dtype of `like`. At address 0 it has no rows."""
    return carray(simd.pointer(address, like), (height if address else 0, width))


@inner
def empty_sums(shares: int, tokens: int, width: int) -> ndarray:
    """Room for each thread's sums. It starts on a cache line, so that no vector straddles two."""
    size = shares * tokens * width
    room = np.empty(size + simd.CACHE_LINE // 4, float32)
    skip = -np.intp(room.ctypes.data) % simd.CACHE_LINE // 4
    return room[skip : skip + size].reshape(shares, tokens, width)


@in_shares
def down_share(share: int, shares: int, h: ndarray, rows: ndarray, partial: ndarray) -> None:
    """One thread's part of `down`: its share of a lone token's live rows, or of the neurons."""
    hidden, first = len(rows), np.intp(0)
    found = np.empty(hidden, np.intp)
    if len(h) == 1:
        clear(partial[share])  # first, so that these stores finish during the scan
        count = nonzero(h, first, first, hidden, found)
        live = found[count * share // shares : count * (share + 1) // shares]
        add_rows(h, rows, live, partial[share], first, first + 1)
    else:
        start, stop = hidden * share // shares, hidden * (share + 1) // shares
        accumulate(h, rows, start, stop, np.empty((1, hidden), np.int8), found, partial[share])


@in_shares
def block_share(share: int, shares: int, x: ndarray, kinds: Any, at: Any, room: Any) -> None:
    """One thread's part of `block`: its neurons, from the screen to their rows of the output."""
    (squared, up_like, rows_like, value_like), (wanted, h, lists, partial) = kinds, room
    up_at, rows_at, value_at, bias_at, _, value_bias_at, q_at, scale_at, slack_at, offset_at = at
    (_, tokens, width), hidden, dim, like = partial.shape, h.shape[1], x.shape[1], float32(0)
    start, stop, found = hidden * share // shares, hidden * (share + 1) // shares, lists[share]
    for token in range(tokens):
        for j in range(np.uintp(start), np.uintp(stop)):
            wanted[token, j] = 1
    if q_at:
        terms = (
            matrix_at(scale_at, like, 1, hidden)[0],
            matrix_at(slack_at, like, 1, hidden)[0],
            matrix_at(offset_at, like, 1, hidden)[0],
        )
        q = matrix_at(q_at, np.int8(0), hidden, dim)
        apply_screen(x, q, terms, start, stop, found, (wanted, h))
    project(x, matrix_at(up_at, up_like, hidden, dim), wanted, start, stop, found, h)
    activate(h, matrix_at(bias_at, like, 1, hidden), squared, wanted, start, stop)
    if value_at:
        value = matrix_at(value_at, value_like, hidden, dim)
        value_bias = matrix_at(value_bias_at, like, 1, hidden)
        apply_values(x, value, value_bias, start, stop, found, (wanted, h))
    rows = matrix_at(rows_at, rows_like, hidden, width)
    accumulate(h, rows, start, stop, wanted, found, partial[share])


@entry
def down(
    shares: int, tokens: int, hidden: int, width: int, kind: Any, h_at: int, at: int, out_at: int
) -> None:
    """`out = h @ rows`. Every thread adds into sums of its own, which are added up at the end."""
    like = float32(0)
    h, rows = matrix_at(h_at, like, tokens, hidden), matrix_at(at, kind, hidden, width)
    partial = empty_sums(shares, tokens, width)
    down_share(shares, h, rows, partial)
    no_bias = matrix_at(np.intp(0), like, 1, width)
    sum_shares(partial, no_bias, matrix_at(out_at, like, tokens, width))


@entry
def block(shares: int, tokens: int, x_at: int, out_at: int, sizes: Any, kinds: Any, at: Any) -> int:
    """The whole block, as `bind` describes it. Returns how many activations are not zero."""
    (dim, hidden, width), down_bias_at, like = sizes, at[4], float32(0)
    x, out = matrix_at(x_at, like, tokens, dim), matrix_at(out_at, like, tokens, width)
    wanted, h = np.empty((tokens, hidden), np.int8), np.empty((tokens, hidden), float32)
    found, partial = np.empty((shares, hidden), np.intp), empty_sums(shares, tokens, width)
    block_share(shares, x, kinds, at, (wanted, h, found, partial))
    sum_shares(partial, matrix_at(down_bias_at, like, 1, width), out)
    fired = 0
    for token in range(tokens):
        for j in range(hidden):
            fired += h[token, j] != 0
    return fired
