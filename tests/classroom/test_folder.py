"""A folder of grades through a term: marks, late students, overrides and remembered options."""

import csv
import hashlib
import io
import json
import os
import random
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from squared_relu.classroom.grading.results import NO_ANSWER
from squared_relu.classroom.grading.workers import run_notebooks
from squared_relu.cli import main

from .conftest import ROSTER, Classroom, Copy, mark, save, table

RUN_NOTEBOOKS = "squared_relu.classroom.grading.course.run_notebooks"
STUDENTS = ("s1", "s2", "s3")
FIVE = """from squared_relu.classroom import Wrong, compare, exercise
@exercise("lab2", "Five", points=3)
def five(answer, seed):
    {}
"""


@pytest.fixture(scope="module")
def graded(copy, tmp_path_factory):
    room = Classroom(tmp_path_factory.mktemp("graded"))
    files = {f"{name}.ipynb": copy() for name in STUDENTS[:2]}
    room.grade(files | {"s3.ipynb": copy().answer("break_even", ""), "s4.pdf": "%PDF"})
    return room


@pytest.fixture
def course(graded, tmp_path):
    """A copy of those grades. A run with no submissions takes a moment."""
    room = Classroom(tmp_path)
    room.folder = None
    shutil.copytree(graded.out, room.out)
    return room


@pytest.fixture
def released(tmp_path):
    """A class that release 0.1.0 graded, with marks for the student `solved`."""
    shutil.unpack_archive(Path(__file__).parents[1] / "released" / "stored.zip", tmp_path)
    room = Classroom(tmp_path)
    room.folder, room.out = tmp_path / "class", tmp_path / "grades"
    return room


def points(room):
    return {row["student"]: row["points"] for row in room.sheet("grades.csv")}


@pytest.mark.parametrize("seed", range(40))
def test_every_mark_survives_any_sorting_of_rows_and_adding_of_columns(course, seed):
    draw, sheet = random.Random(seed), course.out / "written.csv"
    notes = ["", "ok", " two  spaces ", "=E2*2", "- a; b, c", 'a "b"\nc', "e\u0301", "4", "'"]
    header, *rows = table(sheet)
    marks = {row[0]: draw.choice(["0", "1", "2.5", "3,5", "5"]) for row in rows}
    for row in rows:
        row[4], row[6] = marks[row[0]], draw.choice(notes)
        for column in (1, 2, 3, 5, 7):  # the grader's own cells, typed in all the same
            row[column] += draw.choice(notes)
    rows.append(["Total", "", "", "", "=SUM(E2:E4)", "15", "", "", ""])
    for _ in range(draw.randrange(5)):
        header.append(draw.choice(["Mark", "COMMENT", "Key", "marker", "marker", ""]))
        for row in rows:
            row.append(draw.choice(notes))
    columns = draw.sample(range(len(header)), len(header))
    header, *rows = typed = [[row[i] for i in columns] for row in [header, *rows]]
    draw.shuffle(typed)
    save(sheet, typed, draw.choice(",;\t"), draw.choice(["utf-8", "utf-8-sig", "utf-16"]))
    for _ in range(2):
        assert course.run() == 0
        assert table(sheet)[0] == header
        assert sorted(table(sheet)[1:]) == sorted(rows)
    for student, typed_mark in marks.items():
        assert f"— {typed_mark.replace(',', '.')} of 5" in course.read(f"feedback/{student}.html")


def test_the_order_of_the_sheet_and_a_note_beyond_its_header_are_kept(course):
    header, *rows = table(sheet := course.out / "written.csv")
    rows = [[*row, "", "seen"] for row in reversed(rows)]
    save(sheet, [header, *rows])
    assert course.run() == 0
    assert table(sheet)[1:] == rows


def swap_keys(rows):
    rows[1][8], rows[2][8] = rows[2][8], rows[1][8]
    return rows


