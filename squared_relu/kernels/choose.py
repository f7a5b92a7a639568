"""The one choice of a route: the back end that was named or, for `"auto"`, the fastest product.

The CPU thresholds were measured on an Intel Xeon and on AMD's Zen 3 and Zen 4, and
`squared-relu reproduce bench-auto` checks them. The CUDA ones come from an eager loop on an H100,
as `squared-relu bench --device cuda` times it.
"""

import functools
import math
from collections.abc import Callable, Iterator
from importlib import import_module
from types import ModuleType
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from .. import machine
from .openmp import rest_before_forks
from .reference import Weights

BACKENDS = {"auto": "choose", "torch": "reference", "numba": "cpu", "triton": "gpu"}  # modules
_DEVICES = {"numba": ("cpu",), "triton": ("cpu", "cuda")}

FEW_TOKENS = 4  # past this, the up projection is bound by arithmetic, at which a BLAS is better
FEW_TOKENS_ON_AMD = 20  # there, and in 16 bits anywhere, PyTorch is slow at small batches
MANY_TOKENS = 128  # from here they need every row between them, and only arithmetic can be saved
PACK_BELOW = 0.25  # the share of live activations at which that saves nothing
SCREEN_BELOW = 0.25  # the screen repays its own bytes only while few neurons fire
FUSED_TOKENS_ON_CUDA = 2  # with more, tensor cores are quicker at the up projection
FEW_TOKENS_ON_CUDA = 8  # with more, they gain at the down projection what the zeros would save
CUDA_MIN_BYTES = 64 * 2**20  # a smaller matrix is read in less time than Python takes to launch
MIN_IN_PLACE = 2**20  # weights
SCAN_COLUMNS = 128  # finding that an activation is zero takes as long as so many dense products
MIN_FOR_ONEDNN = 2**23  # multiplications, below which it is slower to start than MKL
UPCAST_AT_ONCE = 2**19  # weights; a float32 copy of this many stays in cache

# Takes a checked, contiguous input of shape (..., features), and answers in the dtype of the rows.
Route = Callable[[Tensor], Tensor]

rest_before_forks()


def choose_block(weights: Weights, backend: str) -> Route:
    """The route of a whole block."""
    up, rows = weights.up, weights.rows
    general = _route(backend_for(backend, rows.device).block, backend, weights, rows)
    if backend != "auto" or not rows.is_cpu:
        return general
    fused, firing = kernels("cpu").bind(weights), 0.0
    dim, all_float32 = up.shape[1], up.dtype == rows.dtype == torch.float32
    few = FEW_TOKENS if up.dtype == torch.float32 and not mkl_on_amd() else FEW_TOKENS_ON_AMD

    if all_float32 and rows.shape[1] < 2 * SCAN_COLUMNS:  # looking for a batch's zeros cannot pay
        general = functools.partial(_without_autocast, _batch_in_its_dtype, operand=weights)

    def on_cpu(x: Tensor) -> Tensor:
        """A step of decoding goes straight to the kernel: every microsecond of Python shows."""
        nonlocal firing  # the share of neurons that fired in the kernel's last call
        tokens = x.numel() // dim
        if not 0 < tokens <= few:
            return general(x)
        screen = firing * tokens <= SCREEN_BELOW
        out, firing = fused(x if all_float32 else x.float(), tokens, screen)
        return out if all_float32 else out.to(rows.dtype)

    return on_cpu


def choose_down(rows: Tensor, backend: str) -> Route:
    """The route of the down projection alone."""
    return functools.partial(_any_down, rows, backend)


def _any_down(rows: Tensor, backend: str, h: Tensor) -> Tensor:
    if (out := lone_down(h, rows, backend)) is not None:
        return out
    rows = rows if backend == "auto" else rows.contiguous()
    return _route(backend_for(backend, rows.device).down, backend, rows, rows)(h)


def lone_down(h: Tensor, rows: Tensor, backend: str) -> Tensor | None:
    """`h @ rows` for one float32 token on a CPU, straight from the kernel, as in a block.

    For anything else the answer is None, so the operands need not have been checked.
    """
    if not (h.dtype is rows.dtype is torch.float32 and h.is_cpu and rows.is_cpu):
        return None
    shape, sizes = h.shape, rows.shape
    if backend not in ("auto", "numba") or not shape or len(sizes) != 2:
        return None
    (*batch, given), (hidden, width) = shape, sizes
    if not (math.prod(batch) == 1 and given == hidden > 0 and width and rows.is_contiguous()):
        return None
    return kernels("cpu").sum_rows(h.contiguous(), rows, batch, hidden, width)


def pays_in_place(weights: int, backend: str) -> bool:
    """Whether the kernels, for a down matrix of this size, repay going around a module's code."""
    return backend != "auto" or weights >= MIN_IN_PLACE


def _route(kernel: Callable[..., Tensor], backend: str, operand: Any, rows: Tensor) -> Route:
    if backend == "triton":  # it rounds its own sums, which saves a launch
        kernel = functools.partial(kernel, dtype=rows.dtype)
    return functools.partial(_as_matrix, kernel, operand, rows)


