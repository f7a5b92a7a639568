"""Running a module's own code on three tokens, to see what it does between its projections.

What runs is a twin with stand-ins for the projections. So a probe reads no matrix, fires no hook
and leaves the module as it was, wherever the real weights are and whatever wraps them.
"""

import copy
import inspect
import sys
import warnings
import weakref
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from itertools import islice, product
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from ..layers import Sizes, sizes

TOKENS = 3
_KERNELS_STEPS = ("relu", "square", "pow", "ipow", "mul", "imul")
_DTYPE = vars(torch._C.TensorBase)["dtype"].__get__
# A twin has these as a new module does, and so has no hooks.
_NOT_COPIED = {*vars(nn.Module()), "forward", "_compiled_call_impl"} - {"_parameters", "_buffers"}


class Call(NamedTuple):
    """One call to a projection."""

    path: str
    input: Tensor  # a copy, as it was then
    output: Tensor  # a leaf, so that autograd can tell what depends on it
    step: int  # its place among the steps


def projections(module: nn.Module) -> Iterator[tuple[str, Sizes]]:
    """Those of the module itself, and of its pieces."""
    for name, child in module.named_children():
        if shape := sizes(child):
            yield name, shape
        elif _is_piece(child):
            yield from ((f"{name}.{path}", shape) for path, shape in projections(child))


def _is_piece(module: nn.Module) -> bool:
    """Whether it could be part of a block. Anything larger, such as attention, is not run."""
    shapes = list(islice(_shapes(module), 3))
    return len(shapes) <= 2 and len(set(shapes)) <= 1


def _shapes(module: nn.Module) -> Iterator[Sizes]:
    for child in module.children():
        shape = sizes(child)
        yield from [shape] if shape else _shapes(child)


def probe(module: nn.Module, width: int, dtype: torch.dtype, training: bool) -> "Probe":
    """The first run that works. If none does, it raises what the module first raised."""
    errors = []
    for alike, pairs in product((False, True), repeat=2):
        try:
            with _leaving_no_trace():
                return Probe(module, width, dtype, training, alike, pairs)
        except Exception as error:  # the module's own code may raise anything
            errors.append(error)
    raise errors[0]


