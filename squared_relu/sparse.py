"""`SparseFFN` and `sparse_down`: the public edge of the kernels, where arguments are checked.

A token goes from `SparseFFN.forward` to the route that `kernels.choose` picked for the block's
weights, and from there to a kernel.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple, NoReturn, Self

import torch
from torch import Tensor, nn
from torch.compiler import is_dynamo_compiling, is_exporting

from .edits import changed, snapshot
from .ffn import UNGATED
from .finding import FoundBlock, as_block, runs_alike
from .kernels.choose import Route, check_backend, choose_block, choose_down, lone_down
from .kernels.reference import Weights
from .kernels.screen import Screen, make_screen
from .layers import altered, check_dtype, check_linears, matrix, traced

_OPERANDS = Tensor, torch.fx.Proxy


class _Prepared(NamedTuple):
    route: Route
    weights: Weights
    takes: tuple[int, torch.dtype, torch.device]  # an input's last axis, dtype and device
    made_from: tuple[Any, ...]  # the settings, and which projections
    seen: list[Any]  # their parameters as they were then

    def parameters(self) -> list[Tensor]:
        return [p for _, _, p, *_ in self.seen if p is not None]


class SparseFFN(nn.Module):
    """A ReLU or ReLU² block, gated or not, for inference, that does not read what it can skip.

    Build one with `from_dense` or `from_linears`. It shares the dense block's Linears. Beside them
    it keeps the down weight transposed and, with `screen=True`, an int8 copy of the up weight, or
    of the gate's. Both are made again when a weight is loaded, moved, cast, stepped by an optimiser
    or edited, through `.data` too. Two edits go unseen, so convert again after them: one through a
    NumPy array or an earlier `.data`, and one in place to a weight made in inference mode.

    The outputs equal the dense block's up to the order of summation. Pre-activations are squared
    and summed in float32, so a float16 block does not overflow where its dense twin would. Autocast
    changes neither the precision nor the output's dtype. `"auto"` rounds a large batch's
    activations to 16 bits only for a GPU's tensor cores, or for a CPU's bfloat16 instructions
    after `torch.set_float32_matmul_precision("medium")`.

    While a Linear has a hook, an adapter or a `forward` of its own, or is quantised, the block
    calls its Linears as a dense block would. So it does while it is traced or exported.
    `torch.compile` keeps the kernels, with a graph break at each block.
    """

    _drops = False  # whether the block that this replaced does something else in training

    def __init__(
        self,
        up: nn.Module,
        down: nn.Module,
        *,
        gate: nn.Module | None = None,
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
        self.activation, self.screen, self.backend = activation, screen, backend
        self.up: nn.Module  # under the default names
        self._linears = (up, down) if gate is None else (up, down, gate)
        self._names = tuple(names[: len(self._linears)])  # none, if another module holds them
        if names and len(set(self._names)) != len(self._linears):
            raise ValueError(f"names must differ, and be of up, down and any gate, not {names!r}")
        for name, layer in zip(self._names, self._linears, strict=False):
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
        options: Any = {"activation": activation, "screen": screen, "backend": backend}
        sparse = cls(up, down, gate=gate, names=names, **options)
        sparse._current()
        return sparse

    @classmethod
    def from_dense(cls, ffn: nn.Module, *, screen: bool = False, backend: str = "auto") -> Self:
        """Convert a module that computes such a block and nothing else, and keep its keys."""
        block, kind = as_block(ffn) if isinstance(ffn, nn.Module) else None, type(ffn).__name__
        if block and block.obstacle:
            raise Refused(f"cannot convert {kind}: {block.obstacle}")
        if block and altered(ffn.modules()):
            raise Refused(f"{kind} has a hook or a replaced forward; use sparsify, which keeps it")
        if not block or not replaceable(block):
            raise Refused(
                f"{kind} is not a ReLU block and nothing else; use sparsify for a whole model or "
                "a block that does more, or SparseFFN.from_linears"
            )
        sparse = cls._from_found(block, screen, backend, replacing=True)
        sparse._current()
        return sparse

    @classmethod
    def _from_found(cls, block: FoundBlock, screen: bool, backend: str, replacing: bool) -> Self:
        names: Any = block.layout if replacing else ()
        options: Any = {"screen": screen, "backend": backend, "names": names, "gate": block.gate}
        sparse = cls(block.up, block.down, activation=("relu", "relu2")[block.power - 1], **options)
        if replacing:
            sparse._modules = {k: v for k, v in block.owner._modules.items() if k in names}
            drops = getattr(block.owner, "_drops", False)
            sparse._drops = drops or not runs_alike(block, training=True)
        return sparse

    def forward(self, x: Tensor) -> Tensor:
        if is_dynamo_compiling() and not is_exporting():  # compile around the kernels
            return torch.compiler.disable(SparseFFN.forward)(self, x)
        if self.training and self._drops:
            raise RuntimeError("a converted block has no dropout; train the dense model, or eval()")
        if traced(x) or altered(self._modules.values()) or not (prepared := self._current()):
            h, down = self.activations(x), self._layers()[1]
            if len({p.dtype for p in self.parameters()}) > 1 and type(down) is nn.Linear:
                h = h.to(down.weight.dtype)  # float16 T5 keeps that one in float32
            return down(h)
        if not (shape := x.shape) or (shape[-1], x.dtype, x.device) != prepared.takes:
            up = prepared.weights.up
            if x.dtype != up.dtype and torch.is_autocast_enabled(x.device.type):
                x = x.to(up.dtype)
            check_operand("x", x, "the up weight", up, axis=1)
        if torch.is_grad_enabled():
            return NoBackward.apply(prepared.route, x.contiguous(), *prepared.parameters())
        return prepared.route(x.contiguous())

    def activations(self, x: Tensor) -> Tensor:
        """The hidden activations, computed densely. The kernels never store them."""
        up, _, *gate = self._layers()
        h = UNGATED[self.activation]((gate or [up])[0](x))
        return h * up(x) if gate else h

    def _layers(self) -> Any:
        """Up, down and any gate, as they are now."""
        return [self._modules[name] for name in self._names] or self._linears

    def _current(self) -> _Prepared | None:
        """What was prepared, unless a setting or a weight has changed. It runs for every token."""
        prepared = self._prepared
        made = self.activation, self.screen, self.backend, *self._modules.values()
        if prepared is None or prepared.made_from != made or changed(prepared.seen):
            return self._prepare(made)
        return prepared

    def _prepare(self, made: tuple[Any, ...]) -> _Prepared | None:
        """Lay the weights out for the kernels and choose their route, if the kernels can run."""
        up, down, *gate = layers = self._layers()
        try:
            check_linears(*layers)
        except (TypeError, ValueError):
            self._keep(None)
            return None
        first, value = (gate[0], [up]) if gate else (up, [])
        parts = [matrix(first), matrix(down).T, first.bias, down.bias]
        parts += [p for layer in value for p in (matrix(layer), layer.bias)]
        laid_out: Any = [None if p is None else p.detach().contiguous() for p in parts]
        screen = make_screen(laid_out[0], laid_out[2]) if self.screen else None
        fields: Any = *laid_out[:4], self.activation == "relu2", screen, *laid_out[4:]
        weights = Weights(*fields)
        route = choose_block(weights, self.backend)
        takes = weights.up.shape[1], weights.up.dtype, weights.up.device
        seen = [snapshot(layer, name) for layer in layers for name in ("weight", "bias")]
        self._keep(prepared := _Prepared(route, weights, takes, made, seen))
        return prepared

    def _keep(self, prepared: _Prepared | None) -> None:
        self._prepared, screen = prepared, prepared and prepared.weights.screen
        for name in Screen._fields:
            self.register_buffer(f"screen_{name}", getattr(screen, name, None), persistent=False)

    def _apply(self, *args: Any, **kwargs: Any) -> Self:
        self._keep(None)  # before a move or a cast, let go of the old weights and the screen
        return super()._apply(*args, **kwargs)

    def _load_from_state_dict(self, *args: Any, **kwargs: Any) -> None:
        self._prepared = None  # weights made in inference mode would not show the change
        super()._load_from_state_dict(*args, **kwargs)

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "_prepared": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__({"_names": tuple(state["_modules"]), **state})  # 0.1.0 had no _names
        if migrate := getattr(self._linears[0], "migrate", None):
            migrate(self)

    def extra_repr(self) -> str:
        return f"activation={self.activation!r}, screen={self.screen}, backend={self.backend!r}"


class Refused(ValueError, TypeError):
    """A conversion that cannot be made."""


def replaceable(block: FoundBlock) -> bool:
    """Whether a `SparseFFN` in the owner's place would lose nothing."""
    if block.inline or altered(block.owner.modules()):
        return False
    holders = {key.rpartition(".")[0] for key in block.owner.state_dict()}
    return holders <= set(block.layout) and runs_alike(block, training=False)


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
    if is_dynamo_compiling() and not is_exporting():
        return torch.compiler.disable(sparse_down)(h, rows, backend=backend)
    if not isinstance(h, _OPERANDS) or not isinstance(rows, _OPERANDS):
        raise TypeError(f"h and rows must be tensors, not {type(h)} and {type(rows)}")
    if traced(h) or traced(rows):
        return torch.matmul(h, rows)
    if not torch.is_grad_enabled() and (out := lone_down(h, rows, backend)) is not None:
        return out  # a step of decoding, where even the checks below would show
    if rows.ndim != 2:
        raise ValueError(f"rows must have shape (hidden, dim), not {tuple(rows.shape)}")
    check_operand("h", h, "rows", rows, axis=0)
    route, h = choose_down(rows, backend), h.contiguous()
    return NoBackward.apply(route, h, rows) if torch.is_grad_enabled() else route(h)


class NoBackward(torch.autograd.Function):
    """Better than a detached result, which would silently train without these gradients."""

    @staticmethod
    def forward(ctx: Any, route: Route, x: Tensor, *parameters: Tensor) -> Tensor:
        return route(x).detach()  # autograd would forbid editing a view in place

    @staticmethod
    def backward(ctx: Any, *gradients: Any) -> NoReturn:
        raise RuntimeError(
            "sparse_down and SparseFFN are for inference and have no gradients; "
            "train the dense model, and convert it afterwards"
        )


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