def _as_matrix(kernel: Callable[..., Tensor], operand: Any, rows: Tensor, x: Tensor) -> Tensor:
    """`kernel(x, operand)`, for a kernel that takes one row for each token, and at least one."""
    shape, dtype = x.shape, rows.dtype
    if not x.numel() or not rows.numel():
        return x.new_zeros(*shape[:-1], rows.shape[1], dtype=dtype)
    # Even the calls that change nothing take microseconds, so skip them where we can.
    out = kernel(x if len(shape) == 2 else x.view(-1, shape[-1]), operand)
    out = out if out.dtype is dtype else out.to(dtype)
    return out if len(shape) == 2 else out.view(*shape[:-1], -1)


def check_backend(backend: str) -> None:
    if backend not in BACKENDS:
        raise ValueError(f"unknown backend {backend!r}; choose from {', '.join(BACKENDS)}")


@functools.cache
def backend_for(backend: str, device: torch.device) -> ModuleType:
    """The module that holds the back end's `down` and `block`, if it can run on `device`."""
    check_backend(backend)
    if backend in _DEVICES and device.type not in _DEVICES[backend]:
        raise ValueError(
            f"the {backend} backend takes tensors on {' or '.join(_DEVICES[backend])}, "
            f"not on {device}; backend='auto' works on any device"
        )
    return kernels(BACKENDS[backend])


@functools.cache
def kernels(name: str) -> ModuleType:
    """A back end's module. Numba and Triton are imported only when they are first needed."""
    return import_module(f".{name}", __package__)


def block(x: Tensor, weights: Weights) -> Tensor:
    """`reference.block` for `"auto"`, on a GPU or for more than a few tokens."""
    if len(x) <= FUSED_TOKENS_ON_CUDA and _sparse_wins_on_cuda(x, weights.rows):
        return kernels("gpu").block(x, weights, weights.rows.dtype)
    exact = x.is_cpu and not (x.dtype == weights.rows.dtype == torch.bfloat16 and _may_round())
    return _without_autocast(_batch_on_cpu if exact else _batch_in_its_dtype, x, weights)


def _may_round() -> bool:
    """Whether `torch.set_float32_matmul_precision("medium")` has put speed before float32."""
    precision = torch.backends.mkldnn.matmul.fp32_precision  # type: ignore[attr-defined]
    return precision == "bf16" and _cpu_multiplies(torch.bfloat16)


def _without_autocast(product: Callable[..., Tensor], x: Tensor, operand: Any) -> Tensor:
    """The kernels ignore autocast. So must a dense product, or precision would follow the batch."""
    if not torch._C._is_any_autocast_enabled():
        return product(x, operand)
    with torch._C._DisableAutocast():
        return product(x, operand)


def _batch_on_cpu(x: Tensor, weights: Weights) -> Tensor:
    """In float32 from the input to the sums, as in the kernel."""
    h = _linear(x, weights.up, weights.up_bias).relu_()
    if weights.squared:
        h.mul_(h)
    if weights.value is not None:
        h.mul_(_linear(x, weights.value, weights.value_bias))
    out = down(h, weights.rows)
    return out if weights.down_bias is None else out.add_(weights.down_bias)


def _batch_in_its_dtype(x: Tensor, weights: Weights) -> Tensor:
    """Tensor cores need `h` in the weights' dtype, so in float16 a large token is scaled to fit."""
    rows, bias, scale = weights.rows, weights.down_bias, None
    h = F.linear(x, weights.up, weights.up_bias)
    narrow = h.dtype == rows.dtype == torch.float16
    if narrow and weights.squared and weights.value is None:
        fused = h.is_cuda and _triton_supports(h.device)
        h, scale = kernels("gpu" if fused else "reference").scaled_squares(h)
    else:
        h = h.relu_()
        if h.dtype == torch.float16 and (weights.squared or weights.value is not None):
            h = h.float()  # in float16, 256² is already infinite
        if weights.squared:
            h.mul_(h)
        if weights.value is not None:
            h.mul_(F.linear(x, weights.value, weights.value_bias))
        if h.dtype == torch.float32 and rows.dtype == torch.float16:
            scale = h.norm(math.inf, dim=1, keepdim=True).div_(128**2).clamp_(min=1)
            h.div_(scale)
    h = h if h.dtype is rows.dtype else h.to(rows.dtype)  # float16 T5 has float32 rows
    if scale is None:
        return _project_down(h, rows, bias)
    out = _project_down(h, rows, None)
    return out.mul_(scale) if bias is None else torch.addcmul(bias, out, scale, out=out)


def _project_down(h: Tensor, rows: Tensor, bias: Tensor | None) -> Tensor:
    if _sparse_wins_on_cuda(h, rows):
        return kernels("gpu").down(h, rows, bias, rows.dtype)
    return F.linear(h, rows.T, bias)


