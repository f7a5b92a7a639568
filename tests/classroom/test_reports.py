"""What grading writes: pages, marks, and the files for Canvas and Gradescope."""

import json
import re

import pytest

from squared_relu.classroom.grading.canvas import Roster
from squared_relu.files import InputError

from .conftest import HEADER, ROSTER, mark, save


def contents(roster):
    column = roster.column("lab2")
    return roster.identity, roster.students, column, roster.points(column)


def test_a_students_text_stays_text(copy, room):
    script = "<script>alert(1)</script>"
    notebook = copy().answer("review", f"review = '=1+1 {script}'")
    notebook.answer("living_zeros", f"def living_zeros(batches):\n    raise ValueError('{script}')")
    (row,) = room.grade({"=SUM(A1)&lt.ipynb": notebook}).values()
    assert (row["file"], row["student"]) == ("'=SUM(A1)&lt.ipynb", "'=SUM(A1)&lt")
    assert room.sheet("written.csv")[0]["answer"] == f"'=1+1 {script}"
    pages = [path.read_text("utf-8") for path in room.out.rglob("*.html")]
    assert len(pages) == 2
    for page in pages:
        assert "<script" not in page
        assert "&lt;script&gt;" in page
        assert "=SUM(A1)&amp;lt" in page


def test_each_student_has_a_page_of_their_own(room):
    room.grade(dict.fromkeys(["a b.ipynb", "a-b.ipynb", "a+b.ipynb", "學生.ipynb"], "{"))
    pages = [path.read_text("utf-8") for path in (room.out / "feedback").iterdir()]
    assert len(pages) == 4
    assert all("Not counted: the file is cut short" in page for page in pages)


def test_gradescope_gets_one_result_for_all_the_files(copy, room):
    files = {"x.ipynb": copy().answer("break_even", "break_even = 2"), "y.ipynb": "{", "z.py": "1"}
    room.grade(files, "--student", "student", "--lab", "lab2")
    results = json.loads(room.read("gradescope/student/results.json"))
    assert results["score"] == sum(test["score"] for test in results["tests"]) == 18
    assert results["output_format"] == results["test_output_format"] == "text"
    assert "y.ipynb: the file is cut short" in results["output"]
    assert results["tests"][-1] == {
        "name": "When does the screen pay?",
        "number": "2.7",
        "score": 0,
        "max_score": 2,
        "status": "failed",
        "output": "2 is not right. Go through your working again with the next hint.",
    }
    assert json.loads(room.read("grades.json"))["version"] == 2


def test_marks_survive_excel_and_regrading_but_not_a_new_answer(copy, room, capsys):
    room.grade({f"{name}.ipynb": copy() for name in ("aa", "bb", "cc")})
    assert "(2) Sees that padding" in room.sheet("written.csv")[0]["rubric"]
    marks = {"aa": {"mark": "4,5", "comment": "Très <b>"}, "bb": {"mark": "3"}}
    mark(room, {name: {"marker": "x"} | marks.get(name, {}) for name in ("aa", "bb", "cc")})
    mark(room, {}, separator=";", encoding="cp1252")
    capsys.readouterr()
    room.grade({"bb.ipynb": copy().answer("review", "review = 'Second thoughts.'")})
    assert "not marked yet, which count as 0: 2" in capsys.readouterr().err
    rows = room.sheet("written.csv")
    assert [(row["student"], row["mark"], row["marker"]) for row in rows] == [
        ("aa", "4,5", "x"),
        ("bb", "", ""),
        ("cc", "", "x"),
        ("bb", "3", "x"),
    ]
    assert rows[-1]["rubric"].startswith("Not counted")
    assert "4.5 of 5" in room.read("feedback/aa.html")
    assert "Très &lt;b&gt;" in room.read("feedback/aa.html")
    assert "not marked yet" in room.read("feedback/bb.html")
    room.grade({"bb.ipynb": copy()})  # the first answer again
    assert "3 of 5" in room.read("feedback/bb.html")