@pytest.mark.parametrize(
    ("edit", "words"),
    [
        (lambda rows: [[*row, row[4]] for row in rows], "2 columns called mark"),
        (lambda rows: rows[1:], "no header"),
        (lambda rows: [rows[0], rows[1][:8], *rows[2:]], "a mark but no key"),
        (lambda rows: [*rows, [*rows[1][:4], "1", *rows[1][5:]]], "the two differ"),
        (swap_keys, "left unsorted"),
    ],
)
def test_a_sheet_that_could_be_misread_is_refused_untouched(course, capsys, edit, words):
    mark(course, {student: {"mark": "4"} for student in STUDENTS})
    save(course.out / "written.csv", edit(table(course.out / "written.csv")))
    before = course.files()
    assert course.run() == 1
    assert words in capsys.readouterr().err
    assert course.files() == before


def test_a_stray_quote_does_not_swallow_the_rows_below_it(course, capsys):
    text = course.read("written.csv").replace(",5,,", ',5,"Good,', 1)
    (course.out / "written.csv").write_text(text, "utf-8")
    assert course.run() == 1
    assert "damaged near line" in capsys.readouterr().err


def test_a_copy_is_kept_of_each_sheet_that_is_replaced(course):
    assert course.run() == 0
    assert not (course.out / "replaced").exists()
    mark(course, {"s1": {"mark": "4"}}, separator=";")
    save(course.out / "grades.csv", [["typed over"]])
    typed = {(course.out / name).read_bytes() for name in ("written.csv", "grades.csv")}
    assert course.run() == 0
    assert {path.read_bytes() for path in (course.out / "replaced").iterdir()} == typed


def test_late_students_join_the_class_and_stay(copy, room, tmp_path, capsys):
    room.grade({"s1.ipynb": copy(solved=False), "s2.ipynb": copy()}, "--lab", "lab2")
    mark(room, {"s2": {"mark": "4"}})
    page, late = room.read("feedback/s2.html"), tmp_path / "lab2.ipynb"
    late.write_text(copy().text(), "utf-8")
    room.grade({}, "--roster", save(tmp_path / "roster.csv", ROSTER), source=late)
    assert "lab2" in points(room)  # named after the file, until the instructor says whose it is
    for student in ("s1 ", "s3"):
        room.grade({}, "--student", student, source=late)
    assert room.read("feedback/s2.html") == page.replace("not marked yet", "4 of 5")
    assert not (room.out / "feedback" / "lab2.html").exists()
    canvas = room.read("canvas.csv")
    assert [row["Lab 2 (71)"] for row in room.sheet("canvas.csv")[1:]] == ["20.0", "24.0", "20.0"]
    room.grade({})
    assert room.read("canvas.csv") == canvas
    (room.folder / "s2.ipynb").unlink()
    room.grade({})
    assert "s2.ipynb is no longer among the submissions" in capsys.readouterr().err
    assert list(room.grade({}, "--fresh")) == ["s1.ipynb"]
    assert not (room.out / "canvas.csv").exists()
    assert [row["mark"] for row in room.sheet("written.csv") if row["student"] == "s2"] == ["4"]


def test_marks_and_students_that_arrive_during_a_run_are_kept(
    course, graded, tmp_path, monkeypatch
):
    def meanwhile(*arguments):
        monkeypatch.undo()
        mark(course, {"s1": {"mark": "4"}})
        override(course)
        assert course.run("--student", "s9", source=graded.folder / "s1.ipynb") == 0
        run_notebooks(*arguments)

    override(course, ["s2", "", "automatic", "1"])
    monkeypatch.setattr(RUN_NOTEBOOKS, meanwhile)
    assert course.run(source=graded.folder) == 0
    assert points(course)["s9"] == points(course)["s2"] == "20"
    assert "4 of 5" in course.read("feedback/s1.html")


def test_a_slip_with_the_students_name_is_caught(course, graded, copy, tmp_path, capsys):
    mark(course, {student: {"mark": "4"} for student in STUDENTS})
    before = course.files()
    assert course.run("--student", "s9", source=graded.folder) == 1
    assert "several students' files to one" in capsys.readouterr().err
    assert course.files() == before
    (late := tmp_path / "late.ipynb").write_text(copy().text(), "utf-8")
    for student in ("s3", "s9"):
        course.grade({}, "--student", student, source=late)
    assert "late.ipynb also counts for s3" in capsys.readouterr().err


