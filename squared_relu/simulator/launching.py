"""The simulator's `triton`: marking a kernel, launching it, and tracing its launches."""

import functools
import inspect
import math
import operator
import sys
import threading
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Any

from . import language
from .execution import Function, Names
from .memory import Memory, is_tensor
from .program import KernelError
from .tracing import TRACE, Trace

# The keywords that a launch takes for the compiler, and those that the decorators take.
_OPTIONS = """num_warps num_stages num_ctas maxnreg enable_fp_fusion launch_pdl debug waves_per_eu
    matrix_instr_nonkdim kpack ir_override"""
KEYWORDS = {
    "jit": "do_not_specialize do_not_specialize_on_alignment debug noinline repr launch_metadata",
    "autotune": "reset_to_zero restore_value pre_hook post_hook prune_configs_by warmup rep "
    "use_cuda_graph do_bench cache_results",
}


@dataclass(frozen=True)
class Config:
    """One choice of a kernel's compile-time parameters, for `autotune` to try."""

    kwargs: Names
    num_warps: int = 4
    num_stages: int = 3
    num_ctas: int = 1
    maxnreg: int | None = None
    pre_hook: Callable | None = None

    def all_kwargs(self) -> Names:
        """What this adds to a launch."""
        return self.kwargs | {k: v for k, v in vars(self).items() if v and k in _OPTIONS.split()}


class Kernel(Function):
    """What `@triton.jit` makes. Launch it as `kernel[grid](*arguments)`.

    It is made from a function, from another kernel, or from a kernel of the real Triton.
    """

    launch_decides = False  # whether a launch may set what autotune or heuristics would, as labs do

    def __init__(self, fn: Any, /, **options: Any) -> None:
        self.heuristics = options.pop("heuristics", {})
        # The real Triton wraps a layer for each decorator, with the keywords as its attributes.
        while not inspect.isfunction(fn):
            self.heuristics = self.heuristics | getattr(fn, "heuristics", getattr(fn, "values", {}))
            options = getattr(fn, "options", vars(fn)) | options
            if hasattr(fn, "early_config_prune"):
                options.setdefault("prune_configs_by", vars(fn))
            fn = fn.fn
        super().__init__(fn, **options)
        functools.update_wrapper(self, fn)
        self.configs: Sequence[Config] = options.get("configs", ())
        self._tuned_for: set[object] = set()

    def __call__(self, *args: object, **kwargs: object) -> None:
        raise KernelError(f"a kernel needs a grid: write {self.fn.__name__}[grid](...)")

    def __getitem__(self, grid: object) -> Callable[..., None]:
        return partial(self._launch, grid)

    def _launch(self, grid: object, /, *args: object, **kwargs: object) -> None:
        placed = dict(zip(self.signature.parameters, args, strict=False))
        if self.configs:
            kwargs |= self._configure(placed, kwargs)
        for name, rule in self.heuristics.items():
            if not (self.launch_decides and name in placed):
                kwargs[name] = rule(placed | kwargs)
        if kwargs.get("debug", self.options.get("debug")) and "debug" not in self.constexprs:
            warnings.warn("debug's check for overflow is outside the simulator", stacklevel=2)
        for hint in _OPTIONS.split() - self.signature.parameters.keys():
            kwargs.pop(hint, None)
        arguments = self.bind(*args, **kwargs)
        self.simulate(grid(arguments) if callable(grid) else grid, arguments)

    def _configure(self, placed: Names, kwargs: Names) -> Names:
        """The first configuration's keywords, after all that the autotuner does but time it."""
        given: dict[str, Any] = placed | kwargs
        has_choice = len(self.configs) > 1
        prune = (self.options.get("prune_configs_by") or {}).get("early_config_prune")
        config, *_ = prune(self.configs, placed, **kwargs) if prune and has_choice else self.configs
        chosen = config.all_kwargs()
        for name in given.keys() & chosen:
            if not self.launch_decides:
                raise KernelError(f"autotune sets {name}, so the launch cannot")
            del chosen[name]
        types = [str(value.dtype) for value in given.values() if hasattr(value, "dtype")]
        key = (*map(given.get, self.options["keys"]), *types)
        if has_choice and key not in self._tuned_for:  # only a launch that tunes resets anything
            self._tuned_for.add(key)
            hook = self.options.get("pre_hook")
            if hook and self.options.get("user_defined_pre_hook", True):
                hook(given | chosen, reset_only=True)
            else:
                for name in self.options.get("reset_to_zero") or ():
                    Memory(name, given[name]).array.fill(0)
        if config.pre_hook:
            config.pre_hook(given | chosen)
        return chosen