def down(h: Tensor, rows: Tensor) -> Tensor:
    """`reference.down` for `"auto"`. Here `rows` may have any strides."""
    if h.is_cpu and len(h) >= MANY_TOKENS:
        if (live := packed_if_it_pays(h.float(), rows)) is not None:
            return live.times(rows)
    elif rows.is_contiguous():
        if h.is_cpu and _sparse_wins_on_cpu(h, rows):
            return kernels("cpu").down(h, rows)
        if _sparse_wins_on_cuda(h, rows):
            return kernels("gpu").down(h, rows, None, rows.dtype)
    return _without_autocast(_dense_down, h, rows)


def packed_if_it_pays(h: Tensor, rows: Tensor) -> Any:
    """`h` as a `cpu.packed.Packed`, or None if `h @ rows` would be quicker dense."""
    width = rows.shape[1]
    if not h.is_cpu or h.dtype != torch.float32 or len(h) < MANY_TOKENS or width < 2 * SCAN_COLUMNS:
        return None
    return kernels("cpu.packed").pack(h, PACK_BELOW * (1 - SCAN_COLUMNS / width))


def _sparse_wins_on_cpu(h: Tensor, rows: Tensor) -> bool:
    """Every token is counted, since a sample could be all padding, until too many rows are live."""
    tokens, (hidden, width) = len(h), rows.shape
    # How many passes over the matrix the kernel can make in the time of one dense product.
    passes = (4 if rows.dtype == torch.float32 else 8) + tokens * max(
        1 - SCAN_COLUMNS / width, 0
    ) / 24
    if tokens <= passes:
        return True
    spare, step, values = passes * hidden, int(12 * passes), h.float().numpy(force=True)
    for start in range(0, tokens, step):  # NumPy counts several times faster than PyTorch
        if (spare := spare - np.count_nonzero(values[start : start + step] != 0)) < 0:
            return False
    return True


def _sparse_wins_on_cuda(x: Tensor, rows: Tensor) -> bool:
    """From shapes alone, since counting zeros would wait for the device."""
    pays = x.is_cuda and len(x) <= FEW_TOKENS_ON_CUDA and rows.nbytes >= CUDA_MIN_BYTES
    return pays and _triton_supports(x.device)


@functools.cache
def _triton_supports(device: torch.device) -> bool:
    recent = torch.cuda.get_device_capability(device) >= (8, 0)
    return recent and kernels("toolchain").kernel_device() == "cuda"


def _linear(x: Tensor, matrix: Tensor, bias: Tensor | None) -> Tensor:
    """`F.linear` on a CPU, with a result that was never rounded to 16 bits."""
    if matrix.dtype == torch.float32 and (bias is None or bias.dtype == torch.float32):
        return dense_product(x, matrix, bias)
    x, out = x.float(), x.new_empty(len(x), len(matrix), dtype=torch.float32)
    for part, wide in _upcast(matrix):
        out[:, part] = dense_product(x, wide)
    return out if bias is None else out.add_(bias)


def _upcast(matrix: Tensor) -> Iterator[tuple[slice, Tensor]]:
    """A few rows at a time: which they are, and their copy in float32."""
    step = max(UPCAST_AT_ONCE // matrix.shape[1], 256) if matrix.is_cpu else len(matrix)
    wide = torch.empty_like(matrix[:step], dtype=torch.float32)
    for start in range(0, len(matrix), step):
        part = slice(start, start + step)
        yield part, wide[: len(matrix) - start].copy_(matrix[part])


def dense_product(x: Tensor, matrix: Tensor, bias: Tensor | None = None) -> Tensor:
    """`F.linear`, by oneDNN where that is quicker than MKL."""
    large = x.is_cpu and x.dtype == torch.float32 and len(x) * matrix.numel() >= MIN_FOR_ONEDNN
    if large and len(x) < _onednn_wins_below():
        return torch.ops.mkldnn._linear_pointwise(x, matrix, bias, "none", [], "")
    return F.linear(x, matrix, bias)


def _onednn_wins_below() -> float:
    """In tokens. On AMD, MKL is slow with few of them, and wherever AVX-512 would help."""
    if not (mkl_on_amd() and torch.backends.mkldnn.is_available()):
        return 0
    return math.inf if torch.backends.cpu.get_cpu_capability() == "AVX512" else MANY_TOKENS // 2


def _dense_down(h: Tensor, rows: Tensor) -> Tensor:
    if h.dtype == rows.dtype and (not h.is_cpu or _cpu_multiplies(rows.dtype)):
        return dense_product(h, rows.T)
    # Without hardware for it, a 16-bit `h @ rows` can be 25 times slower than this.
    h, out = h.float(), h.new_zeros(len(h), rows.shape[1], dtype=torch.float32)
    for part, wide in _upcast(rows):
        out += dense_product(h[:, part].contiguous(), wide.T)
    return out


@functools.cache
def _cpu_multiplies(dtype: torch.dtype) -> bool:
    if dtype == torch.bfloat16:
        return bool(torch.cpu.get_capabilities().get("avx512_bf16"))
    return dtype == torch.float32


@functools.cache
def mkl_on_amd() -> bool:
    """Whether PyTorch multiplies with Intel's library on a processor that it is not tuned for."""
    return torch.backends.mkl.is_available() and "AMD" in machine.processor()