def test_a_total_that_falls_is_reported(course, capsys):
    unmarked = course.read("written.csv")
    mark(course, {"s1": {"mark": "4"}})
    assert course.run() == 0
    assert "falls" not in capsys.readouterr().err
    (course.out / "written.csv").write_text(unmarked, "utf-8")  # a second marker's stale copy
    assert course.run() == 0
    assert "s1: the total for lab2 falls from 24 to 20" in capsys.readouterr().err
    copies = (course.out / "replaced").glob("written*")
    assert "4" in [row[4] for path in copies for row in table(path)]


def test_a_folder_remembers_its_options(copy, room, tmp_path, capsys, monkeypatch):
    (checks := tmp_path / "private.py").write_text(FIVE.format("assert answer == 5"))
    monkeypatch.chdir(tmp_path)
    options = "--checks", "private.py", "--roster", save(Path("roster.csv"), ROSTER), "--seed", 1
    rows = room.grade({"s1.ipynb": copy().add("five = 5")}, *options)
    assert (rows["s1.ipynb"]["points"], rows["s1.ipynb"]["possible"]) == ("19", "23")
    canvas = room.read("canvas.csv")
    monkeypatch.chdir(room.folder)
    assert room.grade({}) == rows
    assert room.read("canvas.csv") == canvas
    assert f"as before: --checks {checks}" in capsys.readouterr().err
    checks.write_text(FIVE.format("assert answer == 6"))
    room.folder = None
    assert room.run() == 0
    assert "with other checks or another seed; grade it again" in capsys.readouterr().err
    checks.unlink()
    assert room.run() == 1
    assert room.read("canvas.csv") == canvas


def test_the_assignment_is_forgotten_only_for_another_lab(course, tmp_path):
    roster = save(tmp_path / "roster.csv", ROSTER)
    course.grade({}, "--only", "2", "--roster", roster, "--assignment", "Quiz")
    canvas = course.read("canvas.csv")
    course.grade({}, "--lab", "lab2")
    assert course.read("canvas.csv") == canvas
    course.grade({}, "--lab", "lab1")
    assert json.loads(course.read("grades.json"))["options"]["assignment"] is None


def override(room, *rows):
    header = table(room.out / "overrides.csv")[0]
    return save(room.out / "overrides.csv", [header, *rows]).read_bytes()


def test_any_points_can_be_overridden_for_good(course, graded, tmp_path):
    typed = override(
        course,
        ["s1", "", "automatic", "15", "Two days <late>"],
        ["s2", "Lab 2", "review", "2"],
        ["s3", "lab2", "2.7", "1,5"],
        ["s3", "", "living_zeros", "0"],
        ["s4", "", "automatic", "12", "Read from the PDF"],
    )
    assert course.run("--roster", save(tmp_path / "roster.csv", ROSTER)) == 0
    mark(course, {"s4": {"mark": "1"}})
    assert course.run(source=graded.folder) == 0
    assert points(course) == {"s1": "15", "s2": "20", "s3": "16.5", "s4": "12"}
    assert [row["Lab 2 (71)"] for row in course.sheet("canvas.csv")[1:4]] == [
        "15.0",
        "22.0",
        "16.5",
    ]
    assert "Set by your instructor. Two days &lt;late&gt;" in course.read("feedback/s1.html")
    assert "1 of 5" in course.read("feedback/s4.html")
    assert json.loads(course.read("gradescope/s3/results.json"))["score"] == 16.5
    assert (course.out / "overrides.csv").read_bytes() == typed
    override(course)
    assert course.run() == 0
    assert points(course) == {"s1": "20", "s2": "20", "s3": "18", "s4": "0"}
    assert "not a notebook" in course.sheet("grades.csv")[3]["status"]


def test_the_lab_in_the_override_of_a_pdf_can_be_corrected(copy, room):
    room.grade({"s1_lab1.ipynb": copy("lab1"), "s1_lab2.ipynb": copy(), "s2.pdf": "%PDF"})
    room.folder = None
    for lab in "lab1", "lab2", "lab1":
        override(room, ["s2", lab, "automatic", "12"])
        row = room.grade({})["s2.pdf"]
        assert (row["lab"], row["points"]) == (lab, "12")
    assert "Graded by hand" in room.read("gradescope/s2/results.json")
    override(room)
    room.grade({})
    assert "Graded by hand" not in room.read("gradescope/s2/results.json")


