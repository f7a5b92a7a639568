"""The Triton kernels: compiled for CUDA tensors, and simulated for CPU tensors.

`up_kernel` makes the activations. `packed_kernel` multiplies them by the down matrix, a chunk of
neurons at a time, and `sum_kernel` adds up the chunks. The host never waits for the device, so
after one call to compile and tune them for a shape, they can be captured in a CUDA graph.

A *program* is one of the many copies of a kernel that a launch runs, and chapter 7 builds these up.
Every token has programs of its own. Neighbouring programs take the same rows for different tokens,
so a row that several need comes from main memory once, and then from the L2 cache. `launch.options`
sets `EARLY`, from the H100 on. It changes no result, so pass over it on a first reading.
"""

# Triton reads a kernel's annotations as its own types, so the kernels carry only those.
# mypy: allow-untyped-defs

import torch
from torch import Tensor

from . import screen
from .launch import launch
from .portable import tl, triton
from .reference import Weights

F32 = torch.float32
CHUNK = 128  # the neurons that one program packs
MAX_TOKENS = 64  # in one launch; their chunks' sums take as much memory as a 16-bit matrix
MAX_SIDE = 2**22  # of a matrix, which keeps the grids within CUDA's limits
TINY = tl.constexpr(screen.TINY)
HUGE = tl.constexpr(screen.HUGE)
SAMPLES = tl.constexpr(screen.SAMPLES)


@triton.autotune(
    [  # one warp each, so that the threads which rank the rows never wait for others
        triton.Config({"ROWS": 8, "COLUMNS": 512}, num_warps=1),
        triton.Config({"ROWS": 8, "COLUMNS": 256}, num_warps=1),
        triton.Config({"ROWS": 12, "COLUMNS": 256}, num_warps=1),
    ],
    key=["hidden", "width"],
)
@triton.jit
def packed_kernel(
    h_ptr, rows_ptr, sums_ptr, tokens, hidden, width,
    CHUNK: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr, EARLY: tl.constexpr = False,
):  # fmt: skip
    """sums[chunk] = that chunk's part of h @ rows, for one token and one strip of columns."""
    token = tl.program_id(0).to(tl.int64)
    column = tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS)
    chunk = tl.program_id(2).to(tl.int64)
    first = chunk * CHUNK
    inside = column < width
    h_ptr += token * hidden + first
    w_ptrs = rows_ptr + first * width + column
    if EARLY:  # this launch began before the last one ended, and so may the next
        tl.extra.cuda.gdc_wait()
        tl.extra.cuda.gdc_launch_dependents()

    place = tl.arange(0, CHUNK)
    h = tl.load(h_ptr + place, mask=first + place < hidden, other=0.0)
    live = (h.to(tl.float32) != 0).to(tl.int32)  # NaN != 0, so a NaN keeps its row
    rank = tl.cumsum(live, axis=0)  # how many are live, up to and including each place
    count = tl.sum(live, axis=0)

    total = tl.zeros((COLUMNS,), tl.float32)
    done = 0
    while done < count:
        for i in tl.static_range(ROWS):  # unrolled, so that these loads are under way together
            k = done + i
            # Live row k, from 0, comes after all the places that rank k or lower.
            row = tl.sum((rank <= k).to(tl.int32), axis=0)
            a = tl.load(h_ptr + row, mask=k < count, other=0.0)
            wanted = inside & (k < count)
            w = tl.load(w_ptrs + row * width, mask=wanted, other=0.0, eviction_policy="evict_first")
            total += a.to(tl.float32) * w.to(tl.float32)
        done += ROWS
    tl.store(sums_ptr + (chunk * tokens + token) * width + column, total, mask=inside)


@triton.autotune([triton.Config({"ROWS": 128, "COLUMNS": 16}, num_warps=4)], key=[])
@triton.jit
def sum_kernel(
    sums_ptr, bias_ptr, out_ptr, chunks, tokens, width,
    ROWS: tl.constexpr, COLUMNS: tl.constexpr, EARLY: tl.constexpr = False,
):  # fmt: skip
    """out = the chunks' sums + bias, rounded once, for one strip of columns and one token."""
    column = tl.program_id(0) * COLUMNS + tl.arange(0, COLUMNS)
    token = tl.program_id(1)
    inside = column < width
    if EARLY:
        tl.extra.cuda.gdc_wait()

    sums = tl.zeros((ROWS, COLUMNS), tl.float32)
    start = 0
    while start < chunks:
        chunk = (start + tl.arange(0, ROWS)).to(tl.int64)[:, None]
        offsets = (chunk * tokens + token) * width + column
        sums += tl.load(sums_ptr + offsets, mask=(chunk < chunks) & inside, other=0.0)
        start += ROWS
    total = tl.sum(sums, axis=0)
    if bias_ptr is not None:
        total += tl.load(bias_ptr + column, mask=inside, other=0.0).to(tl.float32)
    tl.store(out_ptr + token * width + column, total, mask=inside)


