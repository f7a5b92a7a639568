"""`written.csv`, in which the instructor marks the written answers.

A row's key is the format's version and a digest of its student, exercise and answer. So a mark
survives sorting, regrading and a spreadsheet's changes to the text, but never passes to a new
answer. The sheet is the instructor's: no row or column is dropped, and no cell is typed over.
"""

import hashlib
import re
from collections import defaultdict
from pathlib import Path

from ...files import InputError
from ..labs.exercises import Exercise
from .results import NO_ANSWER, Result, counted
from .sheets import Row, Sheet, as_text, format_sheet, read_number, read_sheet

_COLUMNS = ["student", "lab", "exercise", "answer", "mark", "out_of", "comment", "rubric", "key"]
_UNUSED = "Not counted: this answer is not in the last batch."


def read_marks(path: Path) -> Sheet:
    sheet = Sheet({}, [])
    if path.exists():
        sheet = read_sheet(path, ["student", "mark", "key"], _COLUMNS, as_typed=True)
    sheet.header.update({name: name for name in _COLUMNS})
    theirs = [column for column in sheet.header if column not in ("student", "answer", "rubric")]
    sheet.check_spelling(path, theirs)
    return sheet


def apply_marks(sheet: Sheet, results: list[Result]) -> str:
    """Give each result its marks and total, and return the sheet as it should now be written.

    The present answers come first, in the instructor's order, then the rows that do not count.
    """
    students = {as_text(result.student) for result in counted(results)}
    rows, keyless = _by_key(sheet, students)
    for result in results:
        if result.earlier_name:
            for task in result.written:
                _follow(rows, result, task)
    present = []
    for result in counted(results):
        for task in result.written:
            row = _take_row(rows, result, task)
            if row["student"] in students and row["student"] != as_text(result.student):
                raise _refuse(row, "it has another student's key; was a column left unsorted?")
            typed = row["mark"].strip()
            points = read_number(typed)
            if typed and (points is None or points > task.points):
                raise _refuse(row, f"{typed!r} is not a mark from 0 to {task.points}")
            result.by_hand.setdefault(task.name, points)  # an override wins
            if comment := row["comment"].removeprefix("'"):
                result.comments.setdefault(task.name, f"Comment: {comment}")
            present.append(row)
        result.total = result.points + sum(result.score(task) or 0 for task in result.written)

    places = {(row["student"], row["exercise"]): at for at, row in enumerate(sheet.rows)}
    present.sort(key=lambda row: places.get((row["student"], row["exercise"]), len(sheet.rows)))
    for row in rows.values():
        if not row["rubric"].startswith(_UNUSED):
            row["rubric"] = f"{_UNUSED}\n{row['rubric']}"
    table = [[row[key] for key in sheet.header] for row in [*present, *rows.values(), *keyless]]
    return "\ufeff" + format_sheet([sheet.header.values(), *table], as_typed=True)  # for Excel


def _by_key(sheet: Sheet, students: set[str]) -> tuple[dict[str, Row], list[Row]]:
    """The rows of answers, and the instructor's own, such as totals."""
    rows: dict[str, Row] = {}
    keyless = []
    for row in sheet.rows:
        key = row["key"].strip()
        if not key:
            if row["student"] in students and row["mark"].strip():
                raise _refuse(row, "it has a mark but no key")
            keyless.append(row)
            continue
        if not re.fullmatch(r"v1-[0-9a-f]{16}", key):
            raise _refuse(row, f"the key {key!r} is not of version v1")
        row["answer"] = as_text(row["answer"])  # a spreadsheet may have dropped its apostrophes
        if rows.setdefault(key, row) != row:
            raise _refuse(row, "it is there twice, and the two differ")
    return rows, keyless


def _follow(rows: dict[str, Row], result: Result, task: Exercise) -> None:
    """Keep a file's mark if its student's name, or its reason for no answer, has changed."""
    key = _key(result.student, result, task)
    earlier = _key(result.earlier_name, result, task)
    if result.text(task).startswith(NO_ANSWER):
        for other, row in rows.items():
            theirs = row["student"] == result.earlier_name and row["exercise"] == task.name
            if theirs and NO_ANSWER in row["answer"] and _UNUSED not in row["rubric"]:
                earlier = other
    if key not in rows and earlier in rows and rows[earlier]["mark"]:
        rows[key] = rows.pop(earlier) | {"key": key, "student": result.student}


def _take_row(rows: dict[str, Row], result: Result, task: Exercise) -> Row:
    """Remove an answer's row from `rows`, or make one, and fill in our cells that are empty."""
    key = _key(result.student, result, task)
    row = rows.pop(key, defaultdict(str))
    row["student"] = as_text(row["student"])
    row["rubric"] = row["rubric"].removeprefix(_UNUSED).removeprefix("\n")
    ours = {
        "student": result.student,
        "lab": result.lab,
        "exercise": task.name,
        "answer": result.text(task),
        "out_of": task.points,
        "rubric": task.rubric,
        "key": key,
    }
    return row | {column: as_text(cell) for column, cell in ours.items() if not row[column]}


def _key(student: str, result: Result, task: Exercise) -> str:
    words = [student, result.lab, task.name, *result.text(task).split()]
    return "v1-" + hashlib.sha256(" ".join(words).encode()).hexdigest()[:16]


def _refuse(row: Row, cause: str) -> InputError:
    return InputError(f"written.csv, the row of {row['student'] or 'no student'}: {cause}")
