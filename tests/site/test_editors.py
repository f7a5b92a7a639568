"""The editors of lab 3 and chapter 7, as a student works them in Chromium with no network."""

import json
import os
from pathlib import Path
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect

from publishing.editors import CHAPTER, LAB, chapter
from squared_relu.classroom.labs import load_exercises
from tests import browser as checks
from tests.classroom.conftest import copy, room  # noqa: F401
from tests.site.test_answers import FIRST, HELPER, SECOND, helped, right  # noqa: F401

# ruff: noqa: F811
pytestmark = pytest.mark.site
NAMES = [task.name for task in load_exercises()["lab3"] if task.check]
ESSAY = 'Nine "bytes" \\n, """ and <b>é</b> \\'
expect.set_options(timeout=checks.PATIENCE_MS)


@pytest.fixture(autouse=True)
def installed(site):
    if not (site / "_static/editors/sizes.json").exists():
        (pytest.fail if os.environ.get("CI") else pytest.skip)("the book was built without npm")


def editor(page, name):
    return page.get_by_role("group", name=f"Editor of {name}")


def press(place, label):
    place.get_by_role("button", name=label, exact=True).press("Enter")


def write(box, code):
    box.get_by_role("textbox").press("ControlOrMeta+a")
    box.page.keyboard.insert_text(code)


def text(box):
    return box.evaluate("box => box.text")


def verdict(box):
    box.get_by_role("button", name="Stop").wait_for(state="hidden")
    return box.locator(".editor-status").inner_text()


def run(box, code):
    write(box, code)
    box.page.keyboard.press("Shift+Enter")
    return verdict(box)


def download(page, act):
    with page.expect_download() as saved:
        act()
    assert (
        saved.value.suggested_filename == Path(urlsplit(page.url).path).with_suffix(".ipynb").name
    )
    return saved.value.path().read_bytes()


@pytest.fixture
def lab(browser, address):
    """Lab 3's page, for a student who agrees to every question."""
    with checks.watched_page(browser, reduced_motion="reduce") as page:
        page.on("dialog", lambda question: question.accept())
        page.goto(f"{address}/{LAB}.html")
        yield page
        assert page.problems == []


def reload(page):
    page.reload()
    page.get_by_role("button", name="Check all").wait_for()


def upload(page, content):
    """Open a notebook, and return what the page says of it."""
    news = page.locator("hand-in > [role=status]")
    news.evaluate("news => news.textContent = ''")
    content = content if isinstance(content, bytes) else content.text().encode()
    file = {"name": "mine.ipynb", "mimeType": "application/json", "buffer": content}
    page.locator("hand-in input").set_input_files(file)
    expect(news).not_to_be_empty()
    return news.inner_text()


def test_a_student_does_the_lab_and_the_grader_gives_the_same_points(
    browser, address, copy, room, right
):
    with checks.watched_page(browser) as page:
        fetched = []
        page.context.on("response", lambda response: fetched.append(response))
        page.goto(f"{address}/{LAB}.html?seed=7")
        box, hand_in = editor(page, "int8_down_kernel"), page.locator("hand-in")
        solution = right["int8_down_kernel"]
        write(box, solution.replace("(h != 0)", "(j < m)"))
        assert not page.workers and not any("pyodide" in file.url for file in fetched)

        fetched.clear()
        box.evaluate("""box => new MutationObserver(() => window.shown ||= box.runner.bar.value)
            .observe(box.runner.bar, {attributes: true})""")
        press(box, "Run")
        assert verdict(box) == "Not right yet." and 0 < page.evaluate("shown") < 1
        sizes = [int(file.headers["content-length"]) for file in fetched if "http:" in file.url[:5]]
        assert 5e6 < sum(sizes) < 15e6
        assert "The values are right, but the kernel read rows" in box.inner_text()
        assert box.get_by_role("img", name="q: 14 needless rows").is_visible()
        assert box.get_by_role("row", name="q (21 × 13) 273 91 273").is_visible()
        assert checks.serious_violations(page, "[data-name=int8_down_kernel], hand-in") == []

        assert run(box, solution.replace(", mask=k < d)", ")")) == "Not right yet."
        assert "int8_down_kernel, line 11" in box.locator(".editor-result").inner_text()
        assert "tl.atomic_add" in box.locator(".editor-fault").inner_text()
        assert run(box, solution + "\nprint('<b>text</b>')") == "Right, 3 points."
        assert box.get_by_role("log").inner_text().strip() == "<b>text</b>"

        for name in NAMES:
            write(editor(page, name), right[name])
        press(hand_in, "Check all")
        assert verdict(hand_in) == "24 of 24 automatic points, with seed 7."
        write(editor(page, "gate_kernel"), right["gate_kernel"].replace(" * u", " + u"))
        assert verdict(hand_in) == ""
        press(hand_in, "Check all")
        assert verdict(hand_in) == "22 of 24 automatic points, with seed 7."
        feedback = (
            editor(page, "gate_kernel").locator(".editor-result .editor-message").inner_text()
        )
        page.get_by_label("Your written answer").fill(ESSAY)

        page.reload()
        assert (text(box), verdict(box)) == (solution, "Last run: Right, 3 points.")
        notebook = download(page, lambda: press(hand_in, "Download my notebook"))
        page.get_by_role("button", name="Download", exact=False).first.hover()
        assert download(page, page.get_by_role("link", name="This notebook").click) == notebook
        assert page.problems == []

    row = room.grade({"ada.ipynb": notebook})["ada.ipynb"]
    assert (row["points"], row["possible"], row["status"]) == ("22", "24", "ok")
    assert feedback in "".join(t["output"] for t in gradescope(room)).replace("`", "")
    assert ESSAY in [text for row in room.sheet("written.csv") for text in row.values()]
    assert json.loads(notebook)["metadata"] == copy("lab3", 7, solved=False)["metadata"]


