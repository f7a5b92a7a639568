"""The checks of lab 3, Kernel puzzles. They run in the simulator, which sees every load."""

from functools import partial

import numpy as np
from numpy import ndarray

from ...simulator import Trace, triton
from ...simulator.launching import Kernel
from .cases import Dice, draw_numbers, relu
from .comparing import Results
from .exercises import exercise, written
from .kernel_checks import check_kernel

TITLE = "Kernel puzzles"
VERSION = 2  # which added the packing puzzle

_TILES = [(1, 1)] * 2 + [(2, 2), (3, 3)] * 2 + [(8, 4), (11, 7), (17, 16), (21, 13)]  # m and d

numbers = partial(draw_numbers, percent=range(70, 96))


def _tiled(kernel: Kernel, out: ndarray, *inputs: ndarray) -> None:
    """Launch a kernel whose programs each take some rows of its matrices."""
    m, d = next(tensor.shape for tensor in inputs if tensor.ndim == 2)
    rows = 2 if m < 8 else 4 if m < 20 else 8
    kernel[(triton.cdiv(m, rows),)](*inputs, out, m, d, rows, triton.next_power_of_2(d))


@exercise("lab3", "A masked load", points=2)
def threshold_kernel(answer: Kernel, seed: int) -> None:
    def key(z: ndarray, threshold: float) -> Results:
        yield "right", relu(z - threshold) ** 2
        yield "values below the threshold are squared too.", (z - threshold) ** 2
        yield "the square is missing.", relu(z - threshold)
        yield "the threshold is not subtracted.", relu(z) ** 2

    def launch(kernel: Kernel, out: ndarray, z: ndarray, threshold: float) -> None:
        kernel[(1,)](z, out, len(z), threshold, triton.next_power_of_2(len(z)))

    whole = Dice(seed).whole
    cases = [(whole(n), threshold) for n in (1, 2, 3, 8, 37) for threshold in (0.5, -1.5)]
    check_kernel(answer, key, cases, launch)


@exercise("lab3", "Many programs", points=2)
def gate_kernel(answer: Kernel, seed: int) -> None:
    def key(g: ndarray, u: ndarray) -> Results:
        yield "right", relu(g) * u
        yield "the ReLU is applied to the product.", relu(g * u)
        yield "the ReLU is applied to `u`.", g * relu(u)

    def launch(kernel: Kernel, out: ndarray, g: ndarray, u: ndarray) -> None:
        block = 4 if len(g) < 20 else 16
        kernel[(triton.cdiv(len(g), block),)](g, u, out, len(g), block)

    whole = Dice(seed).whole
    cases = [(whole(n), whole(n)) for n in (1, 1, 4, 4, 5, 8, 11, 77)]
    check_kernel(answer, key, cases, launch)


@exercise("lab3", "A loop and a sum", points=3)
def count_kernel(answer: Kernel, seed: int) -> None:
    def block(h: ndarray) -> int:
        return 4 if h.shape[1] < 20 else 8

    def key(h: ndarray) -> Results:
        m = h.shape[1]
        live = h != 0
        counts = live.sum(axis=1, dtype=np.int32)
        yield "right", counts
        yield "negative values are taken for zeros.", (h > 0).sum(axis=1)
        passes = np.split(live, range(block(h), m, block(h)), axis=1)
        yield "only the first BLOCK values are counted.", passes[0].sum(axis=1)
        yield "only the last pass of the loop counts.", passes[-1].sum(axis=1)
        yield "every program reads the first token's row.", [counts[0]] * len(h)
        yield (
            "the places past the row's end are counted. What does the load give there? Set its "
            "`other=`.",
            counts + -m % block(h),
        )

    def launch(kernel: Kernel, out: ndarray, h: ndarray) -> None:
        kernel[(len(h),)](h, out, h.shape[1], block(h))

    sizes = [(1, 1), (1, 3), (1, 4), (2, 3), (2, 6), (3, 8), (5, 23)]
    dice = Dice(seed)
    cases = [(dice.whole(n, m) * dice.below(2, n, m),) for n, m in sizes for _ in range(2)]
    check_kernel(answer, key, cases, launch, start=-1)


@exercise("lab3", "A tile of a matrix", points=3)
def biased_up_kernel(answer: Kernel, seed: int) -> None:
    def key(x: ndarray, up: ndarray, bias: ndarray) -> Results:
        yield "right", up @ x + bias
        yield "the bias is missing.", up @ x
        yield "the matrix is read as if stored column by column.", x @ up.reshape(len(x), -1) + bias

    whole = Dice(seed).whole
    cases = [(whole(d), whole(m, d), whole(m)) for m, d in _TILES]
    check_kernel(answer, key, cases, _tiled)


@exercise("lab3", "A mask made of data", points=3)
def gated_up_kernel(answer: Kernel, seed: int) -> None:
    def key(x: ndarray, g: ndarray, up: ndarray) -> Results:
        u = up @ x
        yield "right", relu(g) * u
        yield "an open gate's value is not multiplied in.", (g > 0) * u
        yield "a negative gate is treated as open.", g * u

    whole = Dice(seed).whole
    cases = [(whole(d), whole(m) - 1, whole(m, d)) for m, d in _TILES]
    check_kernel(answer, key, cases, _tiled, needed=lambda x, g, up: {"up": g > 0})


