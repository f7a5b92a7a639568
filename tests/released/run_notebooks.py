"""Runs the labs of earlier releases, unchanged, on today's package.

They take minutes and need the history, so the other tests leave them out. Give pytest this file.
"""

import subprocess
import zipfile
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

HERE = Path(__file__).parent


def git(*words):
    return subprocess.check_output(["git", *words], cwd=HERE.parents[1], encoding="utf-8")


def run(text, folder):
    """Everything that the notebook printed. An error or a warning fails the test."""
    notebook = nbformat.reads(text, 4)
    NotebookClient(notebook, timeout=1800, startup_timeout=300).execute(cwd=str(folder))
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    assert [output.text for output in outputs if output.get("name") == "stderr"] == []
    return "".join(o.get("text", "") + o.get("data", {}).get("text/plain", "") for o in outputs)


@pytest.mark.parametrize("release", ["7ae00d8", "d8f82d2"])
@pytest.mark.parametrize("lab", range(3))
def test_a_labs_master_runs(release, lab, tmp_path):
    path = git("ls-tree", "-r", "--name-only", release, "notebooks/labs").split()[lab]
    points = 24 if (release, lab) == ("d8f82d2", 2) else 20
    assert f"{points} of {points}" in run(git("show", f"{release}:{path}"), tmp_path)


@pytest.mark.parametrize("lab", ["lab1", "lab2", "lab3"])
def test_a_students_blank_copy_runs(lab, tmp_path):
    with zipfile.ZipFile(HERE / "stored.zip") as stored:
        (name,) = (name for name in stored.namelist() if name.startswith(f"class/blank/{lab}"))
        assert " 0 of 20" in " " + run(stored.read(name).decode(), tmp_path).replace("\n", " ")
