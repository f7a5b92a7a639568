"""The CSV that Canvas's gradebook imports, made from the one that it exports.

Canvas wants the identifying columns first, ending with Section, and knows an assignment by the
number in its heading. It takes an empty cell as a change to "no grade", so students with nothing
graded are left out, as are the other assignments.
"""

import re
import unicodedata
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

from ...files import InputError
from ..labs import LABS
from .marks import Marks
from .results import AUTOMATIC, Result
from .sheets import Sheet, format_sheet, read_number, read_sheet

_NAMES = ("Student", "LastName", "FirstName")
_THOUSANDS = re.compile(r"[1-9]\d{0,2}([,.'’\s])\d{3}(\1\d{3})*([.,]\d+)?")


@dataclass(frozen=True)
class Roster:
    header: list[str]
    possible: dict[str, str]  # the row "Points Possible"
    students: dict[str, dict[str, str]]  # by ID
    columns: dict[str, list[str]]  # for each lab, the assignments that may be it
    decimal_mark: str  # empty if the sheet does not tell

    def column(self, lab: str) -> str:
        if len(self.columns[lab]) > 1:
            raise InputError(
                f"the roster has several columns for {lab}: {', '.join(self.columns[lab])}; "
                "choose one with --lab and --assignment"
            )
        return next(iter(self.columns[lab]), f"Lab {lab[3:]}: {LABS[lab].TITLE}")

    def points(self, lab: str) -> float:
        """What the lab's assignment is out of, or 0 if it has no points yet."""
        typed = self.possible.get(self.column(lab)) or "0"
        points = _read_grouped(typed, self.decimal_mark)
        if points is None or points < 0:
            raise InputError(
                f"the roster's points possible for {self.column(lab)!r}, {typed!r}, is unclear; "
                "write it in plain digits, with no thousands separator"
            )
        return points


def read_roster(path: Path, assignment: str | None = None) -> Roster:
    sheet = read_sheet(path, ["ID", "Section"], [*_NAMES, "SIS User ID", "SIS Login ID"])
    header, decimal_mark = sheet.header, _decimal_mark(sheet)
    names = [name for name in _NAMES if name in header]
    if not names:
        raise InputError(f"{path} has no column Student; export it from Canvas's gradebook")
    rows = [dict(zip(header, row, strict=True)) for row in sheet.rows]
    possible = next((row for row in rows if "points possible" in row[names[0]].lower()), {})
    students = {}
    for row in (row for row in rows if row["ID"]):
        number = re.sub(r"[.,]0{1,2}$", "", row["ID"])
        if _THOUSANDS.fullmatch(number):
            number = re.sub(r"\D", "", number)
        if not number.isdecimal():  # with an exponent, it may have lost digits
            raise InputError(f"{path}: {row['ID']!r} is not a Canvas ID; export the roster again")
        students[number] = row | {"ID": number}
    if not students:
        raise InputError(f"{path} lists no students")
    titles = {h: match[1] for h in header if (match := re.fullmatch(r"(.*)\s\(\d+\)", h))}
    columns = {
        lab: [h for h, title in titles.items() if re.search(rf"(?i)\blab\W*0?{lab[3:]}\b", title)]
        for lab in LABS
    }
    if assignment:
        chosen = [h for h, title in titles.items() if assignment in (h, title)]
        if not chosen:
            raise InputError(f"{path} has no assignment {assignment!r}; it has {[*titles]}")
        columns = dict.fromkeys(LABS, chosen)
    identity = [*names, "ID", "SIS User ID", "SIS Login ID", "Section"]
    if "SIS Login ID" not in header:  # Canvas takes the user ID only together with the login
        identity.remove("SIS User ID")
    identity = [name for name in identity if name in header]
    return Roster(identity, possible, students, columns, decimal_mark)


def _decimal_mark(sheet: Sheet) -> str:
    """The mark in scores such as 9.50. With none to go by, a point if commas separate the cells."""
    scores = (re.fullmatch(r"[\d., ]+([.,])\d\d", cell) for row in sheet.rows for cell in row)
    used = {score[1] for score in scores if score}
    if not used and sheet.separator == ",":
        return "."
    return used.pop() if len(used) == 1 else ""


