"""What real Triton can do with no GPU: compile a kernel for one, or run it in its interpreter."""

import functools
import os
import re
import subprocess
import sys
import tempfile
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from ..simulator.values import DTYPES
from . import gpu
from .portable import OPTIONS, Kernel, real

TARGETS: dict[str, tuple[str, int | str, int]] = {
    "sm_75": ("cuda", 75, 32),  # T4
    "sm_80": ("cuda", 80, 32),  # A100
    "sm_90": ("cuda", 90, 32),  # H100
    "gfx942": ("hip", "gfx942", 64),  # MI300
}


@dataclass(frozen=True)
class Compiled:
    """A kernel's code for one target, and what that takes."""

    assembly: str  # PTX for NVIDIA, AMDGCN for AMD
    registers: int  # for each thread
    spilled: int  # bytes for each thread that did not fit in registers
    machine_code: str = ""  # for NVIDIA, the listing of what the PTX was assembled into


def can_compile() -> bool:
    """Whether real Triton is installed and is not switched to its interpreter."""
    return real is not None and not real.knobs.runtime.interpret


@functools.cache
def kernel_device() -> str:
    """`"cuda"` if a Triton kernel really runs there, and otherwise `"cpu"`."""
    if not (torch.cuda.is_available() and can_compile()):
        return "cpu"
    try:
        ones = torch.ones(16, 16, device="cuda")
        gpu.down(ones[:1], ones).cpu()
    except Exception as error:  # an old card, an old driver, or no C compiler
        warnings.warn(f"Triton cannot use this GPU: {error}", stacklevel=2)
        return "cpu"
    return "cuda"


def compile_for(target: str, kernel: Kernel, /, *args: Any, **kwargs: Any) -> Compiled:
    """Compile the code that `kernel[grid](*args, **kwargs)` would run on one of `TARGETS`.

    CPU tensors serve as arguments. An autotuned kernel takes its first configuration, unless
    the keywords say otherwise.
    """
    if target not in TARGETS:
        raise ValueError(f"unknown target {target!r}; choose from {', '.join(TARGETS)}")
    jitted = kernel.jitted
    from triton.backends.compiler import GPUTarget

    if kernel.configs:
        first = kernel.configs[0]
        kwargs = (
            first.kwargs | {"num_warps": first.num_warps, "num_stages": first.num_stages} | kwargs
        )
    options = {name: kwargs.pop(name) for name in OPTIONS if name in kwargs}
    signature, constants, hints = {}, {}, {}
    # A launch specialises in the same way: on constants, on 1, and on multiples of 16.
    for place, (name, value) in enumerate(kernel.bind(*args, **kwargs).items()):
        if name in kernel.constexprs or value is None or (type(value) is int and value == 1):
            signature[name], constants[name] = "constexpr", value
            continue
        signature[name] = _type_name(value)
        number = value.data_ptr() if isinstance(value, torch.Tensor) else value
        if type(number) is int and number % 16 == 0:
            hints[(place,)] = [["tt.divisibility", 16]]
    source = real.compiler.ASTSource(jitted, signature, constants, hints)
    code = real.compile(source, target=GPUTarget(*TARGETS[target]), options=options).asm
    if "amdgcn" in code:
        assembly, listing = code["amdgcn"], ""
        patterns = r"\.vgpr_count: +(\d+)", r"\.private_segment_fixed_size: +(\d+)"
    else:
        assembly, listing = code["ptx"], _disassemble(code["cubin"])
        patterns = r"REG:(\d+)", r"STACK:(\d+)"
    registers, spilled = (int(re.findall(p, listing or assembly)[0]) for p in patterns)
    return Compiled(assembly, registers, spilled, listing)


def _type_name(value: Any) -> str:
    if isinstance(value, torch.Tensor):
        return "*" + DTYPES[value.dtype].name.replace("uint", "u").replace("int", "i")
    if type(value) is int:
        return "i32" if -(2**31) <= value < 2**31 else "i64"
    return "i1" if isinstance(value, bool) else "fp32"


def _disassemble(cubin: bytes) -> str:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "kernel.cubin")
        path.write_bytes(cubin)
        command = [real.knobs.nvidia.cuobjdump.path, "-res-usage", "-sass", str(path)]
        # It starts nvdisasm, which Triton keeps in the same folder.
        env = os.environ | {"NVDISASM_PATH": str(Path(real.knobs.nvidia.nvdisasm.path).parent)}
        return subprocess.check_output(command, encoding="utf-8", env=env, stderr=subprocess.PIPE)


_INTERPRET = """
import runpy, sys
sys.path[:] = sys.argv[2:]
from squared_relu.kernels.portable import Kernel
Kernel.simulate = lambda kernel, grid, arguments: kernel.jitted.run(
    grid=grid, warmup=False, **arguments
)
runpy.run_path(sys.argv[1], run_name="__main__")
"""

_SMALL_BLOCK = """
import torch
from squared_relu.kernels import gpu, reference, screen
torch.manual_seed(0)
x, up, rows = torch.randn(2, 20), torch.randn(33, 20), torch.randn(33, 20)
block = reference.Weights(up, rows, screen=screen.make_screen(up))
torch.testing.assert_close(gpu.block(x, block), reference.block(x, block), rtol=1e-4, atol=1e-3)
"""


def interpret(script: str, timeout: float = 600) -> str:
    """Run a script with Triton's interpreter in the simulator's place, and return what it prints.

    That takes a new process, because Triton chooses between its interpreter and its compiler
    when it is imported. A failure raises RuntimeError with the last line of the traceback.
    """
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "script.py")
        path.write_text(script, encoding="utf-8")
        home = str(Path(__file__).parents[2])
        try:
            done = subprocess.run(
                [sys.executable, "-X", "utf8", "-c", _INTERPRET, str(path), home, *sys.path],
                env=os.environ | {"TRITON_INTERPRET": "1"},
                capture_output=True,
                encoding="utf-8",
                errors="replace",
                timeout=timeout,
            )
        except subprocess.TimeoutExpired:
            raise RuntimeError(f"Triton's interpreter took over {timeout:g} seconds") from None
    if done.returncode:
        last = done.stderr.strip().rpartition("\n")[2] or f"exit status {done.returncode}"
        error = RuntimeError(f"Triton's interpreter failed: {last}")
        error.add_note(done.stderr)
        raise error
    return done.stdout


def check_interpreter() -> None:
    """Check both kernels in Triton's interpreter against the reference, or raise RuntimeError."""
    interpret(_SMALL_BLOCK)
