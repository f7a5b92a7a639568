"""The CPU loops for hundreds of tokens, as in training or a long prompt.

So many tokens need every row between them, and no bytes are saved. What is saved is arithmetic,
which is quick only while its operands are in cache. So each thread copies a band of the dense
matrix that fits there, and finishes with it before it takes the next.

A sparse matrix is in compressed sparse row form (CSR). Row `i` has `values[a:b]` in the columns
`indices[a:b]`, in order, where `a, b = indptr[i : i + 2]`.
"""

import numpy as np
from numpy import float32, intp, ndarray, uintp

from .cache import entry, inner
from .products import aligned_empty, finish_dot, nonzero
from .shares import in_shares, share_of
from .simd import LANES, dot, fma, load, load_one, prefetch, store, zero_sums

BAND_BYTES = 384 * 1024  # most of a small second-level cache
STRIP = 2 * LANES  # columns: two vectors of sums, so that neither waits for the other's add
BAND_ROWS = BAND_BYTES // (4 * STRIP)

Csr = tuple[ndarray, ndarray, ndarray]  # indptr, indices, values


@entry
def pack(shares: int, h: ndarray, most: float) -> Csr | None:
    """`h` without its zeros, unless more than `most` values are left."""
    counts = np.zeros(len(h) + 1, intp)
    count_share(shares, h, counts[1:])
    indptr = counts.cumsum()
    if indptr[-1] > most:
        return None
    sparse = indptr, np.empty(indptr[-1], np.uint32), np.empty(indptr[-1], float32)
    pack_share(shares, h, sparse)
    return sparse


@in_shares
def count_share(share: int, shares: int, h: ndarray, counts: ndarray) -> None:
    for token in share_of(share, shares, len(h)):
        count = np.int32(0)
        for j in range(h.shape[1]):
            count = np.int32(count + (h[token, j] != 0))  # true for NaN
        counts[token] = count


@in_shares
def pack_share(share: int, shares: int, h: ndarray, sparse: Csr) -> None:
    indptr, indices, values = sparse
    found = np.empty(h.shape[1], intp)
    for token in share_of(share, shares, len(h)):
        live = nonzero(h, token, range(h.shape[1]), found)
        for at, j in enumerate(live, indptr[token]):
            indices[at] = j
            values[at] = h[token, j]


@entry
def product(shares: int, sparse: Csr, dense: ndarray, out: ndarray) -> None:
    """`out = sparse @ dense`. Either of `dense` and `out` may be stored column by column."""
    product_share(shares, sparse, cuts_at(sparse, len(dense), BAND_ROWS), dense, out)


@in_shares
def product_share(
    share: int, shares: int, sparse: Csr, cuts: ndarray, dense: ndarray, out: ndarray
) -> None:
    _, indices, values = sparse
    band = aligned_empty(BAND_ROWS, STRIP)
    sums = aligned_empty(len(out), STRIP)
    for strip in share_of(share, shares, (dense.shape[1] + STRIP - 1) // STRIP):
        columns = slice(intp(strip) * STRIP, intp(strip + 1) * STRIP)
        sums[:] = 0
        for k, top in enumerate(range(0, len(dense), BAND_ROWS)):
            copy(dense[top : top + BAND_ROWS, columns], band)
            for i in range(len(out)):
                left, right = load(sums, i, 0), load(sums, i, LANES)
                for at in range(cuts[k, i], cuts[k + 1, i]):
                    left = fma(values[at], load(band, indices[at] - top, 0), left)
                    right = fma(values[at], load(band, indices[at] - top, LANES), right)
                store(sums, i, 0, left)
                store(sums, i, LANES, right)
        copy(sums, out[:, columns])


@entry
def sampled(shares: int, sparse: Csr, left: ndarray, right: ndarray) -> None:
    """Set the values of `sparse` to those of `left @ right.T`, and compute no other."""
    height = max(BAND_BYTES // (4 * left.shape[1]), 16)
    sampled_share(shares, sparse, cuts_at(sparse, len(right), height), height, left, right)


@in_shares
def sampled_share(
    share: int, shares: int, sparse: Csr, cuts: ndarray, height: int, left: ndarray, right: ndarray
) -> None:
    _, indices, values = sparse
    band = aligned_empty(height, left.shape[1])
    whole = left.shape[1] - left.shape[1] % LANES
    for k in share_of(share, shares, len(cuts) - 1):
        top = intp(k) * height
        copy(right[top : top + height], band)
        for i in range(len(left)):
            end = cuts[k + 1, i]
            for at in range(cuts[k, i], end, uintp(2)):  # two share each load of `left`
                after = min(at + uintp(1), end - uintp(1))
                a, b = indices[at] - top, indices[after] - top
                sums_a = sums_b = zero_sums(left)
                for column in range(0, whole, LANES):
                    sums_a = dot(sums_a, left, i, band, a, column)
                    sums_b = dot(sums_b, left, i, band, b, column)
                values[at] = finish_dot(sums_a, left, i, band, a)
                values[after] = finish_dot(sums_b, left, i, band, b)


@inner
def cuts_at(sparse: Csr, columns: int, step: int) -> ndarray:
    """`cuts[k, i]` is where row `i` reaches column `k * step`."""
    indptr, indices, _ = sparse
    cuts = np.empty(((columns + step - 1) // step + 1, len(indptr) - 1), uintp)
    for i in range(len(indptr) - 1):
        row = indices[indptr[i] : indptr[i + 1]]
        for k in range(len(cuts)):
            cuts[k, i] = indptr[i] + np.searchsorted(row, k * step)
    return cuts


@inner
def copy(source: ndarray, target: ndarray) -> None:
    """Copy as much as fits, as float32. Small squares keep a transposed matrix in cache."""
    height = min(len(source), len(target))
    width = min(source.shape[1], target.shape[1])
    by_rows = source.strides[1] == source.itemsize and target.strides[1] == target.itemsize
    whole = width - width % LANES if by_rows else 0
    for i in range(height):
        for j in range(0, whole, LANES):
            prefetch(source, i + 16, j)
            store(target, i, j, load(source, i, j))
    for left in range(whole, width, 16):
        for top in range(0, height, 16):
            for j in range(uintp(left), uintp(min(left + 16, width))):
                for i in range(uintp(top), uintp(min(top + 16, height))):
                    target[i, j] = load_one(source, i, j)