@triton.jit
def _dot(x_ptr, w_ptr, dim, STEP: tl.constexpr):
    """x·w and ‖x‖². The compiler drops the second where it is not used."""
    dot = 0.0
    squares = 0.0
    start = 0
    while start < dim:  # Triton 3.6's interpreter cannot run a range with a run-time bound
        k = start + tl.arange(0, STEP)
        x = tl.load(x_ptr + k, mask=k < dim, other=0.0).to(tl.float32)
        w = tl.load(w_ptr + k, mask=k < dim, other=0.0, eviction_policy="evict_first")
        dot += tl.sum(x * w.to(tl.float32), axis=0)
        squares += tl.sum(x * x, axis=0)
        start += STEP
    return dot, squares


@triton.jit
def _bias(bias_ptr, neuron):
    bias = 0.0
    if bias_ptr is not None:
        bias = tl.load(bias_ptr + neuron).to(tl.float32)
    return bias


@triton.jit
def _rewritten(up_ptr, sample_ptr, samples, stride):
    """Whether the matrix now differs from the sample that `screen.sample_of` took of it."""
    place = tl.arange(0, SAMPLES)
    now = tl.load(up_ptr + place.to(tl.int64) * stride, mask=place < samples, other=0.0)
    then = tl.load(sample_ptr + place, mask=place < samples, other=0.0)
    differs = now.to(tl.float32) != then.to(tl.float32)
    return tl.sum(differs.to(tl.int32), axis=0) > 0


