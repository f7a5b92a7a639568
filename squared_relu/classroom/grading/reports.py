"""The pages for students and markers, and the results for Gradescope."""

import hashlib
import json
import os
import re
from collections import defaultdict
from html import escape
from pathlib import Path
from string import Template

from ..labs.pictures import draw
from .results import AUTOMATIC, Result, counted

STAMP: dict[str, object] = {"format": "squared-relu grades", "version": 2}  # 2 has `only`

_PAGE = Template(Path(__file__).with_name("page.html").read_text("utf-8"))


def pages(results: list[Result]) -> dict[str, str]:
    """The text of each file, by its path in the folder of grades."""
    files = {"written.html": _written_page(results)}
    by_student = defaultdict(list)
    for result in results:
        by_student[result.student].append(result)
    for student, theirs in by_student.items():
        page, gradescope = paths(student)
        body = "\n".join(map(_section, theirs))
        files[page] = _PAGE.substitute(title=escape(f"Feedback for {student}"), body=body)
        files[gradescope] = _gradescope(theirs)
    return files


def paths(student: str) -> tuple[str, str]:
    """A student's two files, named so as to be legal, and theirs alone, on every file system."""
    name = student
    if not re.fullmatch(r"(?!(con|prn|aux|nul|com\d|lpt\d)$)[a-z0-9][a-z0-9_-]{0,60}", student):
        digest = hashlib.sha256(student.encode()).hexdigest()[:8]
        name = re.sub(r"\W+", "-", student)[:40].strip("-") + f"_{digest}"
        name = os.fsdecode(name.encode())  # in UTF-8, even where the locale cannot spell it
    return f"feedback/{name}.html", f"gradescope/{name}/results.json"


def _tag(name: str, text: str | None) -> str:
    """Anyone's text reaches a page through here, and so stays text."""
    return f"<{name}>{escape(text)}</{name}>\n" if text else ""


def _section(result: Result) -> str:
    html = _tag("h2", result.file)
    if result.status != "ok":
        return html + _tag("p", f"Not counted: {result.status}.")
    html += _tag(
        "strong", f"{result.points} of {result.possible} automatic points in {result.lab}."
    )
    html += _tag("p", result.note) + _tag("p", result.comments.get(AUTOMATIC))
    for task in result.tasks:
        verdict = result.verdict(task)
        points = result.score(task)
        score = "not marked yet" if points is None else f"{points:g} of {task.points}"
        html += _tag("h3", f"{task.number} {task.title} — {score}")
        html += _tag("pre", verdict.message) + _tag("p", result.comments.get(task.name))
        if verdict.picture and verdict.outcome == "failed":
            html += draw(verdict.picture)
    return html


def _written_page(results: list[Result]) -> str:
    answers = defaultdict(list)
    for result in counted(results):
        for task in result.written:
            answers[task].append(_tag("h3", result.student) + _tag("blockquote", result.text(task)))
    html = _tag("p", "Enter the marks in written.csv, then grade again into the same folder.")
    for task, texts in answers.items():
        html += _tag("h2", f"{task.lab}: {task.title}") + _tag("pre", task.rubric) + "".join(texts)
    return _PAGE.substitute(title="Written answers", body=html)


def _gradescope(results: list[Result]) -> str:
    """One student's `results.json`. Written answers are left to Gradescope's manual grading."""
    tests = [
        {
            "name": task.title,
            "number": task.number,
            "score": result.score(task),
            "max_score": task.points,
            "status": "passed" if result.score(task) == task.points else "failed",
            "output": result.verdict(task).message,
        }
        for result in counted(results)
        for task in result.tasks
        if task.check
    ]
    report = {
        "score": sum(result.points for result in counted(results)),
        "output": "\n".join(f"{r.file}: {r.status}. {r.note}".strip() for r in results),
        "output_format": "text",
        "test_output_format": "text",
        "test_name_format": "text",
        "extra_data": STAMP,
        "tests": tests,
    }
    return json.dumps(report, indent=1) + "\n"
