"""The checks of lab 1, Gates and gradients."""

from collections.abc import Callable
from copy import deepcopy
from functools import partial
from typing import SupportsFloat

import torch
from torch import Tensor, nn

from ...ffn import relu2
from .comparing import Function, compare, compare_number, draw_numbers, show, whole, with_fractions
from .exercises import Wrong, exercise, written

TITLE = "Gates and gradients"

# Leading axes of x, d and m: the smallest first, and each on several draws.
_SHAPES = [((1,), 1, 1)] * 4 + [((1,), 2, 3), ((), 3, 2), ((3,), 4, 4), ((2, 5), 7, 13)] * 3

numbers = partial(draw_numbers, gain=[n / 100 for n in range(12, 71)], depth=[3, 4, 5])


@exercise("lab1", "A threshold for each neuron", points=2)
def threshold_block(answer: Function, seed: int) -> None:
    def right(x: Tensor, up: Tensor, thresholds: Tensor, rows: Tensor) -> Tensor:
        return relu2(x @ up.T - thresholds) @ rows

    cases = [(whole(*n, d), whole(m, d), whole(m), whole(m, d)) for n, d, m in _SHAPES]
    mistakes = {
        "neurons below their threshold fire too. A square is never negative, so the order of "
        "the two steps matters.": lambda x, u, t, r: (x @ u.T - t).square() @ r,
        "the activation is plain ReLU.": lambda x, u, t, r: (x @ u.T - t).relu() @ r,
        "the threshold is added, like a bias.": lambda x, u, t, r: right(x, u, -t, r),
        "the threshold is subtracted after the ReLU.": lambda x, u, t, r: (
            ((x @ u.T).relu() - t).square() @ r
        ),
    }
    compare(answer, right, with_fractions(cases), mistakes)