def gradescope(room):
    return json.loads(room.read("gradescope/ada/results.json"))["tests"]


def test_the_chapters_kernels_run_on_a_phone_and_a_loop_can_be_stopped(browser, address):
    options = {"width": 375, "has_touch": True, "is_mobile": True, "color_scheme": "dark"}
    options["reduced_motion"] = "reduce"  # or each tap waits for a long scroll
    with checks.watched_page(browser, **options) as page:
        page.goto(f"{address}/{CHAPTER}.html")
        page.evaluate("document.querySelectorAll('article details').forEach(d => d.open = true)")
        for name in chapter.CHECKS:
            press(editor(page, name), "Run")  # all at once: they wait their turn
        faulty = {name for name in chapter.CHECKS if verdict(editor(page, name)) != "Right."}
        assert faulty == {"racy_kernel", "maximum_kernel"}  # as their exercises intend
        assert page.locator(".editor-reads").count() == page.locator("kernel-editor").count() == 7
        assert checks.overflowing(page, "kernel-editor") == []
        assert checks.serious_violations(page, "[data-name=racy_kernel], .editors-notice") == []

        box = editor(page, "tile_kernel")
        original = text(box)
        write(box, f"import triton\nimport triton.language as tl\n{original}")
        press(box, "Run")
        assert verdict(box) == "Right." and "Error" not in box.inner_text()
        write(box, "while True")
        for key in (":", "(", ")"):
            box.get_by_role("button", name=key, exact=True).tap()
        assert text(box) == "while True:()"
        box.get_by_role("button", name="Run").tap()
        expect(box.locator(".editor-status")).to_have_text("Running.")
        with page.expect_worker():  # the next one, which starts at once
            box.get_by_role("button", name="Stop").tap()
        assert verdict(box).startswith("Stopped, in the code of tile_kernel.")

        for label, code in ("Reset", original), ("Undo the reset", "while True:()"):
            press(box, label)
            assert text(box) == code
        assert page.problems == []


