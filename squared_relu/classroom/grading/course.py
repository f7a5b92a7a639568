"""One run of the grader, from the submissions to the folder of grades."""

import re
import sys
import textwrap
import zlib
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from statistics import mode

from ...files import InputError, check_writable
from ..labs import VERSION, load_exercises
from ..labs.assignments import assigned
from ..labs.exercises import Exercises
from .canvas import Roster, gradebook
from .folder import Memory, merge, read_folder, write_folder
from .marks import apply_marks, read_marks
from .options import Options
from .overrides import apply_overrides
from .results import Result, counted, settle
from .submissions import read_submissions
from .workers import run_notebooks

# Failures that the student's own computer may not have had.
_NOT_THERE = re.compile("ModuleNotFound|FileNotFound|CUDA|was stopped|memory")


def grade(options: Options) -> None:
    earlier = read_folder(options.out)
    if not options.fresh:
        _recall(options, earlier.options)
    exercises = load_exercises(options.checks)
    _check_options(options, earlier.results, exercises)
    batch = []
    if options.submissions or options.fresh or not earlier.results:
        batch = read_submissions(options, exercises)
        # Whatever is wrong with a sheet is refused now, by a tally in which each file does as it
        # did last time.
        last = {old.file: old.feedback for old in earlier.results}
        rehearsal = [replace(new, feedback=last.get(new.file, {})) for new in batch]
        _tally(options, earlier, rehearsal, exercises)
        _run(batch, options)
        earlier = read_folder(options.out)  # a late student may have been added meanwhile

    results, marks, canvas, remarks = _tally(options, earlier, batch, exercises)
    remarks += _review_checks(results, exercises)
    remarks += _review_class(results, options)
    remarks += _review_files(results, earlier.results)
    write_folder(options, earlier, results, marks, canvas)
    for remark in remarks:
        _say(remark)
    table = options.out / "grades.csv"
    print(f"graded {len(counted(results))} of {len(results)} files; see {table}")


def try_out(options: Options) -> bool:
    """Print each verdict and write nothing. Returns whether any points were missed."""
    exercises = load_exercises(options.checks)
    batch = read_submissions(options, exercises)
    _run(batch, options)
    settle(batch, exercises, options)
    for result in batch:
        if result.problem:
            print(f"{result.file}: {result.problem}")
            continue
        print(f"{result.file}: {result.points} of {result.possible} points")
        for task in result.tasks:
            verdict = result.verdict(task)
            print(f"  {task.number} {task.name}: {verdict.outcome}")
            if verdict.outcome not in ("passed", "written"):
                print(textwrap.indent(verdict.fault or verdict.message, "      "))
    return any(result.problem or result.points < result.possible for result in batch)


def _recall(options: Options, remembered: dict[str, object]) -> None:
    if options.lab and remembered.get("lab") not in (None, options.lab):
        remembered["assignment"] = None  # it was another lab's column
    for name, value in remembered.items():
        if value is not None and name not in vars(options):
            setattr(options, name, value)
            _say(f"as before: --{name.replace('_', '-')} {value}")


def _check_options(options: Options, earlier: list[Result], exercises: Exercises) -> None:
    canvas = options.out / "canvas.csv"
    names = {task.name for tasks in exercises.values() for task in tasks}
    if not options.fresh:  # release 0.1.0 stored no options
        if not options.checks and any(old.feedback.keys() - names for old in earlier):
            raise InputError(f"{options.out} was graded with --checks; give it again, or --fresh")
        if not options.roster and canvas.exists():
            raise InputError(f"{options.out} was graded with --roster; give it again, or --fresh")
    if options.assignment and not (options.roster and (options.lab or options.only)):
        raise InputError("--assignment needs --lab and --roster, or --only and --roster")
    if options.submissions and options.submissions.resolve() == options.out.resolve():
        raise InputError("--out must be another folder than the submissions")
    if options.roster == str(canvas.resolve()):
        raise InputError(f"{options.roster} would be overwritten; give the roster another name")
    check_writable(options.out / "grades.csv")


def _run(batch: list[Result], options: Options) -> None:
    """Run each notebook, and note the failures that may come as a surprise."""
    checks = _digest(options.checks)
    run_notebooks([result for result in batch if not result.problem], options)
    for result in batch:
        result.checks = checks
        surprises = [
            name
            for name, verdict in result.feedback.items()
            if verdict.outcome in ("failed", "unanswered")
            and (name in result.shown_right or _NOT_THERE.search(verdict.message))
        ]
        if surprises:
            result.note += f" {', '.join(surprises)} failed here, but may have passed in Jupyter."
        result.note = result.note.strip()