@pytest.mark.parametrize(
    "cell", ['review = r"""\n\n"""', 'review = """They say "faster""""', "review = ['a']", ""]
)
def test_a_written_answer_that_is_not_found_can_still_be_marked(copy, room, tmp_path, capsys, cell):
    room.grade({"s1.ipynb": copy().answer("review", cell)})
    assert "s1.ipynb: no text was found in `review`" in capsys.readouterr().err
    assert "No answer was found" in room.read("written.html")
    mark(room, {"s1": {"mark": "4"}})
    room.grade({}, "--roster", save(tmp_path / "roster.csv", ROSTER))
    assert "4 of 5" in room.read("feedback/s1.html")
    assert room.sheet("canvas.csv")[1]["Lab 2 (71)"] == "24.0"


def test_the_mark_of_a_blank_does_not_pass_to_an_answer_that_cannot_be_read(copy, room):
    room.grade({"s1.ipynb": copy(solved=False)})
    mark(room, {"s1": {"mark": "0"}})
    room.grade({"s1.ipynb": copy().answer("review", 'review = """They say "faster""""')})
    assert [row["mark"] for row in room.sheet("written.csv")] == ["", "0"]


@pytest.mark.parametrize(
    ("edit", "words"),
    [
        ({"mark": "6"}, "'6' is not a mark from 0 to 5"),
        ({"mark": "good"}, "'good' is not a mark"),
        ({"mark": "nan"}, "'nan' is not a mark"),
        ({"key": "v2-00"}, "not of version v1"),
    ],
)
def test_a_bad_mark_is_refused_and_kept(copy, room, capsys, edit, words):
    room.grade({"aa.ipynb": copy()})
    mark(room, {"aa": edit})
    before = room.read("written.csv")
    assert room.run() == 1
    assert words in capsys.readouterr().err
    assert room.read("written.csv") == before


def test_canvas_gets_totals_for_those_who_handed_in(copy, room, tmp_path, capsys):
    files = {
        "oneétudiant_LATE_101_900_lab2.ipynb": copy(),
        "s2.ipynb": copy(solved=False),
        "Student Three.ipynb": copy(),
        "s4.ipynb": copy(),
        "stranger_105.ipynb": copy(),
        "absentstudent_105_901_lab2.ipynb": "{",
    }
    room.grade(files)
    mark(room, {"oneétudiant_101": {"mark": "4.5"}})
    room.grade({}, "--roster", save(tmp_path / "roster.csv", ROSTER))
    assert room.read("canvas.csv").splitlines() == [
        "Student,ID,SIS User ID,SIS Login ID,Section,Lab 2 (71)",
        "Points Possible,,,,,25.0",
        '"One, Étudiant",101,0001,s1,A,24.5',
        '"Two, Student",102,0002,s2@example.edu,A,0.0',
        '"Three, Student",103,0003,s3,B,20.0',
        '"Four, Student",104,0004,s4,B,EX',
    ]
    assert "stranger_105.ipynb is left out" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("name", "file", "other"),
    [
        ("शर्मा, राम", "शर्माराम_101_9_lab.ipynb", "राम शर्मी.ipynb"),
        ("İnce, Ali", "i\u0307nceali_LATE_101_9_lab.ipynb", "Ali Ince.ipynb"),
        ("José Núñez", "núñezjosé_101_9_lab.ipynb", "Jose Nunez.ipynb"),
        ("Ọ̀ṣun, Ade", "Ade Ọ̀ṣun.ipynb", "Ade Osun.ipynb"),
    ],
)
def test_names_with_combining_marks_are_matched(copy, room, tmp_path, name, file, other):
    roster = save(tmp_path / "roster.csv", [HEADER, [name, "101", "", "", "A"]])
    room.grade({file: copy(solved=False), other: copy()}, "--roster", roster)
    assert [row["Lab 2 (71)"] for row in room.sheet("canvas.csv")] == ["25", "0.0"]


