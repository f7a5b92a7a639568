"""`overrides.csv`, in which the instructor sets points by hand. Grading only ever reads it."""

from collections import defaultdict
from pathlib import Path

from ...files import InputError
from ..labs.exercises import Exercise, Feedback
from .results import AUTOMATIC, Result
from .sheets import as_text, read_number, read_sheet, tidy

COLUMNS = ["student", "lab", "exercise", "points", "reason", "version 1"]


def apply_overrides(path: Path, results: list[Result], former: set[tuple[str, str]]) -> list[str]:
    """Set the points in `results`, and return a remark on each row that waits for its file.

    A row with no file is a slip, unless its student and lab are among the `former` ones.
    """
    if not path.exists():
        return []
    sheet = read_sheet(path, ["student", "exercise", "points"], COLUMNS)
    if any(name.lower().startswith("version ") for name in set(sheet.header) - set(COLUMNS)):
        raise InputError(f"{path} is not of version 1; use the release that wrote it")
    rows = [dict(zip(sheet.header, cells, strict=True)) for cells in sheet.rows]
    sheet.check_spelling(row.get("reason", "") for row in rows)
    files, numbered = defaultdict(list), defaultdict(set)
    for result in results:
        files[name := as_text(tidy(result.student))].append(result)
        if name.isdecimal():  # a spreadsheet saves 007 as 7
            numbered[read_number(name)].add(name)
    graded = {result.lab: result.tasks for result in results if result.status == "ok"}
    waiting = {(as_text(tidy(name)), said) for name, lab in former for said in (lab, "")}
    remarks = []
    for row in rows:
        student, lab = as_text(row["student"]), row.get("lab", "").lower().replace(" ", "")
        if len(names := numbered[read_number(student)]) == 1:
            student = min(names)
        where = f"{path}, the row of {student or 'no student'}"
        theirs = [result for result in files[student] if not lab or result.lab in (lab, "")]
        if not theirs and (student, lab) in waiting:
            remarks.append(f"{where}: it waits until their file is graded again")
            continue
        if not files[student]:
            raise InputError(f"{where}: no file is this student's; spell the name as in grades.csv")
        result = _counted(theirs, lab, graded, where)
        name, most = _exercise(result, row["exercise"], where)
        points = read_number(row["points"])
        if points is None or not 0 <= points <= most:
            raise InputError(f"{where}: {row['points']!r} is not a number from 0 to {most}")
        if result.overrides.setdefault(name, (points, row.get("reason", "")))[0] != points:
            raise InputError(f"{where}: {name} is there twice, and the two differ")
    return remarks


def _counted(
    files: list[Result], lab: str, graded: dict[str, list[Exercise]], where: str
) -> Result:
    """The student's file that counts. If none does, one that could not be read is made to."""
    labs = {lab} if lab else {file.lab for file in files if file.lab} or set(graded)
    if len(labs) != 1 or (lab := labs.pop()) not in graded or not files:
        raise InputError(f"{where}: give the lab that was handed in, one of {', '.join(graded)}")
    result = max(files, key=lambda file: file.status == "ok")
    if result.status != "ok":
        result.lab, result.tasks, result.status = lab, graded[lab], "ok"
        result.note = f"Graded by hand, because {result.problem}."
        result.feedback = {task.name: Feedback("unanswered") for task in result.tasks}
    return result


def _exercise(result: Result, typed: str, where: str) -> tuple[str, float]:
    """The name and the points of the exercise that `typed` names or numbers."""
    tasks = {task.name: (task.name, task.points) for task in result.tasks}
    tasks |= {result.number(task): (task.name, task.points) for task in result.tasks}
    tasks[AUTOMATIC] = AUTOMATIC, result.possible
    if (number := read_number(typed)) is not None:
        fits = [key for key in tasks if read_number(key) == number]
        if len(fits) > 1 and typed.replace(",", ".") != fits[-1]:  # a spreadsheet saves 3.10 as 3.1
            raise InputError(f"{where}: {typed} may stand for {fits[-1]}; give the answer's name")
        typed = fits[-1] if fits else typed
    if not (task := tasks.get(typed) or tasks.get(typed.casefold())):
        raise InputError(f"{where}: {typed!r} is not one of {', '.join(tasks)}")
    return task
