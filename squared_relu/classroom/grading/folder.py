"""The folder of grades: what it remembers in `grades.json`, and how a new batch joins it."""

import json
import re
import time
import zlib
from dataclasses import astuple, dataclass, fields, replace
from html import escape, unescape
from operator import attrgetter
from pathlib import Path
from typing import Any

from ... import __version__
from ...files import MB, InputError, read_text, write_atomically
from ..labs.exercises import Feedback
from . import overrides, reports
from .options import REMEMBERED, Options
from .results import Record, Result
from .sheets import format_sheet

_COLUMNS = ["file", "student", "lab", "points", "possible", "status"]
_RECORD = [field.name for field in fields(Record)]


@dataclass(frozen=True)
class Memory:
    options: dict[str, object]  # of the last run
    results: list[Result]
    students: set[tuple[str, str]]  # with their lab: all that have ever had a file


def read_folder(out: Path) -> Memory:
    path = out / "grades.json"
    if not path.exists():
        return Memory({}, [], set())
    text = read_text(path, limit=1000 * MB)
    try:
        memory = json.loads(text)
        if memory["format"] != reports.STAMP["format"] or memory["version"] not in (1, 2):
            raise ValueError("it is not of version 1 or 2")
        results = list(map(_restore, memory["results"]))
        students = {(student, lab) for student, lab in memory.get("students", [])}
        students |= {(old.student, old.lab) for old in results}
        return Memory(dict(memory.get("options", {})), results, students)
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(f"cannot read {path}: {error}; delete it and grade everyone") from None


def _restore(row: dict[str, Any]) -> Result:
    result = Result(**{name: row[name] for name in _RECORD if name in row})
    if "source" not in row:  # as release 0.1.0 wrote it
        result.version = 1
        result.order = [0]
        result.messages_on_page = bool(row["exercises"])
        result.total = row.get("points", 0)
        result.problem = "" if row["exercises"] else result.status
        result.feedback = {name: Feedback(outcome) for name, outcome in row["exercises"].items()}
    else:
        result.feedback = {name: Feedback(*texts) for name, texts in row["feedback"].items()}
    return result


def _read_messages(out: Path, result: Result) -> None:
    """Release 0.1.0 kept a file's messages and written answers only on its feedback page."""
    page = read_text(out / reports.paths(result.student)[0], limit=50 * MB)
    section = page.partition(f"<h2>{escape(result.file)}</h2>")[2].partition("<h2>")[0]
    messages = re.findall(r"</h3>(?:\n<pre>([^<]*))?", section)
    for (name, feedback), message in zip(result.feedback.items(), messages, strict=False):
        result.feedback[name] = Feedback(feedback.outcome, unescape(message))


def merge(
    earlier: list[Result], batch: list[Result], options: Options
) -> tuple[list[Result], list[str]]:
    """The batch, with the earlier results that it does not replace, and remarks.

    It replaces all that came from the same source, and the same files from anywhere else.
    Release 0.1.0 stored no source.
    """
    files = {new.file: new for new in batch}
    paths = {new.source.split("\n")[0] for new in batch}
    sources = paths | {new.source for new in batch}
    owners = {old.student for old in earlier if old.file in files and old.source in (*paths, "")}
    if options.student and len(owners) > 1 and not options.fresh:
        raise InputError("--student would give several students' files to one; name only theirs")
    run = 1 + max((old.order[0] for old in earlier), default=0)
    for result in batch:
        result.order = [run, *result.order]
    kept = []
    remarks = []
    for old in earlier:
        new = files.get(old.file)
        same_code = new and new.digest == old.digest
        same_file = new and (not old.source or (same_code and new.student == old.student))
        if not (same_file or options.fresh or old.source in sources):
            if old.messages_on_page:
                _read_messages(options.out, old)
            kept.append(replace(old))
            if same_code and old.digest:
                remarks.append(
                    f"{old.file} also counts for {old.student}; if not theirs, use --fresh"
                )
        elif not new:
            remarks.append(f"{old.file} is no longer among the submissions, so its row is gone")
        else:
            if same_file:  # it is no later for being graded again
                new.order[0] = old.order[0]
            unchanged = same_code or not old.source
            if unchanged and old.status == "ok" and not new.problem:
                new.earlier_name = old.student
    if kept and batch:
        remarks.append(f"files kept from earlier runs: {len(kept)}")
    return sorted(kept + batch, key=lambda result: result.file), remarks


def write_folder(
    options: Options, earlier: Memory, results: list[Result], marks: str, canvas: str
) -> None:
    """Write each file whole, the marks first and `grades.csv` last."""
    files = {"written.csv": marks} | reports.pages(results)
    for old in earlier.results:
        for name in reports.paths(old.student):
            files.setdefault(name, "")
    if not (options.out / "overrides.csv").exists():
        files["overrides.csv"] = "\ufeff" + format_sheet([overrides.COLUMNS])
    memory = reports.STAMP | {
        "release": __version__,
        "options": {name: vars(options).get(name) for name in REMEMBERED},
        "students": sorted(earlier.students),
        "results": [{name: getattr(r, name) for name in _COLUMNS + _RECORD} for r in results],
    }
    files["grades.json"] = json.dumps(memory, indent=1, default=astuple) + "\n"
    files["canvas.csv"] = canvas
    files["grades.csv"] = format_sheet([_COLUMNS, *map(attrgetter(*_COLUMNS), results)])
    for name, text in files.items():
        _replace(options.out / name, text)


def _replace(path: Path, text: str) -> None:
    """Write a file, or remove it if `text` is empty. Of a sheet that was there, keep a copy."""
    old = path.read_bytes() if path.exists() else b""
    if old == text.encode(errors="replace"):
        return
    if old and path.suffix == ".csv":
        name = f"{path.stem} {time.strftime('%Y-%m-%d %H.%M.%S')} {zlib.crc32(old):08x}.csv"
        write_atomically(path.parent / "replaced" / name, old)
    if text:
        write_atomically(path, text)
    else:
        path.unlink()
