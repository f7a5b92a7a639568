"""Getting a block's activations back from dropout, whose zeros are not the activation's."""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.overrides import TorchFunctionMode, _get_current_function_mode

from .counts import repeated, unseen

_DROPOUTS = F.dropout, F.dropout1d, F.dropout2d, F.alpha_dropout, torch.dropout, torch.dropout_
_CASTS = Tensor.to, Tensor.type_as, Tensor.float, Tensor.contiguous


class _Watcher(TorchFunctionMode):
    """Sees the steps between a block's projections, since dropout need not be a module."""

    def __init__(self, neurons: int) -> None:
        self.widths = neurons, 2 * neurons  # an adapter's dropout has the model's width
        self.before: Tensor | None = None
        self.after: Tensor | None = None

    def __torch_function__(
        self, op: Callable[..., Tensor], types: object, args: Any = (), kwargs: Any = None
    ) -> Tensor:
        kwargs = kwargs or {}
        drops = op in _DROPOUTS and kwargs.get("training", True) and kwargs.get("p", 1) > 0
        drops = drops and args and args[0].shape[-1] in self.widths
        first = drops and self.before is None
        if first:
            with unseen():
                self.before = args[0].clone()  # dropout may work in place
        result = op(*args, **kwargs)
        if first or (op in _CASTS and args[0] is self.after):
            self.after = result
        elif drops:  # for a second time, which we cannot undo
            self.after = None
        return result


def watch(neurons: int, *_: object) -> None:
    if not repeated() and not isinstance(_get_current_function_mode(), _Watcher):
        _Watcher(neurons).__enter__()


def stop(*_: object) -> None:
    if isinstance(watcher := _get_current_function_mode(), _Watcher):
        watcher.__exit__(None, None, None)


def undo(h: Tensor) -> Tensor | None:
    """`h` as it was before dropout, or None if other steps have followed that."""
    watcher = _get_current_function_mode()
    if not isinstance(watcher, _Watcher) or watcher.before is None:
        return h
    return watcher.before if h is watcher.after else None
