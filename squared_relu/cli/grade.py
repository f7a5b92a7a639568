"""Grade a folder or zip of lab notebooks.

This runs the students' code with your rights. Separate processes contain accidents, but they are
not a sandbox: the book's page "Labs and grading" shows how to grade in a container.
"""

import argparse
import os
import sys
import textwrap
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..files import InputError, check_writable
from .labs import seed, whole_number

if TYPE_CHECKING:
    from ..classroom.grading.canvas import Roster
    from ..classroom.grading.folder import Folder
    from ..classroom.grading.results import Batch, Exercises, Result

# A folder of grades remembers every option but these, and gives back one that is left out.
_FOR_ONE_RUN = {"command", "run", "submissions", "out", "trial", "fresh", "student", "jobs"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add, goal = parser.add_argument, parser.add_mutually_exclusive_group(required=True).add_argument
    add("submissions", metavar="SUBMISSIONS", type=Path, nargs="?", help="a folder, zip or file")
    goal("--out", metavar="DIR", type=Path, help="the folder of grades, to make or to update")
    goal("--try", dest="trial", action="store_true", help="print each verdict, and write nothing")
    add("--fresh", action="store_true", help="forget the folder's options and earlier submissions")
    add("--lab", choices=["lab1", "lab2", "lab3"], help="turn away the other labs")
    add("--lab-version", metavar="N", type=whole_number, help="the version handed out")
    add("--seed", metavar="N", type=seed, help="the seed handed out (default: each notebook's own)")
    add("--roster", metavar="FILE", type=_path, help="Canvas's gradebook export; writes canvas.csv")
    add("--assignment", metavar="TITLE", help="the roster's column for the lab given as --lab")
    add("--student", metavar="NAME", help="take every file as this one student's")
    add("--checks", metavar="FILE", type=_path, help="a Python file of your own exercises")
    add("--jobs", metavar="N", type=whole_number, help="processes (default: one a core, up to 4)")
    add("--time-limit", metavar="S", type=whole_number, help="for each statement or check (10 s)")
    add("--memory-limit", metavar="MB", type=whole_number, help="for each notebook (1000 MB)")


def _path(text: str) -> str:
    return str(Path(text).resolve())


def run(args: argparse.Namespace) -> int:
    from ..classroom.grading.canvas import read_roster
    from ..classroom.grading.folder import falls, read_folder, write_reports
    from ..classroom.grading.results import outdated, remarks, review_checks
    from ..classroom.labs import load_exercises

    if args.trial:
        return _try(args, load_exercises(args.checks))
    folder = read_folder(args.out)
    options = _recall(args, {} if args.fresh else folder.options)
    exercises = load_exercises(args.checks)
    tasks = [task for lab in exercises.values() for task in lab]
    _check_options(args, folder, {task.name for task in tasks})
    roster = read_roster(Path(args.roster), args.assignment) if args.roster else None
    batch = []
    if args.submissions or args.fresh or not folder.results:
        files = _find(args, exercises)
        batch = [result for result, _ in files]
        # Whatever is wrong with a sheet is refused now, by a tally in which each file does as it
        # did last time.
        last = {result.file: result.feedback for result in folder.results}
        rehearsal = [replace(r, feedback=last.get(r.file, {}), overrides={}) for r in batch]
        _tally(args, folder, rehearsal, exercises, roster)
        _grade(args, files, exercises)
        folder = read_folder(args.out)  # marking may have gone on, or a late student been added

    results, sheet, notes = _tally(args, folder, batch, exercises, roster)
    notes[:0] = [*remarks(results), *review_checks(results, tasks), *falls(folder, results)]
    notes += outdated(results, args.checks, args.seed)
    write_reports(folder, results, options, sheet)
    for note in notes:
        _say(note)
    counted = sum(result.status == "ok" for result in results)
    print(f"graded {counted} of {len(results)} files; see {args.out / 'grades.csv'}")
    return 0


def _check_options(args: argparse.Namespace, folder: "Folder", exercises: set[str]) -> None:
    unknown = {name for result in folder.results for name in result.feedback} - exercises
    for name, trace in ("checks", unknown), ("roster", (args.out / "canvas.csv").exists()):
        if trace and not (getattr(args, name) or args.fresh):  # release 0.1.0 stored no options
            raise InputError(f"{args.out} was graded with --{name}; give it again, or --fresh")
    if args.assignment and not (args.lab and args.roster):
        raise InputError("--assignment needs --lab and --roster")
    if args.submissions and args.out.resolve() == args.submissions.resolve():
        raise InputError("--out must be another folder than the submissions")
    if args.roster == _path(args.out / "canvas.csv"):
        raise InputError(f"{args.roster} would be overwritten; give the roster another name")
    check_writable(args.out / "grades.csv")


def _tally(
    args: argparse.Namespace,
    folder: "Folder",
    batch: list["Result"],
    exercises: "Exercises",
    roster: "Roster | None",
) -> tuple[list["Result"], str, list[str]]:
    """Everyone's results with their overrides, the sheet for Canvas, and remarks."""
    from ..classroom.grading.canvas import gradebook
    from ..classroom.grading.folder import merge
    from ..classroom.grading.overrides import apply_overrides
    from ..classroom.grading.results import settle

    results, notes = merge(folder, batch, fresh=args.fresh)
    settle(results, exercises, args.lab_version)
    notes += apply_overrides(args.out / "overrides.csv", results, folder.graded_before())
    counted = [result for result in results if result.status == "ok"]
    folder.marks.sheet(counted)  # which refuses a row that could be misread
    if unmarked := sum(folder.marks.of(r, task)[0] is None for r in counted for task in r.written):
        notes.append(f"written.csv: answers not marked yet, which count as 0: {unmarked}")
    chosen = [result for result in counted if args.lab in (None, result.lab)]
    sheet, more = gradebook(roster, chosen, folder.marks) if roster else ("", [])
    return results, sheet, notes + more


def _recall(args: argparse.Namespace, before: dict[str, Any]) -> dict[str, Any]:
    """Fill in the options that were left out, and return all that the folder should remember."""
    if args.lab and args.lab != before.get("lab"):
        before.pop("assignment", None)  # it was another lab's column
    for name, value in before.items():
        if value is not None and getattr(args, name, value) is None:
            setattr(args, name, value)
            _say(f"as before: --{name.replace('_', '-')} {value}")
    return {name: value for name, value in vars(args).items() if name not in _FOR_ONE_RUN}


def _find(args: argparse.Namespace, exercises: "Exercises") -> "Batch":
    from ..classroom.grading import results, sheets, submissions

    if not args.submissions:
        raise InputError("give the submissions to grade")
    with submissions.find_submissions(args.submissions, args.out or args.submissions) as found:
        if student := sheets.tidy(args.student or ""):
            found = [replace(each, student=student) for each in found]
        files = [results.identify(each, exercises, args.lab, args.seed) for each in found]
    for result, _ in files:  # two students' late files may come under one name
        result.source = _path(args.submissions) + (f"\n{student}" if student else "")
    return files


def _grade(args: argparse.Namespace, files: "Batch", exercises: "Exercises") -> None:
    from ..classroom.grading import results, workers

    jobs = args.jobs or min(os.cpu_count() or 1, 4)
    settings = workers.Settings(jobs, args.time_limit or 10, args.memory_limit or 1000, args.checks)
    results.grade(files, exercises, settings)


def _try(args: argparse.Namespace, exercises: "Exercises") -> int:
    from ..classroom.grading.results import settle

    files = _find(args, exercises)
    _grade(args, files, exercises)
    batch = [result for result, _ in files]
    settle(batch, exercises, args.lab_version)
    for result in batch:
        print(f"{result.file}: {result.problem or f'{result.points} of {result.possible} points'}")
        for task, feedback in result.answers():
            print(f"  {result.number(task)} {task.name}: {feedback.outcome}")
            if feedback.outcome not in ("passed", "written"):
                print(textwrap.indent(feedback.fault or feedback.message, "      "))
    return any(result.problem or result.points < result.possible for result in batch)


def _say(remark: str) -> None:
    print("".join(c if c.isprintable() else "?" for c in " ".join(remark.split())), file=sys.stderr)
