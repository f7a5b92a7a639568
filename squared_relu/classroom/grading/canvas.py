"""The CSV that Canvas's gradebook imports, made from the one that it exports.

Canvas wants the identifying columns first, ending with Section, and knows an assignment by the
number in its heading. It takes an empty cell as a change to "no grade", so students with nothing
graded are left out, as are the other assignments.
"""

import re
import unicodedata
from collections import defaultdict
from pathlib import Path

from ...files import InputError
from ..labs import LABS
from .results import AUTOMATIC, Result
from .sheets import Row, format_sheet, read_number, read_sheet

_IDENTITY = ["Student", "LastName", "FirstName", "ID", "SIS User ID", "SIS Login ID", "Section"]
_ASSIGNMENT = re.compile(r"(.*)\s\(\d+\)")  # its title and its number
_THOUSANDS = re.compile(r"[1-9]\d{0,2}([,.'’\s])\d{3}(\1\d{3})*([.,]\d+)?")


class Roster:
    """A gradebook as Canvas exported it. `assignment` is the title of the column to fill."""

    def __init__(self, path: Path, assignment: str = "") -> None:
        self.sheet = read_sheet(path, ["ID", "Section"], _IDENTITY)
        self.identity = [name for name in _IDENTITY if name in self.sheet.header]
        if self.identity[0] == "ID":
            raise InputError(f"{path} has no column Student; export it from Canvas's gradebook")
        if "SIS Login ID" not in self.identity:  # Canvas takes the user ID only with the login
            self.identity = [name for name in self.identity if name != "SIS User ID"]
        self.assignment = assignment
        self.students: dict[str, Row] = {}  # by ID
        self.by_login = defaultdict(set)
        self.by_name = defaultdict(set)
        for row in self.sheet.rows:
            if not row["ID"]:
                continue
            number = _ungroup(re.sub(r"[.,]0{1,2}$", "", row["ID"]))
            if not number.isdecimal():  # with an exponent, it may have lost digits
                raise InputError(
                    f"{path}: {row['ID']!r} is not a Canvas ID; export the roster again"
                )
            row["ID"] = number
            self.students[number] = row
            self.by_name[_words(_full_name(row))].add(number)
            login = row["SIS Login ID"]
            for alias in (number, row["SIS User ID"], login, login.split("@")[0]):
                self.by_login[alias.casefold()].add(number)
        if not self.students:
            raise InputError(f"{path} lists no students")

    def find(self, student: str) -> set[str]:
        """The IDs that fit: by Canvas's file name, else by login or ID, else by name."""
        name, _, number = student.rpartition("_")
        # Other systems put other numbers in file names, so the name beside it must fit too.
        row = self.students.get(number)
        if row and _spellings(name) & _spellings(_full_name(row)):
            return {number}
        return self.by_login[student.casefold()] or self.by_name[_words(student)]

    def column(self, lab: str) -> str:
        """The heading of the lab's assignment, or one for Canvas to create."""
        assignments = filter(None, map(_ASSIGNMENT.fullmatch, self.sheet.header))
        titles = {match[0]: match[1] for match in assignments}  # by heading
        if self.assignment:
            columns = [h for h in titles if self.assignment in (h, titles[h])]
            if not columns:
                raise InputError(
                    f"the roster has no assignment {self.assignment!r}; it has {[*titles]}"
                )
        else:
            columns = [h for h in titles if re.search(rf"(?i)\blab\W*0?{lab[3:]}\b", titles[h])]
        if len(columns) > 1:
            raise InputError(
                f"the roster has several columns for {lab}: {', '.join(columns)}; "
                "choose one with --lab and --assignment"
            )
        return columns[0] if columns else f"Lab {lab[3:]}: {LABS[lab].TITLE}"

    def points(self, column: str) -> float:
        """What an assignment is out of, or 0 if it has no points yet."""
        rows = [row for row in self.sheet.rows if "points possible" in _full_name(row).lower()]
        typed = rows[0][column] if rows else ""
        points = read_number(_ungroup(typed) or "0")
        if re.fullmatch(r"[1-9]\d{0,2}[.,]\d{3}", typed):  # such as 1,000, which may be one
            marks = self._decimal_marks()
            if len(marks) != 1:
                points = None
            elif typed[-4] in marks:
                points = read_number(typed)
        if points is None:
            raise InputError(
                f"the roster's points possible for {column!r}, {typed!r}, is unclear; "
                "write it in plain digits, with no thousands separator"
            )
        return points

    def _decimal_marks(self) -> set[str]:
        """Those in scores such as 9.50. With none, a point if commas separate the cells."""
        cells = (cell for row in self.sheet.rows for cell in row.values())
        marks = {cell[-3] for cell in cells if re.fullmatch(r"[\d., ]+[.,]\d\d", cell)}
        return {"."} if not marks and self.sheet.separator == "," else marks