@pytest.mark.parametrize(
    ("rows", "words"),
    [
        ([["s9", "", "2.1", "1"]], "no file is this student's"),
        ([["s1", "lab1", "1.1", "1"]], "give the lab"),
        ([["s1", "", "total", "1"]], "'total' is not one of zeros_per_sequence"),
        ([["s1", "", "2.1", "30"]], "'30' is not a number from 0 to 3"),
        ([["s1", "", "2.1", ""]], "'' is not a number"),
        ([["s1", "", "2.7", "1"], ["s1", "", "break_even", "2"]], "the two differ"),
    ],
)
def test_a_bad_override_is_refused(course, capsys, rows, words):
    override(course, *rows)
    before = course.files()
    assert course.run() == 1
    assert words in capsys.readouterr().err
    assert course.files() == before


@pytest.mark.parametrize("sheet", ["overrides", "marks", "keys", "roster"])
def test_a_bad_sheet_is_refused_before_any_notebook_runs(course, graded, monkeypatch, sheet):
    monkeypatch.setattr(RUN_NOTEBOOKS, lambda *_: pytest.fail("the grading began"))
    points = "many" if sheet == "roster" else "25"
    roster = [[cell.replace("25.00", points) for cell in row] for row in ROSTER]
    roster = save(course.out.parent / "roster.csv", roster)
    override(course, ["s9" if sheet == "overrides" else "s1", "", "automatic", "1"])
    mark(course, {"s1": {"mark": "6" if sheet == "marks" else "5"}})
    if sheet == "keys":
        save(course.out / "written.csv", swap_keys(table(course.out / "written.csv")))
    before = course.files()
    assert course.run("--roster", roster, source=graded.folder) == 1
    assert course.files() == before


@pytest.mark.parametrize("only", ["2", "2.1-2.7"], ids=["with a written answer", "with none"])
def test_late_penalties_wait_while_the_class_is_graded_afresh(course, graded, capsys, only):
    (course.out / "written.csv").unlink()
    course.grade({}, "--only", only, source=graded.folder)
    late = graded.folder / "s1.ipynb"
    for student in ("s8", "s9"):
        course.grade({}, "--student", student, source=late)
    override(course, ["s8", "lab2", "automatic", "10"], ["s9", "", "automatic", "12"])
    course.grade({}, "--fresh", "--only", only, source=graded.folder)
    assert capsys.readouterr().err.count("waits until their file is graded again") == 2
    assert "s8" not in points(course)
    for student in ("s8", "s9"):
        course.grade({}, "--student", student, source=late)
    assert (points(course)["s8"], points(course)["s9"]) == ("10", "12")


@pytest.mark.parametrize(("late", "grade"), [([], "20.0"), ([["s2", "", "automatic", 9]], "9.0")])
def test_two_names_of_one_canvas_student_share_a_penalty(course, graded, capsys, late, grade):
    override(course, *late)
    roster = save(course.out.parent / "roster.csv", ROSTER)
    options = "--student", "twostudent_102", "--roster", roster
    course.grade({}, *options, source=graded.folder / "s1.ipynb")
    assert course.sheet("canvas.csv")[2]["Lab 2 (71)"] == grade
    assert "are one student" in capsys.readouterr().err


def test_numbers_count_as_a_spreadsheet_rewrites_them(course, graded):
    course.grade({}, "--student", "007", source=graded.folder / "s1.ipynb")
    mark(course, {"007": {"student": "7", "mark": "4.5E+00"}})
    override(course, ["7", "", "2.70", "5,00E-01"], ["s1", "", "2.7E+00", "0"])
    assert course.run() == 0
    assert (points(course)["007"], points(course)["s1"]) == ("18.5", "18")
    assert "4.5 of 5" in course.read("feedback/007.html")
    assert "007" not in str(course.grade({}, "--fresh", source=graded.folder))  # their row waits


