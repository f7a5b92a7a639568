"""The checks of lab 1, Gates and gradients."""

import math
import sys
from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from typing import Any, SupportsFloat

import numpy as np
from numpy import ndarray
from numpy.linalg import norm

from ...simulator.memory import is_tensor
from .cases import Dice, draw_numbers, relu, with_fractions
from .comparing import Function, Results, call, check_function, check_number, floats, show
from .exercises import Wrong, exercise, written
from .tensors import as_tensors

TITLE = "Gates and gradients"
VERSION = 2  # in NumPy, where version 1 was in PyTorch

# Leading axes of x, d and m: the smallest first, and each on several draws.
_SHAPES = [((1,), 1, 1)] * 4 + [((1,), 2, 3), ((), 3, 2), ((3,), 4, 4), ((2, 5), 7, 13)] * 3

numbers = partial(draw_numbers, gain=[n / 100 for n in range(12, 71)], depth=[3, 4, 5])


@exercise("lab1", "A threshold for each neuron", points=2)
def threshold_block(answer: Function, seed: int) -> None:
    def key(x: ndarray, up: ndarray, thresholds: ndarray, rows: ndarray) -> Results:
        z = x @ up.T
        yield "right", relu(z - thresholds) ** 2 @ rows
        yield (
            "neurons below their threshold fire too. A square is never negative, so the order of "
            "the two steps matters.",
            (z - thresholds) ** 2 @ rows,
        )
        yield "the activation is plain ReLU.", relu(z - thresholds) @ rows
        yield "the threshold is added, like a bias.", relu(z + thresholds) ** 2 @ rows
        yield "the threshold is subtracted after the ReLU.", (relu(z) - thresholds) ** 2 @ rows

    whole = Dice(seed).whole
    cases = [(whole(*n, d), whole(m, d), whole(m), whole(m, d)) for n, d, m in _SHAPES]
    check_function(answer, key, with_fractions(cases))


@exercise("lab1", "A gate in one matrix", points=3)
def SquaredGate(answer: Callable[..., Any], seed: int) -> None:
    def run(x: ndarray, both: ndarray, down: ndarray) -> object:
        block = answer(*down.shape)
        if is_module := hasattr(block, "named_parameters"):
            names = "both.weight", "down.weight"
            held = dict(block.named_parameters())
        else:
            names = "both", "down"
            held = {name: w for name, w in vars(block).items() if getattr(w, "ndim", 0)}
        expected = dict(zip(names, (both.shape, down.shape), strict=True))
        actual = {name: tuple(w.shape) for name, w in held.items()}
        if actual != expected:
            raise Wrong(
                f"SquaredGate{down.shape} has the wrong parameters. Check the names, the "
                f"sizes and the biases.\n{show({'expected': expected, 'yours': actual})}"
            )
        if is_tensor(held[names[0]]):
            x, both, down = as_tensors([x, both, down])
        weights = dict(zip(names, (both, down), strict=True))
        if is_module:
            block.load_state_dict(weights, strict=False)
            return block(x)
        vars(block).update(weights)
        return block.forward(x)

    def key(x: ndarray, both: ndarray, down: ndarray) -> Results:
        gate, up = np.split(x @ both.T, 2, axis=-1)
        yield "right", (relu(gate) ** 2 * up) @ down.T
        yield "the two halves are swapped.", (relu(up) ** 2 * gate) @ down.T
        yield "the gate is not squared.", (relu(gate) * up) @ down.T

    whole = Dice(seed).whole
    cases = [(whole(*n, d), whole(2 * m, d), whole(d, m)) for n, d, m in _SHAPES]
    check_function(run, key, with_fractions(cases))


@exercise("lab1", "Match the parameters", points=3)
def matched_width(answer: Function, seed: int) -> None:
    def key(dim: int, hidden: int, multiple: int) -> Results:
        budget = hidden * (2 * dim + 1)
        per_neuron = 3 * dim + 2
        widest = budget // per_neuron
        yield "right", widest // multiple * multiple
        yield "the biases are not counted.", 2 * hidden // 3 // multiple * multiple
        rounded_up = math.ceil(budget / per_neuron / multiple) * multiple
        yield "the width is rounded up, past the budget.", rounded_up
        yield "`multiple` is ignored.", widest

    cases = [(d, m, k) for k in (1, 2, 8) for d in (1, 2, 5) for m in (5, 8, 20, 51)]
    cases += [(768, 3072, 64), (4096, 16384, 256), (3, 1000, 16)]
    check_function(answer, key, cases)