def test_the_keyboard_and_keeping_work_need_no_python(browser, address, copy, tmp_path):
    with checks.watched_page(browser) as page:
        page.goto(f"{address}/{LAB}.html?seed=7")
        box, hand_in = editor(page, NAMES[0]), page.locator("hand-in")
        blank, code = text(box), box.get_by_role("textbox")
        button = box.get_by_role("button", name="Run")
        button.press("Shift+Tab")
        expect(code).to_be_focused()
        page.keyboard.press("Tab")  # a reader who is only passing is not trapped
        expect(button).to_be_focused()
        for (
            key
        ) in "Shift+Tab ControlOrMeta+a Delete a : Enter Tab / ArrowLeft b Escape Tab".split():  # noqa: SIM905
            page.keyboard.press(key)
        expect(button).to_be_focused()
        assert text(box) == "a:\n    b/"

        other = page.context.new_page()  # a second tab follows, and remembers the seed
        other.goto(f"{address}/{LAB}.html")
        other.get_by_role("link", name="Go back to seed 7").wait_for()
        write(editor(other, NAMES[0]), "later")
        expect(code).to_have_text("later")
        other.close()

        page.on("dialog", lambda question: question.accept())
        solved = copy("lab3", 3)
        for content, news in ("{", "not a notebook"), (copy().text(), "no answer to this lab"):
            (file := tmp_path / "mine.ipynb").write_text(content, "utf-8")
            hand_in.locator("input").set_input_files(file)
            hand_in.get_by_text(news).wait_for()
        assert text(box) == "later"
        file.write_text(solved.text(), "utf-8")
        hand_in.locator("input").set_input_files(file)
        hand_in.get_by_text("It has seed 3").wait_for()
        again = json.loads(download(page, lambda: press(hand_in, "Download my notebook")))
        raw = copy("lab3", 7).text().replace("on_a_gpu = ", "on_a_gpu = r")
        assert again["cells"][2:] == json.loads(raw)["cells"][2:]
        press(hand_in, "Clear my work")
        assert text(box) == blank and not page.get_by_label("Your written answer").input_value()

        page.evaluate("""() => { Storage.prototype.setItem = (key) => {
            if (key.startsWith('squared-relu')) throw new Error('full'); }; }""")
        write(box, "unsaved")
        assert "cannot save your work" in box.get_by_role("alert").inner_text()
        page.goto(f"{address}/{LAB}.html?seed=<b>7")
        press(box, "Run")
        assert verdict(box).startswith("The seed") and '"<b>7"' in verdict(box)
        assert not page.workers and page.problems == []

        page.context.route("**/numpy.zip", lambda route: route.fulfill(status=404))
        page.goto(f"{address}/{LAB}.html")
        press(box, "Run")
        assert verdict(box).startswith("Python could not start: the server answered 404")


def test_undo_stops_at_an_answer_that_was_loaded(lab):
    box = editor(lab, FIRST)
    write(box, "mine")
    reload(lab)
    box.get_by_role("textbox").press("ControlOrMeta+z")
    assert text(box) == "mine"

    write(box, "a draft")
    other = lab.context.new_page()
    other.goto(lab.url)
    write(editor(other, FIRST), "from another tab")
    expect(box.get_by_role("textbox")).to_have_text("from another tab")
    box.get_by_role("textbox").press("ControlOrMeta+z")
    reload(lab)
    assert text(box) == "from another tab"


@pytest.mark.parametrize("width", [1280, 375])
def test_a_double_click_on_stop_only_stops(lab, width):
    lab.set_viewport_size({"width": width, "height": 900})
    lab.context.route("**/sizes.json", lambda route: None)  # so the run lasts until it is stopped
    write(box := editor(lab, FIRST), "mine")
    press(box, "Run")
    box.get_by_role("button", name="Stop").dblclick()
    assert (text(box), verdict(box)) == ("mine", "Stopped.")


def test_a_reset_can_be_undone_after_a_reload_and_more_typing(lab):
    box = editor(lab, FIRST)
    blank = text(box)
    write(box, "mine")
    press(box, "Reset")
    reload(lab)
    assert text(box) == blank and box.get_by_role("button", name="Undo the reset").is_visible()
    write(box, "a second try")
    reload(lab)
    for label, code in ("Undo the reset", "mine"), ("Undo the swap", "a second try"):
        press(box, label)
        assert text(box) == code
    press(lab.locator("hand-in"), "Clear my work")
    assert "mine" not in lab.evaluate("Object.values(localStorage).join()")


def test_opening_a_notebook_takes_the_answers_that_the_grader_would(lab, copy, right):
    def blank():
        return copy("lab3", solved=False)

    first, second = right[FIRST], right[SECOND]
    draft = first.replace("above * above", "above")
    constant = "ZERO = tl.constexpr(0.0)"
    helper = HELPER.replace("0.0", "ZERO").strip()
    notebooks = {
        "below the stub": (blank().add(first), first),
        "above the stub": (blank().add(first, at=3), first),
        "below a draft": (blank().answer(FIRST, draft).add(first), first),
        "above a second stub": (blank().answer(FIRST, first).add(blank().source(FIRST)), first),
        "in one cell": (blank().add(f"{first}\n\n\n{second}"), first),
        "with a draft beside another": (blank().add(f"{draft}\n\n\n{second}").add(first), first),
        "quoted below": (blank().add(first).add(f'old = """\n{draft}\n"""'), first),
        "with helpers": (
            blank().add(constant).add(helper).add("z = torch.ones(3)").add(helped(first)),
            f"{constant}\n\n\n{helper}\n\n\n{helped(first)}",
        ),
        "renamed": (blank().answer(FIRST, "def mine(): ..."), "def mine(): ..."),
        "not in its lab": (blank().answer(FIRST, blank().source(SECOND)), blank().source(FIRST)),
        "unfinished": (blank().add(first[:-9]), first[:-9]),
        "indented": (blank().add(indented := "  " + first.replace("\n", "\n  ")), indented),
    }
    found = {}
    for name, (notebook, _) in notebooks.items():
        press(lab.locator("hand-in"), "Clear my work")
        upload(lab, notebook)
        found[name] = text(editor(lab, FIRST))
        assert FIRST not in text(editor(lab, SECOND)), name
    assert found == {name: code for name, (_, code) in notebooks.items()}


