"""The checks of lab 2, Zeros and bytes."""

import math
from functools import partial
from typing import SupportsFloat

import numpy as np
from numpy import ndarray
from numpy.linalg import norm

from .cases import Dice, draw_numbers, relu, with_fractions
from .comparing import Function, Results, check_function, check_number
from .exercises import exercise, written

TITLE = "Zeros and bytes"
VERSION = 2  # in NumPy, where version 1 was in PyTorch

numbers = partial(
    draw_numbers,
    dim=[2048, 2560, 3072, 4096],
    hidden=range(8704, 14337, 512),
    percent=range(72, 94),
    bits=[4, 5, 6],
    group=[48, 64, 96, 128, 192, 256],
)
_array = partial(np.array, dtype=np.float32)


def _activations(dice: Dice, *shape: int) -> ndarray:
    """Zeros, mixed with values that are negative or tiny and so are easily taken for zeros."""
    return _array([0, 0, 0, 0, 2, 1, -1, 1e-9])[dice.below(8, *shape).astype(int)]


def _sparsity(h: ndarray) -> float:
    return (h == 0).mean()


@exercise("lab2", "Zeros in a left-padded batch", points=3)
def zeros_per_sequence(answer: Function, seed: int) -> None:
    def key(h: ndarray, lengths: ndarray) -> Results:
        real = [sequence[-n:] for sequence, n in zip(h, lengths, strict=True)]
        yield "right", list(map(_sparsity, real))
        yield "the padding is counted.", list(map(_sparsity, h))
        yield (
            "the padding is taken to be on the right.",
            [_sparsity(sequence[:n]) for sequence, n in zip(h, lengths, strict=True)],
        )
        yield "negative values are counted as zeros.", [_sparsity(relu(part)) for part in real]
        yield "small values are counted as zeros.", [_sparsity(part.round()) for part in real]
        yield (
            "that is the share of values that are not zero.",
            [1 - _sparsity(part) for part in real],
        )

    sizes = [(1, 2, 2)] * 4 + [(2, 3, 3), (4, 4, 4), (7, 11, 33)] * 3
    dice = Dice(seed)
    cases = [(_activations(dice, b, t, m), 1 + dice.below(t, b).astype(int)) for b, t, m in sizes]
    check_function(answer, key, cases)


@exercise("lab2", "Zeros among the living", points=3)
def living_zeros(answer: Function, seed: int) -> None:
    def key(batches: list[ndarray]) -> Results:
        h = np.concat(batches)
        alive = h.any(axis=0)
        right = _sparsity(h[:, alive])
        yield "right", right
        yield "dead neurons are not left out.", _sparsity(h)
        yield (
            "a neuron whose activations are negative is taken for dead.",
            _sparsity(h[:, relu(h).any(axis=0)]),
        )
        yield "that is the share of values that are not zero.", 1 - right
        shares = [_sparsity(batch[:, alive]) for batch in batches]
        yield "a small batch counts as much as a large one.", np.mean(shares)
        kept = [batch[:, batch.any(axis=0)] for batch in batches]
        yield (
            "each batch is judged alone. A neuron is dead only if it fires in none.",
            _sparsity(np.concat(kept, axis=None)),
        )

    cases = [
        ([_array([[1.0, 0, -1], [1, 0, 0]])],),
        ([_array([[0.25, 0, 1e-9], [0, 0, 0], [2, 0, 0]])],),  # small, but not zero
    ]
    dice = Dice(seed)
    for tokens, m in [((2,), 3), ((1, 2), 3), ((1, 4), 4), ((2, 1, 9), 37)] * 3:
        alive = np.arange(m) % 3 != 1
        batches = [_activations(dice, n, m).round() * alive for n in tokens]
        batches[0][0] = alive  # some neurons fire here alone
        cases.append((batches,))
    check_function(answer, key, cases)