class Probe(TorchFunctionMode):
    """What one run did.

    The module's other arguments, such as a mask or an encoder's output, are None, or are like `x`
    if `alike`. With `pairs`, the parts that are not run answer with a pair, as attention may.
    """

    def __init__(
        self,
        module: nn.Module,
        width: int,
        dtype: torch.dtype,
        training: bool,
        alike: bool,
        pairs: bool,
    ) -> None:
        self.dtype = dtype
        self.training = training
        self.pairs = pairs
        self.calls: list[Call] = []
        self.steps: list[str] = []  # the names of the modules and operations, in order
        self.others: list[int] = []  # the places of the operations that the kernels do not do
        self._made: list[weakref.ref[Tensor]] = []
        self.x = torch.randn(1, TOKENS, width, dtype=dtype, requires_grad=True)

        twin = self._twin(module, "")
        _, *more = inspect.signature(twin.forward).parameters.values()
        needed = [p for p in more if p.default is p.empty and p.kind < p.VAR_POSITIONAL]
        given = self.x.clone()
        self._made.append(weakref.ref(given))
        arguments = [self.x.clone() if alike else None for _ in needed]
        before = vars(twin).copy()
        with self:
            result = twin(given, *arguments)

        last = self.calls[-1].output if self.calls else self.x
        answers_last = isinstance(result, Tensor) and result.equal(last)
        unedited = given.equal(self.x)
        del result, given
        keeps = any(made() is not None for made in self._made)
        sets = any(before.get(name) is not value for name, value in vars(twin).items())
        # Whether it takes x alone, answers with its last projection, and has no other effect.
        self.simple = answers_last and unedited and not (more or keeps or sets or self.others)

    def __torch_function__(
        self,
        op: Callable[..., object],
        types: object,
        args: tuple[object, ...] = (),
        kwargs: dict[str, object] | None = None,
    ) -> object:
        kwargs = kwargs or {}
        with _with_gradients():
            result = op(*args, **kwargs)
        name = getattr(op, "__name__", "")
        idle = op == _DTYPE or (op is F.dropout and not (kwargs["training"] and kwargs["p"]))
        if not idle and name.strip("_") not in _KERNELS_STEPS:
            self.others.append(len(self.steps))
        self.steps.append(name)
        if isinstance(result, Tensor):
            self._made.append(weakref.ref(result))
        return result

    def _project(self, path: str, shape: Sizes, x: Tensor) -> Tensor:
        inputs, outputs = shape
        with torch._C.DisableTorchFunction(), _with_gradients():
            if x.shape[-1] != inputs:
                raise ValueError(f"{path} takes {inputs} features, and got {x.shape[-1]}")
            leaf = torch.randn(*x.shape[:-1], outputs, dtype=self.dtype, requires_grad=True)
            self.calls.append(Call(path, x.clone(), leaf, len(self.steps)))
            output = leaf.clone()
        self._made.append(weakref.ref(output))
        return output

    def _pass_by(self, *args: object, **kwargs: object) -> Tensor | tuple[Tensor, None]:
        x = next(a for a in (*args, *kwargs.values()) if isinstance(a, Tensor)).clone()
        return (x, None) if self.pairs else x

    def _twin(self, module: nn.Module, path: str) -> nn.Module:
        stand_in = nn.Module()
        if shape := sizes(module):
            inputs, outputs = shape
            vars(stand_in).update(
                forward=lambda x: self._project(path, shape, x),
                in_features=inputs,
                out_features=outputs,
                weight=torch.zeros((), dtype=self.dtype).expand(outputs, inputs),
                bias=torch.zeros(outputs, dtype=self.dtype),
            )
            return stand_in
        if path and not _is_piece(module) and not isinstance(module, nn.ModuleList | nn.ModuleDict):
            stand_in.forward = self._pass_by
            return stand_in

        twin = object.__new__(type(module))
        vars(twin).update(vars(stand_in), training=self.training)
        for name, value in vars(module).items():
            if name not in _NOT_COPIED:
                vars(twin)[name] = self._like(value)
        for name, child in module._modules.items():
            inner = f"{path}.{name}".lstrip(".")
            twin._modules[name] = None if child is None else self._twin(child, inner)
        twin.register_forward_pre_hook(lambda *_: self.steps.append(type(module).__name__))
        return twin

    def _like(self, value: object, depth: int = 4) -> object:
        """A tensor's stand-in is all ones, and takes no memory. What holds state is copied."""
        if isinstance(value, Tensor):
            dtype = self.dtype if value.is_floating_point() else value.dtype
            return torch.ones((), dtype=dtype).expand(value.shape)
        if not depth or callable(value):
            return value
        if type(value) is list or type(value) is tuple:
            return type(value)(self._like(item, depth - 1) for item in value)
        try:
            twin = copy.copy(value)
        except Exception:  # such as a lock, or a group of processes
            return value
        if twin is not value:
            parts = twin if isinstance(twin, dict) else getattr(twin, "__dict__", {})
            for key in list(parts):
                parts[key] = self._like(parts[key], depth - 1)
        return twin

    def sources(self, call: Call) -> list[Call]:
        """The projections that make this one's input, if they alone do so, a token at a time."""
        h = call.input
        if not h.requires_grad or h.shape[:-1].numel() != TOKENS:
            return []
        earlier = [other for other in self.calls if other.step < call.step]
        leaves = [self.x, *(other.output for other in earlier)]
        with _leaving_no_trace():
            last = h.reshape(TOKENS, -1)[-1]
            direct, *slopes = torch.autograd.grad(
                last, leaves, torch.randn_like(last), retain_graph=True, allow_unused=True
            )
        found = [(other, s) for other, s in zip(earlier, slopes, strict=True) if s is not None]
        mixes_tokens = any(slope.flatten(end_dim=-2)[:-1].any() for _, slope in found)
        return [] if direct is not None or mixes_tokens else [other for other, _ in found]

    def power(self, down: Call, gate: Call, up: Call) -> int:
        """The p for which the steps to `down` are just `relu(gate) ** p * up`, or else 0.

        In a block with no gate, the two are one call, and there is no last factor.
        """
        start = min(gate.step, up.step)
        if any(start <= place < down.step for place in self.others):
            return 0
        if gate.output.shape != down.input.shape or not up.input.equal(gate.input):
            return 0
        rounding = torch.finfo(self.dtype)
        for power in (1, 2):
            h = gate.output.relu() ** power * (1 if up is gate else up.output)
            if down.input.allclose(h, rtol=4 * rounding.eps, atol=8 * rounding.tiny):
                return power
        return 0


@contextmanager
def _with_gradients() -> Iterator[None]:
    """Even in code that was written for inference, which turns them off and works in place."""
    unchecked = torch.autograd.graph.saved_tensors_hooks(Tensor.detach, lambda saved: saved)
    with torch.inference_mode(False), torch.enable_grad(), unchecked:
        yield


@contextmanager
def _leaving_no_trace() -> Iterator[None]:
    with ExitStack() as modes:
        modes.enter_context(_with_gradients())
        modes.enter_context(torch.autocast("cpu", enabled=False))
        modes.enter_context(torch.random.fork_rng(devices=[]))
        modes.enter_context(warnings.catch_warnings(action="ignore"))
        if "torch._dynamo" in sys.modules:
            modes.enter_context(torch.compiler.set_stance("force_eager"))
        if torch.get_default_device().type != "cpu":
            modes.enter_context(torch.device("cpu"))
        torch.default_generator.manual_seed(0)
        yield
