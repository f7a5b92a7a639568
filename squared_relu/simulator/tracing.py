"""The record of what simulated kernels read and wrote."""

import sys
from contextvars import ContextVar
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any

import numpy as np

from .memory import Access, Memory, is_tensor


@dataclass(frozen=True)
class Launch:
    """One `kernel[grid](...)`, with its arguments by name and its accesses in order."""

    kernel: Any
    grid: tuple[int, ...]
    arguments: dict[str, Any]
    accesses: list[Access]
    memories: list[Memory] = field(repr=False)


@dataclass
class Trace:
    """The launches inside a `with trace()`. Name an argument, or pass the tensor itself."""

    max_steps: float = np.inf
    steps: int = 0
    launches: list[Launch] = field(default_factory=list)

    def accesses(self, argument: object = None) -> list[Access]:
        """The accesses to one argument, or to all, in the order in which they ran."""
        accesses = [access for launch in self.launches for access in launch.accesses]
        if argument is None:
            return accesses
        own = {id(access) for memory in self._memories(argument) for access in memory.accesses}
        return [access for access in accesses if id(access) in own]

    def bytes_read(self, argument: object = None) -> int:
        """The bytes that loads fetched from one argument, or from all."""
        return sum(a.bytes for a in self.accesses(argument) if a.kind == "load")

    def bytes_written(self, argument: object = None) -> int:
        """The bytes that stores and atomic operations wrote to one argument, or to all."""
        return sum(a.bytes for a in self.accesses(argument) if a.kind != "load")

    def reads(self, argument: object) -> Any:
        """How many loads read each element, as a tensor or array like the argument."""
        return self._counts(argument, loads=True)

    def writes(self, argument: object) -> Any:
        """How many stores and atomic operations wrote each element, in the same form."""
        return self._counts(argument, loads=False)

    def races(self) -> list[str]:
        """The arguments in which two programs share a written element without atomics."""
        return sorted({m.name for launch in self.launches for m in launch.memories if _raced(m)})

    def _memories(self, argument: object) -> list[Memory]:
        known = [memory for launch in self.launches for memory in launch.memories]
        found = [m for m in known if _key(argument) in (m.name, _key(m.argument))]
        if not found:  # a count of zero would pass for a perfect kernel
            what = repr(argument) if isinstance(argument, str) else "this tensor"
            raise LookupError(f"no kernel in this trace was given {what}; only CPU launches count")
        return found

    def _counts(self, argument: object, loads: bool) -> object:
        memory = self._memories(argument)[0] if isinstance(argument, str) else Memory("", argument)
        counts = np.zeros(len(memory.flat), np.int64)
        for access in self.accesses(argument):
            if (access.kind == "load") == loads:
                counts[access.offsets] += 1
        counts = memory.shaped(counts)
        return sys.modules["torch"].from_numpy(counts) if is_tensor(memory.argument) else counts


def _raced(memory: Memory) -> bool:
    if all(access.kind == "load" for access in memory.accesses):
        return False
    users = np.zeros(len(memory.flat), int)
    written, plain = np.zeros((2, len(users)), bool)
    for _, accesses in groupby(memory.accesses, lambda access: access.program):  # each in its turn
        users[np.concatenate([access.offsets for access in accesses])] += 1
    for access in memory.accesses:
        written[access.offsets] |= access.kind != "load"
        plain[access.offsets] |= access.kind in ("load", "store")
    return any(users[written & plain] > 1)


def _key(x: Any) -> object:
    """What tells arguments apart: a name, or an address and a length."""
    if isinstance(x, str):
        return x
    return (x.data_ptr(), x.numel()) if is_tensor(x) else (x.ctypes.data, x.size)


TRACE: ContextVar[Trace | None] = ContextVar("trace", default=None)
