"""The CPU loops for hundreds of tokens, as in training or a long prompt.

So many tokens need every row between them, and no bytes are saved. What is saved is arithmetic,
which is quick only while its operands are in cache. So each thread copies a band of the dense
matrix that fits there, and finishes with it before it takes the next.

A sparse matrix is three arrays. Row `i` has `values[a:b]` in the columns `places[a:b]`, in order,
where `a, b = starts[i : i + 2]`.
"""

from typing import Any

import numpy as np
from numpy import float32, ndarray, uintp

from . import simd
from .cache import entry, inner
from .loops import empty_sums
from .shares import in_shares
from .simd import LANES, dot, fma, load, load_one, splat, store, total

BAND_BYTES = 384 * 1024  # most of a small second-level cache
BAND_ROWS = BAND_BYTES // (4 * LANES)


@in_shares
def count_share(share: int, shares: int, h: ndarray, counts: ndarray) -> None:
    for token in range(len(h) * share // shares, len(h) * (share + 1) // shares):
        count = np.int32(0)
        for j in range(uintp(h.shape[1])):
            count = np.int32(count + (h[token, j] != 0))  # true for NaN
        counts[token] = count


@entry
def count(shares: int, h: ndarray, counts: ndarray) -> None:
    """How many of each token's activations are not zero."""
    count_share(shares, h, counts)


@in_shares
def pack_share(share: int, shares: int, h: ndarray, sparse: Any) -> None:
    starts, places, values = sparse
    found = np.empty(h.shape[1] + 1, np.uint32)
    for token in range(len(h) * share // shares, len(h) * (share + 1) // shares):
        at = uintp(0)
        for j in range(uintp(h.shape[1])):
            found[at] = j
            at += uintp(h[token, j] != 0)  # no branch to mispredict
        first = uintp(starts[token])
        for k in range(uintp(starts[token + 1]) - first):
            places[first + k], values[first + k] = found[k], h[token, found[k]]


@entry
def pack(shares: int, h: ndarray, sparse: Any) -> None:
    """Fill the places and values of `sparse`, whose starts are known, from `h`."""
    pack_share(shares, h, sparse)


@entry
def transpose(starts: ndarray, places: ndarray, columns: int) -> tuple[ndarray, ndarray, ndarray]:
    """The starts and places of the transposed matrix, and where each of its values comes from."""
    new_starts = np.zeros(columns + 2, np.intp)
    for j in places:
        new_starts[j + 2] += 1
    for j in range(columns):
        new_starts[j + 2] += new_starts[j + 1]
    new_places, order = np.empty_like(places), np.empty(len(places), np.intp)
    for i in range(len(starts) - 1):
        for at in range(uintp(starts[i]), uintp(starts[i + 1])):
            to = uintp(new_starts[places[at] + 1])
            new_starts[places[at] + 1] += 1
            new_places[to], order[to] = i, at
    return new_starts[:-1], new_places, order


@inner
def cuts_at(starts: ndarray, places: ndarray, columns: int, step: int) -> ndarray:
    """`cuts[k, i]` is where row `i` reaches column `k * step`."""
    cuts = np.empty((-(-columns // step) + 1, len(starts) - 1), uintp)
    for i in range(len(starts) - 1):
        row = places[starts[i] : starts[i + 1]]
        for k in range(len(cuts)):
            cuts[k, i] = starts[i] + np.searchsorted(row, k * step)
    return cuts


@inner
def turn(source: ndarray, corner: Any, size: Any, target: ndarray, to: Any) -> None:
    """Copy a rectangle, transposed. Small squares keep both of its sides in cache."""
    for first in range(0, size[0], 16):
        for second in range(0, size[1], 16):
            for i in range(first, min(first + 16, size[0])):
                for j in range(second, min(second + 16, size[1])):
                    value = load_one(source, corner[0] + i, corner[1] + j)
                    target[uintp(to[0] + j), uintp(to[1] + i)] = value


@inner
def fill(band: ndarray, dense: ndarray, turned: bool, corner: Any, size: Any) -> None:
    """Copy a rectangle of `dense`, or if it is `turned` of `dense.T`, into `band` as float32."""
    if turned:
        turn(dense, corner[::-1], size[::-1], band, (0, 0))
    whole = size[1] - size[1] % LANES
    for i in range(size[0]):
        if not turned:
            for j in range(0, whole, LANES):
                store(band, i, j, load(dense, corner[0] + i, corner[1] + j))
            for j in range(whole, size[1]):
                band[i, j] = load_one(dense, corner[0] + i, corner[1] + j)
        for j in range(size[1], band.shape[1]):
            band[i, j] = 0


@in_shares
def product_share(
    share: int, shares: int, sparse: Any, dense: ndarray, out: ndarray, turned: Any
) -> None:
    cuts, places, values = sparse
    depth, width = dense.shape[::-1] if turned[0] else dense.shape
    height, bands, one = cuts.shape[1], -(-width // LANES), splat(float32(1))
    band, sums = empty_sums(1, min(depth, BAND_ROWS), LANES)[0], empty_sums(1, height, LANES)[0]
    for column in range(
        bands * share // shares * LANES, bands * (share + 1) // shares * LANES, LANES
    ):
        columns = min(LANES, width - column)
        for k in range(len(cuts) - 1):
            top = k * BAND_ROWS
            fill(band, dense, turned[0], (top, column), (min(BAND_ROWS, depth - top), columns))
            for i in range(height):
                even = odd = splat(float32(0))  # two sums, so that neither waits for the last add
                if k:
                    even = load(sums, i, 0)
                at, end = cuts[k, i], cuts[k + 1, i]
                while at + uintp(1) < end:
                    on = at + uintp(1)
                    even = fma(splat(values[at]), load(band, places[at] - top, 0), even)
                    odd = fma(splat(values[on]), load(band, places[on] - top, 0), odd)
                    at += uintp(2)
                if at < end:
                    even = fma(splat(values[at]), load(band, places[at] - top, 0), even)
                store(sums, i, 0, fma(one, even, odd))
        if turned[1]:
            turn(sums, (0, 0), (height, columns), out, (column, 0))
        else:
            for i in range(height):
                for j in range(uintp(columns)):
                    out[i, uintp(column) + j] = sums[i, j]


@entry
def product(shares: int, sparse: Any, dense: ndarray, out: ndarray, turned: Any) -> None:
    """`out = sparse @ dense`. `turned` says whether `dense`, and `out`, are stored transposed."""
    starts, places, values = sparse
    cuts = cuts_at(starts, places, dense.shape[int(turned[0])], BAND_ROWS)
    product_share(shares, (cuts, places, values), dense, out, turned)


@in_shares
def sampled_share(
    share: int, shares: int, sparse: Any, step: int, left: ndarray, right: ndarray, turned: bool
) -> None:
    cuts, places, values = sparse
    width, bands, depth = left.shape[1], len(cuts) - 1, right.shape[int(turned)]
    whole, band = width - width % LANES, empty_sums(1, step, width)[0]
    for k in range(bands * share // shares, bands * (share + 1) // shares):
        top = k * step
        fill(band, right, turned, (top, 0), (min(step, depth - top), width))
        for i in range(len(left)):
            for at in range(cuts[k, i], cuts[k + 1, i], uintp(2)):  # two share each load of `left`
                on = min(at + uintp(1), cuts[k + 1, i] - uintp(1))
                a, b = places[at] - top, places[on] - top
                sum_a = sum_b = simd.zero_sums(left)
                for column in range(0, whole, LANES):
                    sum_a = dot(left, i, band, a, column, sum_a)
                    sum_b = dot(left, i, band, b, column, sum_b)
                dot_a, dot_b = total(sum_a), total(sum_b)
                for column in range(whole, width):
                    dot_a += left[i, column] * band[a, column]
                    dot_b += left[i, column] * band[b, column]
                values[at], values[on] = dot_a, dot_b


@entry
def sampled(shares: int, sparse: Any, left: ndarray, right: ndarray, turned: bool) -> None:
    """Set the values of `sparse` to those of `left @ right.T`, and compute no other."""
    (starts, places, values), step = sparse, max(BAND_BYTES // (4 * left.shape[1]), 16)
    cuts = cuts_at(starts, places, right.shape[int(turned)], step)
    sampled_share(shares, (cuts, places, values), step, left, right, turned)
