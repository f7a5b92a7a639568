"""The list of labs, and `Lab`, which checks answers inside a notebook.

To add an exercise:

1. Its check goes in its lab's module here, under `@exercise(..., since=N)`, where N is one more
   than the `version` in the master's `Lab(...)` line. The check has the name of the student's
   answer. Copy a neighbour: a right answer, cases, and a hint for each mistake. A lab holds at
   most nine exercises, the written one included.
2. The master, in `notebooks/labs`, gets `version=N`, the new total in its first cell, and three
   cells, at the place that the check has in its module:
   - the question, headed `## Exercise 2.8: The check's title`, then `*3 points, about 10 minutes.*`
     as a paragraph, and with two hints. Number the later exercises again;
   - the solution, with the marks that `copies.py` describes;
   - `lab.check("name")`.
3. `squared-relu labs DIR --solutions` hands it out, and `squared-relu grade DIR --out GRADES`
   checks it. Without `--solutions`, the copies are blank.
4. In `tests/classroom`, `test_checks.py` needs two `WRONG` answers and `ANOTHER` right one,
   `test_mutants.py` a way to call the answer, and `test_copies.py` the total in `POSSIBLE`. The
   grader's tests there hand in lab 2, so many of them spell out its points or its version.
5. `book/grading.md` gives the totals and the versions, and `book/teaching.md` cites exercises by
   number.
"""

import runpy
import sys
import textwrap
from pathlib import Path

from ...files import InputError
from . import lab1, lab2, lab3
from .exercises import Exercise, assess, describe
from .pictures import draw

FORMAT = "squared-relu lab"
LABS = {"lab1": lab1, "lab2": lab2, "lab3": lab3}
_PRIVATE = "<private checks>"  # the `__name__` under which an instructor's own file runs


def load_exercises(checks: str | Path | None = None) -> dict[str, list[Exercise]]:
    """Each lab's exercises in order, followed by those of the Python file `checks`."""
    namespaces = [vars(module) for module in LABS.values()]
    if checks is not None:
        try:
            namespaces.append(runpy.run_path(str(checks), run_name=_PRIVATE))
        except Exception as error:
            cause = describe(error, _PRIVATE)
            raise InputError(f"cannot load the checks in {checks}: {cause}") from None
    labs: dict[str, dict[str, Exercise]] = {lab: {} for lab in LABS}
    for namespace in namespaces:
        found = [value for value in namespace.values() if isinstance(value, Exercise)]
        if not found:
            raise InputError(f"{checks} defines no exercise")
        for task in found:
            if task.lab not in labs:
                raise InputError(f"{task.name} names the lab {task.lab!r}; use {', '.join(LABS)}")
            labs[task.lab][task.name] = task
    return {lab: list(tasks.values()) for lab, tasks in labs.items()}


VERSIONS = {lab: max(task.since for task in tasks) for lab, tasks in load_exercises().items()}
VERSION = max(VERSIONS.values())


def check_version(version: object, newest: int = VERSION) -> None:
    if version not in range(1, newest + 1):
        raise InputError(
            f"this lab has format version {version!r}, and this release of squared-relu reads "
            f"up to version {newest}; use the release that wrote it"
        )


class Lab:
    """Checks the answers in a lab notebook. `checks` names a Python file of further exercises."""

    def __init__(
        self, name: str, *, seed: int = 0, version: int = 1, checks: str | None = None
    ) -> None:
        if name not in LABS:
            raise InputError(f"unknown lab {name!r}; choose from {', '.join(LABS)}")
        check_version(version, VERSIONS[name])
        self.numbers = LABS[name].numbers(seed)
        self._seed = seed
        self._tasks = {t.name: t for t in load_exercises(checks)[name] if t.since <= version}

    def check(self, name: str | None = None) -> None:
        """Say whether the answer called `name` is right, and if not, why. No name checks all."""
        if name is not None and not (isinstance(name, str) and name in self._tasks):
            raise InputError(f"give one of these names, in quotes: {', '.join(self._tasks)}")
        namespace = sys._getframe(1).f_globals
        points = 0
        for task in [self._tasks[name]] if name else self._tasks.values():
            feedback = assess(task, namespace, self._seed)
            points += task.points * (feedback.outcome == "passed")
            verdict = {
                "passed": f"right, {task.points} points.",
                "failed": "not right yet.",
                "broken": "its check is faulty.",
                "unanswered": "not answered yet.",
                "written": f"{len(feedback.message.split())} words, for your instructor to mark.",
            }[feedback.outcome]
            print(f"{task.name}: {verdict}")
            if name and feedback.outcome in ("failed", "unanswered", "broken"):
                print(textwrap.indent(feedback.fault or feedback.message, "  "))
            if name and feedback.picture and "IPython" in sys.modules:
                from IPython.display import HTML, display

                display(HTML(draw(feedback.picture)))
        if not name:
            possible = sum(task.points for task in self._tasks.values() if task.check)
            print(f"\n{points} of {possible} automatic points.")
