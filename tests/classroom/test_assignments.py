"""Assignments: any list of exercises, with an instructor's own among them."""

import json
import re

import nbformat
import pytest

from squared_relu.classroom.labs.copies import solution_copies, student_copies
from squared_relu.cli import main
from tests.mutants import define

from .conftest import ROSTER, Copy, mark, save

HOMEWORK = "2.1,2.5,3.1-3.5"
PRIVATE = '''
import numpy as np
from squared_relu.classroom import compare, exercise, written

@exercise(
    "lab2",
    "The <b>busiest</b> token",
    points=3,
    question="""Return the most rows that one token of `h` needs.

    <script>window.injected = true</script>""",
    stub="""
    def most_rows(h):
        raise NotImplementedError
    """,
    examples={"most_rows(np.array([[1, 0, 2], [0, 0, 3]]))": np.int64(2)},
)
def most_rows(answer, seed):
    cases = [(np.random.default_rng(seed).normal(size=(9, 40)).clip(min=0),)]
    compare(answer, lambda SECRET: int(np.count_nonzero(SECRET, axis=1).max()), cases)

essay = written("lab2", "essay", "Why?", {"Says SECRET": 2}, question="Say why.")
'''
RIGHT = "def most_rows(h):\n    return (h != 0).sum(axis=1).max()"
FITTED = "def most_rows(h):\n    return 2"  # right for the example alone


@pytest.fixture
def checks(tmp_path):
    (tmp_path / "private.py").write_text(PRIVATE, "utf-8")
    return tmp_path / "private.py"


def handed(only, lab="lab2", solved=True, checks=None):
    copies = (solution_copies if solved else student_copies)(0, only, checks)
    return Copy(json.loads(next(text for name, text in copies.items() if name.startswith(lab))))


def totals(rows):
    return [(row["points"], row["possible"]) for row in rows.values()]


def numbers(notebook):
    return re.findall(r"## Lab exercise (\S+):", str(notebook["cells"]))


def run(notebook):
    define("\n".join(notebook.code[1:]))


def test_a_list_is_handed_out_and_graded_out_of_its_own_total(room, capsys):
    assert main(["labs", str(room.folder / "a"), "--only", HOMEWORK, "--solutions"]) == 0
    two, three = (Copy(json.loads(p.read_bytes())) for p in sorted(room.folder.glob("a/*")))
    assert numbers(two) + numbers(three) == ["2.1", "2.5", "3.1", "3.2", "3.3", "3.4", "3.5"]
    run(two)
    assert "5 of 5 automatic points" in capsys.readouterr().out
    assert totals(room.grade({})) == [("5", "5"), ("13", "13")]
    assert "lab2 is graded on 2.1,2.5, as most notebooks say" in capsys.readouterr().err
    assert re.findall(r"<h3>(\S+)", room.read("feedback/a.html"))[:3] == ["2.1", "2.5", "3.1"]
    assert room.sheet("written.csv") == []


@pytest.mark.parametrize("number", [f"{lab}.{n}" for lab in (1, 2) for n in range(1, 9)])
def test_an_exercise_runs_when_it_is_assigned_alone(number, capsys):
    notebook = handed(number, f"lab{number[0]}")
    nbformat.validate(nbformat.reads(notebook.text(), 4))
    run(notebook)
    printed = capsys.readouterr().out
    assert re.search(r"(\d) of \1 automatic", printed) and "Finish" not in printed


def test_a_list_may_be_written_in_several_ways():
    assert student_copies(0, " 3.2–3.3, 2.5 ,3.1,2.5,") == student_copies(0, "2.5,3.1-3.3")
    assert student_copies(0, "1,2,2.1,3") == student_copies()


@pytest.mark.parametrize(
    ("only", "words"),
    [
        ("2.9", "no exercise 2.9"),
        ("4", "no exercise 4"),
        ("3.5-3.1", "'3.5-3.1' is not an exercise"),
        ("2.7-3.8", "'2.7-3.8' is not an exercise"),
        ("2.1 2.5", "is not an exercise"),
        ("2.1;2.5", "'2.1;2.5' is not an exercise"),
    ],
)
def test_a_faulty_list_is_refused_and_nothing_is_written(room, capsys, only, words):
    assert main(["labs", str(room.out), "--only", only]) == 1
    assert words in capsys.readouterr().err
    room.put({"a.ipynb": handed("2.1")})
    assert room.run("--only", only) == 1
    assert words in capsys.readouterr().err
    assert not room.out.exists()


