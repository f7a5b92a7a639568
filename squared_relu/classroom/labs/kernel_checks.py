"""Checking a kernel in the simulator: its values, its writes and its reads. It needs no torch."""

import sys
from collections.abc import Callable, Sequence
from typing import NoReturn

import numpy as np
from numpy import ndarray

from ...simulator import KernelError, Trace, trace, triton
from ...simulator.launching import Kernel
from .cases import Case, with_fractions
from .comparing import Key, by_name, call, diagnose, difference, show
from .exercises import Wrong
from .pictures import SHOWN, Attempt
from .tensors import as_tensors

_MAX_STEPS = 30_000  # statements in one launch: hundreds of times what a solution takes
_SMALLEST = "The smallest input that fails is"
_UNDEFINED = "Likely cause: a masked load with no `other=` is undefined.\n"


def check_kernel(
    answer: Kernel,
    key: Key,
    cases: Sequence[Case],
    launch: Callable[..., None],
    *,
    start: float = np.nan,
    needed: Callable[..., dict[str, ndarray]] = lambda **inputs: {},
    waste: Callable[..., str] = lambda record, **inputs: "",
) -> None:
    """Check a kernel's writes and values from the smallest case up, then its reads.

    `launch(kernel, out, *case)` runs it on an output filled with `start`. `needed(*case)` gives
    the rows that may be read, for each matrix by its name among the arguments of `key`.
    `waste(record, *case)` describes any other needless work.
    """
    if not hasattr(answer, "fn"):
        raise Wrong("This must be a kernel: keep the line `@triton.jit` above it.")
    kernel = triton.jit(answer)
    kernel.launch_decides = True  # the checks choose the sizes of the blocks
    if "NotImplementedError" in kernel.fn.__code__.co_names:
        raise NotImplementedError
    SHOWN.set(None)

    def run(*case: object) -> Attempt:
        inputs = by_name(key, case)
        _, expected = next(key(*case))
        out = np.full_like(expected, start)
        # An autotuner's hooks expect tensors.
        arguments = as_tensors([out, *case]) if "torch" in sys.modules else [out, *case]
        try:
            with trace(_MAX_STEPS) as record:
                attempt = Attempt(inputs, out, expected, record, needed(**inputs))
                launch(kernel, *arguments)
        except KernelError as error:
            raise Wrong(f"{error}\n{_SMALLEST}\n{_describe(attempt)}") from None
        return attempt

    cases = with_fractions(cases)
    attempts = []
    for case in cases:
        attempt = call(run, case, show(by_name(key, case)))
        if problem := _bad_writes(attempt.record, attempt.out, shared=start == 0):
            _refuse(attempt, problem)
        if problem := difference(attempt.out, attempt.expected):
            undefined = np.isnan(attempt.out) & ~np.isnan(attempt.expected)
            cause = _UNDEFINED if undefined.any() else ""
            hint = diagnose(lambda *case: run(*case).out, key, case, cases[-1])
            _refuse(attempt, f"{cause}{hint}{problem}")
        attempts.append(attempt)
    for attempt in reversed(attempts):  # the largest makes the best picture
        if problem := _needless_reads(attempt) or waste(attempt.record, **attempt.inputs):
            _refuse(attempt, problem, heading="The input was")
    SHOWN.set(attempts[-1])


def _refuse(attempt: Attempt, problem: str, heading: str = _SMALLEST) -> NoReturn:
    SHOWN.set(attempt)
    raise Wrong(f"{problem}\n{heading}\n{_describe(attempt)}")


def _describe(attempt: Attempt) -> str:
    """The inputs, and the grid and sizes, which the student cannot otherwise see."""
    text = show(attempt.inputs)
    for launch in attempt.record.launches:
        sizes = [f"{name} = {n}" for name, n in launch.arguments.items() if isinstance(n, int)]
        text += f"\nThe launch had the grid {launch.grid}, with {', '.join(sizes)}."
    return text


def _bad_writes(record: Trace, out: ndarray, *, shared: bool) -> str:
    """`shared` says that every program adds to the output, and none has a part of its own."""
    if record.bytes_written() > record.bytes_written(out):
        return "The kernel writes to one of its inputs."
    if races := record.races():
        cure = (
            "Each has only a part of the sum, so they must add atomically."
            if shared
            else "Give each its own elements: where does program `tl.program_id(0)` start?"
        )
        return (
            f"Several programs write the same elements of `{races[0]}`, and on a GPU they would "
            f"race.\n{cure}"
        )
    if not shared and (missed := np.flatnonzero(record.writes(out) == 0).tolist()):
        return f"The outputs {missed} are never stored. Store every one, even a zero."
    return ""


def _needless_reads(attempt: Attempt) -> str:
    wasted = []
    for name, live in attempt.live.items():
        if rows := np.flatnonzero(attempt.read(name).any(axis=1) & ~live).tolist():
            wasted.append(f"rows {rows} of `{name}`")
    if not wasted:
        return ""
    return (
        f"The values are right, but the kernel read {' and '.join(wasted)}, which it should "
        "skip.\nOnly a load's own mask stops a fetch. If yours already skips some rows, "
        "check why its test lets these through."
    )
