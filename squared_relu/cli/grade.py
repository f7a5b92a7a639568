"""Grade a folder or zip of lab notebooks.

This runs the students' code with your rights. Separate processes contain accidents, but they are
not a sandbox: the book's page "Labs and grading" shows how to grade in a container.
"""

import argparse

from ..files import user_path
from .labs import seed, whole_number


def _whole_path(text: str) -> str:
    """The folder of grades remembers it, for runs from anywhere."""
    return str(user_path(text).resolve())


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    goal = parser.add_mutually_exclusive_group(required=True).add_argument
    add(
        "submissions",
        metavar="SUBMISSIONS",
        type=user_path,
        nargs="?",
        help="a folder, zip or file",
    )
    goal("--out", metavar="DIR", type=user_path, help="the folder of grades, to make or to update")
    goal("--try", dest="trial", action="store_true", help="print each verdict, and write nothing")
    add("--fresh", action="store_true", help="forget the folder's options and earlier submissions")
    add("--lab", choices=["lab1", "lab2", "lab3"], help="turn away the other labs")
    add("--only", metavar="LIST", help="the exercises handed out (default: as most notebooks say)")
    add("--lab-version", metavar="N", type=whole_number, help="the version handed out")
    add("--seed", metavar="N", type=seed, help="the seed handed out (default: each notebook's own)")
    add(
        "--roster",
        metavar="FILE",
        type=_whole_path,
        help="Canvas's gradebook, for canvas.csv",
    )
    add("--assignment", metavar="TITLE", help="the roster's one column for --lab or --only")
    add("--student", metavar="NAME", help="take every file as this one student's")
    add("--checks", metavar="FILE", type=_whole_path, help="a Python file of your own exercises")
    add("--jobs", metavar="N", type=whole_number, help="processes (default: one a core, up to 4)")
    add("--time-limit", metavar="S", type=whole_number, help="for each statement or check (10 s)")
    add("--memory-limit", metavar="MB", type=whole_number, help="for each notebook (1000 MB)")


def run(args: argparse.Namespace) -> int:
    from ..classroom.grading import course, sheets

    options = course.Options(**{k: v for k, v in vars(args).items() if v is not None})
    options.student = sheets.tidy(options.student)
    if args.trial:
        return course.try_out(options)
    course.grade(options)
    return 0