def test_no_change_to_the_list_raises_a_grade(room, capsys):
    honest = handed("2.1,2.5").answer("layer_speedup", "")
    files = {f"honest-{n}.ipynb": honest for n in range(7)}
    files["in-code.ipynb"] = honest.text().replace('only=\\"2.1,2.5', 'only=\\"2.1')
    files["no-metadata.ipynb"] = Copy(honest, metadata={})
    files["narrower.ipynb"] = handed("2.1")
    files["wider.ipynb"] = handed("2.1-2.4")
    files["whole.ipynb"] = handed("").answer("layer_speedup", "")
    files["nonsense.ipynb"] = honest.text().replace('"only": "2.1,2.5"', '"only": [{}]')
    assert set(totals(room.grade(files))) == {("3", "5")}
    listed = re.findall(r"(\S+).ipynb: it names other exercises", capsys.readouterr().err)
    assert listed == ["narrower", "nonsense", "whole", "wider"]

    late = room.folder.with_name("late")  # with more files than the class has students
    late.mkdir()
    for n in range(20):
        (late / f"{n}.ipynb").write_text(json.dumps(Copy(handed("2.1"), cells=[])), "utf-8")
    rows = room.grade({}, "--student", "late", source=late)
    assert {row["possible"] for row in rows.values()} == {"5"}


def test_a_class_of_one_cannot_strike_an_exercise_off_the_list(room):
    notebook = handed("2.1,2.5").answer("layer_speedup", "").text().replace("2.1,2.5", "2.1")
    assert totals(room.grade({"a.ipynb": notebook})) == [("3", "5")]


def test_where_the_class_cannot_settle_the_list_the_instructor_must(room, tmp_path, capsys):
    roster = save(tmp_path / "roster.csv", ROSTER)
    for name, only, options in ("s1", "2.1", ["--roster", roster]), ("s2", "", []):
        room.put({f"{name}.ipynb": handed(only)})
        assert room.run(*options) == 1
        assert "give your list as --only, or --only 2" in capsys.readouterr().err
        assert not room.out.exists()
    assert totals(room.grade({}, "--only", "2")) == [("3", "20"), ("20", "20")]
    room.folder = None  # a list is changed, and remembered, with no notebook run again
    assert totals(room.grade({}, "--only", "2.1,2.5")) == [("3", "5"), ("5", "5")]
    assert totals(room.grade({})) == [("3", "5"), ("5", "5")]


def test_an_assignment_across_labs_fills_one_column_of_canvas(room, tmp_path):
    only = "2.1,2.8,3.1"  # 3, 5 and 2 points
    files = {f"s1/{lab}.ipynb": handed(only, lab) for lab in ("lab2", "lab3")}
    files |= {"s2/lab3.ipynb": handed(only, "lab3"), "s3/lab1.ipynb": handed("1.1", "lab1")}
    roster = save(tmp_path / "roster.csv", ROSTER)
    rows = room.grade(files, "--only", only, "--roster", roster, "--assignment", "Lab 2")
    assert rows["s3/lab1.ipynb"]["status"] == "not in the assignment"
    mark(room, {"s1": {"mark": "4"}})
    room.folder = None
    assert room.run() == 0
    assert [row["Lab 2 (71)"] for row in room.sheet("canvas.csv")] == ["25.0", "22.5", "5.0"]


def test_a_title_that_names_two_labs_does_not_get_full_points_for_each(room, tmp_path, capsys):
    rows = [[cell.replace("Lab 2", "Lab 2 and Lab 3") for cell in row] for row in ROSTER]
    options = "--only", HOMEWORK, "--roster", save(tmp_path / "roster.csv", rows)
    room.put({f"s1/{lab}.ipynb": handed(HOMEWORK, lab) for lab in ("lab2", "lab3")})
    assert room.run(*options) == 1
    assert "fits several labs" in capsys.readouterr().err
    room.grade({}, *options, "--assignment", "Lab 2 and Lab 3")
    assert room.sheet("canvas.csv")[1]["Lab 2 and Lab 3 (71)"] == "25.0"


