"""The down projection and the whole block, each checked and timed beside its peers in one way."""

import math
from collections.abc import Callable, Sequence
from copy import deepcopy
from functools import partial
from statistics import NormalDist
from typing import Any

import torch
from torch import Tensor, nn

from .. import machine
from ..files import InputError
from ..kernels.screen import make_screen, upper_bound
from ..sparse import SparseFFN, sparse_down
from ..zeros import sparsity
from . import peers, traffic, workloads
from .comparison import Comparison
from .timing import Timer, race

MOST_COPIES = 512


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
        pool_bytes: int = workloads.POOL_BYTES,
    ) -> None:
        if dim < 1 or hidden < 1:
            raise InputError(f"dim and hidden must be at least 1, not {dim} and {hidden}")
        self.dim = dim
        self.hidden = hidden
        copy_size = self.MATRICES * dim * hidden
        copy_bytes = copy_size * dtype.itemsize
        self.copies = min(max(2, math.ceil(pool_bytes / copy_bytes)), MOST_COPIES)
        # With room for the peers' work, or for the blocks' transposed copies and screens.
        needed = max(self.copies + 1, self.MATRICES * self.copies) * copy_bytes
        machine.check_memory(f"timing {dim} × {hidden}", needed, device)

        # Gaussian weights of variance 1 / dim. A long run of them repeats, which is far quicker.
        run = torch.randn(1_000_003, generator=workloads.seeded()) / dim**0.5
        size = self.copies * copy_size
        pool = run.to(device, dtype).repeat(size // len(run) + 1)
        self.weights = pool[:size].view(self.copies, self.MATRICES, hidden, dim)


class DownBench(Bench):
    """Times `sparse_down` on matrices of one shape: Triton on CUDA, and Numba on a CPU."""

    def measure(
        self,
        h: Tensor,
        *,
        sparse_peers: bool = False,
        others: peers.Peers | None = None,
        rounds: int = 3,
        backend: str | None = None,
        timer: Timer = race,
    ) -> Comparison:
        """Check the kernel, then time it. `h` is (samples, tokens, hidden), one sample a call."""
        if h.ndim != 3 or h.shape[2] != self.hidden or not h.numel():
            raise ValueError(f"h must be (samples, tokens, {self.hidden}), not {tuple(h.shape)}")
        h = h.detach().to(self.weights).contiguous()
        backend = _backend(backend, h)
        samples = list(h)
        return _compare(
            "down",
            backend,
            ours=lambda h, rows: sparse_down(h, rows, backend=backend),
            dense=peers.dense_down(h.dtype, h.device),
            others=(peers.SPARSE_DOWN if sparse_peers else {}) | (others or {}),
            problems=[(samples, rows) for rows in self.weights[:, 0]],
            expected=workloads.product64(h[0], self.weights[0, 0]),
            h=h,
            timer=partial(timer, rounds=rounds),
        )


class BlockBench(Bench):
    """Times `SparseFFN` on Gaussian ReLU² blocks of one shape, whose biases set their sparsity."""

    MATRICES = 2

    def measure(
        self, zeros: float, tokens: int = 1, *, activation: str = "relu2", **options: Any
    ) -> Comparison:
        """Time the blocks at about this share of zeros. The options are `measure_blocks`'s."""
        shift = -NormalDist().inv_cdf(min(max(zeros, 1e-9), 1 - 1e-9))
        blocks = []
        for matrices in self.weights:
            up = _linear(matrices[0])
            down = _linear(matrices[1].view(self.dim, self.hidden))
            gate = _linear(matrices[2]) if len(matrices) == 3 else None
            block = peers.Block(up, down, gate, activation)
            block.first.bias = nn.Parameter(matrices.new_full((self.hidden,), shift))
            blocks.append(block)
        samples = 16 if tokens <= 8 else 2
        x = torch.randn(samples, tokens, self.dim, generator=workloads.seeded())
        x = nn.functional.rms_norm(x, [self.dim]).to(self.weights)
        return measure_blocks(blocks, [x], **options)


class GatedBench(BlockBench):
    """The same for gated blocks, in which the gate's bias sets the sparsity."""

    MATRICES = 3


def _linear(weight: Tensor) -> nn.Linear:
    layer = nn.Linear(weight.shape[1], weight.shape[0], bias=False, device="meta")
    layer.weight = nn.Parameter(weight)
    return layer


@torch.no_grad()
def measure_blocks(
    blocks: list[peers.Block],
    inputs: Sequence[Tensor],
    *,
    screen: bool = False,
    backend: str | None = None,
    compiled: bool = False,
    others: peers.Peers | None = None,
    rounds: int = 3,
    timer: Timer = race,
) -> Comparison:
    """Check, then time, blocks of one shape in turn.

    `inputs` has a tensor of (samples, tokens, dim) for each block, or one for all. `compiled` adds
    `torch.compile` where it works, and `others` adds contenders of the caller's, as functions of
    an input and its block's number.
    """
    example = inputs[0][0]
    backend = _backend(backend, example)
    sparse, problems = [], []
    for number, block in enumerate(blocks):
        samples = list(inputs[number % len(inputs)])
        converted = SparseFFN.from_linears(
            block.up,
            deepcopy(block.down),  # converting stores it by column, which could slow the peers
            gate=block.gate,
            activation=block.activation,
            screen=screen,
            backend=backend,
        )
        converted(samples[0])  # "auto" learns from its first call whether the screen pays
        sparse.append(converted)
        problems.append((samples, number))

    # Where all blocks share one input, the last stands for them in the count of zeros.
    firsts = [(block.first, x) for block, x in zip(blocks[-len(inputs) :], inputs, strict=True)]
    part, passed = "block", None
    if screen:
        bounds = [upper_bound(x, make_screen(first.weight, first.bias)) for first, x in firsts]
        part, passed = "screened", 1 - _unused_share(~(torch.cat(bounds) <= 0))
    return _compare(
        f"gated {part}" if blocks[0].gate else part,
        backend,
        ours=lambda x, number: sparse[number](x),
        dense=peers.dense_blocks(blocks, example, compiled),
        others=others or {},
        problems=problems,
        expected=blocks[0].forward(example, _linear64),
        h=torch.cat([first(x).relu() for first, x in firsts]),
        timer=partial(timer, rounds=rounds),
        passed=passed,
    )


def _linear64(layer: nn.Linear, x: Tensor) -> Tensor:
    out = workloads.product64(x, layer.weight.T)
    return out if layer.bias is None else out + layer.bias


def _backend(asked: str | None, x: Tensor) -> str:
    if asked == "triton" and not x.is_cuda:
        raise InputError("on a CPU the Triton kernel is simulated, and its time would mean nothing")
    return asked or ("triton" if x.is_cuda else "numba")


def _compare(
    part: str,
    backend: str,
    ours: Callable[..., Tensor],
    dense: peers.Peers,
    others: peers.Peers,
    problems: workloads.Problems,
    expected: Tensor,
    h: Tensor,
    timer: Timer,
    passed: float | None = None,
) -> Comparison:
    """Check that ours gives `expected` on the first problem, then race it against the peers.

    `h` holds the activations, as (samples, tokens, hidden).
    """
    kernel = {"numba": "Numba", "triton": "Triton"}.get(backend, backend)
    functions = {kernel: ours, **dense, **others}
    contenders = {name: workloads.rotating(each, problems) for name, each in functions.items()}
    workloads.check_result(backend, torch.as_tensor(contenders[kernel](0)), expected)

    tokens, dim = expected.shape
    hidden = h.shape[2]
    unused = _unused_share(h)
    gated = "gated" in part
    if part == "down":
        dense_bytes = traffic.down_bytes(dim, hidden, 0, h.itemsize)
        sparse_bytes = traffic.down_bytes(dim, hidden, unused, h.itemsize)
    else:
        dense_bytes = traffic.block_bytes(dim, hidden, 0, h.itemsize, gated=gated)
        sparse_bytes = traffic.block_bytes(dim, hidden, unused, h.itemsize, passed, gated=gated)
    return Comparison(
        part,
        dim,
        hidden,
        tokens,
        dtype=str(h.dtype).removeprefix("torch."),
        zeros=sparsity(h),
        passed=passed,
        dense_bytes=dense_bytes,
        sparse_bytes=sparse_bytes,
        device=torch.cuda.get_device_name(h.device) if h.is_cuda else machine.processor(),
        kernel=kernel,
        dense=tuple(dense),
        timings=timer(contenders, device=h.device),
    )


def _unused_share(h: Tensor) -> float:
    """The share of neurons that no token of a batch needs, for h of (samples, tokens, hidden)."""
    return sparsity(h.any(dim=1))
