"""The notebooks' first cell, and what its call of pip does to a machine such as Colab's."""

import importlib.util
import json
import os
import subprocess
import tempfile
import tomllib
from pathlib import Path
from urllib.request import url2pathname

import pytest
from packaging.requirements import Requirement
from packaging.utils import parse_wheel_filename

ROOT = Path(__file__).parents[1]
CHAPTER = json.loads((ROOT / "notebooks/01-the-block.ipynb").read_text("utf-8"))
SETUP = "".join(CHAPTER["cells"][1]["source"])
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
EXTRAS = PROJECT["optional-dependencies"]

# As googlecolab/backend-info listed them in August 2026.
COLAB = {
    "anywidget": "0.9.21",
    "chardet": "5.2.0",
    "ipykernel": "6.17.1",
    "ipython": "7.34.0",
    "ipywidgets": "7.7.1",
    "matplotlib": "3.10.0",
    "nbformat": "5.11.1",
    "numba": "0.61.2",
    "numpy": "2.1.3",
    "psutil": "5.9.5",
    "safetensors": "0.8.0",
    "torch": "2.11.0",
    "tqdm": "4.67.3",
    "transformers": "5.15.0",
}


def test_installing_on_colab_upgrades_only_chardet():
    wanted = map(Requirement, PROJECT["dependencies"] + EXTRAS["notebooks"] + EXTRAS["hf"])
    admitted = {w.name: COLAB[w.name] in w.specifier for w in wanted if w.name in COLAB}
    assert {"ipykernel", "ipywidgets", "numba", "psutil"} <= set(admitted)
    assert admitted == dict.fromkeys(admitted, True) | {"chardet": False}


@pytest.fixture
def installed(tmp_path, monkeypatch):
    """Runs the cell where the modules `absent` are missing, and gives what it asks of pip."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))

    def run(*absent, repository=""):
        asked = []
        with monkeypatch.context() as patch:
            patch.setattr(subprocess, "check_call", asked.extend)
            patch.setattr(importlib.util, "find_spec", lambda name: None if name in absent else 1)
            exec(SETUP.replace('REPOSITORY = ""', f'REPOSITORY = "{repository}"'), {})
        return asked[asked.index("--quiet") + 1 :] if asked else []

    return run


def test_a_whole_installation_is_left_alone(installed):
    assert installed() == []


def test_a_package_without_its_extra_gets_the_extra_alone(installed):
    extra = {Requirement(line).name for line in EXTRAS["notebooks"]}
    # A running notebook has its kernel, and anywidget brings ipywidgets.
    assert set(installed(*extra)) == extra - {"ipykernel", "ipython", "ipywidgets"}
    assert installed("anywidget") == ["anywidget"]


def test_with_no_wheel_the_package_comes_from_the_repository(installed):
    assert installed("squared_relu", repository="URL") == ["squared-relu[notebooks] @ git+URL"]
    with pytest.raises(RuntimeError, match="wheel"):
        installed("squared_relu")


@pytest.mark.parametrize("ending", ["", " (1)", "(2)", "-2", " - Copy", " 2"])
def test_the_latest_wheel_is_installed_whatever_a_browser_named_it(installed, ending):
    older = Path("squared_relu-0.9.0-py3-none-any.whl")
    older.write_text("older")
    os.utime(older, (0, 0))
    Path(f"squared_relu-0.10.0-py3-none-any{ending}.whl").write_text("latest")
    [wanted] = map(Requirement, installed("squared_relu", "anywidget", repository="URL"))
    wheel = Path(url2pathname(wanted.url.removeprefix("file://")))
    _, version, _, tags = parse_wheel_filename(wheel.name)
    assert (str(version), *map(str, tags)) == ("0.10.0", "py3-none-any")
    assert wanted.extras == {"notebooks"} and wheel.read_text() == "latest"
