"""Converting a module that stays where it is, by giving it a new `forward`."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from .layers import DTYPES, PLAIN, altered, matrix, traced
from .sparse import SparseFFN, checked_down


class Fused:
    """For a module that is only a block. Its own code runs whenever it might do something else."""

    def __init__(self, owner: nn.Module, block: SparseFFN) -> None:
        self.owner = owner
        self.block = block
        self.parts = list(owner._modules.values())
        self.settings = {
            name: value
            for name, value in vars(owner).items()
            if isinstance(value, int | float | str) and name != "training"
        }

    def forward(self, *args: Tensor, **kwargs: Tensor) -> Tensor:
        owner = self.owner
        changed = list(owner._modules.values()) != self.parts or altered(self.parts)
        for name, value in self.settings.items():
            changed |= getattr(owner, name, None) != value
        if changed or kwargs or (owner.training and self.block._drops):
            return type(owner).forward(owner, *args, **kwargs)
        return self.block.forward(*args)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> nn.Module:
        """The owner's moves and casts, which the block must hear of."""
        type(self.owner)._apply(self.owner, fn, recurse)
        self.block._apply(fn, recurse=False)
        return self.owner


class SparseDown:
    """For the down projection of a module that does more. That is exact whatever made the zeros."""

    def __init__(self, down: nn.Linear, backend: str) -> None:
        self.down = down
        self.backend = backend

    def forward(self, input: Tensor) -> Tensor:
        h = input
        down = self.down
        weight = down._parameters.get("weight")
        if traced(h) or type(weight) not in PLAIN:
            return type(down).forward(down, h)
        rows = matrix(down).T
        device = "cpu" if h.is_cpu else "cuda"
        casting = torch.is_autocast_enabled(device)
        if casting:
            h = h.to(rows.dtype)
        fits = h.shape[-1:] == rows.shape[:1] and h.dtype == rows.dtype and h.device == rows.device
        if not fits or h.dtype not in DTYPES:  # the layer has its own answer, or its own error
            return type(down).forward(down, h)
        out = checked_down(h, rows, self.backend)
        if down.bias is not None:
            out += down.bias
        return out.to(torch.get_autocast_dtype(device)) if casting else out
