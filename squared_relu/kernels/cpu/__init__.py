"""The Numba back end: hands tensors to the compiled loops.

Tensors go in as bare addresses. The weights that stream through the cache push the interpreter
out of it, so here each call into PyTorch costs 5 to 15 µs, in a block that may take only 200.
"""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from ..reference import Weights
from . import loops, threads
from .simd import STAND_INS


def down(h: Tensor, rows: Tensor) -> Tensor:
    """See `reference.down`, but `h` may have any shape (..., hidden)."""
    h = h if h.dtype is torch.float32 else h.float()
    (*batch, _), (hidden, width) = h.shape, rows.shape
    return sum_rows(h, rows, batch, hidden, width)


def sum_rows(h: Tensor, rows: Tensor, batch: list[int], hidden: int, width: int) -> Tensor:
    """`down`, for a caller that has float32 `h` and has read the sizes already."""
    out, tokens = h.new_empty(*batch, width), math.prod(batch)
    like, at = STAND_INS[rows.dtype], (h.data_ptr(), rows.data_ptr(), out.data_ptr())
    threads.run(loops.down, tokens * hidden * width, tokens, hidden, width, like, *at)
    return out


def block(x: Tensor, weights: Weights) -> Tensor:
    """See `reference.block`."""
    return bind(weights)(x.float(), len(x), True)[0]


def bind(weights: Weights) -> Callable[[Tensor, int, bool], tuple[Tensor, float]]:
    """One block's kernel, with all that does not depend on the input worked out beforehand."""
    up, rows, up_bias, down_bias, squared, screen, value, value_bias, _ = weights
    sizes = dim, hidden, width = up.shape[1], *rows.shape
    kinds = squared, *(STAND_INS[m.dtype] for m in (up, rows, up if value is None else value))
    given = up_bias, down_bias, value_bias
    with torch.inference_mode(False):  # the loops take float32 biases
        biases = [None if bias is None else bias.float() for bias in given]
    widened = [pair for pair in zip(biases, given, strict=True) if pair[0] is not pair[1]]
    tensors = up, rows, value, *biases, *(screen or (None,) * 4)
    screened = tuple(0 if t is None else t.data_ptr() for t in tensors)
    unscreened = (*screened[:-4], 0, 0, 0, 0)

    def run(x: Tensor, tokens: int, use_screen: bool) -> tuple[Tensor, float]:
        """For float32 `x` of (..., dim): the output, and the share of activations that fired."""
        for wide, bias in widened:  # it may have been edited
            wide.copy_(bias)  # type: ignore[union-attr, arg-type]
        out = torch.empty_like(x) if width == dim else x.new_empty(*x.shape[:-1], width)
        work, at = tokens * hidden * dim, screened if use_screen else unscreened
        fired = threads.run(
            loops.block, work, tokens, x.data_ptr(), out.data_ptr(), sizes, kinds, at
        )
        return out, fired / (tokens * hidden)

    vars(run)["tensors"] = tensors  # keeps the addresses valid
    return run
