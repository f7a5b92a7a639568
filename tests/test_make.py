"""make.py, with its installer and tools replaced by stand-ins."""

import contextlib
import pkgutil
import re
import sys
import threading
import tomllib
import urllib.request

import pytest
from packaging.requirements import Requirement

import make
from publishing.server import server
from squared_relu import cli


@pytest.fixture
def steps(tmp_path, monkeypatch):
    """The tools that a set-up in an empty checkout has run. Those in `broken` are interrupted."""

    class Steps(list):
        broken = ()

    def run(python, tool, *arguments):
        ran.append(tool)
        make.VENV.mkdir(exist_ok=True)
        if tool in ran.broken:
            raise KeyboardInterrupt
        if tool == "venv":
            for file in make.VENV.iterdir():
                file.unlink()
            (make.VENV / "pyvenv.cfg").touch()

    ran = Steps()
    for name in ("requirements.txt", "pyproject.toml"):
        (tmp_path / name).write_text("first", "utf-8")
    monkeypatch.setattr(make, "ROOT", tmp_path)
    monkeypatch.setattr(make, "VENV", tmp_path / ".venv")
    monkeypatch.setattr(make, "run", run)
    monkeypatch.setattr(make, "works", lambda *command: True)
    return ran


@pytest.mark.parametrize("changed", ["requirements.txt", "pyproject.toml"])
def test_it_installs_once_and_again_when_a_list_changes(steps, changed):
    make.prepare()
    make.prepare()
    assert steps == ["venv", "pip"]
    (make.ROOT / changed).write_text("second", "utf-8")
    make.prepare()
    assert steps == ["venv", "pip", "pip"]


@pytest.mark.parametrize("tool, then", [("venv", ["venv", "pip"]), ("pip", ["pip"])])
def test_an_interrupted_set_up_is_taken_up_again(steps, tool, then):
    steps.broken = [tool]
    with pytest.raises(KeyboardInterrupt):
        make.prepare()
    steps.clear()
    steps.broken = []
    make.prepare()
    assert steps == then


def test_an_environment_without_pip_gets_it_and_a_dead_one_is_replaced(steps, monkeypatch):
    monkeypatch.setattr(make, "works", lambda *command: "pip" not in command)
    make.prepare()
    assert steps == ["venv", "ensurepip", "pip"]
    monkeypatch.setattr(make, "works", lambda *command: "pip" in command)
    make.prepare()
    assert steps[3:] == ["venv", "pip"]


def test_a_failing_tool_stops_the_run():
    with pytest.raises(SystemExit, match="no_such_tool failed"):
        make.run(sys.executable, "no_such_tool")


@pytest.mark.parametrize("failing", [None, "ruff", "mypy", "publishing", "pytest", "pip"])
def test_any_tool_can_fail_the_tests(tmp_path, monkeypatch, failing):
    for tool in ("ruff", "mypy", "publishing", "pytest", "pip"):
        (tmp_path / f"{tool}.py").write_text(f"raise SystemExit({tool == failing})", "utf-8")
    monkeypatch.setattr(make, "ROOT", tmp_path)
    with pytest.raises(SystemExit, match=failing) if failing else contextlib.nullcontext():
        make.test(sys.executable)


def test_the_decoder_is_tested_on_the_oldest_transformers_that_is_admitted(tmp_path, monkeypatch):
    project = tomllib.loads((make.ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    [admitted] = map(Requirement, project["optional-dependencies"]["hf"])
    [floor] = [each.version for each in admitted.specifier if each.operator == ">="]
    calls = []
    monkeypatch.setattr(make, "ROOT", tmp_path)
    monkeypatch.setattr(make, "running", lambda *_, **__: contextlib.nullcontext())
    monkeypatch.setattr(make, "run", lambda _, *words, **settings: calls.append((words, settings)))
    for _ in range(2):
        make.test(sys.executable)
    [install] = [words for words, _ in calls if words[0] == "pip"]
    [folder] = {settings["PYTHONPATH"] for words, settings in calls if "tests/decoder" in words}
    assert {f"transformers[hub-kernels]=={floor}", f"--target={folder}"} <= set(install)


def test_the_server_finds_a_free_port(tmp_path):
    (tmp_path / "index.html").write_text("The book", "utf-8")
    with server(tmp_path, 0) as first, server(tmp_path, first.server_port) as second:
        assert second.server_port != first.server_port
        threading.Thread(target=second.handle_request, daemon=True).start()
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        assert direct.open(f"http://127.0.0.1:{second.server_port}/").read() == b"The book"


def test_the_install_page_lists_every_command():
    page = (make.ROOT / "book/install.md").read_text("utf-8")
    first_column = " ".join(re.findall(r"(?m)^\| (.*?) \|", page.partition("## The commands")[2]))
    commands = {module.name for module in pkgutil.iter_modules(cli.__path__)}
    assert commands and commands - set(re.findall(r"`(\w+)", first_column)) == set()
