"""Checks for the kernels of chapter 7, made like lab 3's. They run in the page, with no torch.

Each kernel is launched with blocks of more than one size, and on inputs with NaN.
"""

from collections import Counter
from functools import partial
from typing import Any

import numpy as np
from numpy import ndarray

from squared_relu.classroom.labs.cases import Dice
from squared_relu.classroom.labs.comparing import Function, Key, Results
from squared_relu.classroom.labs.exercises import Check, Exercise
from squared_relu.classroom.labs.kernel_checks import check_kernel
from squared_relu.simulator import Trace, triton

_SPARE_ROWS = 3  # masked places in a last trip, so that a kernel may take four rows to a trip


def _relu2(launch: Any, sizes: tuple[int, ...], answer: Any, seed: int) -> None:
    def key(z: ndarray) -> Results:
        yield "right", z.clip(min=0) ** 2
        yield "the square is missing.", z.clip(min=0)
        yield "negative values are squared too.", z**2
        yield "a NaN becomes 0. PyTorch keeps it.", np.fmax(z, 0) ** 2

    cases = [(Dice(seed).whole(n),) for n in sizes]
    cases.insert(-1, (np.array([-1, 2, np.inf, np.nan], np.float32),))
    check_kernel(answer, key, cases, launch)


def _in_blocks(kernel: Any, h: ndarray, z: ndarray) -> None:
    block = 4 if len(z) < 20 else 8
    kernel[(triton.cdiv(len(z), block),)](z, h, len(z), block)


def _in_one(kernel: Any, h: ndarray, z: ndarray) -> None:
    kernel[(1,)](z, h, len(z))


def _product(h: ndarray, rows: ndarray) -> ndarray:
    """`h @ rows` in float32, where a zero activation adds nothing, even if its row holds NaN."""
    h = h.astype(np.float32)[..., None]
    return np.where(h != 0, h * rows, 0).sum(axis=-2)


def _key(right: Function) -> Key:
    def key(h: ndarray, rows: ndarray) -> Results:
        yield "right", right(h, rows)
        yield "negative activations are skipped.", right(h.clip(min=0), rows)
        yield "a NaN activation is dropped.", right(np.nan_to_num(h), rows)

    return key


def _live(h: ndarray, rows: ndarray) -> dict[str, ndarray]:
    return {"rows": (np.atleast_2d(h) != 0).any(axis=0)}


def _cases(seed: int, *tokens: int) -> list[tuple[ndarray, ...]]:
    """Activations and rows, from the smallest. No tile divides the last."""
    dice = Dice(seed)

    def case(m: int, d: int, live: int) -> tuple[ndarray, ndarray]:
        h = dice.whole(*tokens, m) * (dice.order(m) < live)
        h.flat[m + 1 :: 3] = 0  # the tokens differ in the rows that they need
        return h, dice.whole(m, d)

    overflowed, poisoned = case(3, 2, live=2), case(3, 2, live=3)
    overflowed[0].flat[0] = np.nan
    poisoned[1][1, 0] = np.nan  # in a row that only the first token needs
    return [case(1, 1, 1), case(3, 2, 0), case(11, 5, 9), overflowed, poisoned, case(30, 20, 6)]


def _tile(rows: ndarray) -> int:
    return 4 if len(rows) < 20 else 8


def _strips(answer: Any, seed: int) -> None:
    def launch(skip: bool, kernel: Any, y: ndarray, h: ndarray, rows: ndarray) -> None:
        (m, d), tile = rows.shape, _tile(rows)
        grid = (triton.cdiv(d, tile),)
        kernel[grid](h, rows, y, m, d, skip, tile)

    def dense(h: ndarray, rows: ndarray) -> ndarray:
        return (h[:, None] * rows).sum(axis=0)

    cases = _cases(seed)
    dead_nan = np.zeros(1, np.float32), np.full((1, 1), np.nan, np.float32)  # only SKIP avoids it
    check_kernel(answer, _key(dense), [dead_nan, *cases], partial(launch, False))
    check_kernel(answer, _key(_product), cases, partial(launch, True), needed=_live)


