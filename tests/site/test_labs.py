"""All three labs in their pages, whole and as assignments, against what the grader gives."""

import json
import re

import pytest
from playwright.sync_api import expect

from publishing.editors import LABS
from squared_relu.classroom.labs import load_exercises
from squared_relu.classroom.labs.copies import student_copies
from tests import browser as checks
from tests.classroom.conftest import copy, room  # noqa: F401
from tests.classroom.test_assignments import FITTED, RIGHT, handed
from tests.classroom.test_assignments import checks as private  # noqa: F401
from tests.site.test_editors import (
    download,
    editor,
    installed,  # noqa: F401
    press,
    reload,
    run,
    text,
    upload,
    verdict,
    write,
)

# ruff: noqa: F811
pytestmark = pytest.mark.site
TASKS = load_exercises()
PHONE = {"width": 375, "has_touch": True, "is_mobile": True}


@pytest.fixture
def page(browser):
    with checks.watched_page(browser, reduced_motion="reduce", **PHONE) as page:
        page.on("dialog", lambda question: question.accept())
        yield page
        assert page.problems == []


def visit(page, address, lab, query=""):
    page.goto(f"{address}/{LABS[lab - 1]}.html{query}")
    page.get_by_role("button", name="Check all").wait_for()


def headings(page):
    return re.findall(r"Lab exercise (\S+):", page.inner_text("article"))


def total(page):
    press(page.locator("hand-in"), "Check all")
    return re.match(r"(\d+) of (\d+) automatic", verdict(page.locator("hand-in"))).groups()


def hand_in(page):
    return download(page, lambda: press(page.locator("hand-in"), "Download my notebook"))


def graded(room, files, *options):
    rows = room.grade(files, *options)
    return {file: (row["points"], row["possible"]) for file, row in rows.items()}


def test_every_exercise_is_solved_in_its_page_and_graded_alike(page, address, copy, room):
    files, shown = {}, {}
    for number, (lab, tasks) in enumerate(TASKS.items(), 1):
        visit(page, address, number, "?seed=2027")
        solved = copy(lab, 2027)
        for task in tasks[:-1]:
            write(editor(page, task.name), solved.source(task.name))
        page.get_by_label("Your written answer").fill(f"My words on {lab}")
        shown[f"ada/{lab}.ipynb"] = total(page)
        files[f"ada/{lab}.ipynb"] = hand_in(page)
        if lab == "lab1":
            gain, depth = re.search(r"= (.+), (.+)", solved.source("largest_input")).groups()
            assert f"is {gain}. A stack of {depth} such" in page.inner_text("article")
            assert run(editor(page, "largest_input"), "largest_input = 10") == "Not right yet."
            assert verdict(editor(page, "calibrate")) == "Right, 4 points."  # it is not stale
            press(cured := editor(page, "experiment_2"), "Run")
            assert verdict(cured) == "Done."
            assert "step 60: loss 0.1" in cured.get_by_role("log").inner_text()
            assert checks.overflowing(page, "article") == []
            assert checks.serious_violations(page, ".editors-notice, .lab-steps") == []
    assert list(shown.values()) == [("20", "20"), ("20", "20"), ("24", "24")]
    assert graded(room, files) == shown
    assert [row["answer"] for row in room.sheet("written.csv")] == [
        f"My words on {lab}" for lab in TASKS
    ]


def test_the_pages_newer_python_passes_only_what_the_graders_does(page, address):
    def printing(words):
        return gate.replace("hidden):", f"hidden):\n        print({words})", 1)

    visit(page, address, 1, "?only=1.2")
    gate = handed("1.2", "lab1").source("SquaredGate")
    hinted = gate.replace("self, x)", "self, x: NDArray)")
    words = {
        hinted: "name 'NDArray' is not defined",
        gate.replace("self, x)", "self, x) -> np.array[float]"): "not subscriptable",
        gate.replace(":\n", ":\n    up: NDArray\n", 1): "name 'NDArray' is not defined",
        printing('f"{", ".join("ab")}"'): "Python 3.11",
        printing("f\"{'\\n'.join('ab')}\""): "Python 3.11",
        printing('f"{dim +\n1}"'): "Python 3.11",
        printing("f\"\\\"{', '.join('ab')}\\n{f'{dim:>{3}}'}\""): "Right, ",
        gate.replace("self, x)", "self, x: torch.Tensor) -> np.ndarray"): "Right, ",
        f"from numpy.typing import NDArray\n{hinted}": "Right, ",
        f"from __future__ import annotations\n{hinted}": "Right, ",
    }
    box = editor(page, "SquaredGate")
    for code, expected in words.items():
        assert run(box, code).startswith("Right") == (expected == "Right, "), code
        assert expected in box.inner_text(), code


