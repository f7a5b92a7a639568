"""`overrides.csv`, in which the instructor sets points by hand. Grading only ever reads it."""

from collections import defaultdict
from pathlib import Path

from ...files import InputError
from ..labs.exercises import Exercises
from .results import AUTOMATIC, Result, counted
from .sheets import Row, as_text, read_number, read_sheet, tidy

COLUMNS = ["student", "lab", "exercise", "points", "reason", "version 1"]


def apply_overrides(path: Path, results: list[Result], former: set[tuple[str, str]]) -> list[str]:
    """Set the points in `results`, and return a remark on each row that waits for its file.

    A row with no file is a slip, unless its student and lab are among the `former` ones.
    """
    if not path.exists():
        return []
    sheet = read_sheet(path, ["student", "exercise", "points"], COLUMNS)
    if any(name.lower().startswith("version ") for name in sheet.header.keys() - COLUMNS):
        raise InputError(f"{path} is not of version 1; use the release that wrote it")
    sheet.check_spelling(path, ["reason"])
    files = defaultdict(list)
    for result in results:
        files[as_text(tidy(result.student))].append(result)
    numbered = [name for name in files if name.isdecimal()]
    graded = {result.lab: result.tasks for result in counted(results)}
    waiting = {(as_text(tidy(name)), typed) for name, lab in former for typed in (lab, "")}
    waiting |= {(str(int(name)), lab) for name, lab in waiting if name.isdecimal()}
    remarks = []
    for row in sheet.rows:
        student = as_text(row["student"])
        same = [name for name in numbered if int(name) == read_number(student)]
        if len(same) == 1:  # a spreadsheet saves 007 as 7
            student = same[0]
        lab = row["lab"].lower().replace(" ", "")
        where = f"{path}, the row of {student or 'no student'}"
        theirs = [result for result in files[student] if not lab or result.lab in (lab, "")]
        if not theirs and lab in graded:  # an unread file's lab may be an earlier override's
            theirs = [result for result in files[student] if result.status == result.problem]
        if not theirs and (student, lab) in waiting:
            remarks.append(f"{where}: it waits until their file is graded again")
            continue
        if not files[student]:
            raise InputError(f"{where}: no file is this student's; spell the name as in grades.csv")
        try:
            _override(_file_that_counts(theirs, lab, graded), row)
        except InputError as error:
            raise InputError(f"{where}: {error}") from None
    return remarks


def _file_that_counts(files: list[Result], lab: str, graded: Exercises) -> Result:
    """If none of the student's files counts, one that could not be read is made to."""
    labs = [lab] if lab else list({file.lab for file in files if file.lab} or graded)
    if len(labs) != 1 or labs[0] not in graded or not files:
        raise InputError(f"give the lab that was handed in, one of {', '.join(graded)}")
    result = max(files, key=lambda file: file.status == "ok")
    if result.status != "ok":
        result.status = "ok"
        result.lab = labs[0]
        result.tasks = graded[result.lab]
        result.note = f"Graded by hand, because {result.problem}."
    return result


def _override(result: Result, row: Row) -> None:
    limits = {task.name: task.points for task in result.tasks} | {AUTOMATIC: result.possible}
    name = row["exercise"]
    fits = [task for task in result.tasks if float(task.number) == read_number(name)]
    if fits:
        number = fits[-1].number
        if len(fits) > 1 and name.replace(",", ".") != number:  # a spreadsheet saves 3.10 as 3.1
            raise InputError(f"{name} may stand for {number}; give the answer's name")
        name = fits[-1].name
    if name not in limits:
        name = name.casefold()
    if name not in limits:
        raise InputError(f"{row['exercise']!r} is not one of {', '.join(limits)}, or their numbers")
    points = read_number(row["points"])
    if points is None or points > limits[name]:
        raise InputError(f"{row['points']!r} is not a number from 0 to {limits[name]}")
    if result.by_hand.setdefault(name, points) != points:
        raise InputError(f"{name} is there twice, and the two differ")
    result.comments.setdefault(name, f"Set by your instructor. {row['reason']}")
