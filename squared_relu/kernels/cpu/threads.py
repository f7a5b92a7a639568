"""Running a compiled loop on as many of Numba's threads as is safe."""

import os
import sys
import threading
import time
from collections.abc import Callable
from typing import TypeVar

import numba
import torch

from ...machine import Load
from ..openmp import OPENMP

WEIGHTS_PER_THREAD = 2**16  # for fewer than this, waking a thread costs more than it saves
LOOK_EVERY = 0.2  # seconds, at how busy the machine is

Result = TypeVar("Result")


def _start_threads() -> int:
    """Start Numba's threads, and undo what that does to the OpenMP runtime shared with PyTorch.

    It resets the number of threads, and on Linux it allows nested teams. With those, PyTorch's
    attention starts new threads for each small product, and can take a hundred times as long.
    """
    nested = OPENMP.omp_get_nested() if hasattr(OPENMP, "omp_get_nested") else None
    threads = torch.get_num_threads()
    most = numba.get_num_threads()
    if nested is not None:
        OPENMP.omp_set_nested(nested)
    if torch.get_num_threads() != threads:  # the call changes MKL's settings too
        torch.set_num_threads(threads)
    return most


_most = _start_threads()
_lock = threading.RLock()  # its usual thread pool on macOS aborts if two callers enter at once
_load = Load()
_free = _most  # cores, when we last looked


def _work_alone() -> None:
    """Numba's threads do not survive a fork, and a child that woke them would die."""
    global _most
    _most = 1


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_work_alone)


def run(loop: Callable[..., Result], work: int, *args: object) -> Result:
    """`loop(shares, *args)`, with a share for each thread. `work` counts the weights to read."""
    shares = min(_most, torch.get_num_threads(), work // WEIGHTS_PER_THREAD)
    if shares <= 1:
        return loop(1, *args)
    with _lock:
        free = _free_cores()
        if free >= _most:
            return loop(shares, *args)
        usual = numba.get_num_threads()
        numba.set_num_threads(min(free, shares))  # the shares stay, and so the order of the sums
        try:
            return loop(shares, *args)
        finally:
            numba.set_num_threads(usual)


def _free_cores() -> int:
    """A call ends when its last thread does, and one that shares a core waits for milliseconds."""
    global _load, _free
    if time.monotonic() - _load.since > LOOK_EVERY:
        _free = _load.free_cores()
        _load = Load()
    return _free
