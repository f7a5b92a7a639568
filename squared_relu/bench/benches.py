"""The down projection and the whole block, each checked and timed beside its peers in one way."""

import math
from collections.abc import Callable, Sequence
from copy import deepcopy
from functools import cached_property, partial
from itertools import zip_longest
from statistics import NormalDist
from typing import Any

import torch
from torch import Tensor, nn

from .. import machine
from ..ffn import UNGATED
from ..files import InputError
from ..kernels.screen import make_screen, upper_bound
from ..sparse import SparseFFN, sparse_down
from ..zeros import sparsity
from . import peers, traffic, workloads
from .comparison import Comparison
from .timing import Contender, Timer, race
from .workloads import POOL_BYTES, check_result, product64, rotating, rotating_all

MOST_COPIES = 512


def compare(
    part: str,
    backend: str,
    contenders: tuple[Contender, dict[str, Contender], dict[str, Contender]],
    expected: Tensor,
    h: Tensor,
    timer: Timer,
    passed: float | None = None,
) -> Comparison:
    """Check that our first call gives `expected`, then time it beside the dense peers and the rest.

    `contenders` holds those three. `h` holds the activations, as (samples, tokens, hidden).
    """
    if backend == "triton" and not h.is_cuda:
        raise InputError("on a CPU the Triton kernel is simulated, and its time would mean nothing")
    ours, dense, others = contenders
    check_result(backend, torch.as_tensor(ours(0)), expected)
    kernel = {"numba": "Numba", "triton": "Triton"}.get(backend, backend)
    shape, itemsize = (expected.shape[1], h.shape[2]), h.dtype.itemsize  # dim, hidden
    whole = partial(traffic.block_bytes, gated=part.startswith("gated"))
    model = traffic.down_bytes if part == "down" else partial(whole, passed=passed)
    return Comparison(
        part,
        *shape,
        tokens=h.shape[1],
        dtype=str(h.dtype).removeprefix("torch."),
        zeros=sparsity(h),
        passed=passed,
        dense_bytes=(model if part == "down" else whole)(*shape, 0, itemsize),
        sparse_bytes=model(*shape, unused_share(h), itemsize),
        device=torch.cuda.get_device_name(h.device) if h.is_cuda else machine.processor(),
        kernel=kernel,
        dense=tuple(dense),
        timings=timer({kernel: ours, **dense, **others}, device=h.device),
    )


def unused_share(h: Tensor) -> float:
    """The share of neurons that no token of a batch needs, for h of (samples, tokens, hidden)."""
    return sparsity((h != 0).any(dim=1))


def _usual_backend(x: Tensor) -> str:
    return "triton" if x.is_cuda else "numba"


class Bench:
    """Copies of one problem's weights, which together are too many for the cache."""

    MATRICES = 1  # in each copy

    def __init__(
        self,
        dim: int,
        hidden: int,
        dtype: torch.dtype = torch.float32,
        device: str | torch.device = "cpu",
        *,
        pool_bytes: int = POOL_BYTES,
    ) -> None:
        if dim < 1 or hidden < 1:
            raise InputError(f"dim and hidden must be at least 1, not {dim} and {hidden}")
        self.dim, self.hidden, self.dtype, self.device = dim, hidden, dtype, torch.device(device)
        each = self.MATRICES * dim * hidden * dtype.itemsize
        self.copies = min(max(2, math.ceil(pool_bytes / each)), MOST_COPIES)
        count = self.MATRICES * self.copies
        # With room for the peers' work, or for the blocks' transposed copies and screens.
        workloads.check_fits(dim, hidden, max(self.copies + 1, count) * each, self.device)
        self.matrices = workloads.random_matrices(count, (hidden, dim), dtype, self.device)


class DownBench(Bench):
    """Times `sparse_down` on matrices of one shape: Triton on CUDA, and Numba on a CPU."""

    def measure(
        self,
        h: Tensor,
        *,
        sparse_peers: bool = False,
        others: dict[str, peers.Product] | None = None,
        rounds: int = 3,
        backend: str | None = None,
        timer: Timer = race,
    ) -> Comparison:
        """Check the kernel, then time it. `h` is (samples, tokens, hidden), one sample a call."""
        if h.ndim != 3 or h.shape[2] != self.hidden or not h.numel():
            raise ValueError(f"h must be (samples, tokens, {self.hidden}), not {tuple(h.shape)}")
        h = h.detach().to(self.device, self.dtype).contiguous()
        backend, samples = backend or _usual_backend(h), list(h)
        problems = [(samples, rows) for rows in self.matrices]
        ours = rotating(lambda h, rows: sparse_down(h, rows, backend=backend), problems)
        dense = rotating_all(peers.dense_down(self.dtype, self.device), problems)
        extra = rotating_all((peers.SPARSE_DOWN if sparse_peers else {}) | (others or {}), problems)
        expected, timer = product64(h[0], self.matrices[0]), partial(timer, rounds=rounds)
        return compare("down", backend, (ours, dense, extra), expected, h, timer)


