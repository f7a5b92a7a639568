"""The folder of grades: what it remembers in `grades.json`, and how a new batch joins it."""

import json
import time
import zlib
from collections.abc import Iterator
from dataclasses import astuple, dataclass, fields, replace
from pathlib import Path
from typing import Any

from ... import __version__
from ...files import MB, InputError, read_text, write_atomically
from ..labs.exercises import Feedback
from . import overrides, reports
from .marks import Marks, read_marks
from .results import Result
from .sheets import format_sheet

_COLUMNS = ["file", "student", "lab", "points", "possible", "status"]
# What comes back in a later run, beside the feedback. The rest is worked out again.
_KEPT = {field.name for field in fields(Result)} - {"tasks", "feedback", "overrides", "peak_bytes"}


@dataclass(frozen=True)
class Folder:
    """What the last run left, with the marks that have been entered since."""

    path: Path
    options: dict[str, Any]
    results: list[Result]
    marks: Marks

    def graded_before(self) -> set[tuple[str, str]]:
        """Each student and lab that has had a grade here."""
        dropped = {(row["student"], row["lab"]) for row in self.marks.unused()}
        return dropped | {(result.student, result.lab) for result in self.results}


def read_folder(out: Path) -> Folder:
    marks = read_marks(out / "written.csv")
    if not (path := out / "grades.json").exists():
        return Folder(out, {}, [], marks)
    text = read_text(path, limit=1000 * MB)
    try:
        record = json.loads(text)
        if (record["format"], record["version"]) != (reports.FORMAT, reports.VERSION):
            raise ValueError(f"it is not of version {reports.VERSION}")
        results = [_restore(row) for row in record["results"]]
        return Folder(out, dict(record.get("options", {})), results, marks)
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(f"cannot read {path}: {error}; delete it and grade everyone") from None


def _restore(row: dict[str, Any]) -> Result:
    if "source" not in row:  # as release 0.1.0 wrote it
        row |= {"version": 1, "problem": "" if row["exercises"] else row["status"]}
        row["total"] = row.get("points", 0)
        row["feedback"] = {name: [outcome] for name, outcome in row["exercises"].items()}
    result = Result(peak_bytes=row["peak_mb"] * MB, **{k: row[k] for k in _KEPT if k in row})
    if not result.problem:
        result.feedback = {name: Feedback(*texts) for name, texts in row["feedback"].items()}
    return result


def merge(folder: Folder, batch: list[Result], *, fresh: bool) -> tuple[list[Result], list[str]]:
    """The batch, with the earlier results that it does not replace, and remarks.

    It replaces all that came from the same source, and the same files from anywhere else.
    """
    sources = {source for r in batch for source in (r.source, r.source.split("\n")[0])}
    run = 1 + max((r.order[0] for r in folder.results if r.order), default=0)
    kept, remarks, files = [], [], {r.file: r for r in batch}
    # A source has a second line if `--student` named its files. Release 0.1.0 stored no source.
    named = {source.split("\n")[0] for source in sources if "\n" in source}
    owners = {r.student for r in folder.results if r.file in files and r.source in (*named, "")}
    if named and len(owners) > 1 and not fresh:
        raise InputError("--student would give several students' files to one; name only theirs")
    for result in batch:
        result.order = [run, *result.order]
    for old in folder.results:
        new = files.get(old.file)
        if new and (not old.source or (old.student, old.digest) == (new.student, new.digest)):
            new.order[0] = old.order[0] if old.order else 0
        elif not fresh and old.source not in sources:
            if not (old.order or old.problem):
                reports.read_messages(folder.path, old)
            kept.append(replace(old, order=old.order or [0]))
            if new and new.digest and new.digest == old.digest:
                remarks.append(
                    f"{old.file} also counts for {old.student}; if not theirs, use --fresh"
                )
            continue
        if not new:
            remarks.append(f"{old.file} is no longer among the submissions, so its row is gone")
        elif old.status == "ok":
            folder.marks.follow(new, old.student)
    if kept and batch:
        remarks.append(f"files kept from earlier runs: {len(kept)}")
    return sorted(kept + batch, key=lambda result: result.file), remarks


def falls(folder: Folder, results: list[Result]) -> Iterator[str]:
    """A remark on each total that is lower than it was, whatever the cause."""
    now = {(r.student, r.lab): folder.marks.total(r) for r in results if r.status == "ok"}
    for old in (old for old in folder.results if old.status == "ok"):
        if (total := now.get((old.student, old.lab), old.total)) < old.total:
            yield f"{old.student}: the total for {old.lab} falls from {old.total:g} to {total:g}"


def write_reports(
    folder: Folder, results: list[Result], options: dict[str, Any], canvas: str
) -> None:
    """Write each file whole, the marks first and `grades.csv` last."""
    out, marks = folder.path, folder.marks
    pages = reports.pages(results, marks)
    _replace(out / "written.csv", marks.sheet([r for r in results if r.status == "ok"]))
    if not (out / "overrides.csv").exists():
        write_atomically(out / "overrides.csv", "\ufeff" + format_sheet([overrides.COLUMNS]))
    for name, text in pages.items():
        write_atomically(out / name, text)
    for name in {name for r in folder.results for name in reports.paths(r.student)} - pages.keys():
        (out / name).unlink(missing_ok=True)
    rows = [
        {column: getattr(result, column) for column in [*_COLUMNS, *sorted(_KEPT)]}
        | {"exercises": {task.name: feedback.outcome for task, feedback in result.answers()}}
        | {"feedback": {name: astuple(feedback) for name, feedback in result.feedback.items()}}
        | {"peak_mb": round(result.peak_bytes / MB), "total": marks.total(result)}
        for result in results
    ]
    record = {"format": reports.FORMAT, "version": reports.VERSION, "release": __version__}
    record |= {"options": options, "results": rows}
    write_atomically(out / "grades.json", json.dumps(record, indent=1) + "\n")
    _replace(out / "canvas.csv", canvas)
    table = [[row[column] for column in _COLUMNS] for row in rows]
    _replace(out / "grades.csv", format_sheet([_COLUMNS, *table]))


def _replace(path: Path, sheet: str) -> None:
    """Write a sheet, or remove it if empty, and keep a copy of the one that was there."""
    old = path.read_bytes() if path.exists() else b""
    if old == sheet.encode(errors="replace"):
        return
    if old:
        name = f"{path.stem} {time.strftime('%Y-%m-%d %H.%M.%S')} {zlib.crc32(old):08x}.csv"
        write_atomically(path.parent / "replaced" / name, old)
    if sheet:
        write_atomically(path, sheet)
    else:
        path.unlink()
