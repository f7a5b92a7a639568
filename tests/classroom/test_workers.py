"""No answer can cost more than its own points, or outlive the grader."""

import json
import multiprocessing
import signal
import subprocess
import sys
import time

import psutil
import pytest

from squared_relu.classroom.grading import workers

ACCIDENTS = {
    "loops": ("while True:\n        print('again')", "stopped after 1 s"),
    "sleeps": ("import time; time.sleep(1000)", "stopped after 1 s"),
    "exits": ("import sys; sys.exit(0)", "SystemExit"),
    "dies": ("import os; os._exit(0)", "ended its process"),
    "interrupts": ("raise KeyboardInterrupt", "ended its process"),
    "hoards": ("keep = []\n    while True:\n        keep.append(torch.ones(10**7))", "memory"),
    "asks": ("return input('how many? ')", "cannot wait for input"),
    "recurses": ("return living_zeros(batches)", "RecursionError"),
    "mistypes": ("return (1 +", "SyntaxError"),
    "shouts": ("raise ValueError('\\ud800' + 'x' * 10**7)", "cut short"),
    "unsettles": ("torch.set_default_dtype(torch.float16)", "returned None"),
}


def with_accident(copy, body):
    return copy().answer("living_zeros", f"def living_zeros(batches):\n    {body}")


def lost(room, student):
    tests = json.loads(room.read(f"gradescope/{student}/results.json"))["tests"]
    return {test["number"]: test["output"] for test in tests if not test["score"]}


def test_an_accident_costs_only_its_own_points(copy, room):
    files = {f"{name}.ipynb": with_accident(copy, body) for name, (body, _) in ACCIDENTS.items()}
    files["top.ipynb"] = copy().answer(
        "break_even", "break_even = 0\nwhile 1:\n    break_even += 1"
    )
    before = set(psutil.Process().children(recursive=True))
    rows = room.grade(files | {"right.ipynb": copy()}, "--time-limit", 1, "--memory-limit", 200)
    assert {row["status"] for row in rows.values()} == {"ok"}
    for name, (_, words) in ACCIDENTS.items():
        assert list(lost(room, name)) == ["2.2"]
        assert words in lost(room, name)["2.2"]
    assert list(lost(room, "top")) == ["2.7"]
    assert lost(room, "right") == {}
    if sys.platform == "linux":  # spawning starts one helper that lives as long as Python
        assert set(psutil.Process().children(recursive=True)) <= before


def test_a_notebook_that_keeps_crashing_is_given_up_and_reported(copy, room, capsys, monkeypatch):
    monkeypatch.setattr(workers, "_NOTEBOOK_LIMIT", 2)
    notebook = copy()
    for _ in range(5):
        notebook.add("import os\nos._exit(1)", notebook["cells"].index(notebook.cell("break_even")))
    assert room.grade({"a.ipynb": notebook})["a.ipynb"]["points"] == "18"
    assert "a.ipynb: The whole notebook ran out of time" in capsys.readouterr().err


def test_processes_can_be_spawned_as_on_windows_and_macos(copy, room, monkeypatch):
    monkeypatch.setattr(workers, "_CONTEXT", multiprocessing.get_context("spawn"))
    dies = copy("lab3").add("import os\nos._exit(1)", at=0)
    (row,) = room.grade({"a.ipynb": dies}).values()
    assert (row["points"], row["status"]) == (row["possible"], "ok")


def test_memory_is_watched_where_the_system_sets_no_limit(copy, room, monkeypatch):
    if sys.platform == "linux":
        monkeypatch.setattr("resource.setrlimit", lambda *limit: None)
    hoarder = with_accident(copy, "import time; keep = torch.ones(40_000_000); time.sleep(1000)")
    room.grade({"a.ipynb": hoarder}, "--memory-limit", 100)
    assert lost(room, "a") == {"2.2": "Your answer took more than 100 MB of memory."}


def test_memory_that_one_answer_keeps_is_not_charged_to_the_next(copy, room):
    notebook = with_accident(copy, "torch.kept = torch.ones(30_000_000)")
    needy = notebook.source("break_even") + " + torch.ones(30_000_000)[0] - 1"
    room.grade({"a.ipynb": notebook.answer("break_even", needy)}, "--memory-limit", 200)
    assert list(lost(room, "a")) == ["2.2"]


def test_files_that_an_answer_writes_reach_no_one_else(copy, room, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    notebook = copy()
    source = notebook.source("break_even")
    notebook.answer("break_even", f"{source} + (open('mine', 'x').close() or 0)")
    rows = room.grade({"a.ipynb": notebook, "b.ipynb": notebook})
    assert [row["points"] for row in rows.values()] == ["20", "20"]
    assert not list(tmp_path.rglob("mine"))


def starter(copy, note, then):
    """A notebook whose answer starts a process, and notes that one's id and its own."""
    return with_accident(
        copy,
        f"""import os, pathlib, subprocess, sys, time
    child = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(600)"])
    pathlib.Path("ids").write_text(f"{{os.getpid()}} {{child.pid}}")
    __import__("shutil").move("ids", {str(note)!r})
    {then}""",
    )


def wait_until(condition):
    deadline = time.monotonic() + 600
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def ended(pid):
    try:
        return psutil.Process(int(pid)).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.parametrize("then", ["return 0", "os._exit(0)"])
def test_a_process_that_an_answer_starts_is_ended(copy, room, tmp_path, then):
    if sys.platform == "win32" and "exit" in then:
        pytest.skip("Windows has no process groups to find an orphan by")
    room.grade({"a.ipynb": starter(copy, tmp_path / "ids", then)})
    wait_until(lambda: all(map(ended, (tmp_path / "ids").read_text().split())))


@pytest.mark.skipif(sys.platform == "win32", reason="sends signals")
@pytest.mark.parametrize("how", ["SIGINT", "SIGTERM", "SIGKILL"])
def test_stopping_the_grader_keeps_the_old_grades_and_leaves_no_process(copy, room, tmp_path, how):
    room.grade({"a.ipynb": copy()})
    before = room.files()
    room.put({"b.ipynb": starter(copy, tmp_path / "ids", "time.sleep(600)")})
    # A shell starts background jobs with Ctrl-C ignored, so turn it back on.
    script = f"""import signal, sys, tempfile
signal.signal(signal.SIGINT, signal.default_int_handler)
tempfile.tempdir = {str(tmp_path)!r}
from squared_relu.cli import main
sys.exit(main())"""
    command = ["grade", room.folder, "--out", room.out, "--time-limit", "600"]
    with subprocess.Popen([sys.executable, "-c", script, *command], stderr=subprocess.PIPE) as run:
        wait_until(lambda: (tmp_path / "ids").exists() or run.poll() is not None)
        run.send_signal(getattr(signal, how))
        errors = run.communicate()[1].decode()
    wait_until(lambda: all(map(ended, (tmp_path / "ids").read_text().split())))
    assert room.files() == before
    if how == "SIGINT":
        assert (run.returncode, errors.split()[-1]) == (130, "interrupted")
    if how != "SIGKILL":
        assert not list(tmp_path.glob("grading-*"))
