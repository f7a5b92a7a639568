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

import torch

from . import gpu
from .portable import Kernel, real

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


def compile_for(target: str, kernel: Kernel, /, *args: object, **kwargs: object) -> Compiled:
    """Compile the code that `kernel[grid](*args, **kwargs)` would run on one of `TARGETS`.

    CPU tensors serve as arguments. An autotuned kernel takes its first configuration, unless
    the keywords say otherwise.
    """
    if target not in TARGETS:
        raise ValueError(f"unknown target {target!r}; choose from {', '.join(TARGETS)}")
    jitted = kernel.jitted
    from triton.backends.compiler import GPUTarget
    from triton.runtime.jit import create_function_from_signature

    if kernel.configs:
        kwargs = kernel.configs[0].all_kwargs() | kwargs
    # These are the steps of Triton's own launch, which would ask a driver for the target.
    gpu_target = GPUTarget(*TARGETS[target])
    backend = real.compiler.make_backend(gpu_target)
    bind = create_function_from_signature(jitted.signature, jitted.params, backend)
    options, *specialisation = jitted._pack_args(backend, kwargs, *bind(*args, **kwargs))
    source = real.compiler.ASTSource(jitted, *specialisation)
    code = real.compile(source, gpu_target, vars(options)).asm
    if "amdgcn" in code:
        assembly = code["amdgcn"]
        registers = _number(".vgpr_count", assembly)
        return Compiled(assembly, registers, _number(".private_segment_fixed_size", assembly))
    listing = _disassemble(code["cubin"])
    return Compiled(code["ptx"], _number("REG", listing), _number("STACK", listing), listing)


def _number(label: str, text: str) -> int:
    return int(re.findall(rf"{label}: *(\d+)", text)[0])


def _disassemble(cubin: bytes) -> str:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "kernel.cubin")
        path.write_bytes(cubin)
        command = [real.knobs.nvidia.cuobjdump.path, "-res-usage", "-sass", path]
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
        home = Path(__file__).parents[2]
        try:
            done = subprocess.run(
                [sys.executable, "-X", "utf8", "-c", _INTERPRET, path, home, *sys.path],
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