class BlockBench(Bench):
    """Times `SparseFFN` on Gaussian ReLU² blocks of one shape, whose biases set their sparsity."""

    MATRICES = 2

    @cached_property
    def linears(self) -> list[tuple[nn.Linear, nn.Linear]]:
        """Each block's up and down. Any gates come after these among the matrices."""
        pairs = zip(*(self.matrices[i : 2 * self.copies : 2] for i in (0, 1)), strict=True)
        return [(_linear(up), _linear(down.view(self.dim, -1))) for up, down in pairs]

    @torch.no_grad()
    def measure(self, zeros: float, tokens: int = 1, **options: Any) -> Comparison:
        """Time the blocks at about this share of zeros. The options are `measure_blocks`'s."""
        gates = [_linear(matrix) for matrix in self.matrices[2 * self.copies :]]
        shift = -NormalDist().inv_cdf(min(max(zeros, 1e-9), 1 - 1e-9))
        for layer in gates or [up for up, _ in self.linears]:
            layer.bias = nn.Parameter(layer.weight.new_full((self.hidden,), shift))
        samples = 16 if tokens <= 8 else 2
        x = torch.randn(samples, tokens, self.dim, generator=torch.Generator().manual_seed(0))
        x = (x / x.square().mean(dim=-1, keepdim=True).sqrt()).to(self.device, self.dtype)
        return measure_blocks(self.linears, [x] * self.copies, gates=gates, **options)


class GatedBench(BlockBench):
    """The same for gated blocks, in which the gate's bias sets the sparsity."""

    MATRICES = 3


def _linear(weight: Tensor) -> nn.Linear:
    layer = nn.Linear(weight.shape[1], weight.shape[0], bias=False, device="meta")
    layer.weight = nn.Parameter(weight)
    return layer


@torch.no_grad()
def measure_blocks(
    linears: Sequence[tuple[nn.Linear, nn.Linear]],
    inputs: Sequence[Tensor],
    *,
    gates: Sequence[nn.Linear] = (),
    activation: str = "relu2",
    screen: bool = False,
    backend: str | None = None,
    compiled: bool = False,
    others: dict[str, Callable[[Tensor, int], Any]] | None = None,
    rounds: int = 3,
    timer: Timer = race,
) -> Comparison:
    """Check, then time, blocks of one shape in turn, each on its own inputs.

    Each of `linears` is an up and a down, and each of `inputs` is (samples, tokens, dim). Gated
    blocks have one of `gates` each. `compiled` adds `torch.compile` where it works, and `others`
    adds contenders of the caller's, as functions of an input and its block's number.
    """
    blocks = [(*pair, gate) for pair, gate in zip_longest(linears, gates)]
    (up, down, gate), x = blocks[0], inputs[0]
    backend = backend or _usual_backend(x)
    options: dict[str, Any] = {"activation": activation, "screen": screen, "backend": backend}
    # Converting stores the down weight another way, which could slow the dense peers.
    sparse = [SparseFFN.from_linears(u, deepcopy(d), gate=g, **options) for u, d, g in blocks]
    if backend == "auto":  # it learns from its first call whether the screen pays
        for block, batches in zip(sparse, inputs, strict=True):
            block(batches[0])
    numbered = [(list(batches), number) for number, batches in enumerate(inputs)]
    as_dense = [(xs, *linears[number], activation, blocks[number][2]) for xs, number in numbered]
    ours = rotating(lambda x, number: sparse[number](x), numbered)
    dense = rotating_all(peers.dense_block(x[0], up, down, activation, compiled, gate), as_dense)
    extra = rotating_all(others or {}, numbered)
    h = UNGATED[activation](_in_float64(x[0], gate or up))
    expected = _in_float64(h * _in_float64(x[0], up) if gate else h, down)

    # Copies of a block share one tensor of inputs, which need be looked at only once.
    distinct = {id(xs): (xs, g or u) for xs, (u, _, g) in zip(inputs, blocks, strict=True)}.values()
    h = torch.cat([layer(xs).relu() for xs, layer in distinct])
    part, passed, timer = "block", None, partial(timer, rounds=rounds)
    if screen:
        bounds = [upper_bound(xs, make_screen(layer.weight, layer.bias)) for xs, layer in distinct]
        part, passed = "screened", 1 - unused_share(~(torch.cat(bounds) <= 0))
    part = f"gated {part}" if gate else part
    return compare(part, backend, (ours, dense, extra), expected, h, timer, passed)


def _in_float64(x: Tensor, layer: nn.Linear) -> Tensor:
    return product64(x, layer.weight.T, layer.bias)
