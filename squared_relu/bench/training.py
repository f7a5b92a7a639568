"""One block's training step, timed beside its peers, and the memory that it keeps meanwhile."""

from statistics import NormalDist
from typing import Any

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor, nn

from ..ffn import SquaredReLUFFN
from ..kernels.backward import Fused
from .timing import Timing, race, speedups
from .workloads import check_result

OURS = "fused"
NO_SKIPPING = "fused, skipping nothing"
PEERS = ("PyTorch", "NumPy")


def block_with_zeros(dim: int, tokens: int, zeros: float) -> tuple[SquaredReLUFFN, Tensor]:
    """A Gaussian block and its input, whose first feature is constant and serves as a bias."""
    generator = torch.Generator().manual_seed(0)
    block = SquaredReLUFFN(dim)
    x = torch.randn(tokens, dim, generator=generator)
    x[:, 0] = 1
    nn.init.normal_(block.up.weight, std=dim**-0.5, generator=generator)
    nn.init.normal_(block.down.weight, std=dim**-0.5, generator=generator)
    nn.init.constant_(block.up.weight[:, 0], -NormalDist().inv_cdf(zeros))
    return block, x.requires_grad_()


def numpy_step(x: ndarray, up: ndarray, down: ndarray, dy: ndarray) -> list[ndarray]:
    """The output and the three gradients, by hand: six products."""
    r = np.maximum(x @ up.T, 0)
    h = r * r
    dz = (2 * dy) @ down
    dz *= r
    return [h @ down.T, dz @ up, dz.T @ x, dy.T @ h]


def time_step(dim: int, tokens: int, zeros: float, rounds: int = 3) -> dict[str, Timing]:
    """Check the fused block's forward and backward pass in float32, then time it and its peers."""
    block, x = block_with_zeros(dim, tokens, zeros)
    inputs = x, block.up.weight, block.down.weight
    dy = torch.randn(x.shape, generator=torch.Generator().manual_seed(1))
    arrays = [tensor.numpy(force=True) for tensor in (*inputs, dy)]

    @torch.enable_grad()
    def step(fused: bool, skip: bool = False) -> list[Tensor]:
        out = Fused.apply(*inputs, skip)[0] if fused else block(x)
        return [out.detach(), *torch.autograd.grad(out, inputs, dy)]

    expected = numpy_step(*(array.astype(np.float64) for array in arrays))
    for got, exact in zip(step(fused=True, skip=True), expected, strict=True):
        check_result("the fused block", got, torch.from_numpy(exact))
    contenders = {
        OURS: lambda _: step(fused=True, skip=True),
        NO_SKIPPING: lambda _: step(fused=True),
        "PyTorch": lambda _: step(fused=False),
        "NumPy": lambda _: numpy_step(*arrays),
    }
    return race(contenders, rounds=rounds, seconds=0.1)


def timings_of(step: dict[str, Any]) -> dict[str, Timing]:
    """What `time_step` gave, for one of the steps in the record `bench-training`."""
    return {name: Timing(tuple(rounds)) for name, rounds in step["timings"].items()}


def speedup(timings: dict[str, Timing], over: tuple[str, ...] = PEERS) -> Timing:
    """How many times as fast as the fastest of these the fused block was, round by round."""
    peer = min((timings[name] for name in over), key=lambda timing: timing.median)
    return speedups(timings[OURS].rounds, peer.rounds)