def test_a_later_format_of_assignment_is_turned_away(room):
    notebook = handed("2.1")
    notebook["metadata"]["squared_relu"]["assignment"]["version"] = 2
    assert "format version 2" in room.grade({"a.ipynb": notebook})["a.ipynb"]["status"]


def test_a_private_exercise_goes_out_with_its_examples_and_counts_by_its_check(
    room, checks, capsys
):
    for solved in False, True:
        notebook = handed("2.5,2.9-2.10", solved=solved, checks=checks)
        nbformat.validate(nbformat.reads(notebook.text(), 4))
        assert numbers(notebook) == ["2.5", "2.9", "2.10"]
        assert not re.search("SECRET|count_nonzero|private.py", notebook.text())
    files = {}
    for name, answer, words in [
        ("blank", notebook.source("most_rows"), "not answered yet"),
        ("fitted", FITTED, "passes the examples"),
        ("right", RIGHT, "passes the examples"),
        ("wrong", RIGHT.replace("max", "min"), "expected = 2\n    yours = 1"),
    ]:
        run(notebook.answer("most_rows", answer))
        assert words in capsys.readouterr().out
        files[f"{name}.ipynb"] = notebook.text()
    room.put(files)
    assert room.run() == 1
    assert "a private one needs its --checks" in capsys.readouterr().err
    rows = room.grade({}, "--checks", checks)
    assert totals(rows) == [("2", "5"), ("2", "5"), ("5", "5"), ("2", "5")]
    assert {row["exercise"] for row in room.sheet("written.csv")} == {"essay"}


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        (', question="Say why."', "", "to hand out `essay`, give it a question"),
        ("    def most_rows(h)", "    def other(h)", "must define that name"),
        ("np.int64(2)", "np.nan", "must give finite numbers"),
        ("np.int64(2)", "'two'", "must give finite numbers"),
        ("np.int64(2)", "[[1], [2, 3]]", "must give finite numbers"),
        ("np.int64(2)", "lambda h: h", "must give finite numbers"),
    ],
)
def test_a_private_exercise_that_cannot_go_out_is_named(checks, capsys, old, new, words):
    checks.write_text(PRIVATE.replace(old, new), "utf-8")
    assert main(["labs", str(checks.with_name("out")), "--checks", str(checks)]) == 1
    assert words in capsys.readouterr().err
    assert not checks.with_name("out").exists()


@pytest.mark.parametrize("given", [["--only", "3.8,3.9"], []], ids=["given", "by the class"])
def test_an_older_version_does_not_renumber_the_list(room, given):
    honest = handed("3.8,3.9", "lab3", solved=False)
    edited = honest.text().replace('"version": 2', '"version": 1')  # there, 3.8 is the essay
    files = {"a/lab3.ipynb": edited, "a/again.ipynb": edited, "b/lab3.ipynb": honest}
    assert totals(room.grade(files, *given)) == [("0", "4")] * 3


def test_one_column_for_several_labs_is_out_of_the_version_handed_out(room, tmp_path):
    roster = save(tmp_path / "roster.csv", ROSTER)
    files = {f"s1/{lab}.ipynb": handed("", lab) for lab in ("lab2", "lab3")}
    options = "--only", "2,3", "--lab-version", 1, "--roster", roster, "--assignment", "Lab 2"
    assert totals(room.grade(files, *options)) == [("20", "20")] * 2
    assert room.sheet("canvas.csv")[1]["Lab 2 (71)"] == "20.0"  # 40 of 50, scaled to 25


def test_a_private_question_may_not_take_the_name_of_the_labs_own(checks, capsys):
    checks.write_text(PRIVATE.replace('"essay"', '"review"'), "utf-8")
    assert main(["labs", str(checks.with_name("out")), "--checks", str(checks)]) == 1
    assert "lab2 already has an exercise `review`" in capsys.readouterr().err
    assert not checks.with_name("out").exists()


def test_private_exercises_in_a_whole_lab_are_not_left_out_in_silence(room, checks, capsys):
    files = {"a.ipynb": handed("", checks=checks).answer("most_rows", RIGHT)}
    assert totals(room.grade(files)) == [("20", "20")]
    assert "private exercises are not graded without --checks" in capsys.readouterr().err
    assert totals(room.grade({}, "--checks", checks)) == [("23", "23")]
    assert "not graded" not in capsys.readouterr().err