def _check(decorator: str, options: Names) -> None:
    for name in options.keys() - KEYWORDS[decorator].split():
        raise KernelError(f"triton.{decorator}'s {name} is misspelt, or outside the simulator")


@dataclass(eq=False)
class Triton:
    """The names in `triton` that kernels and their launchers use."""

    _kernel: type[Kernel]
    language: object
    __name__ = "triton"
    Config = Config

    def jit(self, fn: object = None, **options: object) -> Callable:
        _check("jit", options)
        return partial(self.jit, **options) if fn is None else self._kernel(fn, **options)

    def autotune(self, configs: Sequence[object], key: list[str], **options: object) -> Callable:
        """On a GPU, time every configuration once for each `key`. The simulator takes the first."""
        _check("autotune", options)
        return partial(self._kernel, configs=configs, keys=key, **options)

    def heuristics(self, values: Names) -> Callable:
        """Compute these arguments from the others, at each launch."""
        return partial(self._kernel, heuristics=values)

    def cdiv(self, size: int, step: int) -> int:
        return -(-operator.index(size) // step)

    def next_power_of_2(self, size: int) -> int:
        return 1 << (operator.index(size) - 1).bit_length() if size > 0 else 0

    def __getattr__(self, name: str) -> object:
        raise AttributeError(f"triton.{name} is outside the simulator; import the real Triton")


triton: Any = Triton(Kernel, language)

_LOCK = threading.Lock()
_REPLACED: list[object] = []  # for all threads, so that the last trace to end restores Triton's


def _launch_real(kernel: Any, grid: object, /, *args: Any, **kwargs: Any) -> object:
    if not TRACE.get() or any(is_tensor(x) and x.is_cuda for x in (*args, *kwargs.values())):
        return kernel.run(*args, grid=grid, warmup=False, **kwargs)
    if "simulated" not in vars(kernel):
        kernel.simulated = Kernel(kernel)
    return kernel.simulated[grid](*args, **kwargs)


@contextmanager
def _diverting(interface: Any) -> Iterator[None]:
    """Send the real Triton's launches through `_launch_real`, for as long as this lasts."""
    with _LOCK:
        _REPLACED.append(interface.__getitem__)
        interface.__getitem__ = lambda kernel, grid: partial(_launch_real, kernel, grid)
    try:
        yield
    finally:
        with _LOCK:
            interface.__getitem__ = _REPLACED.pop()


@contextmanager
def trace(max_steps: float = math.inf) -> Iterator[Trace]:
    """Record the kernels that this thread simulates, at 8 bytes for each element accessed::

        with trace() as record:
            kernel[grid](x, out, n)
        record.bytes_read(x), record.writes(out), record.races()

    Inside it, a kernel marked with the real `@triton.jit` is simulated too, unless its tensors are
    on a GPU. After `max_steps` statements, over all programs, a kernel stops with `OutOfSteps`.
    """
    real = sys.modules.get("triton.runtime")
    record = Trace(max_steps)
    token = TRACE.set(record)
    try:
        with _diverting(real.KernelInterface) if real else nullcontext():
            yield record
    finally:
        TRACE.reset(token)
