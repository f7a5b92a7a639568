"""`written.csv`, in which the instructor marks the written answers.

A row's key is the format's version and a digest of its student, exercise and answer. So a mark
survives sorting, regrading and a spreadsheet's changes to the text, but never passes to a new
answer. The sheet is the instructor's: no row or column is dropped, and no cell is typed over.
"""

import hashlib
import re
from dataclasses import dataclass, field, replace
from itertools import zip_longest
from pathlib import Path

from ...files import InputError
from ..labs.exercises import Exercise
from .results import NO_ANSWER, Result
from .sheets import as_text, format_sheet, read_number, read_sheet

_VERSION = "v1"
_COLUMNS = ["student", "lab", "exercise", "answer", "mark", "out_of", "comment", "rubric", "key"]
_OUR_TEXTS = ("student", "answer", "rubric")
_UNUSED = "Not counted: this answer is not in the last batch."

Row = dict[str | int, str]  # our columns by name, and the instructor's own by their place


@dataclass(frozen=True)
class Marks:
    columns: list[str]
    rows: dict[str, Row]  # by key
    others: list[Row] = field(default_factory=list)  # the rows with no key, such as totals

    def of(self, result: Result, task: Exercise) -> tuple[float | None, str]:
        """The mark, if there is one yet, and the comment."""
        row = self.rows.get(_key(result, task), {})
        typed = row.get("mark", "").strip()
        mark = read_number(typed)
        if typed and (mark is None or not 0 <= mark <= task.points):
            raise _refuse(row, f"{typed!r} is not a mark from 0 to {task.points}")
        return result.overrides.get(task.name) or (mark, row.get("comment", "").removeprefix("'"))

    def total(self, result: Result) -> float:
        return result.points + sum(self.of(result, task)[0] or 0 for task in result.written)

    def unused(self) -> list[Row]:
        """The rows of answers that no longer counted in the last run."""
        return [row for row in self.rows.values() if row["rubric"].startswith(_UNUSED)]

    def follow(self, result: Result, earlier: str) -> None:
        """Keep a file's marks, if it was taken for the student `earlier`'s and no longer is."""
        for task in result.written:
            old, key = _key(replace(result, student=earlier), task), _key(result, task)
            if result.text(task).startswith(NO_ANSWER):  # whose reason may be worded differently
                rows = (r for r in self.rows.values() if r["answer"].startswith(NO_ANSWER))
                theirs = (r for r in rows if (r["student"], r["exercise"]) == (earlier, task.name))
                old = next((row["key"] for row in theirs if _UNUSED not in row["rubric"]), old)
            if self.rows.get(old, {}).get("mark") and key not in self.rows:
                self.rows[key] = self.rows.pop(old) | {"key": key, "student": result.student}

    def sheet(self, results: list[Result]) -> str:
        """The present answers in the instructor's order, then the rows that do not count."""
        students, rows = {as_text(result.student) for result in results}, {}
        for result in sorted(results, key=lambda result: result.lab):
            for task in result.written:
                self.of(result, task)
                row = dict(self.rows.get(key := _key(result, task), {}))
                if row.get("student") in students and row["student"] != as_text(result.student):
                    raise _refuse(row, "it has another student's key; was a column left unsorted?")
                row["rubric"] = row.get("rubric", "").removeprefix(_UNUSED).removeprefix("\n")
                ours = [result.student, result.lab, task.name, result.text(task), "", task.points]
                for column, value in zip(_COLUMNS, [*ours, "", task.rubric, key], strict=True):
                    row[column] = row.get(column) or as_text(str(value))
                row["answer"], row["student"] = as_text(row["answer"]), as_text(row["student"])
                rows[key] = row
        place = {(row["student"], row["exercise"]): i for i, row in enumerate(self.rows.values())}
        table = sorted(
            rows.values(), key=lambda r: place.get((r["student"], r["exercise"]), len(place))
        )
        for row in (row for key, row in self.rows.items() if key not in rows):
            label = "" if row["rubric"].startswith(_UNUSED) else _UNUSED + "\n"
            table.append(row | {"rubric": label + row["rubric"], "answer": as_text(row["answer"])})
        for row in self.others:
            if row["student"] in students and row["mark"].strip():
                raise _refuse(row, "it has a mark but no key")
        fields = _fields(self.columns)
        cells = [[row.get(name, "") for name in fields] for row in table + self.others]
        return "\ufeff" + format_sheet([self.columns, *cells], as_typed=True)  # UTF-8, for Excel


def read_marks(path: Path) -> Marks:
    if not path.exists():
        return Marks(_COLUMNS, {})
    sheet = read_sheet(path, ["student", "mark", "key"], _COLUMNS, as_typed=True)
    marks = Marks(sheet.header + [name for name in _COLUMNS if name not in sheet.header], {})
    for cells in sheet.rows:
        row: Row = dict(zip_longest(_fields(marks.columns), cells, fillvalue=""))
        if not (key := row["key"].strip()):
            marks.others.append(row)
        elif not re.fullmatch(rf"{_VERSION}-[0-9a-f]{{16}}", key):
            raise _refuse(row, f"the key {key!r} is not of version {_VERSION}")
        elif marks.rows.setdefault(key, row) != row:
            raise _refuse(row, "it is there twice, and the two differ")
    rows = [*marks.rows.values(), *marks.others]
    sheet.check_spelling(row[name] for row in rows for name in row if name not in _OUR_TEXTS)
    return marks


def _fields(columns: list[str]) -> list[str | int]:
    return [name if name in _COLUMNS else place for place, name in enumerate(columns)]


def _refuse(row: Row, cause: str) -> InputError:
    return InputError(f"written.csv, the row of {row['student'] or 'no student'}: {cause}")


def _key(result: Result, task: Exercise) -> str:
    words = [result.student, result.lab, task.name, *result.text(task).split()]
    return f"{_VERSION}-{hashlib.sha256(' '.join(words).encode()).hexdigest()[:16]}"
