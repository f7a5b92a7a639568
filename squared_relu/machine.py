"""What this computer has: its devices, processor, memory and library versions."""

import contextlib
import platform
import re
import time
from importlib import metadata

import psutil
import torch

from . import __version__
from .files import InputError

LIBRARIES = ("torch", "numpy", "numba", "triton", "transformers")


def count_gpus() -> int:
    """`device_count` alone includes the GPUs whose driver is too old for this torch."""
    return torch.cuda.device_count() if torch.cuda.is_available() else 0


def best_device() -> str:
    """A GPU if there is one."""
    return "cuda" if count_gpus() else "mps" if torch.backends.mps.is_available() else "cpu"


def pick_device(name: str) -> torch.device:
    """The device called `name`, or an error that says why it cannot be used here."""
    if not re.fullmatch(r"cpu|mps|cuda(:[1-9]?[0-9])?", name):
        raise InputError(f"unknown device {name!r}; choose cpu, cuda, cuda:N or mps")
    device = torch.device(name)
    if device.type == "cuda" and (device.index or 0) >= (found := count_gpus()):
        raise InputError(f"cannot use {name}: torch {torch.__version__} sees {found} CUDA devices")
    if device.type == "mps" and not torch.backends.mps.is_available():
        raise InputError("cannot use mps: it needs a Mac with Apple silicon")
    return device


def free_memory(device: torch.device) -> int:
    """The bytes that can be allocated on `device` now."""
    if device.type != "cuda":
        return psutil.virtual_memory().available
    torch.cuda.empty_cache()
    return torch.cuda.mem_get_info(device)[0]


def check_memory(work: str, needed: float, *devices: torch.device | str) -> None:
    """Refuse `work` at once if it would need more bytes than one of these devices has free."""
    available = min(free_memory(torch.device(device)) for device in devices)
    if needed > available:
        raise InputError(
            f"{work} needs about {needed / 1e9:,.1f} GB of memory, "
            f"and {available / 1e9:,.1f} GB is available"
        )


class Load:
    """How much of the processor other programs have left to us since this was made."""

    def __init__(self) -> None:
        self.since, self._ours_or_idle = time.monotonic(), self._seconds()

    def _seconds(self) -> float:
        times = psutil.cpu_times()
        idle = times.idle + getattr(times, "iowait", 0)  # only Linux counts these apart
        return time.process_time() + idle

    def free_cores(self) -> int:
        """The whole cores, on average, and at least one. Give it a tenth of a second or more."""
        elapsed = max(time.monotonic() - self.since, 1e-3)
        return max(int((self._seconds() - self._ours_or_idle) / elapsed + 0.4), 1)

    def busy(self) -> bool:
        """Whether PyTorch's threads had to share cores, which makes any timing unreliable."""
        return self.free_cores() < min(torch.get_num_threads(), psutil.cpu_count() or 1)


def processor() -> str:
    return torch.cpu.get_capabilities().get("cpu_name") or platform.machine()


def hardware(device: str = "cpu") -> dict[str, str | int]:
    facts: dict[str, str | int] = {
        "system": f"{platform.system()} {platform.machine()}",
        "cpu": processor(),
        "threads": torch.get_num_threads(),
        "memory_gib": round(psutil.virtual_memory().total / 2**30),
    }
    if torch.device(device).type == "cuda":
        facts["gpu"] = torch.cuda.get_device_name(device)
    return facts


def versions() -> dict[str, str]:
    """The versions of Python, this package, and those of `LIBRARIES` that are installed."""
    found = {"python": platform.python_version(), "squared-relu": __version__}
    for library in LIBRARIES:
        with contextlib.suppress(metadata.PackageNotFoundError):
            found[library] = metadata.version(library)
    return found