@pytest.mark.parametrize("sheet", ["written.csv", "overrides.csv"])
@pytest.mark.parametrize(
    ("encoding", "words"),
    [
        ("cp1250", "zły wniosek"),
        ("cp1250", "Příliš krátké"),
        ("mac_roman", "Un bon résumé"),
        ("cp1251", "Неверный вывод"),
        ("cp1254", "Çok güzel, doğru"),
        ("cp1257", "Labai gerai, ačiū"),
        ("cp932", "よくできました"),
    ],
)
def test_the_instructors_words_arrive_whole_or_not_at_all(course, capsys, sheet, encoding, words):
    def type_in(encoding):
        if sheet == "written.csv":
            save(course.out / sheet, [header, [*row[:6], words, *row[7:]]], encoding=encoding)
        else:
            rows = [["student", "exercise", "points", "reason"], ["s1", "2.1", "0", words]]
            save(course.out / sheet, rows, encoding=encoding)

    header, row, *_ = table(course.out / "written.csv")
    type_in(encoding)
    before = course.files()
    if course.run():
        assert "save it as CSV in UTF-8" in capsys.readouterr().err
        assert course.files() == before
        type_in("utf-8-sig")
        assert course.run() == 0
    assert words in course.read("feedback/s1.html")


@pytest.mark.parametrize("words", ["Très bien", "Größe stimmt", "It’s “fine” – mostly"])
def test_western_comments_are_read_in_windows_1252(course, words):
    mark(course, {"s1": {"comment": words}}, encoding="cp1252")
    assert course.run() == 0
    assert words in course.read("feedback/s1.html")


def test_no_answer_becomes_a_formula_or_blocks_the_class(room):
    draw = random.Random(0)
    answers = ["a" + "".join(draw.choices('=+-@;,\t\r\n "\x01\x1fa', k=2000)), "\x02\x07" * 200]
    room.grade({f"s;={n}.ipynb": bare(f"review = {text!r}") for n, text in enumerate(answers)})
    for name in ("written.csv", "grades.csv"):
        for separator in ",;\t":
            rows = csv.reader(io.StringIO(room.read(name)), delimiter=separator)
            assert not [c for row in rows for c in row if c.lstrip().startswith(tuple("=+-@"))]
    sheet, room.folder = room.read("written.csv"), None
    mark(room, {})  # saved with no byte-order mark
    assert room.run() == 0
    assert sorted(room.read("written.csv")) == sorted(sheet)  # and no apostrophe has been added


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere, file names are always Unicode")
def test_a_name_that_the_locale_cannot_spell_gets_its_page(room):
    room.put({"Hélène.ipynb": "{"})
    ascii_only = os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    command = [sys.executable, "-m", "squared_relu", "grade", room.folder, "--out", room.out]
    subprocess.run(command, env=ascii_only, check=True)
    assert len(list(room.out.glob("feedback/Hélène_*.html"))) == 1


def test_an_override_of_exercise_10_is_not_taken_for_exercise_1(course, tmp_path, capsys):
    checks = FIVE.format("pass")
    (tmp_path / "private.py").write_text(checks + checks.replace("five", "six"))
    override(course, ["s1", "", "2.1", "0"])  # as a spreadsheet saves 2.10
    assert course.run("--checks", tmp_path / "private.py") == 1
    assert "2.1 may stand for 2.10" in capsys.readouterr().err


def test_files_of_a_later_version_are_refused(course, capsys):
    save(course.out / "overrides.csv", [["student", "exercise", "points", "version 2"]])
    assert course.run() == 1
    assert "overrides.csv is not of version 1" in capsys.readouterr().err
    record = json.loads(course.read("grades.json")) | {"version": 3}
    (course.out / "grades.json").write_text(json.dumps(record))
    assert course.run() == 1
    assert "grades.json: it is not of version 1 or 2" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("check", "words"),
    [
        ("return answer() == 5", "it returned True"),
        ("return '' if answer() == 5 else 'not five'", "it returned 'not five'"),
        ("compare(answer, lambda: 5, [])", "no cases"),
        ("compare(answer, lambda: 5, [(1, 2)])", "line 4: TypeError"),
        ("return torch.tensor(answer()) == 5", "line 4: NameError"),
        ("assert answer() == 'SECRET'.lenght", "line 4: AttributeError"),
        ("compare(answer, lambda: {}['SECRET'], [()])", "line 4: KeyError"),
        ("compare(lambda: answr(), lambda: 5, [()])", "line 4: NameError"),
    ],
)
def test_a_faulty_check_is_reported_and_no_grade_is_written(room, tmp_path, capsys, check, words):
    (tmp_path / "private.py").write_text(FIVE.format(check))
    room.put({f"{n}.ipynb": bare(f"def five(): return {n}") for n in (5, 6)})
    assert room.run("--checks", tmp_path / "private.py") == 1
    error = capsys.readouterr().err.splitlines()[-1]
    assert "private.py" in error
    assert words in error
    assert not room.out.exists()


