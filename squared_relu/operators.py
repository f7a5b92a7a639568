"""The kernels as PyTorch operators, which `torch.compile` keeps whole in its graph.

An eager call goes straight to its route, and saves the dispatch.
"""

import torch
from torch import Tensor
from torch.autograd.function import FunctionCtx

from .edits import keeper_of
from .kernels import choose
from .kernels.reference import Weights


@torch.library.custom_op("squared_relu::down", mutates_args=())
def down(h: Tensor, rows: Tensor, backend: str) -> Tensor:
    return choose.down(h, rows, backend)


@down.register_fake
def _down_shape(h: Tensor, rows: Tensor, backend: str) -> Tensor:
    return rows.new_empty((*h.shape[:-1], rows.shape[1]))


@torch.library.custom_op("squared_relu::block", mutates_args=())
def block(
    x: Tensor,
    up: Tensor,
    rows: Tensor,
    up_bias: Tensor | None,
    down_bias: Tensor | None,
    value: Tensor | None,
    value_bias: Tensor | None,
    q: Tensor | None,
    squared: bool,
    backend: str,
) -> Tensor:
    """The arguments are as in `Weights`. `q` stands for the screen, if that is of these weights."""
    weights = Weights(up, rows, up_bias, down_bias, squared, value=value, value_bias=value_bias)
    kept = None if q is None else keeper_of(q)
    if kept and kept.is_of(up, up_bias):
        kept.refresh()
        weights = weights._replace(screen=kept.screen, sample=kept.sample)
    return choose.choose_block(weights, backend)(x.contiguous())


@block.register_fake
def _block_shape(x: Tensor, up: Tensor, rows: Tensor, *others: object) -> Tensor:
    return rows.new_empty((*x.shape[:-1], rows.shape[1]))


@torch.library.custom_op("squared_relu::no_gradient", mutates_args=())
def no_gradient(gradient: Tensor) -> Tensor:
    """An operator, so that it raises when a backward pass is run, and not when it is compiled."""
    raise RuntimeError(
        "sparse_down and SparseFFN are for inference and have no gradients; "
        "train the dense model, and convert it afterwards"
    )


@no_gradient.register_fake
def _no_gradient_shape(gradient: Tensor) -> Tensor:
    return gradient.new_empty(())


class NoBackward(torch.autograd.Function):
    """Ties a result to its inputs. Detached, it would silently train without their gradients."""

    @staticmethod
    def forward(ctx: FunctionCtx, out: Tensor, *inputs: Tensor) -> Tensor:
        ctx.shapes = [tensor.shape for tensor in inputs]  # type: ignore[attr-defined]
        return out.detach()  # autograd would forbid editing a view in place

    @staticmethod
    def backward(ctx: FunctionCtx, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        refused = no_gradient(gradients[0])
        return None, *(refused.expand(shape) for shape in ctx.shapes)  # type: ignore[attr-defined]


def for_inference(out: Tensor, *inputs: Tensor) -> Tensor:
    """`out`, which was computed from detached `inputs`, such that a backward pass raises."""
    return NoBackward.apply(out, *inputs) if torch.is_grad_enabled() else out