def test_an_assignment_is_done_across_two_pages_and_graded_alike(page, address, copy, room):
    visit(page, address, 2, "?seed=7&only=2.1,2.5,3.1-3.5")
    assert headings(page) == ["2.1", "2.5"]
    write(editor(page, "layer_speedup"), copy("lab2", 7).source("layer_speedup"))
    write(editor(page, "zeros_per_sequence"), "def zeros_per_sequence(h, lengths): return h.relu()")
    shown, files = {"ada/2.ipynb": total(page)}, {"ada/2.ipynb": hand_in(page)}
    assert "but no PyTorch" in editor(page, "zeros_per_sequence").inner_text()

    # Lab 3's answers are there already, as d8f82d2 saved them, and one of them is not assigned.
    for task in TASKS["lab3"][:4] + TASKS["lab3"][6:7]:
        path = page.evaluate("location.pathname").replace(LABS[1], LABS[2]).removesuffix(".html")
        entry = {"version": 1, "text": copy("lab3").source(task.name)}
        item = [f"squared-relu {path} {task.name}", json.dumps(entry)]
        page.evaluate("item => localStorage.setItem(...item)", item)
    page.locator("hand-in").get_by_role("link", name="a part in lab 3").tap()
    page.get_by_text("Your exercises are 3.1, 3.2, 3.3, 3.4, 3.5.").wait_for()
    shown["ada/3.ipynb"], files["ada/3.ipynb"] = total(page), hand_in(page)
    assert list(shown.values()) == [("2", "5"), ("10", "13")]
    assert graded(room, files) == shown

    visit(page, address, 3)  # as from the contents
    assert len(headings(page)) == 9 and "mask=wanted" in text(editor(page, "reglu_kernel"))
    page.get_by_role("link", name="Go back to seed 7 and only 3.1, 3.2").wait_for()


@pytest.mark.parametrize(
    ("lab", "seed", "only"), [(1, 0, "1.8, 1.6–1.7"), (2, 2**32 - 1, "2.5,2.7,3"), (2, 7, "1.1,2")]
)
def test_a_page_downloads_the_copy_that_the_command_writes(page, address, lab, seed, only):
    visit(page, address, lab, f"?seed={seed}&only={only}")
    ours = json.loads(student_copies(seed, only)[f"{LABS[lab - 1][5:]}.ipynb"])
    pages = json.loads(hand_in(page))
    for notebook in ours, pages:
        del notebook["cells"][1]  # the site fills in its repository there
    assert pages == ours


def test_a_faulty_list_is_named_and_nothing_is_checked(page, address):
    for only, words in ("<b>2", '"<b>2"'), ("2.5-2.1", "must be like"), ("3.1", "None of this"):
        visit(page, address, 2, f"?only={only}")
        press(page.locator("hand-in"), "Check all")
        assert words in page.inner_text(".editors-notice") and not page.workers
        assert words in verdict(page.locator("hand-in"))


