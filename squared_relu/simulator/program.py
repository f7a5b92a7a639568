"""The program that is running, and what can go wrong in it."""

import linecache
import re
import warnings
from contextvars import ContextVar
from dataclasses import dataclass, field
from types import FunctionType

Shape = tuple[int, ...]  # of a block or a grid, or a place in one

# Python and NumPy refuse much of what the compiler does. These put their reasons in its terms.
_REWORDED = {
    r"operands could not be broadcast together": "cannot broadcast",
    r"^Python int too large.*": "this integer is out of range for the type of the block",
    r"^Python integer (.*) out of bounds": r"\1 is out of range",
    r"^'(Block|Pointer)' object has no attribute '(\w+)'": (
        r"a block is not a torch tensor, and has no .\2; look in tl"
    ),
    r"^(module '.*\.language'|'types\.SimpleNamespace' object) has no attribute '(\w+)'.*": (
        r"there is no tl.\2 here: it is misspelt, or outside the simulator"
    ),
    r"^'int' object has no attribute .*": (
        r"\g<0> (a constexpr, or an argument equal to 1, is a plain int; use tl.cast)"
    ),
    r".*('Block' object cannot be interpreted as an integer|not '?Block\b).*": (
        "an axis, an index, tl.static_range, int() and float() need a compile-time number"
    ),
}


class KernelError(Exception):
    """A kernel did what the compiler or a GPU would not accept, or the simulator does not cover."""


class OutOfBounds(KernelError):
    """A load or store fell on something that is not an element of its argument."""


class OutOfSteps(KernelError):
    """A kernel ran more statements than `trace(max_steps=...)` allows."""


class UndefinedWarning(UserWarning):
    """A kernel's result depends on a value that Triton leaves undefined."""


@dataclass
class Program:
    """One of a launch's programs, while it runs."""

    index: Shape
    grid: Shape
    fn: FunctionType  # the kernel, or a function that it has called
    warned: dict  # the kernel's warnings so far, so that each is shown once
    line: int = 0
    causes: list[str] = field(default_factory=list)  # of the undefined values so far

    def warn(self, message: str) -> None:
        file = self.fn.__code__.co_filename
        warnings.warn_explicit(message, UndefinedWarning, file, self.line, registry=self.warned)

    def explain(self, error: Exception) -> KernelError:
        """The error of the statement that is running, with its place in the source."""
        message = str(error)
        if isinstance(error, AttributeError | TypeError) and "simulator" not in message:
            message += " (if Triton accepts this, it is outside the simulator)"
        for pattern, plainer in _REWORDED.items():
            message = re.sub(pattern, plainer, message)
        text = linecache.getline(self.fn.__code__.co_filename, self.line).strip()
        place = f"in {self.fn.__name__}, line {self.line}, program {self.index}"
        kind = type(error) if isinstance(error, KernelError) else KernelError
        return kind(f"{message}\n  {place}: {text}")


RUNNING: ContextVar[Program] = ContextVar("program")


def running() -> Program:
    program = RUNNING.get(None)
    if program is None:
        raise KernelError("tl works only inside a kernel, launched as kernel[grid](...)")
    return program