@exercise("lab1", "From a bilinear layer to ReLU² units", points=3)
def as_squared_relu(answer: Function, seed: int) -> None:
    def run(x: ndarray, *layer: ndarray) -> ndarray:
        m, d = layer[0].shape
        parts = answer(*layer)
        if not isinstance(parts, tuple | list) or len(parts) != 3:
            raise Wrong("Return three arrays: `up, bias, new_rows`.")
        up, bias, rows = map(floats, parts)
        k = len(up)
        shapes = [tuple(part.shape) for part in parts]
        if k > 4 * m or shapes != [(k, d), (k,), (k, d)]:
            raise Wrong(
                f"For m = {m} and d = {d} the shapes must be (k, {d}), (k,) and (k, {d}), with k "
                f"at most {4 * m}. Yours are {shapes}."
            )
        return relu(x @ up.T + bias) ** 2 @ rows

    def key(x: ndarray, A: ndarray, a: ndarray, B: ndarray, b: ndarray, rows: ndarray) -> Results:
        p = x @ A.T + a
        q = x @ B.T + b
        yield "right", (p * q) @ rows
        yield "the output is four times too large.", (4 * p * q) @ rows
        yield "the biases are lost.", ((p - a) * (q - b)) @ rows
        yield (
            "each square is right only where its argument is positive.",
            (relu(p + q) ** 2 - relu(p - q) ** 2) @ rows / 4,
        )

    whole = Dice(seed).whole
    cases = [
        (whole(*n, d), whole(m, d), whole(m), whole(m, d), whole(m), whole(m, d))
        for n, d, m in _SHAPES
    ]
    check_function(run, key, with_fractions(cases))


@exercise("lab1", "The gate's gradient, by hand", points=3)
def gate_gradient(answer: Function, seed: int) -> None:
    def key(x: ndarray, gate: ndarray, up: ndarray, rows: ndarray, dy: ndarray) -> Results:
        g = x @ gate.T
        u = x @ up.T
        dh = dy @ rows.T
        right = (dh * 2 * relu(g) * u).T @ x
        yield "right", right
        yield "a constant factor is missing.", right / 2
        yield "closed gates are given a gradient.", (dh * 2 * g * u).T @ x
        yield "that is the slope of ReLU, not of ReLU².", (dh * (g > 0) * u).T @ x
        yield "the gate's partner in the product is missing.", (dh * 2 * relu(g)).T @ x
        yield "the tokens are averaged, but `dy` already holds any such factor.", right / len(x)

    sizes = [(1, 1, 1)] * 4 + [(1, 2, 3), (4, 4, 4), (5, 7, 13)] * 3
    whole = Dice(seed).whole
    cases = [(whole(n, d), whole(m, d), whole(m, d), whole(m, d), whole(n, d)) for n, d, m in sizes]
    torch = sys.modules.get("torch")
    with torch.inference_mode() if torch else nullcontext():  # no autograd
        check_function(answer, key, with_fractions(cases))


def number_key(seed: int) -> Results:
    """The key to `largest_input`."""
    gain, depth = numbers(seed).values()
    limit = 65504 * gain  # on gain × x, which each block squares
    degree = 2**depth
    yield "right", limit ** (1 / degree) / gain
    yield (
        "the blocks' degrees are added, but squaring a square multiplies them.",
        limit ** (0.5 / depth) / gain,
    )
    yield "that is the limit for one block.", limit**0.5 / gain
    yield "that is the limit for a stack with one block fewer.", limit ** (2 / degree) / gain
    yield "the factor in front of the square is left out.", 65504 ** (1 / degree)
    yield (
        "each block's factor is counted once, but the blocks after it square it too.",
        (65504 / gain**depth) ** (1 / degree),
    )
    yield "that is where the size starts to grow, not where it overflows.", 1 / gain


@exercise("lab1", "How large an input can the stack take?", points=2)
def largest_input(answer: SupportsFloat, seed: int) -> None:
    check_number(answer, number_key(seed))


@exercise("lab1", "Cure a divergence", points=4)
def calibrate(answer: Function, seed: int) -> None:
    normal = Dice(seed).normal
    for depth, d, m, target in [(1, 2, 8, 0.5), (2, 3, 12, 0.5), (4, 7, 29, 0.2), (6, 9, 36, 1.0)]:
        x = 1.5 * normal(16, d) + 0.5
        ups, rows = map(list, normal(2, depth, m, d))
        network = f"a network of depth {depth}, with d = {d} and m = {m}"
        new = call(answer, (x, ups, rows, target), f"  {network}")
        if not np.iterable(new) or [getattr(w, "shape", None) for w in new] != [(m, d)] * depth:
            raise Wrong(f"Return a list of {depth} arrays, each of the shape {(m, d)}.")
        for i, (up, old, scaled) in enumerate(zip(ups, rows, map(floats, new), strict=True)):
            where = f"In {network}, block {i}"
            y = relu(x @ up.T) ** 2 @ scaled
            ratio = norm(y) / norm(x)
            if not abs(ratio / target - 1) < 1e-3:
                hint = (
                    "Block 0 is right. What is the input of this block, once those before it "
                    "are rescaled and their outputs added to the stream?"
                    if i
                    else "Compare the root mean square of the whole output with that of the "
                    "input: not the variance, and not the standard deviation."
                )
                raise Wrong(
                    f"{where} (counting from 0) gives {ratio:.4g} times the RMS of its input, but "
                    f"the target is {target}.\n{hint}"
                )
            if not np.allclose(scaled / norm(scaled), old / norm(old), atol=1e-4):
                raise Wrong(f"{where} must keep its rows, all multiplied by one positive number.")
            x = x + y


diagnosis = written(
    "lab1",
    "diagnosis",
    "Explain the divergence",
    {
        "Quotes the stream's sizes, and sees that they explode before any training step": 2,
        "Explains it: each block squares the size of its input, and depth compounds that": 1,
        "Says that clipping limits the update, and cannot shrink the first forward pass": 1,
        "Proposes a fair test for SwiGLU, such as equal output size, with several seeds": 1,
    },
)