def test_canvas_columns_are_chosen_scaled_or_added(copy, room, tmp_path):
    roster = save(tmp_path / "roster.csv", ROSTER)
    room.grade({"s1.ipynb": copy(), "s2.ipynb": copy("lab1")}, "--roster", roster)
    rows = room.sheet("canvas.csv")
    assert [row["Lab 1: Gates and gradients"] for row in rows] == ["25", "", "20.0"]
    assert [row["Lab 2 (71)"] for row in rows] == ["25.0", "20.0", "3.00"]
    room.grade({}, "--roster", roster, "--lab", "lab2", "--assignment", "Quiz")
    assert [row["Quiz (70)"] for row in room.sheet("canvas.csv")] == ["10.0", "8.0"]
    save(roster, [[cell.replace("10.00", "nan") for cell in row] for row in ROSTER])
    room.folder = None
    assert room.run() == 1


@pytest.mark.parametrize(
    ("separator", "encoding"), [(",", "utf-8-sig"), (";", "cp1252"), ("\t", "utf-16")]
)
def test_a_roster_reads_the_same_after_excel(tmp_path, separator, encoding):
    clean = Roster(save(tmp_path / "clean.csv", ROSTER))
    rows = [["Autumn term"], [], *ROSTER, [""] * 8]
    assert contents(Roster(save(tmp_path / "saved.csv", rows, separator, encoding))) == contents(
        clean
    )
    assert len(clean.students) == 5


@pytest.mark.parametrize(
    ("separator", "score", "typed", "points"),
    [
        (",", "", "1,000", 1000),
        (",", "", "1,000.50", 1000.5),
        (",", "", "1.00E+03", 1000),
        (",", "", "25.000", 25),
        (",", "9,50", "25,000", 25),
        (";", "9.50", "1,000", 1000),
        (";", "9,50", "1.000", 1000),
        (";", "", "1.000,00", 1000),
        (";", "", "1\u202f000", 1000),
        (";", "", "12,5", 12.5),
        (";", "", "1,000", None),
        (",", "", "-5", None),
    ],
)
def test_points_possible_are_read_as_the_sheet_writes_numbers(
    tmp_path, separator, score, typed, points
):
    rows = [HEADER, ["Points Possible", *[""] * 5, typed], ["One", "12,000", "", "", "A", score]]
    roster = Roster(save(tmp_path / "roster.csv", rows, separator))
    assert list(roster.students) == ["12000"]
    if points:
        assert roster.points(roster.column("lab2")) == points
    else:
        with pytest.raises(InputError, match="plain digits"):
            roster.points(roster.column("lab2"))


def test_an_assignments_number_is_no_part_of_its_title(tmp_path):
    roster = Roster(save(tmp_path / "roster.csv", [[*HEADER, "Final lab (2)"], ROSTER[3]]))
    assert roster.column("lab2") == "Lab 2 (71)"


def test_a_roster_may_be_retyped(tmp_path):
    clean = Roster(save(tmp_path / "clean.csv", ROSTER))
    rows = [
        [cell.replace("É", "E\u0301").replace("101", "101.0") for cell in row] for row in ROSTER
    ]
    rows[0][:5] = map(str.upper, rows[0][:5])
    assert contents(Roster(save(tmp_path / "retyped.csv", rows))) == contents(clean)


@pytest.mark.parametrize(
    ("rows", "words"),
    [
        ([["Name", "Email"], ["a", "b"]], "no header with the columns ID, Section"),
        (ROSTER[:3], "lists no students"),
        ([HEADER, ["One, Student", "1.01E+14", "", "", "A"]], "'1.01E+14' is not a Canvas ID"),
        ([["PK\x03\x04"]], "save it as CSV"),
        ([[*HEADER, "Lab 2 redo (72)"], ROSTER[3]], "several columns for lab2"),
    ],
)
def test_a_bad_roster_is_refused_with_its_cause(tmp_path, rows, words):
    with pytest.raises(InputError, match=re.escape(words)):
        Roster(save(tmp_path / "roster.csv", rows)).column("lab2")
