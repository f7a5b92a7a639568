"""`triton` and `tl` for any machine: CUDA tensors get the compiler, and CPU tensors the simulator.

Where Triton is installed, `tl` is the real `triton.language`. Elsewhere it is the simulator's.
"""

import dis
import functools
import threading
import types
from typing import Any

import torch

from ..simulator import KernelError, language, launching

try:
    import triton as real
except ImportError:
    real = None

tl: Any = language if real is None else real.language


class Kernel(launching.Kernel):
    """A simulated kernel that Triton can also compile."""

    # An autotuner keeps the arguments of the call in progress on itself.
    _lock = threading.RLock()

    def _launch(self, grid: object, /, *args: object, **kwargs: object) -> None:
        devices = {str(x.device) for x in (*args, *kwargs.values()) if isinstance(x, torch.Tensor)}
        if len(devices) > 1:
            raise KernelError(
                "tensors must all be on the CPU or on one CUDA device, not "
                f"{' and '.join(sorted(devices))}"
            )
        device = min(devices, default="cpu")
        if device.startswith("cuda"):
            # Triton launches on the current device, wherever the tensors are.
            with torch.cuda.device(device), self._lock:
                self.tuned[grid](*args, **kwargs)
        else:
            super()._launch(grid, *args, **kwargs)

    @functools.cached_property
    def jitted(self) -> Any:
        """The real Triton kernel, made from a copy of the function that sees only real Triton."""
        if real is None:
            raise ModuleNotFoundError("compiling a kernel needs Triton", name="triton")
        code = self.fn.__code__
        names = dict(self.outer())
        used = {step.argval for step in dis.get_instructions(code) if step.opname == "LOAD_GLOBAL"}
        for name in names.keys() & {*used, *code.co_freevars}:
            if isinstance(names[name], Kernel):
                names[name] = names[name].jitted
            elif names[name] is triton:
                names[name] = real
        cells = tuple(types.CellType(names[name]) for name in code.co_freevars)
        copy = types.FunctionType(code, names, self.fn.__name__, self.fn.__defaults__, cells)
        copy.__annotations__ = self.fn.__annotations__
        return real.jit(copy, **self._keywords("jit"))

    @functools.cached_property
    def tuned(self) -> Any:
        """`jitted`, inside Triton's heuristics and autotuner if the kernel has any."""
        kernel = real.heuristics(self.heuristics)(self.jitted) if self.heuristics else self.jitted
        configs = [real.Config(**vars(config)) for config in self.configs]
        if not configs:
            return kernel
        return real.autotune(configs, self.options["keys"], **self._keywords("autotune"))(kernel)

    def _keywords(self, decorator: str) -> dict[str, object]:
        return {k: v for k, v in self.options.items() if k in launching.KEYWORDS[decorator].split()}


triton: Any = launching.Triton(Kernel, tl)