@exercise("lab2", "Count the traffic, line by line", points=3)
def bytes_fetched(answer: Function, seed: int) -> None:
    def key(h: ndarray, row_bytes: int, line: int) -> Results:
        def lines(activations: ndarray) -> int:
            starts = np.flatnonzero(activations.any(axis=0)) * row_bytes
            spans = [range(at // line, (at + row_bytes - 1) // line + 1) for at in starts]
            return len(set().union(*spans))

        yield "right", lines(h) * line
        live = h.any(axis=0).sum()
        yield "only the rows' own bytes are counted, not whole lines.", live * row_bytes
        yield (
            "each row is rounded up alone, but rows can share a line or start in the middle of "
            "one.",
            live * math.ceil(row_bytes / line) * line,
        )
        yield "a line that two tokens need is counted twice.", sum(map(lines, h[:, None])) * line
        yield "rows with a negative activation are skipped.", lines(relu(h)) * line
        yield "the answer is in lines, not bytes.", lines(h)

    sizes = [(1, 2, 4, 4), (1, 3, 6, 4), (2, 4, 3, 8), (1, 30, 8, 64), (3, 41, 100, 64)]
    dice = Dice(seed)
    cases = [(_array([[0, 0]]), 6, 4)]
    cases += [(_activations(dice, n, m), row, line) for n, m, row, line in sizes for _ in range(4)]
    check_function(answer, key, cases)


@exercise("lab2", "The largest batch that still skips", points=3)
def largest_batch(answer: Function, seed: int) -> None:
    def key(rates: ndarray, budget: float) -> Results:
        def largest(chances: ndarray) -> int:
            tokens = np.arange(1, 1000)[:, None]
            needed = 1 - (1 - chances.astype(float)) ** tokens
            return (needed.mean(axis=1) <= budget).sum()

        average = rates.mean()
        yield "right", largest(rates)
        yield "every neuron is given the average rate.", largest(average)
        yield "the rates are added up, as if no two tokens shared a row.", int(budget / average)
        yield "that is the first batch that exceeds the budget.", largest(rates) + 1

    cases = [(_array([0.1]), 0.5), (_array([0.9]), 0.5)]
    cases += [(_array([0.5, 0.02]), 0.7), (_array([1.0, 0.0, 0.1]), 0.6)]
    dice = Dice(seed)
    for m, tokens in [(5, 3), (33, 12), (333, 40)] * 2:
        rates = 0.005 + 0.3 * dice.uniform(m) ** 4
        # Midway between two batch sizes, so that rounding cannot decide the answer.
        cases.append((rates, (1 - (1 - rates) ** (tokens + 0.5)).mean().item()))
    check_function(answer, key, cases)


def number_key(seed: int) -> Results:
    """The key to `layer_speedup`."""
    n = numbers(seed)
    s = n["percent"] / 100
    attention = 4 * n["dim"] ** 2  # in bytes, as are the next three
    matrix = 2 * n["dim"] * n["hidden"]
    dense = attention + 3 * matrix
    sparse = dense - 2 * s * matrix
    yield "right", dense / sparse
    yield "attention is left out.", 3 / (3 - 2 * s)
    yield "only one matrix skips. What else can a closed gate spare?", dense / (dense - s * matrix)
    yield (
        "the gate matrix skips too. How would the kernel know which gates are closed?",
        dense / (dense - 3 * s * matrix),
    )
    yield "weights are counted, not bytes.", (dense + attention) / (sparse + attention)
    yield (
        "the open gates' rows are skipped, in place of the closed ones'.",
        dense / (dense - 2 * (1 - s) * matrix),
    )
    yield "that is the limit for one matrix.", 1 / (1 - s)
    yield "that is the share of bytes left. A speedup is its inverse.", sparse / dense


@exercise("lab2", "Predict a layer's speedup", points=2)
def layer_speedup(answer: SupportsFloat, seed: int) -> None:
    check_number(answer, number_key(seed))


@exercise("lab2", "A tighter screen", points=4)
def grouped_bound(answer: Function, seed: int) -> None:
    def key(x: ndarray, rough: ndarray, errors: ndarray) -> Results:
        z = rough @ x
        groups = x.reshape(errors.shape[1], -1)
        margin = errors @ norm(groups, axis=1)
        yield "right", z + margin
        unsafe = "the bound is unsafe, and could drop a neuron that fires: "
        yield f"{unsafe}it leaves out the error.", z
        yield f"{unsafe}it is a bound from below.", z - margin
        loose = "the bound is safe but loose, so needless rows are read: "
        yield (
            f"{loose}it takes the norm of all of x for each group.",
            z + errors.sum(axis=1) * norm(x),
        )
        yield f"{loose}it merges the groups into one.", z + norm(errors, axis=1) * norm(x)
        yield (
            f"{loose}it adds absolute values, where Cauchy–Schwarz has lengths.",
            z + errors @ abs(groups).sum(axis=1),
        )
        yield (
            "the groups take every g-th feature, not runs of neighbours.",
            z + errors @ norm(x.reshape(-1, len(groups)), axis=0),
        )

    whole = Dice(seed).whole
    cases = [(_array([3, -4]), whole(1, 2), abs(whole(1, 1)))]
    sizes = [(1, 2, 2), (2, 2, 3), (3, 3, 1), (13, 5, 7)] * 3
    cases += [(whole(g * size), whole(m, g * size), abs(whole(m, g))) for m, g, size in sizes]
    check_function(answer, key, with_fractions(cases))


@exercise("lab2", "When does the screen pay?", points=2)
def break_even(answer: SupportsFloat, seed: int) -> None:
    def key(copy: float, extra: float) -> Results:
        cost = copy + extra
        yield "right", 1 - cost
        yield "the two numbers stored with each group are left out.", 1 - copy
        yield "only half of each group's extra bytes are counted.", 1 - copy - extra / 2
        yield "the real weights are counted as float32.", 1 - cost / 2
        yield "that is what the screen costs, not what is left to spend.", cost
        yield "that is a percentage, not a share.", 100 * (1 - cost)

    n = numbers(seed)
    # Both are shares of the up matrix's bytes.
    check_number(answer, key(copy=n["bits"] / 16, extra=8 / n["group"] / 2))


review = written(
    "lab2",
    "review",
    "Review a claim",
    {
        "Sees that padding and the threshold both inflate the share of zeros": 2,
        "Sees that repeating one input keeps its few live rows in cache": 1,
        "Sees that the up matrix and attention are still read, so the model gains under 2×": 1,
        "Sees that a batch of 32 needs the union of its tokens' rows": 1,
    },
)