def test_a_private_exercise_comes_with_the_notebook_that_is_handed_out(
    page, address, private, room
):
    visit(page, address, 2, "?only=2.9")
    assert "This page lacks 2.9" in page.inner_text(".editors-notice")
    visit(page, address, 2)
    notebook = handed("2.1,2.9,2.10", solved=False, checks=private)
    assert "only 2.1, 2.9, 2.10. This page now matches it" in upload(page, notebook)
    reload(page)
    assert headings(page) == ["2.1", "2.9", "2.10"]
    assert "<b>busiest</b>" in page.inner_text("article") and not page.evaluate("window.injected")
    blank = json.loads(hand_in(page))
    assert (blank["cells"][2:], blank["metadata"]) == (notebook["cells"][2:], notebook["metadata"])

    box, files = editor(page, "most_rows"), {}
    assert run(box, RIGHT.replace("max", "min")) == "Not right yet."
    assert "expected = 2" in box.inner_text()
    page.locator(".lab-private").get_by_label("Your written answer").fill("Because.")
    for name, answer in ("fitted", FITTED), ("right", RIGHT):
        assert run(box, answer).startswith("It passes the examples.")
        files[f"{name}.ipynb"] = hand_in(page)
    assert total(page) == ("0", "3")
    points = graded(room, files, "--checks", private)
    assert points == {"fitted.ipynb": ("0", "6"), "right.ipynb": ("3", "6")}

    upload(page, notebook)  # the blank copy again takes nothing away
    assert text(box) == RIGHT
    notebook["metadata"]["squared_relu"]["assignment"]["private"][0]["cells"] = [{}]
    assert "damaged" in upload(page, notebook)
    press(page.locator("hand-in"), "Clear my work")
    assert not re.search("busiest|Because|axis=1", page.evaluate("JSON.stringify(localStorage)"))
    upload(page, files["right.ipynb"])  # as on another phone
    assert text(editor(page, "most_rows")) == RIGHT


def test_private_answers_outlast_another_notebook_and_reach_every_tab(page, address, private):
    other = page.context.new_page()
    other.on("dialog", lambda question: question.accept())
    for tab in page, other:
        visit(tab, address, 2, "?seed=0")
    upload(page, handed("2.10", solved=False, checks=private))
    page.locator(".lab-private").get_by_label("Your written answer").fill("Because.")
    notebook = handed("2.9", solved=False, checks=private)
    upload(page, notebook)
    assert headings(page)[-2:] == ["2.9", "2.10"]
    write(editor(page, "most_rows"), RIGHT)
    expect(editor(other, "most_rows")).to_contain_text("axis=1")
    assert re.search(b"axis=1.*Because", hand_in(other), re.S)

    upload(page, notebook.text().replace("most_rows", "renamed").encode())
    assert headings(page)[-3:] == ["2.8", "2.9", "2.10"]
    expect(editor(other, "renamed")).to_be_visible()
    press(other.locator("hand-in"), "Clear my work")
    expect(page.locator(".lab-private")).to_have_count(0)
    assert not re.search("Because|axis=1", other.evaluate("JSON.stringify(localStorage)"))


def test_opening_a_notebook_takes_classes_and_numbers_with_what_they_need(page, address, copy):
    visit(page, address, 1)
    write(editor(page, "calibrate"), "mine")
    gate = copy("lab1").source("SquaredGate")
    notebook = copy("lab1", solved=False).add(gate, at=3)  # above its stub
    for cell in "from math import sqrt", "c, top = 0.5, 65504", "largest_input = sqrt(top / c)":
        notebook.add(cell, at=-2)
    assert "left out" in upload(page, notebook.add("c = 9"))
    assert text(editor(page, "SquaredGate")) == gate and text(editor(page, "calibrate")) == "mine"
    assert text(editor(page, "largest_input")).split("\n\n\n") == notebook.code[-5:-2]


@pytest.mark.parametrize("lab", LABS)
def test_a_page_with_no_editors_says_how_to_do_its_lab(page, site, lab):
    page.goto((site / f"{lab}.html").as_uri())
    assert "python make.py book" in page.inner_text(".editors-notice")
    steps = page.locator(".lab-steps")
    notebook = download(page, steps.get_by_role("link", name="the lab's notebook").click)
    assert json.loads(notebook)["metadata"]["squared_relu"]["lab"] == lab[5:9]
    wheel = steps.get_by_role("link", name="the wheel").get_attribute("href")
    assert (site / "labs" / wheel).is_file()
    expect(page.locator(f"[id^=exercise-{lab[8]}-1-]")).to_have_count(1)  # an older link's anchor
