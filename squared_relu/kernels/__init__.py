"""One algorithm three times: `reference` (PyTorch), `cpu` (Numba) and `gpu` (Triton).

`choose` picks one for each input, and `screen` proves neurons zero before they are read.
`triton` and `tl` are what notebooks write kernels with. They work on any machine: on CUDA
tensors a kernel is compiled, and on CPU tensors it runs in the simulator.
"""

from typing import Any

__all__ = ["tl", "triton"]

triton: Any
tl: Any


def __getattr__(name: str) -> object:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from . import portable  # on first use, since importing Triton takes a while

    return getattr(portable, name)
