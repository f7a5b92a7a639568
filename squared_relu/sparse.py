"""`SparseFFN` and `sparse_down`: the public edge of the kernels, where arguments are checked.

A token goes from `SparseFFN.forward` to the route that `kernels.choose` picked for the block's
weights, and from there to a kernel. Under `torch.compile` it goes by way of `operators`.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import zip_longest
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor, nn
from torch.compiler import is_dynamo_compiling

from . import operators
from .edits import KeptScreen
from .ffn import UNGATED
from .finding import FoundBlock, find_blocks, is_alone, why_not_fused
from .kernels import choose
from .kernels.choose import Route, check_backend, choose_block, lone_down
from .kernels.reference import Weights
from .kernels.screen import Screen
from .layers import altered, check_dtype, check_linears, layouts, matrix, store_by_neuron, traced

_OPERANDS = Tensor, torch.fx.Proxy


class _Prepared(NamedTuple):
    """What a block works out once, and uses for every token until its weights move."""

    route: Route  # the function from an input to the block's output
    up: Tensor
    fits: tuple[int, torch.dtype, torch.device]  # an input's last axis, dtype and device
    kept: KeptScreen | None  # keeps the screen true to the weights
    parts: list[object]  # what the block was made of
    tensors: list[Tensor]  # whose memory the route reads
    layouts: list[object]  # of those


class SparseFFN(nn.Module):
    """A ReLU or ReLU² block, gated or not, for inference, that does not read what it can skip.

    Build one with `from_dense` or `from_linears`. It shares the dense block's Linears and reads
    their weights where they are, so it follows every edit. For that, converting stores the down
    weight column by column, in the dense block too.

    With `screen=True` it keeps an int8 copy of the up weight, or of the gate's. The copy follows
    any edit that is made through the parameter, and any edit at all that rewrites the matrix.
    Convert again after changing only a part of it by another way, as through NumPy.

    The outputs are at least as exact as the dense block's. The kernels square and sum in float32,
    and a float16 block does not overflow where its dense twin would. Autocast changes neither the
    precision nor the output's dtype.

    The block calls its Linears as a dense block would while one has a hook, an adapter or a
    `forward` of its own, is quantised, or has been given a weight with other strides. So it does
    while it is traced or exported. `torch.compile` keeps the kernels, with no graph break.
    """

    screen_q: Tensor | None
    _drops = False  # whether the block that this replaced does something else in training

    def __init__(
        self,
        up: nn.Linear,
        down: nn.Linear,
        *,
        gate: nn.Linear | None = None,
        activation: str = "relu2",
        screen: bool = False,
        backend: str = "auto",
        names: Sequence[str] = ("up", "down", "gate"),
    ) -> None:
        super().__init__()
        if activation not in ("relu", "relu2"):
            raise ValueError(f"activation must be 'relu' or 'relu2', not {activation!r}")
        check_backend(backend)
        check_linears(up, down, gate)
        self.activation = activation
        self.screen = screen
        self.backend = backend
        layers = [up, down] if gate is None else [up, down, gate]
        self._names = tuple(names[: len(layers)])
        if len(set(self._names)) != len(layers):
            raise ValueError(f"names must differ, and be of up, down and any gate, not {names!r}")
        for name, layer in zip(self._names, layers, strict=True):
            self.add_module(name, layer)
        self._prepared: _Prepared | None = None
        self.eval()

    @classmethod
    def from_linears(
        cls,
        up: nn.Linear,
        down: nn.Linear,
        *,
        gate: nn.Linear | None = None,
        activation: str = "relu2",
        screen: bool = False,
        backend: str = "auto",
        names: Sequence[str] = ("up", "down", "gate"),
    ) -> Self:
        """The block `down(activation(up(x)))`, where `activation` is `"relu2"` or `"relu"`.

        With a `gate`, it is `down(activation(gate(x)) * up(x))`. Any Linear may have a bias. With
        `screen=True`, most rows of the first matrix are skipped too. `backend` is as in
        `sparse_down`.

        The `state_dict` calls the Linears by their `names`. To replace a block in a model that
        will be saved, give the names that they had there, or use `sparsify`, which keeps them.
        """
        sparse = cls(
            up, down, gate=gate, activation=activation, screen=screen, backend=backend, names=names
        )
        return sparse._convert()

    @classmethod
    def from_dense(cls, ffn: nn.Module, *, screen: bool = False, backend: str = "auto") -> Self:
        """Convert a module that computes such a block and nothing else, and keep its keys."""
        blocks = find_blocks(ffn) if isinstance(ffn, nn.Module) else []
        block = next((block for block in blocks if block.owner is ffn), None)
        why: str | None = "it is not a block and nothing else"
        if block and block.has_all_weights:
            why = block.obstacle or why_not_fused(block)
        if why or not block:
            raise Refused(
                f"cannot convert {type(ffn).__name__}: {why}; use sparsify for a whole model or "
                "a block that does more, or SparseFFN.from_linears"
            )
        return cls._from_found(block, screen, backend)

    @classmethod
    def _from_found(cls, block: FoundBlock, screen: bool, backend: str) -> Self:
        sparse = cls(
            block.up,
            block.down,
            gate=block.gate,
            activation="relu" if block.power == 1 else "relu2",
            screen=screen,
            backend=backend,
            names=[name for name in block.layout if name],
        )
        order = block.owner._modules.items()  # of the keys
        sparse._modules = {name: layer for name, layer in order if name in sparse._names}
        sparse._drops = not is_alone(block, training=True)
        return sparse._convert()

    def _convert(self) -> Self:
        up, down, *gate = self._layers()
        store_by_neuron(down, up, *gate)
        self._prepare()
        return self

    def forward(self, x: Tensor) -> Tensor:
        if self.training and self._drops:
            raise RuntimeError("a converted block has no dropout; train the dense model, or eval()")
        if traced(x) or altered(self._modules.values()):  # a kernel would bypass a tracer or a hook
            return self._dense(x)
        if is_dynamo_compiling():
            return self._compiled(x)
        prepared = self._current()
        if prepared is None:
            return self._dense(x)
        if not x.ndim or (x.shape[-1], x.dtype, x.device) != prepared.fits:
            x = _checked(x, prepared.up)
        x = x.contiguous()
        if not torch.is_grad_enabled():
            return prepared.route(x)
        return operators.for_inference(prepared.route(x.detach()), x, *prepared.tensors)

    def _compiled(self, x: Tensor) -> Tensor:
        weights = self._weights()
        if weights is None:
            return self._dense(x)
        x = _checked(x, weights.up)
        out = operators.block(
            x.detach(),
            up=weights.up,
            rows=weights.rows,
            up_bias=weights.up_bias,
            down_bias=weights.down_bias,
            value=weights.value,
            value_bias=weights.value_bias,
            q=self.screen_q if self.screen else None,
            squared=weights.squared,
            backend=self.backend,
        )
        return operators.for_inference(out, x, *self.parameters())

    def _dense(self, x: Tensor) -> Tensor:
        h = self.activations(x)
        down = self._layers()[1]
        if len({p.dtype for p in self.parameters()}) > 1 and type(down) is nn.Linear:
            h = h.to(down.weight.dtype)  # float16 T5 keeps that one in float32
        return down(h)

    def activations(self, x: Tensor) -> Tensor:
        """The hidden activations, computed densely. The kernels never store them."""
        up, _, *gate = self._layers()
        first = gate[0] if gate else up
        h = UNGATED[self.activation](first(x))
        return h * up(x) if gate else h

    def _layers(self) -> list[nn.Linear]:
        """Up, down and any gate, as they are now."""
        return [self._modules[name] for name in self._names]  # type: ignore[misc]

    def _parts(self) -> list[object]:
        """The settings, the Linears, and the `id` of each parameter."""
        parts: list[object] = [self.activation, self.screen, self.backend]
        for layer in self._modules.values():
            parts.append(layer)
            parts.extend(map(id, layer._parameters.values()))  # type: ignore[union-attr]
        return parts

    def _current(self) -> _Prepared | None:
        """What was prepared, brought up to date. It runs for every token."""
        prepared = self._prepared
        if prepared is None or prepared.parts != self._parts():
            return self._prepare()
        if prepared.layouts != layouts(prepared.tensors):
            return self._prepare()
        if prepared.kept:
            prepared.kept.refresh()
        return prepared

    def _weights(self) -> Weights | None:
        """Views of the parameters, or None if the kernels cannot read them as they are."""
        up, down, *gate = layers = self._layers()
        try:
            check_linears(*layers)
        except (TypeError, ValueError):
            return None
        first = gate[0] if gate else up  # the kernels call a gate `up`, and its partner `value`
        weights = Weights(
            up=torch.detach(matrix(first)),
            rows=torch.detach(matrix(down)).T,
            up_bias=_bias(first),
            down_bias=_bias(down),
            squared=self.activation == "relu2",
            value=torch.detach(matrix(up)) if gate else None,
            value_bias=_bias(up) if gate else None,
        )
        tensors = [part for part in weights if isinstance(part, Tensor)]
        return weights if all(tensor.is_contiguous() for tensor in tensors) else None

    def _prepare(self) -> _Prepared | None:
        """Make the screen and choose the route, if the kernels can run."""
        self._keep(None)
        weights = self._weights()
        if weights is None:
            return None
        tensors: list[Tensor] = list(self.parameters())
        kept = None
        if self.screen:
            up, _, *gate = self._layers()
            first = gate[0] if gate else up
            kept = KeptScreen(weights, list(first.parameters()))
            weights = weights._replace(screen=kept.screen, sample=kept.sample)
        prepared = _Prepared(
            route=choose_block(weights, self.backend),
            up=weights.up,
            fits=(weights.up.shape[1], weights.up.dtype, weights.up.device),
            kept=kept,
            parts=self._parts(),
            tensors=tensors,
            layouts=layouts(tensors),
        )
        self._keep(prepared)
        return prepared

    def _keep(self, prepared: _Prepared | None) -> None:
        self._prepared = prepared
        buffers = prepared.kept.buffers if prepared and prepared.kept else []
        for name, buffer in zip_longest(Screen._fields, buffers):
            self.register_buffer(f"screen_{name}", buffer, persistent=False)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        """A move or a cast lets go of the old weights, and makes the screen for the new ones."""
        self._keep(None)
        super()._apply(fn, recurse)
        self._prepare_for_compiling()
        return self

    def _prepare_for_compiling(self) -> None:
        """A compiled call only refreshes a screen, so one must be there before it."""
        if self.screen:
            with suppress(ValueError):  # a back end for another device, which a call will report
                self._prepare()

    def _load_from_state_dict(self, *args: Any, **kwargs: Any) -> None:
        if self._prepared and self._prepared.kept:
            self._prepared.kept.expire()  # weights made in inference mode would not show the change
        super()._load_from_state_dict(*args, **kwargs)

    def __getstate__(self) -> dict[str, object]:
        """Without the screen, which is made again from the weights."""
        return {**super().__getstate__(), "_prepared": None, "_buffers": {}}

    def __setstate__(self, state: dict[str, object]) -> None:
        super().__setstate__(state)
        self._keep(None)
        with suppress(TypeError, ValueError):  # it has an adapter, or is quantised
            check_linears(*self._layers())
            store_by_neuron(self._layers()[1])  # release 0.1.0 kept a copy instead
        self._prepare_for_compiling()

    def extra_repr(self) -> str:
        return f"activation={self.activation!r}, screen={self.screen}, backend={self.backend!r}"


def _bias(layer: nn.Linear) -> Tensor | None:
    return None if layer.bias is None else torch.detach(layer.bias)


def _checked(x: Tensor, up: Tensor) -> Tensor:
    """`x`, if it fits the up weight or autocast makes it fit."""
    if x.dtype != up.dtype and torch.is_autocast_enabled(x.device.type):
        x = x.to(up.dtype)
    check_operand("x", x, "the up weight", up, axis=1)
    return x


class Refused(ValueError, TypeError):
    """A conversion that cannot be made."""


def sparse_down(h: Tensor, rows: Tensor, *, backend: str = "auto") -> Tensor:
    """`h @ rows`, for inference, without reading the rows where `h` is zero.

    `h` has shape (..., hidden) and `rows` has shape (hidden, dim): for a Linear `down`, it is
    `down.weight.T.contiguous()`. Make that copy once; rows with other strides cannot be skipped.
    Both have one dtype, float32, float16 or bfloat16. Sums are kept in float32, and the result
    has the inputs' dtype.

    `backend` is `"torch"` (the readable reference), `"numba"` (CPU), `"triton"` (compiled for
    CUDA tensors, simulated for CPU tensors) or `"auto"`, which picks the fastest. Only `"auto"`
    ever turns to a dense product, unless the call is traced.
    """
    if not isinstance(h, _OPERANDS) or not isinstance(rows, _OPERANDS):
        raise TypeError(f"h and rows must be tensors, not {type(h)} and {type(rows)}")
    if traced(h) or traced(rows):
        return torch.matmul(h, rows)
    direct = not torch.is_grad_enabled() and not is_dynamo_compiling()
    if direct and (out := lone_down(h, rows, backend)) is not None:
        return out  # a step of decoding, where even the checks below would show
    if rows.ndim != 2:
        raise ValueError(f"rows must have shape (hidden, dim), not {tuple(rows.shape)}")
    check_operand("h", h, "rows", rows, axis=0)
    return checked_down(h, rows, backend)


def checked_down(h: Tensor, rows: Tensor, backend: str) -> Tensor:
    """`sparse_down`, for operands that fit each other."""
    if is_dynamo_compiling():
        out = operators.down(h.detach(), rows.detach(), backend)
    elif torch.is_grad_enabled():
        out = choose.down(h.detach(), rows.detach(), backend)
    else:
        return choose.down(h, rows, backend)
    return operators.for_inference(out, h, rows)


def check_operand(name: str, x: Tensor, matrix_name: str, matrix: Tensor, axis: int) -> None:
    """Check that the last axis of `x` can be multiplied with the given axis of `matrix`."""
    if not x.ndim or x.shape[-1] != matrix.shape[axis]:
        raise ValueError(
            f"shape mismatch: {name} is {tuple(x.shape)} and {matrix_name} is "
            f"{tuple(matrix.shape)}, so the last axis of {name} should be {matrix.shape[axis]}"
        )
    if x.dtype != matrix.dtype:
        raise TypeError(f"dtype mismatch: {name} is {x.dtype} and {matrix_name} is {matrix.dtype}")
    if x.device != matrix.device:
        raise ValueError(
            f"device mismatch: {name} is on {x.device} and {matrix_name} is on {matrix.device}"
        )
    check_dtype(name, x)
