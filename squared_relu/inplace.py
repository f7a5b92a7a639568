"""Converting a block whose owner does other work too, by giving its projections a new `forward`.

The owner's own code still runs. Its down projection skips the zeros in whatever it is given, which
is exact. To fuse the block as well, the up projections answer with a promise, which follows the
steps that the kernels do. Any other step cashes it, so this too is right whatever the owner does.
"""

from typing import Any, Self

import torch
from torch import Tensor, nn
from torch._C import _is_any_autocast_enabled
from torch.compiler import is_dynamo_compiling
from torch.utils._pytree import tree_map_only

from .ffn import UNGATED
from .finding.forms import DTYPE, Form, after, in_place
from .kernels.choose import pays_in_place
from .layers import DTYPES, PLAIN, altered, matrix, traced
from .sparse import SparseFFN, checked_down


class Projected:
    """A projection's output, not yet computed."""

    def __init__(self, layer: Any, x: Tensor, fused: SparseFFN) -> None:
        self.layer, self.given, self.x = layer, x, x.clone()  # the owner may go on to edit `x`
        self.fused, self.prepared = fused, fused._current()
        self.modes = torch.is_inference_mode_enabled(), torch.is_grad_enabled()
        self.version = None if x.is_inference() else x._version

    def same_input(self, other: "Projected") -> bool:
        """One tensor, with no edit in between. On a GPU, comparing values would wait for it."""
        if self.given is not other.given:
            return False
        if self.x.is_cpu:
            return torch.equal(self.x, other.x)
        return self.version is not None and self.version == other.version

    def compute(self) -> Tensor:
        if self.fused._current() is not self.prepared:
            raise RuntimeError(
                "these activations were skipped, and their weights have changed since; to keep "
                "activations, clone them where they are made, or use a hook"
            )
        with torch.inference_mode(self.modes[0]), torch.set_grad_enabled(self.modes[1]):
            return type(self.layer).forward(self.layer, self.x)


class Promise(Tensor):
    """A tensor that is only a `form` until something asks for its `value`."""

    form: Form | None
    value: Tensor

    @classmethod
    def of(cls, form: Form) -> Self:
        promise = _NOTHING.as_subclass(cls)
        promise.form = form
        return promise

    def cash(self) -> Tensor:
        if form := self.form:
            h = form.first.compute()
            h = UNGATED["relu" if form.power == 1 else "relu2"](h) if form.power else h
            self.form, self.value = None, h * form.second.compute() if form.second else h
        return self.value

    @classmethod
    def __torch_function__(cls, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if form := after(op, args, kwargs, _form_of):
            if not in_place(op, kwargs):
                return cls.of(form)
            args[0].form = form
            return args[0]
        if op == DTYPE and args[0].form:
            return args[0].form.first.x.dtype
        args, kwargs = tree_map_only(cls, cls.cash, (args, kwargs))
        return op(*args, **kwargs)


_NOTHING = torch.empty(0, device="meta")  # so code that looks behind a promise fails loudly


def _form_of(tensor: Any) -> Form | None:
    return tensor.form if type(tensor) is Promise else None


class SparseDown(nn.Module):
    """A down projection's kernel. It is that layer's child, and has no weights of its own."""

    def __init__(self, owner: nn.Module, down: Any, fused: SparseFFN | None, backend: str) -> None:
        super().__init__()
        self.fused, self.backend = fused, backend
        self.pays = pays_in_place(down.weight.numel(), backend)
        self._layers: Any = fused._linears if fused else (None, down)  # up, down and any gate
        steps = [part for part in owner.children() if not list(part.parameters())]
        self._hookable = *self._layers, *steps  # a hook must never be handed a promise

    def install(self) -> None:
        self._layers[1].sparse = self
        for layer, forward in zip(self._layers, (self.up, self.forward, self.gate), strict=False):
            if layer is not None:
                layer.forward = forward

    def remove(self) -> None:
        self._layers[1]._modules.pop("sparse", None)
        for layer in self._layers:
            if getattr(getattr(layer, "forward", None), "__self__", None) is self:
                del layer.forward

    def up(self, input: Tensor) -> Tensor:
        return self._promise(self._layers[0], input)

    def gate(self, input: Tensor) -> Tensor:
        return self._promise(self._layers[2], input)

    def _promise(self, layer: Any, x: Tensor) -> Tensor:
        usual = self.pays and not (is_dynamo_compiling() or traced(x) or _is_any_autocast_enabled())
        if usual and not altered(self._hookable, ours=self):
            projected = Projected(layer, x, self._modules["fused"])  # type: ignore[arg-type]
            if projected.prepared:
                return Promise.of(Form(projected))
        return type(layer).forward(layer, x)

    def forward(self, input: Tensor) -> Tensor:
        h, down = input, self._layers[1]
        if not self.pays:
            return type(down).forward(down, h)
        if type(h) is Promise:
            if (x := self._input_of(h.form)) is not None:
                return self._modules["fused"](x)  # type: ignore[misc]
            h = h.cash()
        weight, bias = down._parameters.get("weight"), down._parameters.get("bias", down)
        if traced(h) or type(weight) not in PLAIN or not (bias is None or type(bias) in PLAIN):
            return type(down).forward(down, h)
        rows = matrix(down).T
        if casting := torch.is_autocast_enabled(kind := "cpu" if h.is_cpu else "cuda"):
            h = h.to(rows.dtype)
        fits = (h.shape[-1:], h.dtype, h.device) == (rows.shape[:1], rows.dtype, rows.device)
        if not fits or h.dtype not in DTYPES:  # the layer has its own answer, or its own error
            return type(down).forward(down, h)
        out = checked_down(h, rows, self.backend)
        out = out if bias is None else out.add_(bias)
        return out.to(torch.get_autocast_dtype(kind)) if casting else out

    def _input_of(self, form: Form | None) -> Tensor | None:
        """The block's input, if the form is just what the fused kernel computes from it."""
        fused: Any = self._modules.get("fused")
        if not form or not fused or form.power != 1 + (fused.activation == "relu2"):
            return None
        up, _, *gate = self._layers
        parts = [part for part in (form.first, form.second) if part]
        alike = [part.layer for part in parts] == [*gate, up]
        return parts[0].x if alike and all(map(parts[0].same_input, parts[1:])) else None

    def extra_repr(self) -> str:
        return f"backend={self.backend!r}"


class Activation(nn.Module):
    def __init__(self, name: str) -> None:
        super().__init__()
        self.name = name

    def forward(self, z: Tensor) -> Tensor:
        return UNGATED[self.name](z)


class Bypassed(nn.Linear):
    """Only in pickles from release 0.1.0, whose OPT had a `SparseFFN` in its activation's place."""

    @staticmethod
    def migrate(old: Any) -> None:
        up, down = old._linears
        up.__class__ = down.__class__ = nn.Linear
        options = {"activation": old.activation, "screen": old.screen, "backend": old.backend}
        fused = SparseFFN(up, down, names=(), **options)
        old.__class__, old.__dict__ = Activation, vars(Activation(old.activation))
        SparseDown(nn.Sequential(old), down, fused, fused.backend).install()