def test_opening_a_notebook_loses_no_answer_on_the_page(lab, copy, right):
    essay = lab.get_by_label("Your written answer")
    essay.fill("my words")
    for name in FIRST, SECOND:
        write(editor(lab, name), f"my {name}")
    notebook = copy("lab3", solved=False).answer(FIRST, right[FIRST])
    upload(lab, notebook)
    assert (text(editor(lab, SECOND)), essay.input_value()) == (f"my {SECOND}", "my words")

    notebook.add('on_a_gpu = """\ndéjà vu\n"""')
    assert "UTF-8" in upload(lab, notebook.text().encode("cp1252", "replace"))
    assert "left out" not in upload(lab, notebook.text().encode("utf-8-sig"))
    assert "left out" in upload(lab, notebook.add("scratch = 1"))
    reload(lab)
    assert (text(editor(lab, FIRST)), essay.input_value()) == (right[FIRST], "déjà vu")
    for place in editor(lab, FIRST), lab.locator("written-answer"):
        press(place, "Undo the import")
    assert (text(editor(lab, FIRST)), essay.input_value()) == (f"my {FIRST}", "my words")


def test_opening_one_notebook_after_another_keeps_the_answer_that_was_typed(lab, copy, right):
    box = editor(lab, FIRST)
    older = copy("lab3", solved=False).answer(FIRST, right[FIRST] + "  # older")
    write(box, "mine")
    upload(lab, older)
    reload(lab)
    upload(lab, copy("lab3"))
    press(box, "Undo the import")
    assert text(box) == "mine"

    upload(lab, older)
    write(box, "mine again")
    upload(lab, copy("lab3"))
    press(box, "Undo the import")
    assert text(box) == "mine again"


def test_a_verdict_stands_only_while_all_that_it_needs_does(lab, right):
    box, below = editor(lab, FIRST), editor(lab, SECOND)
    stub, stale, kept = text(below), "Changed since the last run.", "Last run: Right, 2 points."
    write(below, HELPER + stub)
    assert run(box, helped(right[FIRST])) == "Right, 2 points."
    write(below, HELPER + right[SECOND])  # work on another exercise
    assert verdict(box) == "Right, 2 points."
    for code, status in [
        (stub, stale),
        (HELPER + stub, kept),
        (HELPER.replace("0.0", "1.0") + stub, stale),
        (f"{HELPER}{stub}\ndel relu", stale),
        (f"{HELPER}{stub}\ndef {FIRST}(): pass", stale),
    ]:
        write(below, code)
        assert verdict(box) == status, code
    for code, status in (stub, stale), (HELPER + stub, kept):
        write(below, code)
        reload(lab)
        assert verdict(box) == status


def test_answers_that_an_earlier_release_saved_still_open(lab):
    passed = {"verdict": {"outcome": "passed", "points": 2}, "seed": 0}
    entries = {FIRST: {"text": "mine", **passed}, SECOND: {}, "on_a_gpu": {"text": ESSAY}}
    stub, path = text(editor(lab, SECOND)), lab.evaluate("location.pathname").removesuffix(".html")
    for name, entry in entries.items():
        item = [f"squared-relu {path} {name}", json.dumps({"version": 1, **entry})]
        lab.evaluate("item => localStorage.setItem(...item)", item)
    reload(lab)
    assert [text(editor(lab, name)) for name in (FIRST, SECOND)] == ["mine", stub]
    assert lab.get_by_label("Your written answer").input_value() == ESSAY
    assert verdict(editor(lab, FIRST)) == ""  # it does not say which helpers it needed
