"""Triton's language on NumPy. It runs kernels with no GPU, and records every load and store.

It is for checking a kernel and counting its bytes, and its speed says nothing about a GPU's.
Kernels take NumPy arrays or CPU tensors. The `triton` and `tl` here need only NumPy, and those
in `squared_relu.kernels` also compile for CUDA tensors.

**It runs** loads, stores, atomics, arithmetic, casts, `tl.dot`, reductions, scans, reshaping,
branches, loops, `autotune` and `heuristics`. Types are promoted as Triton promotes them, and NaN,
infinities, signed zeros and overflow behave as on an NVIDIA GPU.

**It refuses**, with a `KernelError` that gives the line, the usual mistakes that Triton's compiler
refuses, an access to anything but an element of an argument, and a false `assert` or `tl.assume`.
Block pointers, tensor descriptors, casts of pointers, float8, random numbers, sorting, inline
assembly and a few rare functions are outside the simulator, and the error says so.

**It warns**, with an `UndefinedWarning`, when a kernel stores or branches on a value that Triton
leaves undefined. Most come from a masked load with no `other`, which here gives NaN, or 0 for
integers. A value that the kernel masks away, or replaces with `tl.where`, gets no warning.

**It differs from a GPU** in these ways:

- Programs run one after another, so a race does no harm here (`Trace.races` finds those within
  one argument), and a program that waits for a later one waits for ever. Of two lanes that store
  to one address, the later wins.
- It accepts a few things that the compiler refuses, and checks only the lines that run.
- The last digits can differ, since a GPU sums in another order, fuses multiplications with
  additions, and approximates division and functions such as `tl.exp`. `libdevice` keeps the
  float32 values below 2⁻¹²⁶, which a GPU may take for zero.
- `tl.atomic_max` and `tl.atomic_min` rank every NaN above infinity, whatever its sign bit.
- `tl.dot` keeps all of float32 unless it is asked for TF32, which is NVIDIA's default.
- `autotune` times nothing, and takes the first configuration.
- Hints about speed, such as `num_warps` and `eviction_policy`, have no effect.
"""

from . import language as tl
from .launching import trace, triton
from .memory import Access
from .program import KernelError, OutOfBounds, OutOfSteps, UndefinedWarning
from .tracing import Launch, Trace

__all__ = ["Access", "Launch", "Trace", "tl", "trace", "triton"]
__all__ += ["KernelError", "OutOfBounds", "OutOfSteps", "UndefinedWarning"]
