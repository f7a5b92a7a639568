"""Checks for the kernels of chapter 7, made like lab 3's. They run in the page, with no torch.

Each kernel is launched in every mode that it has, and with blocks of more than one size.
"""

from functools import partial
from typing import Any

import numpy as np
from numpy import ndarray

from squared_relu.classroom.labs.exercises import Check, Exercise
from squared_relu.classroom.labs.kernel_checks import Dice, check_kernel
from squared_relu.simulator import tl, triton

_MISTAKES = {
    "negative activations are skipped.": lambda h, rows: _product(h.clip(min=0), rows),
    "a NaN activation is dropped.": lambda h, rows: _product(np.nan_to_num(h), rows),
}


@triton.jit
def _take_turn(EARLY: tl.constexpr) -> None:
    """The simulator runs one launch at a time, so there is no other to wait for."""


HELPERS = {"_take_turn": _take_turn}  # what `packed_kernel` calls


def _relu2(launch: Any, sizes: tuple[int, ...], answer: Any, seed: int) -> None:
    def right(z: ndarray) -> ndarray:
        return z.clip(min=0) ** 2

    cases = [(Dice(seed).whole(n),) for n in sizes]
    cases.insert(-1, (np.array([-1, 2, np.inf, np.nan], np.float32),))
    mistakes = {
        "the square is missing.": lambda z: z.clip(min=0),
        "negative values are squared too.": lambda z: z**2,
        "a NaN becomes 0. PyTorch keeps it.": lambda z: np.fmax(z, 0) ** 2,
    }
    check_kernel(answer, right, cases, mistakes, launch)


def _in_blocks(kernel: Any, h: ndarray, z: ndarray) -> None:
    block = 4 if len(z) < 20 else 8
    kernel[(triton.cdiv(len(z), block),)](z, h, len(z), block)


def _in_one(kernel: Any, h: ndarray, z: ndarray) -> None:
    kernel[(1,)](z, h, len(z))


def _product(h: ndarray, rows: ndarray) -> ndarray:
    """`h @ rows` in float32, where a zero activation adds nothing, even if its row holds NaN."""
    h = h.astype(np.float32)[..., None]
    return np.where(h != 0, h * rows, 0).sum(axis=-2)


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
    check_kernel(answer, dense, [dead_nan, *cases], _MISTAKES, partial(launch, False))
    check_kernel(answer, _product, cases, _MISTAKES, partial(launch, True), needed=_live)


def _tiles(answer: Any, seed: int) -> None:
    def launch(kernel: Any, y: ndarray, h: ndarray, rows: ndarray) -> None:
        (m, d), tile = rows.shape, _tile(rows)
        grid = triton.cdiv(d, tile), triton.cdiv(m, tile)
        kernel[grid](h, rows, y, m, d, tile)

    check_kernel(answer, _product, _cases(seed), _MISTAKES, launch, start=0, needed=_live)


def _packed(answer: Any, seed: int) -> None:
    def launch(mode: dict[str, int], kernel: Any, out: ndarray, h: ndarray, rows: ndarray) -> None:
        (tokens, hidden), width = h.shape, rows.shape[1]
        programs = triton.cdiv(hidden, mode["CHUNK"]) * triton.cdiv(width, mode["COLUMNS"])
        kernel[programs, triton.cdiv(tokens, mode["GROUP"])](
            h_ptr=h, rows_ptr=rows, out_ptr=out, tokens=tokens, hidden=hidden, width=width, **mode
        )

    def by_chunk(size: int, h: ndarray, rows: ndarray) -> ndarray:
        chunks = [slice(first, first + size) for first in range(0, len(rows), size)]
        return np.stack([_product(h[0, chunk], rows[chunk]) for chunk in chunks])

    # One token in float16, whose products are too large for that type.
    halves = [tuple((128 * array).astype(np.float16) for array in case) for case in _cases(seed, 1)]
    for chunk, early in (4, False), (8, True):
        mode = {"GROUP": 1, "APART": True, "CHUNK": chunk, "ROWS": 2, "COLUMNS": 16, "EARLY": early}
        right = partial(by_chunk, chunk)
        check_kernel(answer, right, halves, {}, partial(launch, mode), needed=_live)
    for tokens, group, trip, columns in (11, 8, 16, 4), (1, 1, 2, 16), (3, 4, 1, 8):
        mode = {"GROUP": group, "APART": False, "CHUNK": 16, "ROWS": trip, "COLUMNS": columns}
        cases, in_mode = _cases(seed, tokens), partial(launch, mode | {"EARLY": tokens > 3})
        check_kernel(answer, _product, cases, _MISTAKES, in_mode, start=0, needed=_live)


_CHECKS: dict[str, Check] = {
    "relu2_kernel": partial(_relu2, _in_blocks, (1, 11, 20)),
    "strip_kernel": _strips,
    "tile_kernel": _tiles,
    "packed_kernel": _packed,
    "racy_kernel": _tiles,
    "maximum_kernel": partial(_relu2, _in_one, (1, 4, 16)),
}
CHECKS = {name: Exercise("chapter 7", name, name, 0, check) for name, check in _CHECKS.items()}