@triton.autotune(
    [
        triton.Config({"STEP": 1024}, num_warps=1),
        triton.Config({"STEP": 2048}, num_warps=1),
        triton.Config({"STEP": 2048}, num_warps=4),
    ],
    key=["tokens", "hidden", "dim"],
)
@triton.jit
def up_kernel(
    x_ptr, up_ptr, bias_ptr, value_ptr, value_bias_ptr, h_ptr, tokens, hidden, dim,
    q_ptr, scale_ptr, slack_ptr, offset_ptr, sample_ptr, samples, stride,
    SQUARED: tl.constexpr, STEP: tl.constexpr,
):  # fmt: skip
    """h = relu(up[neuron]·x + bias), squared or not, for one neuron and one token.

    In a gated block that is the gate, and h is then multiplied by value[neuron]·x + value_bias.
    """
    token = (tl.program_id(0) % tokens).to(tl.int64)
    neuron = (tl.program_id(0) // tokens).to(tl.int64)
    x_ptr += token * dim
    bias = _bias(bias_ptr, neuron)

    passed = True
    if q_ptr is not None:  # the bound that screen.py derives
        scale = tl.load(scale_ptr + neuron)
        slack = tl.load(slack_ptr + neuron)
        offset = tl.load(offset_ptr + neuron)
        if sample_ptr is not None:  # a screen of other weights proves nothing
            stale = _rewritten(up_ptr, sample_ptr, samples, stride) | ~(bias <= offset)
            slack = tl.where(stale, float("inf"), slack)
        rough, squares = _dot(x_ptr, q_ptr + neuron * dim, dim, STEP)
        norm = tl.sqrt_rn(squares)  # tl.sqrt is only approximate
        norm = tl.where((norm >= TINY) & (norm <= HUGE), norm, float("inf"))
        passed = ~(scale * rough + slack * norm + offset <= 0)  # a NaN bound passes

    h = 0.0
    if passed:
        z, _ = _dot(x_ptr, up_ptr + neuron * dim, dim, STEP)
        z += bias
        h = tl.where(z <= 0, 0.0, z)  # tl.maximum would turn NaN into 0
    if SQUARED:
        h *= h
    if value_ptr is not None:  # noqa: SIM102 (Triton settles this test, and the GPU the next)
        if h != 0:
            value, _ = _dot(x_ptr, value_ptr + neuron * dim, dim, STEP)
            h *= value + _bias(value_bias_ptr, neuron)
    tl.store(h_ptr + token * hidden + neuron, h)


@triton.autotune([triton.Config({"STEP": 4096}, num_warps=8)], key=[])
@triton.jit
def squares_kernel(z_ptr, scale_ptr, tokens, hidden, STEP: tl.constexpr):
    """A program takes one token: it finds the largest value, and then scales and squares."""
    z_ptrs = z_ptr + tl.program_id(0).to(tl.int64) * hidden + tl.arange(0, STEP)
    most = tl.full((STEP,), 128.0, tl.float32)
    start = 0
    while start < hidden:
        z = tl.load(z_ptrs + start, mask=start + tl.arange(0, STEP) < hidden, other=0.0)
        most = tl.maximum(most, z.to(tl.float32))
        start += STEP
    root = tl.max(most, axis=0) / 128
    tl.store(scale_ptr + tl.program_id(0), root * root)
    while start > 0:
        start -= STEP
        inside = start + tl.arange(0, STEP) < hidden
        z = tl.load(z_ptrs + start, mask=inside, other=0.0).to(tl.float32) * (1 / root)
        tl.store(z_ptrs + start, tl.where(z <= 0, 0.0, z * z), mask=inside)


def down(h: Tensor, rows: Tensor, bias: Tensor | None = None, dtype: torch.dtype = F32) -> Tensor:
    """`h @ rows + bias`, summed in float32, without reading the rows where `h` is zero."""
    tokens, hidden = h.shape
    width = rows.shape[1]
    if max(hidden, width) > MAX_SIDE:
        raise ValueError(f"the Triton kernels take sides up to {MAX_SIDE}, not {hidden} × {width}")
    if tokens > MAX_TOKENS:
        return torch.cat([down(part, rows, bias, dtype) for part in h.split(MAX_TOKENS)])
    chunks = (hidden + CHUNK - 1) // CHUNK
    sums = h.new_empty((chunks, tokens, width), dtype=F32)
    launch(
        packed_kernel,
        lambda meta: (tokens, triton.cdiv(width, meta["COLUMNS"]), chunks),
        h_ptr=h, rows_ptr=rows, sums_ptr=sums,
        tokens=tokens, hidden=hidden, width=width, CHUNK=CHUNK,
    )  # fmt: skip
    out = h.new_empty((tokens, width), dtype=dtype)
    launch(
        sum_kernel,
        lambda meta: (triton.cdiv(width, meta["COLUMNS"]), tokens, 1),
        sums_ptr=sums, bias_ptr=bias, out_ptr=out,
        chunks=chunks, tokens=tokens, width=width,
    )  # fmt: skip
    return out


def block(x: Tensor, weights: Weights, dtype: torch.dtype = F32) -> Tensor:
    """The whole block. Between the kernels `h` is float32, so it cannot overflow."""
    tokens, dim = x.shape
    hidden = weights.up.shape[0]
    if tokens > MAX_TOKENS:
        return torch.cat([block(part, weights, dtype) for part in x.split(MAX_TOKENS)])
    h = x.new_empty((tokens, hidden), dtype=F32)
    q, scale, slack, offset = weights.screen or (None, None, None, None)
    samples, stride = screen.sampling(hidden * dim)
    launch(
        up_kernel,
        lambda meta: (hidden * tokens, 1, 1),
        x_ptr=x, up_ptr=weights.up, bias_ptr=weights.up_bias,
        value_ptr=weights.value, value_bias_ptr=weights.value_bias,
        h_ptr=h, tokens=tokens, hidden=hidden, dim=dim,
        q_ptr=q, scale_ptr=scale, slack_ptr=slack, offset_ptr=offset,
        sample_ptr=weights.sample, samples=samples, stride=stride,
        SQUARED=weights.squared,
    )  # fmt: skip
    return down(h, weights.rows, weights.down_bias, dtype)


def scaled_squares(z: Tensor) -> tuple[Tensor, Tensor]:
    """`reference.scaled_squares` in one launch, for the dense route."""
    tokens, hidden = z.shape
    scale = z.new_empty((tokens, 1), dtype=F32)
    launch(
        squares_kernel,
        lambda meta: (tokens, 1, 1),
        z_ptr=z, scale_ptr=scale, tokens=tokens, hidden=hidden,
    )  # fmt: skip
    return z, scale
