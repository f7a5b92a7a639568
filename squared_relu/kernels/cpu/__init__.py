"""The Numba back end: hands tensors to the compiled `loops`.

`bind` is called once for a block, and returns `run`. A token goes from `run` to `loops.block`, and
through `loops.feed_forward` to `products`.

A token's tensors go in as bare addresses. The weights that stream through the cache push the
interpreter out of it, so each call into PyTorch costs 5 to 15 µs, in a block that may take 200.
"""

import functools
import math
from collections.abc import Callable, Sequence

import numba
import numpy as np
import torch
from torch import Tensor

from ..reference import Weights
from . import loops, threads
from .integers import NO_SCREEN, ScreenArrays
from .simd import BITS, as_array

# A number of each dtype, from which Numba learns what an address holds.
_LIKE = {
    dtype: as_array(torch.ones(1, dtype=dtype, device="cpu"))[0] for dtype in (torch.float32, *BITS)
}
_KERNELS: dict[object, Callable[..., int]] = {}


def down(h: Tensor, rows: Tensor) -> Tensor:
    """See `reference.down`, but `h` may have any shape (..., hidden)."""
    h = h if h.dtype is torch.float32 else h.float()
    return sum_rows(h, rows, h.shape[:-1], *rows.shape)


def sum_rows(h: Tensor, rows: Tensor, batch: Sequence[int], hidden: int, width: int) -> Tensor:
    """`down`, for a caller that has float32 `h` and has read the sizes already."""
    out = h.new_empty(*batch, width)
    tokens = math.prod(batch)
    threads.run(
        loops.down,
        tokens * hidden * width,
        (tokens, hidden, width),
        h.data_ptr(),
        rows.data_ptr(),
        out.data_ptr(),
        _LIKE[rows.dtype],
    )
    return out


def block(x: Tensor, weights: Weights) -> Tensor:
    """See `reference.block`."""
    run = bind(weights)
    out, _ = run(x.float(), len(x), True)  # with the screen, if there is one
    return out


def bind(weights: Weights) -> Callable[[Tensor, int, bool], tuple[Tensor, float]]:
    """One block's kernel. It reads every weight and bias where it lies, and so follows edits."""
    hidden, dim = weights.up.shape
    width = weights.rows.shape[1]
    value = weights.up[:0] if weights.value is None else weights.value  # no rows stand for None
    screened = loops.Block(
        up=_matrix(weights.up, weights.up_bias, outputs=hidden),
        value=_matrix(value, weights.value_bias, outputs=len(value)),
        down=_matrix(weights.rows, weights.down_bias, outputs=width),
        screen=ScreenArrays(*map(as_array, weights.screen)) if weights.screen else NO_SCREEN,
        activation=loops.RELU2 if weights.squared else loops.RELU,
        skips=True,
    )
    unscreened = screened._replace(screen=NO_SCREEN)

    compiled = functools.cache(lambda: _compiled(screened))

    def run(x: Tensor, tokens: int, use_screen: bool) -> tuple[Tensor, float]:
        """For float32 `x` of (..., dim): the output, and the share of activations that fired."""
        out = torch.empty_like(x) if width == dim else x.new_empty(*x.shape[:-1], width)
        arrays = screened if use_screen else unscreened
        work = tokens * hidden * dim
        fired = threads.run(compiled(), work, tokens, x.data_ptr(), out.data_ptr(), arrays)
        return out, fired / (tokens * hidden)

    return run


def _compiled(block: loops.Block) -> Callable[..., int]:
    """The kernel for such arrays. Numba takes longer to work out their types than to run it."""
    arrays = (*block.up, *block.value, *block.down, *block.screen)
    kinds = tuple((array.dtype, array.flags.num) for array in arrays)
    if kinds not in _KERNELS:
        shares = tokens = address = 1  # only their types matter
        arguments = shares, tokens, address, address, block
        _KERNELS[kinds] = loops.block.compile(numba.typeof(arguments).types)
    return _KERNELS[kinds]


def _matrix(values: Tensor, bias: Tensor | None, outputs: int) -> loops.Matrix:
    scale = _filled(1, outputs, torch.float32)
    offset = _filled(0, outputs, values.dtype) if bias is None else as_array(bias)
    return loops.Matrix(as_array(values), scale, offset)


@functools.cache
def _filled(value: float, length: int, dtype: torch.dtype) -> np.ndarray:
    """All blocks share it, so it stays in the processor's cache."""
    return as_array(torch.full([length], value, dtype=dtype, device="cpu"))