def gradebook(roster: Roster, results: list[Result], together: int) -> tuple[str, list[str]]:
    """The CSV of automatic points plus written marks, and remarks for the instructor.

    Where the labs share one column, `together` is what they are out of, and otherwise 0.
    """
    remarks = []
    possible = {}  # by column
    scores: dict[str, dict[str, float]] = defaultdict(dict)  # by ID and column
    for lab in sorted({result.lab for result in results}):
        files = [result for result in results if result.lab == lab]
        column = roster.column(lab)
        if column in possible and not together:
            raise InputError(
                f"the roster's column {column!r} fits several labs; "
                "to add them up in it, give --only and --assignment"
            )
        possible[column] = (
            roster.points(column) or together or max(result.out_of for result in files)
        )
        remarks.append(f"{lab} goes in the column {column!r}, out of {possible[column]:g}")
        by_id = defaultdict(list)
        for result in files:
            numbers = roster.find(result.student)
            if len(numbers) == 1:
                by_id[min(numbers)].append(result)
            else:
                remarks.append(
                    f"{result.file} is left out: its name fits {len(numbers)} students of the "
                    "roster, so enter its grade by hand"
                )
        for number, theirs in by_id.items():
            # As under one name: the best file counts, unless the instructor has set the points.
            best = max(theirs, key=lambda r: (AUTOMATIC in r.by_hand, r.total / r.out_of))
            score = best.total * possible[column] / (together or best.out_of)
            scores[number][column] = scores[number].get(column, 0) + score
            if len(theirs) > 1:
                names = " and ".join(result.student for result in theirs)
                remarks.append(f"{names} are one student, who gets the grade of {best.student}")

    header = [*roster.identity, *possible]
    table: list[list[object]] = [[*header]]
    table.append(["Points Possible", *(possible.get(column, "") for column in header[1:])])
    for number, row in roster.students.items():
        if number in scores:
            for column, score in scores[number].items():
                if row[column].upper() != "EX":  # excused
                    row[column] = str(round(score, 2))
            table.append([row[column] for column in header])
    if absent := len(roster.students) - len(scores):
        remarks.append(f"students left out because no graded file fits them: {absent}")
    return format_sheet(table), [f"canvas.csv: {remark}" for remark in remarks]


def _ungroup(number: str) -> str:
    """A number without what separates its thousands."""
    grouped = _THOUSANDS.fullmatch(number)
    return number.replace(grouped[1], "") if grouped else number


def _full_name(row: Row) -> str:
    return " ".join(row[column] for column in _IDENTITY[:3])


def _words(name: str) -> str:
    """A name's words, sorted, with the combining marks that a regular expression takes for gaps."""
    letters = unicodedata.normalize("NFD", name.casefold())
    spaced = "".join(c if unicodedata.category(c)[0] in "LMN" else " " for c in letters)
    return " ".join(sorted(spaced.split()))


def _spellings(name: str) -> set[str]:
    """A name's letters, whichever part comes first: all of them, and those in ASCII alone."""
    spellings = _words(name).replace(" ", ""), re.sub("[^a-z]", "", name.lower())
    return {"".join(sorted(letters)) for letters in spellings}
