"""What every benchmark needs: inputs, weights too many for the cache, and a check of the result."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from ..ffn import SquaredReLUFFN
from ..files import InputError
from ..sparse import SparseFFN, sparse_down
from .timing import Contender

POOL_BYTES = 2**30  # a tenth of this, which is what the kernel reads, still exceeds most caches

# Of the largest error to the largest output. The 16-bit figures allow for a few roundings.
TOLERANCE = {torch.float32: 1e-4, torch.float16: 4e-3, torch.bfloat16: 3e-2}

Problems = Sequence[tuple[Sequence[Tensor], object]]  # for each copy of the weights, its inputs


def seeded() -> torch.Generator:
    return torch.Generator().manual_seed(0)


def random_activations(zeros: float, hidden: int, tokens: int = 1, samples: int = 16) -> Tensor:
    """(samples, tokens, hidden), in which each token has its share of zeros at random places."""
    if not 0 <= zeros <= 1:
        raise InputError(f"the share of zeros must be from 0 to 1, not {zeros}")
    generator = seeded()
    rank = torch.rand(samples, tokens, hidden, generator=generator).argsort(dim=-1)
    return (torch.rand(rank.shape, generator=generator) + 0.5) * (rank >= round(zeros * hidden))


def rotating(function: Callable[..., object], problems: Problems) -> Contender:
    """A contender that takes the next problem at each call: a list of inputs, and the weights.

    When the same weights come round again they meet another input, and so other live rows.
    """

    def call(number: int) -> object:
        lap, copy = divmod(number, len(problems))
        inputs, weights = problems[copy]
        return function(inputs[(lap + copy) % len(inputs)], weights)

    return call


def check_result(name: str, got: Tensor, expected: Tensor) -> None:
    error = (got - expected).abs().max()
    size = expected.abs().max()
    if not error <= TOLERANCE[got.dtype] * size:
        raise ArithmeticError(f"{name} is wrong: off by {error:.3g} in outputs up to {size:.3g}")


@torch.no_grad()
def check_kernels(backend: str, device: str, dtype: torch.dtype = torch.float32) -> None:
    """Compare a back end's kernels with PyTorch on an awkward shape, or raise ArithmeticError."""
    ffn = SquaredReLUFFN(100, 333).to(device, dtype)
    x = torch.randn(3, 100).to(device, dtype)
    h = ffn.activations(x)
    rows = ffn.down.weight.T.contiguous()
    expected = h.float() @ rows.float()
    block = SparseFFN.from_dense(ffn, screen=True, backend=backend)
    for call in ("first", "second"):  # on a GPU the first tunes, and the second does not
        for got in (sparse_down(h, rows, backend=backend), block(x)):
            check_result(f"{backend}'s {call} call in {dtype}", got, expected)


def product64(x: Tensor, matrix: Tensor) -> Tensor:
    """`x @ matrix` in float64, a few columns at a time to spare memory."""
    return torch.cat([x.double() @ part.double() for part in matrix.split(256, dim=1)], dim=1)