def _tiles(answer: Any, seed: int) -> None:
    def launch(kernel: Any, y: ndarray, h: ndarray, rows: ndarray) -> None:
        (m, d), tile = rows.shape, _tile(rows)
        grid = triton.cdiv(d, tile), triton.cdiv(m, tile)
        kernel[grid](h, rows, y, m, d, tile)

    check_kernel(answer, _key(_product), _cases(seed), launch, start=0, needed=_live)


def _chunks(answer: Any, seed: int) -> None:
    def sizes(rows: ndarray) -> tuple[int, int]:
        """CHUNK and COLUMNS."""
        return (8, 4) if len(rows) < 20 else (16, 8)

    def launch(kernel: Any, y: ndarray, h: ndarray, rows: ndarray) -> None:
        (m, d), (chunk, columns) = rows.shape, sizes(rows)
        grid = triton.cdiv(d, columns), triton.cdiv(m, chunk)
        kernel[grid](h, rows, y, m, d, chunk, columns)

    def waste(record: Trace, h: ndarray, rows: ndarray) -> str:
        chunk, columns = sizes(rows)
        places: Counter[tuple[int, ...]] = Counter()
        for access in record.accesses(rows):
            places[access.program] += access.size
        for program, size in places.items():
            first = program[1] * chunk
            live = np.count_nonzero(h[first : first + chunk])
            if size > (live + _SPARE_ROWS) * columns:
                return (
                    f"The values are right, but program {program} ran its loads for "
                    f"{size // columns} rows, and its chunk has {live} live. A masked row still "
                    "costs instructions, so loop over the live rows alone."
                )
        return ""

    check_kernel(answer, _key(_product), _cases(seed), launch, start=0, needed=_live, waste=waste)


def _packed(answer: Any, seed: int) -> None:
    def right(size: int, h: ndarray, rows: ndarray) -> ndarray:
        chunks = [slice(first, first + size) for first in range(0, len(rows), size)]
        return np.stack([_product(h[:, chunk], rows[chunk]) for chunk in chunks])

    def launch(mode: dict[str, int], kernel: Any, sums: ndarray, h: ndarray, rows: ndarray) -> None:
        (chunks, tokens, width), hidden = sums.shape, len(rows)
        kernel[tokens, triton.cdiv(width, mode["COLUMNS"]), chunks](
            h_ptr=h, rows_ptr=rows, sums_ptr=sums, tokens=tokens, hidden=hidden, width=width, **mode
        )

    # The products of these float16 values are too large for that type.
    halves = [tuple((128 * array).astype(np.float16) for array in case) for case in _cases(seed, 1)]
    for cases, mode in [
        (_cases(seed, 3), {"CHUNK": 8, "ROWS": 3, "COLUMNS": 16, "EARLY": True}),
        (halves, {"CHUNK": 32, "ROWS": 4, "COLUMNS": 16}),
        (_cases(seed, 1), {"CHUNK": 16, "ROWS": 2, "COLUMNS": 8}),
    ]:
        key = _key(partial(right, mode["CHUNK"]))
        check_kernel(answer, key, cases, partial(launch, mode), needed=_live)


class _Listing(Exercise):
    private = False  # though its check is outside the package, it is no instructor's secret


_CHECKS: dict[str, Check] = {
    "relu2_kernel": partial(_relu2, _in_blocks, (1, 11, 20)),
    "strip_kernel": _strips,
    "tile_kernel": _tiles,
    "chunk_kernel": _chunks,
    "packed_kernel": _packed,
    "racy_kernel": _tiles,
    "maximum_kernel": partial(_relu2, _in_one, (1, 4, 16)),
}
CHECKS = {name: _Listing("chapter 7", name, name, 0, check) for name, check in _CHECKS.items()}
