"""The screen: an int8 copy of the up matrix that proves most neurons zero before they are read.

Let `w` be a row of the up matrix and `scale * q` its int8 copy. By Cauchy–Schwarz,

    w·x + bias  ≤  scale * (q·x) + ‖w − scale * q‖ ‖x‖ + bias.

The kernels evaluate the right side in float32, as `scale * (q·x) + slack * ‖x‖ + offset`. Where
that is `<= 0`, the neuron is zero and neither of its rows is read. `slack` and `offset` are
enlarged to cover rounding. With u = 2⁻²⁴, a float32 sum of `dim` products and a few more terms
is off, in any order, by less than γ = 2(dim + 8)u times the sum of their magnitudes. So they add:

- γ‖scale * q‖ for the rounding in `q·x` and in the bound's own products and sums;
- γ‖w‖ for the rounding in `w·x`, so a neuron that fires only through rounding is kept too;
- a factor 1 + γ for the rounding in ‖x‖ and in `slack` itself;
- γ|bias| for the rounding in adding the bias, on both sides.

That analysis fails on overflow and underflow. Both are ruled out by screening only where ‖w‖ and
‖x‖ lie between `TINY` and `HUGE`. Outside that range the norm counts as infinite, the bound is
infinite or NaN, and the neuron is computed from its real weights.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor

TINY, HUGE = 2.0**-40, 2.0**40
MAX_DIM = 2**20  # keeps γ near 1/8 at most, where the analysis above holds
SAMPLES = 32  # weights by which a GPU's kernel sees that a screened matrix has been rewritten


class Screen(NamedTuple):
    q: Tensor  # (hidden, dim) int8
    scale: Tensor  # (hidden,) float32, as are the next two
    slack: Tensor
    offset: Tensor


@torch.no_grad()
def make_screen(up: Tensor, bias: Tensor | None = None, *, bits: int = 8) -> Screen:
    """Quantise each row of `up`, of shape (hidden, dim), to signed integers of `bits` bits."""
    if not 2 <= bits <= 8:
        raise ValueError(f"bits must be from 2 to 8, not {bits}")
    hidden, dim = up.shape
    if dim > MAX_DIM:
        raise ValueError(f"the screen's proof holds up to dim {MAX_DIM}, not {dim}")
    gamma = 2 * (dim + 8) * 2.0**-24
    # On the CPU, since not every device has float64; a few rows at a time, to spare memory.
    q = torch.empty_like(up, dtype=torch.int8, memory_format=torch.contiguous_format)
    scale = q.new_empty(hidden, dtype=torch.float32)
    slack = torch.empty_like(scale)
    band = 2**17 // dim + 1
    for top in range(0, hidden, band):
        rows = slice(top, top + band)
        q[rows], scale[rows], slack[rows] = _quantise(up[rows].cpu().double(), bits, gamma)
    b = torch.zeros(hidden) if bias is None else bias.cpu().double()
    offset = (b + gamma * b.abs()).float()
    return Screen(q, scale, slack, offset.to(up.device))


def _quantise(w: Tensor, bits: int, gamma: float) -> tuple[Tensor, Tensor, Tensor]:
    norm = w.norm(dim=1)
    in_range = (norm >= TINY) & (norm <= HUGE)  # false for NaN
    w = torch.where(in_range[:, None], w, 1.0)
    scale = (w.abs().amax(dim=1) / (2 ** (bits - 1) - 1)).float()
    q = (w / scale[:, None]).round()
    copy = q * scale[:, None]
    slack = ((w - copy).norm(dim=1) + gamma * (norm + copy.norm(dim=1))) * (1 + gamma)
    return q.to(torch.int8), scale, torch.where(in_range, slack, math.inf).float()


def upper_bound(x: Tensor, screen: Screen) -> Tensor:
    """A bound on each pre-activation, (..., hidden). A neuron passes unless its bound is `<= 0`."""
    x = x.float()
    norm = x.norm(dim=-1, keepdim=True)
    norm = torch.where((norm >= TINY) & (norm <= HUGE), norm, math.inf)
    # Not a matmul, which autocast or TF32 could quietly run in fewer bits than the proof needs.
    dots = [(screen.q * token).sum(dim=1) for token in x.reshape(-1, x.shape[-1])]
    dot = torch.stack(dots) if dots else x.new_empty(0)
    return (
        screen.scale * dot.view(*x.shape[:-1], len(screen.q)) + screen.slack * norm + screen.offset
    )


def sample_of(weights: Tensor) -> Tensor:
    """A view of a few of `weights`, evenly spaced from the first. The tensor must be contiguous."""
    samples, stride = sampling(weights.numel())
    return weights.as_strided((samples,), (stride,))


def sampling(size: int) -> tuple[int, int]:
    """How many of `size` weights are sampled, and how far apart they are."""
    stride = max((size - 1) // (SAMPLES - 1), 1)
    return min(size, SAMPLES), stride