@exercise("lab3", "Programs that share an output", points=3)
def int8_down_kernel(answer: Kernel, seed: int) -> None:
    def key(h: ndarray, q: ndarray, scale: ndarray) -> Results:
        yield "right", (h * scale) @ q
        yield "the scales are missing.", h @ q
        yield "rows with a negative activation are skipped.", (relu(h) * scale) @ q

    dice = Dice(seed)
    cases = []
    for m, d in _TILES:
        h = dice.whole(m) * (dice.order(m) % 3 == 0)
        cases.append((h, 40 * dice.whole(m, d).astype(np.int8), abs(dice.whole(m)) / 4))
    check_kernel(answer, key, cases, _tiled, start=0, needed=lambda h, q, scale: {"q": h != 0})


@exercise("lab3", "The fused sparse block", points=4)
def reglu_kernel(answer: Kernel, seed: int) -> None:
    def key(x: ndarray, gate: ndarray, up: ndarray, rows: ndarray) -> Results:
        g = gate @ x
        u = up @ x
        yield "right", (relu(g) * u) @ rows
        yield "`gate` and `up` are swapped.", (relu(u) * g) @ rows
        yield "the gate is squared, but this is ReGLU.", (relu(g) ** 2 * u) @ rows
        yield (
            "negative activations are dropped, but a gated block can have them.",
            (relu(g) * relu(u)) @ rows,
        )

    whole = Dice(seed).whole
    cases = [(whole(d), whole(m, d), whole(m, d), whole(m, d)) for m, d in _TILES]
    cases[-1][1][0] = 0  # a gate of exactly zero is closed
    check_kernel(
        answer,
        key,
        cases,
        _tiled,
        start=0,
        needed=lambda x, gate, up, rows: {
            "gate": np.ones(len(gate), bool),
            "up": gate @ x > 0,
            "rows": gate @ x > 0,
        },
    )


@exercise("lab3", "Pack the live rows", points=4, since=2)
def packed_down_kernel(answer: Kernel, seed: int) -> None:
    def sizes(h: ndarray) -> tuple[int, int]:
        """CHUNK and ROWS."""
        return (8, 4) if 20 < len(h) < 40 else (16, 2)

    def key(h: ndarray, rows: ndarray, threshold: float) -> Results:
        yield "right", (h * (abs(h) > threshold)) @ rows
        yield "the threshold is ignored.", h @ rows
        yield "rows with a negative activation are skipped.", (h * (h > threshold)) @ rows
        yield "an activation equal to the threshold is kept.", (h * (abs(h) >= threshold)) @ rows

    def launch(kernel: Kernel, out: ndarray, h: ndarray, rows: ndarray, threshold: float) -> None:
        m, d = rows.shape
        chunk, step = sizes(h)
        grid = (triton.cdiv(m, chunk),)
        kernel[grid](h, rows, out, m, d, threshold, chunk, step, triton.next_power_of_2(d))

    def waste(record: Trace, h: ndarray, rows: ndarray, threshold: float) -> str:
        chunk, step = sizes(h)
        for program, live in enumerate(np.split(abs(h) > threshold, range(chunk, len(h), chunk))):
            loads = [a.size for a in record.accesses(rows) if a.program[0] == program]
            tallest = max(loads, default=0) // triton.next_power_of_2(rows.shape[1])
            enough = triton.cdiv(int(live.sum()), step)
            if len(loads) > enough or tallest > step:
                return (
                    f"The values are right, but program {program} does needless work.\n"
                    f"  live rows = {live.sum()}\n  tiles needed = {enough}, of height {step}\n"
                    f"  tiles loaded = {len(loads)}, of height {tallest}\nA masked row still takes "
                    "a place in its tile. Loop over the live rows' ranks, ROWS at a time."
                )
        return ""

    whole = Dice(seed).whole
    cases = [(whole(m), whole(m, d), t) for m, d in [*_TILES, (37, 5)] for t in (0.5, 2.0)]
    scattered = np.array([0] * 16 + [3, 2, 0, -3, -1] * 5, np.float32)  # none in one chunk
    cases.append((scattered, whole(len(scattered), 13), 2.0))
    check_kernel(
        answer,
        key,
        cases,
        launch,
        start=0,
        needed=lambda h, rows, threshold: {"rows": abs(h) > threshold},
        waste=waste,
    )


on_a_gpu = written(
    "lab3",
    "on_a_gpu",
    "What the count does not tell you",
    {
        "Gives the ratio of bytes, 9 / (9 − 8s), calls it modelled, and sees the ceiling of 9": 2,
        "Gives two sound reasons why a measured speedup would differ from it": 2,
        "Explains that atomic adds land in any order, and that float addition depends on it": 1,
    },
)
