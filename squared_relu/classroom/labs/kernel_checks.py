"""Checking a kernel in the simulator: its values, its writes and its reads. It needs no torch."""

import inspect
import random
import sys
from collections.abc import Callable, Mapping
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy import ndarray

from ...simulator import KernelError, Trace, trace, triton
from .comparing import Function, compare, difference, show, with_fractions
from .exercises import Wrong
from .pictures import sketch

_MAX_STEPS = 30_000  # statements in one launch: hundreds of times what a solution takes


class Dice:
    """What torch draws after `manual_seed(seed)`, so that a seed's cases are the same anywhere."""

    def __init__(self, seed: int) -> None:
        state = [int(seed) % 2**32]  # torch and Python have one generator, but seed it differently
        for i in range(1, 624):
            state.append((1812433253 * (state[-1] ^ state[-1] >> 30) + i) % 2**32)
        self._twister = random.Random()
        self._twister.setstate((3, (*state, 624), None))

    def below(self, n: int, *shape: int) -> ndarray:
        """As `torch.randint(n, shape)`, in float32."""
        numbers = [self._twister.getrandbits(32) % n for _ in np.ndindex(shape)]
        return np.array(numbers, np.float32).reshape(shape)

    def whole(self, *shape: int) -> ndarray:
        """As `comparing.whole`."""
        return (1 + self.below(3, *shape)) * (2 * self.below(2, *shape) - 1)

    def order(self, n: int) -> ndarray:
        """As `torch.randperm(n)`."""
        order = np.arange(n)
        for i in range(n - 1):
            j = i + int(self.below(n - i))
            order[i], order[j] = order[j], order[i]
        return order


@dataclass(frozen=True)
class Attempt:
    """A kernel's launch on one case."""

    inputs: dict[str, Any]
    out: ndarray
    record: Trace
    live: dict[str, ndarray]  # for each matrix that has rows to skip, those that it may read

    def __str__(self) -> str:
        return f"{show(self.inputs)}{_launched(self.record)}"


# The launch that the last verdict was about, if it ran to its end. The site's pages draw it.
SHOWN: ContextVar[Attempt | None] = ContextVar("shown", default=None)


def check_kernel(
    answer: Any,
    right: Function,
    cases: list[Any],
    mistakes: Mapping[str, Function],
    launch: Callable[..., None],
    *,
    start: float = np.nan,
    needed: Callable[..., dict[str, ndarray]] = lambda **inputs: {},
    waste: Callable[..., str] = lambda record, **inputs: "",
) -> str:
    """Check a kernel's values, then its reads, and return the picture of them.

    `launch(kernel, out, *case)` runs it on an output filled with `start`. `needed(*case)` gives
    the rows that may be read, for each matrix by its name among the arguments of `right`.
    `waste(record, *case)` describes any other needless work.
    """
    if not hasattr(answer, "fn"):
        raise Wrong("The answer must be a kernel: keep the line `@triton.jit` above it.")
    kernel = triton.jit(answer)
    kernel.launch_decides = True  # the checks choose the sizes of the blocks
    if "NotImplementedError" in kernel.fn.__code__.co_names:
        raise NotImplementedError
    names = list(inspect.signature(right).parameters)
    attempts: list[Attempt] = []

    def run(*case: Any) -> ndarray:
        out, inputs = np.full_like(right(*case), start), dict(zip(names, case, strict=True))
        try:
            with trace(_MAX_STEPS) as record:
                attempt = Attempt(inputs, out, record, needed(**inputs))
                launch(kernel, *map(_argument, (out, *case)))
            SHOWN.set(attempt)
            _check_writes(record, out, shared=start == 0)
        except (KernelError, Wrong) as error:
            if isinstance(error, KernelError):
                SHOWN.set(None)
            raise Wrong(f"{error}\nThe smallest input that fails is\n{attempt}") from None
        attempts.append(attempt)
        return out

    try:
        compare(run, right, with_fractions(cases), mistakes)
    except Wrong as wrong:
        failed = next((a for a in attempts if difference(a.out, right(**a.inputs))), None)
        if failed is None:
            raise
        SHOWN.set(failed)
        undefined = np.isnan(failed.out) & ~np.isnan(right(**failed.inputs))
        cause = "Likely cause: a masked load with no `other=` is undefined.\n"
        cause = cause if undefined.any() else ""
        raise Wrong(f"{cause}{wrong}{_launched(failed.record)}") from None
    for attempt in reversed(attempts):  # the largest draws best
        SHOWN.set(attempt)
        if problem := _wasted_rows(attempt) or waste(attempt.record, **attempt.inputs):
            raise Wrong(f"{problem}\nThe input was\n{attempt}", _picture(attempt))
    SHOWN.set(attempts[-1])
    return _picture(attempts[-1])


def _argument(value: Any) -> Any:
    """A tensor on an array's memory, where there is torch, as an autotuner's hooks expect."""
    torch = sys.modules.get("torch")
    return torch.from_numpy(value) if torch and isinstance(value, ndarray) else value


def _reads(attempt: Attempt) -> list[tuple[str, ndarray, ndarray]]:
    inputs, record = attempt.inputs, attempt.record
    return [(name, record.reads(inputs[name]) > 0, live) for name, live in attempt.live.items()]


def _picture(attempt: Attempt) -> str:
    return "".join(sketch(*matrix) for matrix in _reads(attempt))


def _wasted_rows(attempt: Attempt) -> str:
    wasted = " and ".join(
        f"rows {rows} of `{name}`"
        for name, read, live in _reads(attempt)
        if (rows := np.flatnonzero(read.any(axis=1) & ~live).tolist())
    )
    return wasted and (
        f"The values are right, but the kernel read {wasted}, which it should skip.\nOnly a load's "
        "own mask stops a fetch. If yours already skips some rows, compare its test with the "
        "question's."
    )


def _check_writes(record: Trace, out: ndarray, *, shared: bool) -> None:
    """`shared` says that every program adds to the output, and none has a part of its own."""
    if record.bytes_written() > record.bytes_written(out):
        raise Wrong("The kernel writes to one of its inputs.")
    if races := record.races():
        cure = (
            "Each has only a part of the sum, so they must add atomically."
            if shared
            else "Give each its own elements: where does program `tl.program_id(0)` start?"
        )
        raise Wrong(
            f"Several programs write the same elements of `{races[0]}`, and on a GPU they would "
            f"race.\n{cure}"
        )
    if not shared and (missed := np.flatnonzero(record.writes(out) == 0).tolist()):
        raise Wrong(f"The outputs {missed} are never stored. Store every one, even a zero.")


def _launched(record: Trace) -> str:
    """The grid and the sizes, which the check chose and the student cannot otherwise see."""
    if not record.launches:
        return ""
    launch = record.launches[0]
    sizes = [f"{name} = {n}" for name, n in launch.arguments.items() if isinstance(n, int)]
    return f"\nThe launch had the grid {launch.grid}, with {', '.join(sizes)}."
