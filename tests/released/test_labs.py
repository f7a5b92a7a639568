"""A class that d8f82d2 graded gets the same points. `write_labs.py` says how it was made."""

import json
import shutil
from pathlib import Path

import pytest

from tests.classroom.conftest import Classroom, Copy, copy  # noqa: F401

# ruff: noqa: F811


@pytest.fixture
def room(tmp_path):
    shutil.unpack_archive(Path(__file__).with_name("labs.zip"), tmp_path)
    room = Classroom(tmp_path)
    room.folder, room.out = tmp_path / "class", tmp_path / "grades"
    memory = room.read("grades.json").replace("FOLDER", json.dumps(str(tmp_path))[1:-1])
    (room.out / "grades.json").write_text(memory, "utf-8")
    return room


def verdicts(room):
    results = json.loads(room.read("grades.json"))["results"]
    return {
        result["file"]: (result["total"], {name: v[0] for name, v in result["feedback"].items()})
        for result in results
    }


@pytest.mark.parametrize("again", [False, True], ids=["reopened", "graded again"])
def test_every_verdict_mark_and_override_stays(room, again):
    before = verdicts(room), room.sheet("grades.csv"), room.sheet("written.csv")
    assert [row["points"] for row in before[1]] == ["12.5", "17", "20", "20", "23", "20"]
    room.folder = room.folder if again else None
    assert room.run() == 0
    assert (verdicts(room), room.sheet("grades.csv"), room.sheet("written.csv")) == before


def test_the_old_solutions_earn_their_points_in_a_new_copy(room, copy, tmp_path):
    new = Classroom(tmp_path)
    files = {}
    for lab in "lab1", "lab2":
        [path] = room.folder.glob(f"solved/{lab}*")
        old = Copy(json.loads(path.read_bytes()))
        files[f"{lab}/a.ipynb"] = notebook = copy(lab, 7).add(
            "import torch\nfrom torch import nn", 3
        )
        for source in old.code:
            if source.startswith(("def ", "class ", "most_rows")) and "def train" not in source:
                notebook.add(source, -1)  # below the answer in NumPy, and so in its place
    assert [row["points"] for row in new.grade(files).values()] == ["20", "20"]
