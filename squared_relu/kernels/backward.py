"""The ReLU² block for training: it keeps one hidden tensor, and skips zeros in both directions.

ReLU²'s slope is zero wherever its value is. So of a step's six products only the first, which
finds the zeros, has to be dense.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..layers import PLAIN, forward_from, traced
from .choose import dense_product, packed_if_it_pays


def can_fuse(ffn: Any, x: Tensor) -> bool:
    """Whether nothing would notice if we went around the two Linears, save hooks that only look."""
    up, down = ffn.up, ffn.down
    if getattr(ffn.activations, "__qualname__", "") != "FFN.activations" or ffn.kind != "relu2":
        return False  # a subclass has steps of its own
    for layer in up, down:
        if type(layer) is not nn.Linear or forward_from(layer) is not layer:
            return False
        if layer.bias is not None or type(layer.weight) not in PLAIN:
            return False
        if layer._forward_hooks or layer._backward_hooks or layer._backward_pre_hooks:
            return False
    looking = all(hasattr(hook, "only_looks") for hook in down._forward_pre_hooks.values())
    everywhere = nn.modules.module._has_any_global_hook()
    return looking and not (up._forward_pre_hooks or everywhere or traced(x))


def block(x: Tensor, up: nn.Linear, down: nn.Linear) -> Tensor:
    """`down(relu2(up(x)))`, where `can_fuse` allows it."""
    inputs = [x.reshape(-1, x.shape[-1]), up.weight, down.weight]
    device = x.device.type
    if torch.amp.is_autocast_available(device) and torch.is_autocast_enabled(device):
        dtype = torch.get_autocast_dtype(device)
        inputs = [each if each.dtype == torch.float64 else each.to(dtype) for each in inputs]
    hooks = list(down._forward_pre_hooks.values())
    with torch._C._DisableAutocast():
        out, _, *shown = Fused.apply(*inputs, True, bool(hooks))
    for hook in hooks:
        hook(down, (shown[0].view(*x.shape[:-1], down.in_features),), {})
    return out.view(*x.shape[:-1], out.shape[1]) if x.ndim != 2 else out


class Fused(torch.autograd.Function):
    """Gives the output and `r = relu(x @ up.T)`, which it keeps. `skip` allows skipping zeros.

    With `show` it gives the activations too, and keeps no more. Checkpointing needs a block to keep
    the same tensors when it runs again, by which time a hook may be gone.
    """

    @staticmethod
    def forward(
        ctx: Any, x: Tensor, up: Tensor, down: Tensor, skip: bool, show: bool = False
    ) -> tuple[Tensor, ...]:
        r = dense_product(x, up).relu_()
        ctx.save_for_backward(x, up, down, r)
        ctx.set_materialize_grads(False)
        live = packed_if_it_pays(r, down.T) if skip and down.dtype == r.dtype else None
        ctx.sparse = live is not None
        if live is None:
            out = dense_product(r * r, down)
        else:
            out = live._replace(values=live.values**2).times(down.T)
        return (out, r, r * r) if show else (out, r)

    @staticmethod
    def backward(
        ctx: Any, dy: Tensor | None, dr: Tensor | None, dh: Tensor | None = None
    ) -> tuple[Tensor | None, ...]:
        x, up, down, r = ctx.saved_tensors
        if dy is None:
            dy = r.new_zeros(len(r), len(down))
        if dh is not None:
            dr = 2 * r * dh + (0 if dr is None else dr)
        wants_x, wants_up, wants_down, *_ = ctx.needs_input_grad
        # A second derivative, or a batch of gradients, needs steps that PyTorch can follow.
        followed = torch.is_grad_enabled() or _watched(dy) or _watched(dr)
        live = packed_if_it_pays(r, down.T) if ctx.sparse and not followed else None

        if live is None:
            linear = F.linear if followed else dense_product
            with torch._C._DisableAutocast():
                dz = linear(dy * 2, down.T).mul_(r)
                if dr is not None:
                    dz = dz + dr * (r != 0)
                dx = linear(dz, up.T) if wants_x else None
                dup = linear(dz.T, x.T) if wants_up else None
                spare = None if followed else dz  # quicker to write over than new memory
                ddown = linear(dy.T, torch.mul(r, r, out=spare).T) if wants_down else None
            return dx, dup, ddown, None, None

        values = 2 * live.values * live.sample(dy, down.T)  # only where r is not zero
        if dr is not None:
            values += live.gather(dr)
        live_dz = live._replace(values=values)
        live_h = live._replace(values=live.values**2)
        dx = live_dz.times(up) if wants_x else None
        dup = live_dz.transposed(len(up)).times(x) if wants_up else None
        ddown = torch.empty_like(down) if wants_down else None
        if ddown is not None:
            live_h.transposed(len(up)).times(dy, out=ddown.T)
        return dx, dup, ddown, None, None


def _watched(gradient: Tensor | None) -> bool:
    batched = torch._C._functorch.is_legacy_batchedtensor
    return gradient is not None and (traced(gradient) or batched(gradient))
