"""Launching a Triton kernel in a few microseconds, by remembering what its first launch found.

At each launch Triton looks up the tuner's choice, and then the code that suits the arguments.
That takes longer than our kernels run.
"""

from collections.abc import Callable

import torch
from torch import Tensor

from .portable import Kernel, real

Grid = Callable[[dict[str, int]], tuple[int, int, int]]
Argument = Tensor | int | None

# For each kernel and kind of arguments: its compiled launcher, and all its parameters in order.
_READY: dict[tuple[object, ...], tuple[Callable[..., None], dict[str, Argument]]] = {}


def options(kernel: Kernel, backend: str, arch: int | str) -> dict[str, int]:
    """What a launch asks of the compiler. Only the kernels that take `EARLY` are tuned this far."""
    if backend != "cuda" or "EARLY" not in kernel.constexprs:
        return {}
    early = int(arch) >= 90  # programmatic dependent launch came with the H100
    # Unless it may use every register, NVIDIA's assembler saves a few by waiting for one load
    # before it starts the next, or by spilling.
    return {"maxnreg": 255, "EARLY": early, "launch_pdl": early}


def launch(kernel: Kernel, grid: Grid, **arguments: Argument) -> None:
    """`kernel[grid](**arguments)`. The grid must follow from the arguments that are not tensors."""
    key: list[object] = [kernel]
    for argument in arguments.values():
        if isinstance(argument, Tensor):  # compiled code relies on its type and its alignment
            tensor = argument
            key.append((tensor.dtype, tensor.data_ptr() % 16))
        else:
            key.append(argument)
    if not tensor.is_cuda:
        return kernel[grid](**arguments)
    device = tensor.get_device()
    ready = _READY.get((device, *key))
    if ready and device == torch.cuda.current_device():
        run, parameters = ready
        return run(*(parameters | arguments).values())
    with torch.cuda.device(device):
        _READY[device, *key] = _first_launch(kernel, grid, arguments)


def _first_launch(
    kernel: Kernel, grid: Grid, arguments: dict[str, Argument]
) -> tuple[Callable[..., None], dict[str, Argument]]:
    target = real.runtime.driver.active.get_current_target()
    chosen = options(kernel, target.backend, target.arch)
    kernel[grid](**arguments, **chosen)
    chosen |= kernel.tuned.best_config.all_kwargs()
    code = kernel.jitted.run(**arguments, **chosen, grid=grid, warmup=True)
    constants = {name: value for name, value in chosen.items() if name in kernel.constexprs}
    parameters = kernel.bind(**arguments, **constants)
    return code[grid(parameters)], parameters | dict.fromkeys(arguments)  # holds no tensor
