"""The pages for students and markers, and the results for Gradescope."""

import hashlib
import json
import os
import re
from collections import defaultdict
from html import escape, unescape
from pathlib import Path
from string import Template

from ...files import MB, read_text
from ..labs.exercises import Exercise, Feedback
from ..labs.pictures import draw
from .marks import Marks
from .results import AUTOMATIC, Result

FORMAT = "squared-relu grades"
VERSION = 1

_PAGE = Template(Path(__file__).with_name("page.html").read_text("utf-8"))


def pages(results: list[Result], marks: Marks) -> dict[str, str]:
    """The text of each file, by its path in the folder of grades."""
    files = {"written.html": _written_page([r for r in results if r.status == "ok"])}
    by_student = defaultdict(list)
    for result in results:
        by_student[result.student].append(result)
    for student, theirs in by_student.items():
        page, gradescope = paths(student)
        body = "\n".join(_section(result, marks) for result in theirs)
        files[page] = _PAGE.substitute(title=escape(f"Feedback for {student}"), body=body)
        files[gradescope] = _gradescope(theirs)
    return files


def paths(student: str) -> tuple[str, str]:
    return f"feedback/{_file_name(student)}.html", f"gradescope/{_file_name(student)}/results.json"


def read_messages(out: Path, result: Result) -> None:
    """Release 0.1.0 kept a file's messages and written answers only on its feedback page."""
    page = read_text(out / paths(result.student)[0], limit=50 * MB)
    section = page.partition(f"<h2>{escape(result.file)}</h2>")[2].partition("<h2>")[0]
    messages = re.findall(r"</h3>(?:\n<pre>([^<]*))?", section)
    for (name, feedback), message in zip(result.feedback.items(), messages, strict=False):
        result.feedback[name] = Feedback(feedback.outcome, unescape(message))


def _file_name(student: str) -> str:
    """A name that is legal, and this student's alone, on every file system."""
    if re.fullmatch(r"(?!(con|prn|aux|nul|com\d|lpt\d)$)[a-z0-9][a-z0-9_-]{0,60}", student):
        return student
    digest = hashlib.sha256(student.encode()).hexdigest()[:8]
    name = re.sub(r"\W+", "-", student)[:40].strip("-") + f"_{digest}"
    return os.fsdecode(name.encode())  # in UTF-8, even where the locale cannot spell it


def _section(result: Result, marks: Marks) -> str:
    parts = [f"<h2>{escape(result.file)}</h2>"]
    if result.status != "ok":
        return f"{parts[0]}\n<p>Not counted: {escape(result.status)}.</p>"
    summary = f"{result.points} of {result.possible} automatic points in {result.lab}."
    parts.append(f"<p><strong>{summary}</strong> {escape(result.note)}</p>")
    if AUTOMATIC in result.overrides:
        parts.append(f"<p>Set by your instructor. {escape(result.overrides[AUTOMATIC][1])}</p>")
    for task, feedback in result.answers():
        points, comment = (
            marks.of(result, task) if task in result.written else (result.score(task), "")
        )
        score = "not marked yet" if points is None else f"{points:g} of {task.points}"
        parts.append(f"<h3>{result.number(task)} {escape(task.title)} — {score}</h3>")
        if feedback.message:
            parts.append(f"<pre>{escape(feedback.message)}</pre>")
        if task.name in result.overrides:
            parts.append(f"<p>Set by your instructor. {escape(result.overrides[task.name][1])}</p>")
        elif comment:
            parts.append(f"<p>Comment: {escape(comment)}</p>")
        if feedback.picture and feedback.outcome == "failed":
            parts.append(draw(feedback.picture))
    return "\n".join(parts)


def _written_page(results: list[Result]) -> str:
    answers: dict[Exercise, list[str]] = {}
    for result in sorted(results, key=lambda result: result.lab):
        for task in result.written:
            text = escape(result.text(task))
            answers.setdefault(task, []).append(f"<h3>{escape(result.student)}</h3><p>{text}</p>")
    parts = ["<p>Enter the marks in written.csv, then grade again into the same folder.</p>"]
    for task, texts in answers.items():
        parts += [f"<h2>{task.lab}: {escape(task.title)}</h2>", f"<pre>{escape(task.rubric)}</pre>"]
        parts += ['<div style="white-space:pre-line">' + "".join(texts) + "</div>"]
    return _PAGE.substitute(title="Written answers", body="\n".join(parts))


def _gradescope(results: list[Result]) -> str:
    """One student's `results.json`. Written answers are left to Gradescope's manual grading."""
    counted = [result for result in results if result.status == "ok"]
    tests = [
        {
            "name": task.title,
            "number": result.number(task),
            "score": result.score(task),
            "max_score": task.points,
            "status": "passed" if result.score(task) == task.points else "failed",
            "output": feedback.message,
        }
        for result in counted
        for task, feedback in result.answers()
        if task.check
    ]
    report = {
        "score": sum(result.points for result in counted),
        "output": "\n".join(f"{r.file}: {r.status}. {r.note}".strip() for r in results),
        "output_format": "text",
        "test_output_format": "text",
        "test_name_format": "text",
        "extra_data": {"format": FORMAT, "version": VERSION},
        "tests": tests,
    }
    return json.dumps(report, indent=1) + "\n"