def _read_grouped(text: str, decimal_mark: str) -> float | None:
    """A number that may have its thousands separated. `decimal_mark` settles what 1,000 is."""
    grouped = _THOUSANDS.fullmatch(text)
    if either := re.fullmatch(r"[1-9]\d{0,2}([.,])\d{3}", text):
        if not decimal_mark:
            return None
        grouped = None if either[1] == decimal_mark else grouped
    return read_number(text.replace(grouped[1], "") if grouped else text)


def gradebook(roster: Roster, results: list[Result], marks: Marks) -> tuple[str, list[str]]:
    """The CSV of automatic points plus written marks, and remarks for the instructor."""
    remarks, possible = [], {}
    for lab in sorted({result.lab for result in results}):
        column = roster.column(lab)
        possible[column] = roster.points(lab) or max(r.out_of for r in results if r.lab == lab)
        remarks.append(f"{lab} goes in the column {column!r}, out of {possible[column]:g}")
    directory = _Directory(roster)
    files = defaultdict(list)  # by ID and column
    for result in results:
        if len(matches := directory.find(result.student)) == 1:
            files[min(matches), roster.column(result.lab)].append(result)
        else:
            remarks.append(
                f"{result.file} is left out: its name fits {len(matches)} students of the roster, "
                "so enter its grade by hand"
            )
    scores: dict[str, dict[str, float]] = defaultdict(dict)
    for (number, column), theirs in files.items():
        # As under one name: the best file counts, unless the instructor has set the points.
        best = max(theirs, key=lambda r: (AUTOMATIC in r.overrides, marks.total(r) / r.out_of))
        scores[number][column] = round(marks.total(best) * possible[column] / best.out_of, 2)
        if len(theirs) > 1:
            names = " and ".join(result.student for result in theirs)
            remarks.append(f"{names} are one student, who gets the grade of {best.student}")
    rows: list[list[object]] = [[*roster.header, *possible]]
    rows.append(["Points Possible", *[""] * (len(roster.header) - 1), *possible.values()])
    for number, student in roster.students.items():
        if number in scores:
            before = {column: student.get(column, "") for column in possible}
            excused = {column: "EX" for column in before if before[column].upper() == "EX"}
            after = before | scores[number] | excused
            rows.append([*(student[name] for name in roster.header), *after.values()])
    if absent := len(roster.students) - len(scores):
        remarks.append(f"students left out because no graded file fits them: {absent}")
    return format_sheet(rows), [f"canvas.csv: {remark}" for remark in remarks]


class _Directory:
    """The roster's IDs, by each way in which a file may name a student."""

    def __init__(self, roster: Roster) -> None:
        self.names: dict[str, str] = {}
        self.by_login: dict[str, set[str]] = defaultdict(set)
        self.by_name: dict[str, set[str]] = defaultdict(set)
        for number, row in roster.students.items():
            self.names[number] = " ".join(row.get(column, "") for column in _NAMES)
            self.by_name[_words(self.names[number])].add(number)
            login = row.get("SIS Login ID", "")
            for alias in (number, row.get("SIS User ID", ""), login, login.split("@")[0]):
                self.by_login[alias.casefold()].add(number)

    def find(self, student: str) -> set[str]:
        """The IDs that fit: by Canvas's file name, else by login or ID, else by name."""
        prefix, _, number = student.rpartition("_")
        # Other systems put other numbers in file names, so the name beside it must fit too.
        if number in self.names and _spellings(prefix) & _spellings(self.names[number]):
            return {number}
        return self.by_login[student.casefold()] or self.by_name[_words(student)]


def _words(name: str) -> str:
    """A name's words, sorted, with the combining marks that a regular expression takes for gaps."""
    letters = unicodedata.normalize("NFD", name.casefold())
    spaced = "".join(c if unicodedata.category(c)[0] in "LMN" else " " for c in letters)
    return " ".join(sorted(spaced.split()))


def _spellings(name: str) -> set[str]:
    """A name's letters, whichever part comes first: all of them, and those in ASCII alone."""
    spellings = _words(name).replace(" ", ""), re.sub("[^a-z]", "", name.lower())
    return {"".join(sorted(letters)) for letters in spellings}