def _tally(
    options: Options, earlier: Memory, batch: list[Result], exercises: Exercises
) -> tuple[list[Result], str, str, list[str]]:
    """Everyone's results with their marks and overrides, written.csv, canvas.csv, and remarks."""
    sheet = read_marks(options.out / "written.csv")
    results, remarks = merge(earlier.results, batch, options)
    settle(results, exercises, options)
    remarks += apply_overrides(options.out / "overrides.csv", results, earlier.students)
    marks = apply_marks(sheet, results)
    canvas = ""
    if options.roster:
        roster = Roster(Path(options.roster), options.assignment)
        chosen = [result for result in counted(results) if options.lab in ("", result.lab)]
        together = 0
        if options.assignment and not options.lab:  # one column for several labs
            version = options.lab_version or VERSION
            labs = [assigned(tasks, version, options.only) for tasks in exercises.values()]
            together = sum(task.points for tasks in labs for task in tasks)
        canvas, more = gradebook(roster, chosen, together)
        remarks += more
    return results, marks, canvas, remarks


def _review_checks(results: list[Result], exercises: Exercises) -> Iterator[str]:
    """Remarks on private exercises. Raises `InputError` where a check is clearly at fault."""
    for task in (task for tasks in exercises.values() for task in tasks if task.private):
        tried = [r for r in results if task in r.tasks and task.name in r.feedback]
        passed = any(result.verdict(task).outcome == "passed" for result in tried)
        faulty = [result for result in tried if result.verdict(task).fault]
        hopeless = not passed and len({result.student for result in faulty}) > 1
        for result in faulty:
            verdict = result.verdict(task)
            if hopeless or verdict.outcome == "broken":
                raise InputError(
                    f"no grade was written, since the check `{task.name}` failed: {verdict.fault}"
                )
            yield f"{result.file}: `{task.name}` gets 0, since its check failed: {verdict.fault}"
        if tried and not passed:
            yield f"nobody passed `{task.name}`; use --try to run its check on a solution"


def _review_files(results: list[Result], earlier: list[Result]) -> Iterator[str]:
    """What the instructor should look at before returning the grades."""
    totals = {(old.student, old.lab): old.total for old in counted(earlier)}
    unmarked = 0
    for result in results:
        if result.status != "ok":
            yield f"{result.file}: {result.status}"
            continue
        if result.note:
            yield f"{result.file}: {result.note}"
        for task in result.written:
            unmarked += result.score(task) is None
            if result.verdict(task).outcome != "written":
                yield f"{result.file}: no text was found in `{task.name}`; look in the notebook"
        before = totals.get((result.student, result.lab), 0)
        if result.total < before:
            yield (
                f"{result.student}: the total for {result.lab} falls "
                f"from {before:g} to {result.total:g}"
            )
    if unmarked:
        yield f"written.csv: answers not marked yet, which count as 0: {unmarked}"


def _review_class(results: list[Result], options: Options) -> Iterator[str]:
    """Remarks on notebooks that were not all graded alike."""
    graded = [result for result in counted(results) if not result.problem]
    checks = _digest(options.checks)
    outdated = {
        r.source for r in graded if r.checks != checks or options.seed not in (None, r.seed)
    }
    for source in sorted(outdated - {""}):
        yield f"{source} was graded with other checks or another seed; grade it again"
    for result in graded:
        if result.version and result.only != result.graded_on and not options.only:
            yield f"{result.file}: it names other exercises than the class, and is graded on theirs"
    for lab, only in sorted({(result.lab, result.graded_on) for result in graded}):
        if only and not options.only:
            yield f"{lab} is graded on {only}, as most notebooks say; to be sure, give --only"
        seeds = [r.seed or 0 for r in graded if r.lab == lab]
        versions = [max(task.since for task in r.tasks) for r in graded if r.lab == lab]
        for option, values in ("seed", seeds), ("lab-version", versions):
            usual = mode(values)
            if len(set(values)) > 1:
                yield (
                    f"{lab}: {values.count(usual)} of {len(values)} notebooks have {option} "
                    f"{usual}; if you handed out only one, give it as --{option}"
                )


def _digest(checks: str | None) -> int:
    return zlib.crc32(Path(checks).read_bytes()) if checks else 0


def _say(remark: str) -> None:
    line = " ".join(remark.split())
    print("".join(c if c.isprintable() else "?" for c in line), file=sys.stderr)
