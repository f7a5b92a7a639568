"""Whose file is it? A course system's name for the file tells, and otherwise its path does."""

import re
from collections import defaultdict
from posixpath import basename, commonprefix, dirname

from .results import Result

NOTEBOOK = re.compile(r"\.ipynb(\.json|\.txt)?$", re.I)  # some browsers add the second ending

_ENDING = re.compile(r"\.ipynb\.(json|txt)$|(?<=.)\.[^./]+$", re.I)
# Canvas: name, LATE if it was, user id, then the file's id and name, or what was typed in instead.
_CANVAS = re.compile(
    r"(?:(?:LATE_)?(anon)_([^\W_]+)|(?!(?i:lab)_?\d)((?:\w|[^\0-~])*?)_(?:LATE_)?(\d+))"
    r"_(?:(\d+)_|(?:text|link)\.html$)"
)
_MOODLE = re.compile(r"([^/]+?)_assignsubmission_")  # starts a folder's name, or else a file's
# Blackboard: the assignment's title, the user's name, and the time of the attempt.
_BLACKBOARD = re.compile(r"[^_]*(?:_\d\d?)?_(.+?)_attempt_(\d{4}(?:-\d\d){5})")
_LAB_NAME = re.compile(
    r"(?<![a-z])lab[-_ ]?0?\d(?!\d)([-_ ](gates.and.gradients|zeros.and.bytes|kernel.puzzles))?",
    re.I,
)
_COPY = re.compile(r"^Copy[ _]of[ _]| ?\(\d+\)$|-Copy\d+$|(?: -)? copy(?: \d+)?$", re.I)


def identify(batch: list[Result]) -> None:
    """Give each file its student, and put what its name tells of its time before its date."""
    notebooks = [result.file for result in batch if NOTEBOOK.search(result.file)]
    wrapper = dirname(commonprefix(notebooks))  # the folder around them all
    from_canvas = _from_canvas([result.file for result in batch], wrapper)
    for result in batch:
        *folders, name = result.file.removeprefix(f"{wrapper}/").split("/")
        stem = _ENDING.sub("", name)
        serial = ""  # the file's number in Canvas, or its time in Blackboard
        if moodle := _MOODLE.search(result.file):
            student = moodle[1]
        elif blackboard := _BLACKBOARD.match(name):
            student, serial = blackboard.groups()
        elif canvas := from_canvas.get(result.file):
            *parts, serial = canvas.groups("")
            student = "_".join(filter(None, parts))
        else:  # the first part of the path that names more than a lab
            parts = [*folders, _COPY.sub("", stem), basename(wrapper)]
            names = (_LAB_NAME.sub("", part).strip("-_ ") for part in parts)
            student = next(filter(None, names), stem)
        result.student = result.student or student
        copy = "".join(_COPY.findall(stem))
        result.order[:0] = [int(re.sub(r"\D", "", text) or bool(text)) for text in (serial, copy)]


def _from_canvas(paths: list[str], wrapper: str) -> dict[str, re.Match[str]]:
    """The files that Canvas named, and not a student with a habit such as `hw_1_2026_final`.

    Canvas puts everyone's files in one folder, and gives no two of them one id.
    """
    matches = {path: match for path in paths if (match := _CANVAS.match(basename(path)))}
    people = defaultdict(set)  # by folder
    holders = defaultdict(set)  # by id
    for path, match in matches.items():
        people[dirname(path)].add(match[2] or match[3])
        holders[match[0]].add(_COPY.sub("", _ENDING.sub("", path)))
    downloads = {folder for folder in people if len(people[folder]) > 1}
    for path, match in list(matches.items()):
        shares_its_id = len(holders[match[0]]) > 1
        in_a_students_folder = dirname(path) not in ("", wrapper) and not downloads
        if dirname(path) not in downloads and (shares_its_id or in_a_students_folder):
            del matches[path]
    return matches
