"""What a notebook tells before it runs: its code, its lab, and how that lab was handed out.

Two places tell the last: the stamp in its metadata, and the `Lab(...)` line in its code. The stamp
is believed first, since the line is easier to edit.
"""

import json
import re
import zlib
from typing import Any

from ...files import InputError
from ..labs import VERSIONS, check_version
from ..labs.assignments import FORMAT_VERSION
from ..labs.exercises import Exercise, Exercises, Feedback
from .options import Options
from .results import Result

CODE_LIMIT = 200_000  # characters, in all the code cells of one notebook

_LAB_LINE = re.compile(r"""^[^#\n]*\bLab\(\s*["'](\w+)["']([^)]{0,500})\)""", re.M)
_UNREACHED = Feedback("failed", "The notebook ran out of time before this answer.")

Facts = dict[str, Any]  # any of lab, version, seed, only and private, not yet checked


def read_notebook(text: str, result: Result, options: Options, exercises: Exercises) -> None:
    """Fill in `result`, or raise `InputError` and leave it as it is."""
    cells, words, stamp = _parse(text)
    lab, typed = _find_lab("\n".join(cells), stamp, exercises)
    if options.lab not in ("", lab):
        raise InputError(f"the wrong lab: this is {lab}, not {options.lab}")
    if stamp.get("lab") != lab:
        stamp = {"version": _traced_version(typed.get("version"), words, exercises[lab])}
    facts = typed | stamp
    version = facts.get("version")
    if version is not None:
        check_version(version, VERSIONS[lab])
    result.seed, result.note = _choose_seed(options.seed, facts.get("seed"), typed.get("seed"))
    if facts.get("private") and not (options.checks or options.only):
        result.note += " Its private exercises are not graded without --checks."
    if facts["only"]:  # an exercise that is struck off the list stays on it while its cells do
        headings = re.findall(r"## Lab exercise (\d\.\d+):", words)
        numbers = str(facts["only"])[:500].split(",")
        result.only = ",".join(sorted({*numbers, *headings}))
    result.lab = lab
    result.version = version
    result.cells = cells
    result.digest = zlib.crc32(ascii(cells).encode())
    result.feedback = {task.name: _UNREACHED for task in exercises[lab]}
    result.shown_right = [name for name in result.feedback if f"{name}: right, " in text]


def _parse(text: str) -> tuple[list[str], str, Facts]:
    """The code cells, the words of all the cells, and the stamp."""
    if text.lstrip().startswith("<"):
        raise InputError("the file is a web page, not a notebook")
    try:
        notebook = json.loads(text, strict=False)
    except (ValueError, RecursionError) as error:
        raise InputError(f"the file is cut short, or is not valid JSON: {error}") from None
    try:
        sources = [c.get("source") or "" for c in notebook["cells"] if c["cell_type"] == "code"]
        cells = ["".join(source).replace("\r\n", "\n") for source in sources]
        words = str([cell.get("source") for cell in notebook["cells"]])
        metadata = notebook.get("metadata") or {}
        stamp = dict(metadata.get("squared_relu") or {})
        assignment = dict(stamp.get("assignment") or {})
    except (KeyError, TypeError, AttributeError, ValueError):
        raise InputError("the file is JSON, but not a notebook of format 4") from None
    check_version(assignment.pop("version", 1), FORMAT_VERSION)
    return cells, words, {"only": ""} | assignment | stamp


def _find_lab(code: str, stamp: Facts, exercises: Exercises) -> tuple[str, Facts]:
    """The lab, and what its `Lab(...)` line says.

    The answers tell which lab it is, whichever notebook they were typed into.
    """
    if len(code) > CODE_LIMIT:
        raise InputError(f"the code is longer than the limit of {CODE_LIMIT:,} characters")
    defined = set(re.findall(r"^[ \t]*(?:def +|class +)?(\w+) *[(:=]", code, re.M))
    lines = dict(_LAB_LINE.findall(code))
    clues = {
        lab: (sum(task.name in defined for task in tasks), lab in lines, lab == stamp.get("lab"))
        for lab, tasks in exercises.items()
    }
    lab = max(clues, key=lambda lab: clues[lab])
    if not any(clues[lab]):
        raise InputError("the notebook is not one of the labs")
    line = lines.get(lab, "")
    numbers = {name: int(n) for name, n in re.findall(r"(\w+)\s*=\s*(\d{1,10})\b", line)}
    only = "".join(re.findall(r"""only\s*=\s*["'](.*?)["']""", line))
    return lab, numbers | {"only": only}


def _traced_version(typed: int | None, words: str, tasks: list[Exercise]) -> int | None:
    """With no stamp, any trace of a later version tells the version."""
    if not typed and tasks[0].lab != "lab3" and re.search(r"NumPy|\bnp\.", words):
        typed = 2
    later = [task.since for task in tasks if task.since > (typed or 1) and task.name in words]
    return max(later, default=typed)


def _choose_seed(given: int | None, named: object, typed: object) -> tuple[int, str]:
    """The instructor's seed, or else the one that the notebook names, and a note on any other."""
    if named is None:
        if given is None:
            return 0, "Graded with seed 0, because the notebook no longer names its seed."
        named = given
    if not (isinstance(named, int | float) and 0 <= named < 2**32):
        raise InputError("the notebook's seed is damaged")
    seed = int(named) if given is None else given
    if others := {named, typed} - {seed, None}:
        return seed, f"Graded with seed {seed}, although the notebook names seed {others.pop()}."
    return seed, ""
