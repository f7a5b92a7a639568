"""Keeping a screen true to its weights. It is the only copy that a converted block makes.

A tensor's version counts its ordinary edits, and `Watched` counts the two kinds that it misses.
An edit from outside PyTorch leaves no trace, so a few weights are also compared at every call.
"""

import functools
import weakref

import numpy as np
import torch
from torch import Tensor, nn

from .kernels.reference import Weights
from .kernels.screen import make_screen, sample_of
from .layers import layouts

_DATA = vars(torch._C.TensorBase)["data"]
_GRAD = vars(torch._C.TensorBase)["grad"]
RUNS = 8  # of as many neighbouring weights each, which are compared on a CPU


class _LikeParameter(type(nn.Parameter)):  # type: ignore[misc]
    """PyTorch's tracers and optimisers ask whether `type(p) in (Tensor, nn.Parameter)`."""

    def __eq__(cls, other: object) -> bool:
        return other is cls or other is nn.Parameter

    __hash__ = type.__hash__


class Watched(nn.Parameter, metaclass=_LikeParameter):
    """A parameter that also counts edits through `.data`, and a fused optimiser's steps."""

    @functools.cached_property
    def counter(self) -> Tensor:
        with torch.inference_mode(False):
            return torch.empty(0)

    def detach(self) -> "Watched":
        """Of this type, or `nn.Parameter(weight)` would refuse it."""
        return Tensor._make_subclass(Watched, self)

    @property
    def data(self) -> Tensor:
        """The usual view, whose edits raise the counter's version. PEFT merges adapters so."""
        if self.is_meta:
            return _DATA.__get__(self)
        view = self.counter.detach()
        view.data = _alias(self, inference=False)  # this keeps the counter's version
        return view

    @data.setter
    def data(self, value: Tensor) -> None:
        _DATA.__set__(self, _alias(value, inference=True) if self.is_inference() else value)

    @property
    def grad(self) -> Tensor | None:
        """An optimiser fetches the gradient just before it steps."""
        gradient = _GRAD.__get__(self)
        if gradient is not None:
            torch.autograd.graph.increment_version(self.counter)
        return gradient

    @grad.setter
    def grad(self, value: Tensor | None) -> None:
        _GRAD.__set__(self, value)


def _alias(tensor: Tensor, inference: bool) -> Tensor:
    """The same memory. A tensor that is made in inference mode has no version, and others must."""
    with torch.inference_mode(inference):
        alias = torch.empty(0, dtype=tensor.dtype, device=tensor.device)
        storage = tensor.untyped_storage()
        return alias.set_(storage, tensor.storage_offset(), tensor.shape, tensor.stride())


def _runs_of(weights: Tensor) -> memoryview:
    """A view of the bytes of a few short runs, evenly spaced. Each costs one miss of the cache."""
    length = min(RUNS, weights.numel())
    step = (weights.numel() - length) // (RUNS - 1)
    runs = weights.as_strided((RUNS, length), (step, 1))
    return np.from_dlpack(runs.view(torch.uint8)).data


class KeptScreen:
    """The screen of `weights`, which are views of `parameters`."""

    def __init__(self, weights: Weights, parameters: list[Tensor]) -> None:
        self.up, self.bias = weights.up, weights.up_bias
        self._layouts = layouts([self.up, self.bias])
        self._counted: list[Tensor] = []
        for parameter in parameters:
            if not parameter.is_inference():
                self._counted.append(parameter)
            if isinstance(parameter, nn.Parameter):
                parameter.__class__ = Watched
                self._counted.append(parameter.counter)  # type: ignore[attr-defined]

        # To read a GPU's weights here would be to wait for it, so its kernel does the comparing.
        on_host = [t for t in (self.up, self.bias) if t is not None and t.is_cpu]
        self._sampled = [_runs_of(tensor) for tensor in on_host]
        with torch.inference_mode(False):
            self.screen = make_screen(self.up, self.bias)
            self.sample = None if self.up.is_cpu else sample_of(self.up).clone()
            # For the module to hand out. On a CPU they have storages of their own on the same
            # memory, so that `share_memory_` on one frees nothing that a kernel reads.
            self.buffers = [torch.from_dlpack(t) if t.is_cpu else t for t in self.screen]
        self._seen: list[int | bytes] | None = self._state()
        _KEPT[self.screen.q.data_ptr()] = self

    def is_of(self, up: Tensor, bias: Tensor | None) -> bool:
        """Whether these are its weights, and they still lie where it reads its samples."""
        return layouts([up, bias]) == layouts([self.up, self.bias]) == self._layouts

    def expire(self) -> None:
        self._seen = None

    def refresh(self) -> None:
        """Make the screen again after an edit: in place, since a CUDA graph may hold addresses."""
        state = self._state()
        if state == self._seen:
            return
        for old, new in zip(self.screen, make_screen(self.up, self.bias), strict=True):
            old.copy_(new)
        if self.sample is not None:
            self.sample.copy_(sample_of(self.up))
        self._seen = state

    def _state(self) -> list[int | bytes]:
        state: list[int | bytes] = []
        for tensor in self._counted:
            state.append(tensor._version)
        for sample in self._sampled:
            state.append(sample.tobytes())
        return state


_KEPT: weakref.WeakValueDictionary[int, KeptScreen] = weakref.WeakValueDictionary()


def keeper_of(q: Tensor) -> KeptScreen | None:
    """By a screen's int8 copy, since a compiled model can hand its operators only tensors."""
    return _KEPT.get(q.data_ptr())
