"""What an exercise is, and how one answer to it becomes feedback."""

import contextlib
import inspect
import sys
import traceback
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from .pictures import SHOWN, shown_picture

Check = Callable[[Any, int], object]


class Wrong(Exception):
    """Raised by a check, with a message that tells the student what is wrong."""


@dataclass(frozen=True)
class Exercise:
    lab: str
    name: str  # the variable, function or class that holds the answer
    title: str
    points: int
    check: Check | None = None  # None for a written answer, which a person marks
    rubric: str = ""
    since: int = 1  # the first version of its lab that has it
    # What students are given of a private exercise.
    question: str = ""
    stub: str = ""
    examples: Mapping[str, object] = field(default_factory=dict, compare=False)
    number: str = field(default="", compare=False)  # such as "2.1", once it is assigned

    @property
    def private(self) -> bool:
        """Whether its check is an instructor's own."""
        return bool(self.check) and not self.check.__module__.startswith("squared_relu.")

    def __post_init__(self) -> None:
        if not (isinstance(self.points, int | float) and self.points >= 0):
            raise ValueError(f"the points of `{self.name}` must be a number, and not negative")
        if self.check:
            inspect.signature(self.check).bind("answer", "seed")


Exercises = dict[str, list[Exercise]]  # by lab


@dataclass(frozen=True)
class Feedback:
    outcome: str  # "passed", "failed", "unanswered", "written", or "broken" for a faulty check
    message: str = ""  # for a written answer, its text
    picture: str = ""  # what a kernel read, as `pictures.draw` takes it
    fault: str = ""  # an error in a private check, which only the instructor may see


def exercise(
    lab: str,
    title: str,
    points: int,
    *,
    since: int = 1,
    question: str = "",
    stub: str = "",
    examples: Mapping[str, object] = {},
) -> Callable[[Check], Exercise]:
    """Make an exercise of `check(answer, seed)`, which raises `Wrong` unless the answer is right.

    The student's answer must have the same name as the check. An exercise that is added to a
    lab gets the next version as `since`, so that the copies already handed out keep their totals.

    Of a private exercise, `squared-relu labs --checks` hands out only the `question`, the `stub`
    to fill in, and the `examples`, which map the text of a call to its right result.
    """
    return lambda check: Exercise(
        lab, check.__name__, title, points, check, "", since, question, stub, examples
    )


def written(
    lab: str, name: str, title: str, rubric: Mapping[str, int], *, question: str = ""
) -> Exercise:
    """An exercise whose answer is the text in `name`. The rubric gives each criterion's points."""
    lines = "\n".join(f"({points}) {criterion}" for criterion, points in rubric.items())
    stub = f'{name} = r"""\n\n"""'
    return Exercise(lab, name, title, sum(rubric.values()), None, lines, 1, question, stub)


def assess(task: Exercise, namespace: Mapping[str, object], seed: int) -> Feedback:
    """Check the answer in `namespace`. The notebook, the site and the grader all come here."""
    answer = namespace.get(task.name, ...)
    if answer is ... or (isinstance(answer, str) and not answer.strip()):
        return Feedback("unanswered", f"`{task.name}` has no value yet.")
    if task.check is None:
        if isinstance(answer, str):
            return Feedback("written", answer.strip())
        return Feedback("failed", f"`{task.name}` must be text, between triple quotes.")
    SHOWN.set(None)
    try:
        with _plain_torch(seed) if "torch" in sys.modules else contextlib.nullcontext():
            returned = task.check(answer, seed)
    except (Exception, SystemExit) as error:
        return _fault(task, error) or _failure(task, error)
    if isinstance(returned, str | None) and not returned:
        return Feedback("passed", picture=shown_picture())
    # Any other value was meant as a verdict, and must not pass as one.
    fault = f"{inspect.getfile(task.check)}: it returned {returned!r}; it must raise Wrong instead"
    return Feedback("broken", fault=fault)


@contextlib.contextmanager
def _plain_torch(seed: int) -> Iterator[None]:
    """Torch with its usual settings and this seed, whatever the notebook has done to it."""
    import torch

    dtype = torch.get_default_dtype()
    try:
        torch.set_default_dtype(torch.float32)
        with torch.random.fork_rng(devices=[]), torch.device("cpu"), torch.enable_grad():
            torch.default_generator.manual_seed(seed)
            yield
    finally:
        torch.set_default_dtype(dtype)


def _failure(task: Exercise, error: BaseException) -> Feedback:
    if isinstance(error, Wrong):
        return Feedback("failed", str(error), shown_picture())
    if isinstance(error, NotImplementedError):
        return Feedback("unanswered", f"`{task.name}` still raises NotImplementedError.")
    return Feedback("failed", f"Your answer raised {describe(error)}")


def _fault(task: Exercise, error: BaseException) -> Feedback | None:
    """Feedback that gives nothing away, if a private check met this error in its own code.

    A name that is missing there is the check's fault. Anything else may be an odd answer's.
    """
    private = task.check.__module__ if task.private else ""
    if isinstance(error, Wrong) and error.__cause__ and _modules(error)[-1] != private:
        error = error.__cause__  # `compare` blames the answer, which may be the check's wrapper
    modules = _modules(error)
    if private not in modules or "__main__" in modules or isinstance(error, Wrong | AssertionError):
        return None
    certain = modules[-1] == private and isinstance(error, NameError | ImportError)
    last = _lines(error, private)[-1]
    return Feedback(
        "broken" if certain else "failed",
        "The check could not use your answer. Does it take and return what the question asks?",
        fault=f"{last.filename}, line {last.lineno}: {describe(error, private)}",
    )


def describe(error: BaseException, module: str = "__main__") -> str:
    """An error, with the last line of `module`, by default the notebook, that led to it."""
    text, lines = str(error), [frame.line for frame in _lines(error, module)]
    if isinstance(error, SyntaxError):
        text, lines = error.msg, [error.text]
    text = f"{type(error).__name__}: {text}".removesuffix(": ")
    if isinstance(error, EOFError):
        text += " (an answer cannot wait for input)"
    return f"{text}\n  in the line: {lines[-1].strip()}" if lines and lines[-1] else text


def _modules(error: BaseException) -> list[str | None]:
    return [frame.f_globals.get("__name__") for frame, _ in traceback.walk_tb(error.__traceback__)]


def _lines(error: BaseException, module: str) -> list[traceback.FrameSummary]:
    frames = zip(traceback.extract_tb(error.__traceback__), _modules(error), strict=False)
    return [frame for frame, name in frames if name == module]