def test_a_check_imported_from_another_file_is_private_too(room, tmp_path, capsys, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "more_checks.py").write_text(FIVE.format("assert SECRET"))
    (tmp_path / "private.py").write_text("from more_checks import five")
    room.put({"a.ipynb": bare("five = 5")})
    assert room.run("--checks", tmp_path / "private.py") == 1
    assert "more_checks.py, line 4: NameError" in capsys.readouterr().err


def test_a_private_check_may_reuse_one_of_ours(copy, room, tmp_path):
    source = FIVE.replace("lab2", "lab3").format("return gated_up_kernel.check(answer, seed)")
    (tmp_path / "private.py").write_text(
        f"from squared_relu.classroom.labs.lab3 import gated_up_kernel\n{source}"
    )
    notebook = copy("lab3").add("five = gated_up_kernel")
    room.grade({"a.ipynb": notebook}, "--checks", tmp_path / "private.py")
    assert points(room) == {"a": "27"}


def bare(code):
    return json.dumps({"cells": [{"cell_type": "code", "source": code}]})


def test_no_line_of_a_private_check_reaches_a_student(room, tmp_path, capsys):
    (tmp_path / "private.py").write_text(FIVE.format("assert answer() + 1 == len('SECRET')"))
    answers = {"right": "5", "wrong": "4", "odd": "None", "raises": "1 / 0"}
    files = {f"{name}.ipynb": bare(f"def five(): return {x}") for name, x in answers.items()}
    room.grade(files, "--checks", tmp_path / "private.py")
    assert points(room) == {"right": "3", "wrong": "0", "odd": "0", "raises": "0"}
    assert "odd.ipynb: `five` gets 0, since its check failed" in capsys.readouterr().err
    shown = [text for path, text in room.files().items() if path.name != "grades.json"]
    assert not any(b"SECRET" in text for text in shown)
    assert "return 1 / 0" in room.read("feedback/raises.html")


@pytest.mark.parametrize(
    ("source", "words"),
    [
        (FIVE.replace(", seed", "").format("pass"), "too many positional arguments"),
        (FIVE.replace("=3", "='3'").format("pass"), "points of `five` must be a number"),
        (FIVE.format("assert ("), "SyntaxError"),
        (FIVE.replace("five", "fvie").format("pass"), "nobody passed `fvie`"),
    ],
)
def test_other_slips_in_a_private_check_are_named(room, tmp_path, capsys, source, words):
    (tmp_path / "private.py").write_text(source)
    room.put({"a.ipynb": bare("five = 5\nreview = 5")})
    room.run("--checks", tmp_path / "private.py")
    assert words in capsys.readouterr().err


def test_checks_can_be_tried_on_a_solution(copy, room, tmp_path, capsys):
    room.put({"solution.ipynb": copy().add("five = 5")})
    command = ["grade", str(room.folder), "--checks", str(tmp_path / "private.py"), "--try"]
    for check, status, words in [
        ("assert answer == 5", 0, "2.9 five: passed"),
        ("assert answer.lenght", 1, "private.py, line 4: AttributeError"),
    ]:
        (tmp_path / "private.py").write_text(FIVE.format(check))
        assert main(command) == status
        assert words in capsys.readouterr().out
    assert not room.out.exists()


def test_a_late_student_joins_a_folder_from_release_0_1_0(released, copy, tmp_path):
    rows, marks = released.sheet("grades.csv"), released.sheet("written.csv")
    (late := tmp_path / "late.ipynb").write_text(copy(seed=7).text(), "utf-8")
    for _ in range(2):
        released.grade({}, source=late)
        assert [row for row in released.sheet("grades.csv") if row["student"] != "late"] == rows
        assert released.sheet("written.csv")[:-1] == marks
        assert "3.5 of 5" in released.read("feedback/solved.html")
        assert "`break_even` has no value yet" in released.read("feedback/blank.html")


