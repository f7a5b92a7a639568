"""Comparing an answer with the right one, and saying what went wrong. It needs no torch."""

import contextlib
import copy
import functools
import inspect
import math
import textwrap
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, SupportsFloat

import numpy as np

from ...simulator.memory import is_tensor
from .cases import Case
from .exercises import Exercise, Wrong, describe

Function = Callable[..., object]
# An answer key takes a case's arguments. It yields ("right", the right result), and then a hint
# and a result for each common mistake. The mistakes are worked out only for a wrong answer.
Results = Iterator[tuple[str, Any]]
Key = Callable[..., Results]


def compare(
    answer: Function,
    right: Function,
    cases: Iterable[Case],
    mistakes: Mapping[str, Function] | None = None,
) -> None:
    """Raise `Wrong` at the first tuple of arguments on which `answer` and `right` disagree.

    Put the smallest case first. `mistakes` maps a hint to a function that makes one common
    mistake; the student gets the hint if their answer behaves like that function.
    """

    @functools.wraps(right)
    def key(*case: object) -> Results:
        yield "right", right(*copy.deepcopy(case))
        for hint, mistake in (mistakes or {}).items():
            yield hint, mistake(*case)

    cases = list(cases)
    if not cases:
        raise ValueError("`compare` was given no cases, so any answer would pass")
    check_function(answer, key, cases)


def check_function(answer: Function, key: Key, cases: Sequence[Case]) -> None:
    """Raise `Wrong` at the first case on which `answer` is not the key's right result."""
    if not callable(answer):
        raise Wrong(f"The answer must be a function, not {type(answer).__name__}.")
    for case in cases:
        _, expected = next(key(*case))  # first, so that a faulty case blames no answer
        inputs = show(by_name(key, case))
        actual = call(answer, case, inputs)
        if problem := difference(actual, expected):
            hint = diagnose(answer, key, case, cases[-1])
            raise Wrong(f"{hint}The smallest input that fails is\n{inputs}\n{problem}")


def call(answer: Function, case: Case, inputs: str) -> Any:
    """An answer's result for a copy of this case. `inputs` describes the case, if it raises."""
    try:
        return answer(*copy.deepcopy(case))
    except (NotImplementedError, Wrong):
        raise
    except Exception as error:
        raise Wrong(f"Your answer raised {describe(error)}\nThe input was\n{inputs}") from error


def by_examples(name: str, examples: Mapping[str, object], namespace: dict[str, Any]) -> Exercise:
    """What a student can check of a private exercise. It earns no points."""

    def check(answer: object, seed: int) -> None:
        for example, expected in examples.items():
            if problem := difference(eval(example, {"np": np} | namespace), expected):
                raise Wrong(f"This example fails:\n  {example}\n{problem}")

    return Exercise("", name, name, 0, check)


def by_name(function: Function, case: Case) -> dict[str, Any]:
    return dict(zip(inspect.signature(function).parameters, case, strict=False))


def diagnose(answer: Function, key: Key, small: Case, large: Case) -> str:
    """The hint of the first mistake that gives the answer's results on both cases."""
    with contextlib.suppress(Exception):  # an answer that raises here gets no hint
        on_small = answer(*copy.deepcopy(small))
        on_large = answer(*copy.deepcopy(large))
        mistakes = zip(key(*small), key(*large), strict=True)
        next(mistakes)  # past the right results
        for (hint, first), (_, second) in mistakes:
            if not (difference(on_small, first) or difference(on_large, second)):
                return f"Likely cause: {hint}\n"
    return ""


def difference(actual: object, expected: object) -> str:
    """How two arrays, numbers or sequences of numbers differ; empty if only by rounding."""
    if actual is None:
        return "Your function returned None. Is `return` missing?"
    want = floats(expected)
    try:
        got = floats(actual)
    except (TypeError, ValueError, RuntimeError):
        return f"Expected an array or numbers, but got {type(actual).__name__}."
    if got.shape != want.shape:
        return f"Expected the shape {want.shape}, but got {got.shape}."
    size = abs(want).max(initial=0, where=np.isfinite(want))
    tolerance = 1e-4 * size + 1e-6
    if _is_integer(expected):  # however large a count is, the next one is wrong
        tolerance = min(tolerance, 0.01)
    wrong = ~np.isclose(got, want, rtol=0, atol=tolerance, equal_nan=True)
    if not wrong.any():
        return ""
    if want.size <= 12:
        return "The results differ:\n" + show({"expected": want, "yours": got})
    at = tuple(np.argwhere(wrong)[0].tolist())
    return (
        f"{int(wrong.sum())} of {want.size} values differ. "
        f"At {list(at)}, expected {want[at]:.6g} but got {got[at]:.6g}."
    )


def _is_integer(value: object) -> bool:
    if isinstance(value, list | tuple):
        return all(map(_is_integer, value))
    return "int" in str(getattr(value, "dtype", type(value)))


def floats(value: object) -> np.ndarray:
    """Numbers, an array or a tensor as an array."""
    if isinstance(value, str):
        raise TypeError("text is not a number")
    if any(map(is_tensor, value if isinstance(value, list | tuple) else [value])):
        import torch  # NumPy cannot read a tensor on a GPU, or in a graph

        return torch.as_tensor(value, dtype=torch.float64).numpy(force=True)
    return np.asarray(value, np.float64)


def show(values: Mapping[str, object]) -> str:
    """One indented line for each value: small arrays in full, large ones by their shape."""
    return textwrap.indent("\n".join(f"{k} = {_short(v)}" for k, v in values.items()), "  ")


def _short(value: Any) -> str:
    if is_tensor(value) or isinstance(value, np.ndarray):
        large = math.prod(value.shape) > 24
        return f"an array of shape {tuple(value.shape)}" if large else _short(value.tolist())
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_short, value))}]"
    # Adding zero turns −0 into 0.
    return f"{value + 0.0:.6g}" if isinstance(value, float) else repr(value)


def check_number(answer: SupportsFloat, results: Results) -> None:
    """Accept a number within 0.2% of the right one. The message never reveals that."""
    _, right = next(results)
    try:
        value = float(answer)
    except (TypeError, ValueError, RuntimeError):
        raise Wrong(f"The answer must be one number, not {type(answer).__name__}.") from None
    if math.isclose(value, right, rel_tol=0.002):
        return
    for hint, mistake in results:
        if math.isclose(value, mistake, rel_tol=0.002):
            raise Wrong(f"{value:.6g} is not right. Likely cause: {hint}")
    if math.isclose(value, right, rel_tol=0.02):
        raise Wrong(f"{value:.6g} is close. Keep four significant figures, and every small term.")
    raise Wrong(f"{value:.6g} is not right. Go through your working again with the next hint.")