@exercise("lab1", "A gate in one matrix", points=3)
def SquaredGate(answer: Function, seed: int) -> None:
    def run(x: Tensor, both: Tensor, down: Tensor) -> Tensor:
        block = answer(*down.shape)
        if not isinstance(block, nn.Module):
            raise Wrong("`SquaredGate(dim, hidden)` must be an nn.Module.")
        weights = {"both.weight": both, "down.weight": down}
        expected = {name: tuple(w.shape) for name, w in weights.items()}
        actual = {name: tuple(w.shape) for name, w in block.named_parameters()}
        if actual != expected:
            raise Wrong(
                f"SquaredGate{tuple(down.shape)} has the wrong parameters. Check the names, the "
                f"sizes and the biases.\n{show({'expected': expected, 'yours': actual})}"
            )
        block.load_state_dict(weights, strict=False)
        return block(x)

    def right(x: Tensor, both: Tensor, down: Tensor, power: int = 2) -> Tensor:
        gate, up = (x @ both.T).chunk(2, dim=-1)
        return (gate.relu() ** power * up) @ down.T

    cases = [(whole(*n, d), whole(2 * m, d), whole(d, m)) for n, d, m in _SHAPES]
    mistakes = {
        "the two halves are swapped.": lambda x, b, d: right(x, b.roll(len(b) // 2, 0), d),
        "the gate is not squared.": lambda x, b, d: right(x, b, d, power=1),
    }
    compare(run, right, with_fractions(cases), mistakes)


@exercise("lab1", "Match the parameters", points=3)
def matched_width(answer: Function, seed: int) -> None:
    def right(dim: int, hidden: int, multiple: int) -> int:
        return hidden * (2 * dim + 1) // (3 * dim + 2) // multiple * multiple

    cases = [(d, m, k) for k in (1, 2, 8) for d in (1, 2, 5) for m in (5, 8, 20, 51)]
    cases += [(768, 3072, 64), (4096, 16384, 256), (3, 1000, 16)]
    mistakes = {
        "the biases are not counted.": lambda d, m, k: 2 * m // 3 // k * k,
        "the width is rounded up, past the budget.": lambda d, m, k: (
            -(-m * (2 * d + 1) // ((3 * d + 2) * k)) * k
        ),
        "`multiple` is ignored.": lambda d, m, k: right(d, m, 1),
    }
    compare(answer, right, cases, mistakes)


@exercise("lab1", "From a bilinear layer to ReLU² units", points=3)
def as_squared_relu(answer: Function, seed: int) -> None:
    def run(x: Tensor, *layer: Tensor) -> Tensor:
        m, d = layer[0].shape
        parts = answer(*layer)
        if not isinstance(parts, tuple | list) or len(parts) != 3:
            raise Wrong("Return three tensors: `up, bias, new_rows`.")
        up, bias, rows = parts
        k = len(up)
        shapes = [tuple(part.shape) for part in parts]
        if k > 4 * m or shapes != [(k, d), (k,), (k, d)]:
            raise Wrong(
                f"For m = {m} and d = {d} the shapes must be (k, {d}), (k,) and (k, {d}), with k "
                f"at most {4 * m}. Yours are {shapes}."
            )
        return relu2(x @ up.T + bias) @ rows

    def right(x: Tensor, A: Tensor, a: Tensor, B: Tensor, b: Tensor, rows: Tensor) -> Tensor:
        return ((x @ A.T + a) * (x @ B.T + b)) @ rows

    cases = [
        (whole(*n, d), whole(m, d), whole(m), whole(m, d), whole(m), whole(m, d))
        for n, d, m in _SHAPES
    ]
    mistakes = {
        "the output is four times too large.": lambda *case: 4 * right(*case),
        "the biases are lost.": lambda x, A, a, B, b, r: right(x, A, 0 * a, B, 0 * b, r),
        "each square is right only where its argument is positive.": lambda x, A, a, B, b, r: (
            (relu2(x @ (A + B).T + a + b) - relu2(x @ (A - B).T + a - b)) @ r / 4
        ),
    }
    compare(run, right, with_fractions(cases), mistakes)


@exercise("lab1", "The gate's gradient, by hand", points=3)
def gate_gradient(answer: Function, seed: int) -> None:
    def through(slope: Callable[..., Tensor]) -> Callable[..., Tensor]:
        return lambda x, gate, up, rows, dy: (dy @ rows.T * slope(x @ gate.T, x @ up.T)).T @ x

    right = through(lambda g, u: 2 * g.relu() * u)
    sizes = [(1, 1, 1)] * 4 + [(1, 2, 3), (4, 4, 4), (5, 7, 13)] * 3
    cases = [(whole(n, d), whole(m, d), whole(m, d), whole(m, d), whole(n, d)) for n, d, m in sizes]
    mistakes = {
        "a constant factor is missing.": through(lambda g, u: g.relu() * u),
        "closed gates are given a gradient.": through(lambda g, u: 2 * g * u),
        "that is the slope of ReLU, not of ReLU².": through(lambda g, u: (g > 0) * u),
        "the gate's partner in the product is missing.": through(lambda g, u: 2 * g.relu()),
        "the tokens are averaged, but `dy` already holds any such factor.": lambda x, *rest: (
            right(x, *rest) / len(x)
        ),
    }
    with torch.inference_mode():  # no autograd
        compare(answer, right, with_fractions(cases), mistakes)


@exercise("lab1", "How large an input can the stack take?", points=2)
def largest_input(answer: SupportsFloat, seed: int) -> None:
    gain, depth = numbers(seed).values()

    def root(degree: float) -> float:
        return (65504 * gain) ** (1 / degree) / gain

    mistakes = {
        "the blocks' degrees are added, but squaring a square multiplies them.": root(2 * depth),
        "that is the limit for one block.": root(2),
        "that is the limit for a stack with one block fewer.": root(2 ** (depth - 1)),
        "the factor in front of the square is left out.": 65504 ** (1 / 2**depth),
        "each block's factor is counted once, but the blocks after it square it too.": (
            (65504 / gain**depth) ** (1 / 2**depth)
        ),
        "that is where the size starts to grow, not where it overflows.": 1 / gain,
    }
    compare_number(answer, root(2**depth), mistakes)


@exercise("lab1", "Cure a divergence", points=4)
def calibrate(answer: Callable[..., list[Tensor]], seed: int) -> None:
    for depth, d, m, target in [(1, 2, 8, 0.5), (2, 3, 12, 0.5), (4, 7, 29, 0.2), (6, 9, 36, 1.0)]:
        x = 1.5 * torch.randn(16, d) + 0.5
        ups = [torch.randn(m, d) for _ in range(depth)]
        rows = [torch.randn(m, d) for _ in ups]
        new = answer(*deepcopy((x, ups, rows)), target)
        if new is None or [getattr(w, "shape", None) for w in new] != [(m, d)] * depth:
            raise Wrong(f"Return a list of {depth} tensors, each of the shape {(m, d)}.")
        for i, (up, old, scaled) in enumerate(zip(ups, rows, new, strict=True)):
            where = f"In a network of depth {depth}, with d = {d} and m = {m}, block {i}"
            y = relu2(x @ up.T) @ scaled
            ratio = (y.norm() / x.norm()).item()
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
            if not torch.allclose(scaled / scaled.norm(), old / old.norm(), atol=1e-4):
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