def test_marks_from_release_0_1_0_follow_a_student_whose_name_it_misread(copy, room):
    files = {"Ann Lee_1_assignsubmission_file_a.ipynb": copy().answer("review", "review = 'Mine.'")}
    files["Bo Li_2_assignsubmission_file_b.ipynb"] = copy().answer("review", "review = '''")
    answers = ["Mine.", f"{NO_ANSWER}Defining `review` raised SyntaxError]"]
    old, rows = ["Ann Lee_1a", "Bo Li_2b"], []
    for student, answer in zip(old, answers, strict=True):
        digest = hashlib.sha256(f"{student} lab2 review {answer}".encode()).hexdigest()
        rows.append([student, "lab2", "review", answer, "4", "5", "", "", f"v1-{digest[:16]}"])
    room.out.mkdir()
    header = "student,lab,exercise,answer,mark,out_of,comment,rubric,key"
    save(room.out / "written.csv", [header.split(","), *rows])
    same = {"lab": "lab2", "status": "ok", "exercises": {"review": "written"}, "peak_mb": 1}
    rows = [same | {"file": f, "student": s} for f, s in zip(files, old, strict=True)]
    record = {"format": "squared-relu grades", "version": 1, "results": rows}
    (room.out / "grades.json").write_text(json.dumps(record))
    room.grade(files)
    marks = [(row["student"], row["mark"]) for row in room.sheet("written.csv")]
    assert marks == [("Ann Lee_1", "4"), ("Bo Li_2", "4")]
    assert all("4 of 5" in page.read_text("utf-8") for page in room.out.glob("feedback/*"))


def test_a_folder_from_release_0_1_0_asks_for_the_options_that_it_cannot_recall(released, capsys):
    (released.out / "canvas.csv").write_text("Student")
    assert released.run() == 1
    assert "was graded with --roster" in capsys.readouterr().err
    record = released.read("grades.json").replace('"review"', '"five"')
    (released.out / "grades.json").write_text(record)
    assert released.run() == 1
    assert "was graded with --checks" in capsys.readouterr().err


def test_lab_3_keeps_the_total_that_it_was_handed_out_with(released, copy, room, tmp_path, capsys):
    old = Copy(json.loads((released.folder / "solved/lab3-kernel-puzzles.ipynb").read_bytes()))

    def without(notebook, *words, metadata=False):
        cells = [c for c in notebook["cells"] if not any(w in "".join(c["source"]) for w in words)]
        return Copy(cells=cells, metadata=notebook["metadata"] if metadata else {})

    puzzle, setup = "packed_down_kernel", "Lab("
    files = {
        "s1": (old, "20", "20"),
        "old-bare": (without(old), "20", "20"),
        "old-with-the-puzzle": (without(old, metadata=True).add(f"{puzzle} = 0"), "20", "20"),
        "s2": (copy("lab3"), "24", "24"),
        "s3": (without(copy("lab3"), puzzle, setup, metadata=True), "20", "24"),
        "new-bare": (without(copy("lab3"), puzzle), "20", "24"),
        "new-no-setup": (without(copy("lab3"), setup), "24", "24"),
        "new-no-trace": (without(copy("lab3"), puzzle, setup), "20", "24"),  # as most of the class
    }
    roster = save(tmp_path / "roster.csv", ROSTER)
    rows = room.grade({f"{name}.ipynb": f[0] for name, f in files.items()}, "--roster", roster)
    totals = {row["student"]: (row["points"], row["possible"]) for row in rows.values()}
    assert totals == {name: file[1:] for name, file in files.items()}
    assert "give it as --lab-version" in capsys.readouterr().err
    assert "3.8 What the count" in room.read("feedback/s1.html")
    assert "3.9 What the count" in room.read("feedback/s2.html")
    column = "Lab 3: Kernel puzzles"
    assert [row[column] for row in room.sheet("canvas.csv")] == ["29", "23.2", "24.0", "20.0"]
    room.folder = None
    assert room.run("--lab-version", 1) == 0
    assert [row[column] for row in room.sheet("canvas.csv")] == ["25", "20.0", "20.0", "20.0"]
