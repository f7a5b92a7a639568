"""Show versions and devices, and run each back end to see that it works.

The exit status is 1 if something that should work here does not. A part that is optional, or
that this machine cannot have, is reported as absent and is no failure.
"""

import argparse
import sys
from importlib.util import find_spec

EXTRAS = {
    "notebooks": ("matplotlib", "ipywidgets", "anywidget", "nbformat"),
    "hf": ("transformers",),
    "book": ("jupyter_book",),
}
REINSTALL = "reinstall the package in a new virtual environment"
FIX_NUMBA = "pip install --upgrade numba, and set NUMBA_CACHE_DIR to a folder you can write to"
FIX_TRITON = 'pip install "triton>=3.6"; use the version that your torch asks for'
FIX_GPU = "Triton needs a C compiler, and supports compute capability 8.0 and later"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """It has none."""


def run(args: argparse.Namespace) -> int:
    import torch

    from .. import machine

    for name, value in (machine.versions() | machine.hardware()).items():
        print(f"{name:14}{value}")
    gpus = [torch.cuda.get_device_name(i) for i in range(machine.count_gpus())]
    mps = ["mps"] if torch.backends.mps.is_available() else []
    print(f"{'devices':14}{', '.join(['cpu', *gpus, *mps])}\n")

    print("Running each back end. Numba compiles for some seconds the first time.", file=sys.stderr)
    passed = _try("torch", "torch", "cpu", REINSTALL)
    passed &= _try("numba", "numba", "cpu", FIX_NUMBA)
    passed &= _try("triton, simulated", "triton", "cpu", REINSTALL)
    has_triton = find_spec("triton")
    no_triton = FIX_TRITON if sys.platform == "linux" else "Triton is published for Linux only"
    if has_triton:
        passed &= _try("triton, interpreted", "interpreter", "cpu", FIX_TRITON)
    else:
        _say("triton, interpreted", "absent", f"the simulator stands in; {no_triton}")
    if gpus and has_triton:
        passed &= _try("triton, on the GPU", "triton", "cuda", FIX_GPU)
    elif not gpus and torch.cuda.device_count():
        _say("triton, on the GPU", "FAILED", "torch cannot start the GPU; update its driver")
        passed = False
    else:
        _say("triton, on the GPU", "absent", no_triton if gpus else "torch sees no CUDA device")
    if mps:
        passed &= _try("auto, on mps", "auto", "mps", "use --device cpu")

    for extra, modules in EXTRAS.items():
        if missing := ", ".join(name for name in modules if not find_spec(name)):
            fix = f'no {missing}; pip install "PATH[{extra}]", with the wheel or checkout as PATH'
            _say(f"extra: {extra}", "absent", fix)
        else:
            _say(f"extra: {extra}", "ok")
    return 0 if passed else 1


def _say(name: str, state: str, detail: str = "") -> None:
    print(f"{name:22}{state:8}{detail}".rstrip(), flush=True)


def _try(name: str, backend: str, device: str, fix: str) -> bool:
    """Run a back end and say what came of it. One that cannot even be imported has failed too."""
    try:
        if backend == "interpreter":
            from ..kernels.toolchain import check_interpreter

            check_interpreter()
        else:
            from ..bench.workloads import check_kernels

            check_kernels(backend, device)
    except Exception as error:
        cause = str(error).strip().partition("\n")[0]
        if cause.startswith("MPS backend out of memory"):  # for a check of under a megabyte
            _say(name, "absent", "torch lists MPS but cannot allocate on it, as in a virtual Mac")
            return True
        _say(name, "FAILED", f"{type(error).__name__}: {cause}\n{'':30}fix: {fix}")
        return False
    _say(name, "ok")
    return True
