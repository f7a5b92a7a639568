"""The list of labs, and `Lab`, which checks answers inside a notebook.

To add an exercise:

1. Its check goes in its lab's module here, under `@exercise(..., since=N)`, where N is one more
   than the module's `VERSION`, which becomes N. The check has the name of the student's answer,
   and uses NumPy, since it also runs in the lab's page. Copy a neighbour: its cases, and its
   answer key, which yields the right result and then each mistake's, with a hint. A lab holds at
   most nine exercises, the written one included.
2. The master, in `notebooks/labs`, gets `version=N`, the new total in its first cell, and three
   cells, at the place that the check has in its module:
   - the question, headed `## Lab exercise 2.8: The check's title`, then
     `*3 points, about 10 minutes.*` as a paragraph, and with two hints. It must make sense
     when it is assigned alone. Number the later exercises again;
   - the solution, with the marks that `copies.py` describes;
   - `lab.check("name")`.
3. `squared-relu labs DIR --solutions` hands it out, and `squared-relu grade DIR --out GRADES`
   checks it. Without `--solutions`, the copies are blank.
4. In `tests/classroom`, `test_checks.py` needs two `WRONG` answers and `ANOTHER` right one,
   `test_mutants.py` a way to call the answer, and `test_copies.py` the total in `POSSIBLE`. The
   grader's tests hand in lab 2, so for that lab about 35 of them need its new points, its new
   version, or the next free number. So do two in `tests/released/test_labs.py`, where no old
   file's points may change.
5. `book/grading.md` gives the totals, the versions and the number of its private exercise, and
   `book/teaching.md` cites exercises by number.
"""

import math
import runpy
import sys
import textwrap
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from ...files import InputError
from . import lab1, lab2, lab3
from .assignments import assigned
from .comparing import by_examples
from .exercises import Exercise, Exercises, assess, describe
from .pictures import draw
from .tensors import check_in_either_library, on_tensors

FORMAT = "squared-relu lab"
LABS = {"lab1": lab1, "lab2": lab2, "lab3": lab3}
VERSIONS: dict[str, int] = {lab: module.VERSION for lab, module in LABS.items()}
VERSION = max(VERSIONS.values())
VARIANTS = 997  # of the numbers in labs 1 and 2: few enough for a page to list them all
_PRIVATE = "<private checks>"  # the `__name__` under which an instructor's own file runs


def variant(lab: str, seed: int, version: int = VERSION) -> int:
    """The seed that draws a copy's numbers. It passes over those whose answer is a round guess."""
    if lab == "lab3" or version == 1:
        return seed
    seed %= VARIANTS
    while True:
        _, answer = next(LABS[lab].number_key(seed))
        if not math.isclose(answer, round(2 * answer) / 2, rel_tol=0.003):
            return seed
        seed += VARIANTS


def _as_of(version: int, task: Exercise) -> Exercise:
    """In labs 1 and 2, version 1 gives an answer tensors, and a later one takes either library."""
    if task.lab == "lab3" or task.private or not (check := task.check):
        return task

    def check_this_version(answer: object, seed: int) -> None:
        if version == 1:
            check(on_tensors(answer), seed)
        else:
            check_in_either_library(check, answer, variant(task.lab, seed))

    return replace(task, check=check_this_version)


def load_exercises(checks: str | Path | None = None, version: int = VERSION) -> Exercises:
    """Each lab's exercises in order, followed by those of the Python file `checks`.

    They are checked as in `version`, but those of later versions are there too: see `assigned`.
    """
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
            if task.question and labs[task.lab].get(task.name, task) != task:
                raise InputError(f"{task.lab} already has an exercise `{task.name}`; rename yours")
            labs[task.lab][task.name] = _as_of(version, task)
    return {lab: list(tasks.values()) for lab, tasks in labs.items()}


def check_version(version: object, newest: int) -> None:
    if version not in range(1, newest + 1):
        raise InputError(
            f"this lab has format version {version!r}, and this release of squared-relu reads "
            f"up to version {newest}; use the release that wrote it"
        )


class Lab:
    """Checks the answers in a lab notebook.

    `only` lists the exercises of an assignment. `checks` names a Python file of further exercises.
    """

    def __init__(
        self,
        name: str,
        *,
        seed: int = 0,
        version: int = 1,
        only: str = "",
        checks: str | None = None,
    ) -> None:
        if name not in LABS:
            raise InputError(f"unknown lab {name!r}; choose from {', '.join(LABS)}")
        check_version(version, VERSIONS[name])
        self.numbers = LABS[name].numbers(variant(name, seed, version))
        self._seed = seed
        tasks = assigned(load_exercises(checks, version)[name], version, only)
        self._tasks = {task.name: task for task in tasks}

    def check(self, name: str | None = None, examples: Mapping[str, object] = {}) -> None:
        """Say whether the answer called `name` is right, and if not, why. No name checks all.

        For a private exercise, `examples` maps the text of each call to its right result.
        """
        namespace = sys._getframe(1).f_globals
        tasks = {name: by_examples(name, examples, namespace)} if name and examples else self._tasks
        if name is not None and not (isinstance(name, str) and name in tasks):
            raise InputError(f"give one of these names, in quotes: {', '.join(tasks)}")
        points = 0
        for task in [tasks[name]] if name else tasks.values():
            feedback = assess(task, namespace, self._seed)
            points += task.points * (feedback.outcome == "passed")
            verdict = {
                "passed": "passes the examples." if examples else f"right, {task.points} points.",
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
            possible = sum(task.points for task in tasks.values() if task.check)
            print(f"\n{points} of {possible} automatic points.")
