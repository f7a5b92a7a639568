import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch

from squared_relu.cli import doctor, main, make_parser

COMMANDS = ("doctor", "bench", "train", "profile", "reproduce", "labs", "grade")


def imported_by(code):
    script = f"import sys\n{code}\nprint(*sys.modules)"
    return set(subprocess.check_output([sys.executable, "-c", script], text=True).split())


def test_help_imports_nothing_heavy():
    modules = imported_by("from squared_relu.cli import make_parser; make_parser().format_help()")
    assert {f"squared_relu.cli.{name}" for name in COMMANDS} <= modules
    assert not modules & {"torch", "numpy"}


@pytest.mark.parametrize("command", COMMANDS)
def test_each_command_has_help(command, capsys):
    with pytest.raises(SystemExit, match="0"):
        main([command, "--help"])
    assert f"usage: squared-relu {command}" in capsys.readouterr().out


@pytest.mark.parametrize("argv", [[], ["dance"], ["bench", "--shape", "big"], ["profile"]])
def test_a_mistake_in_the_arguments_is_one_line(argv, capsys):
    with pytest.raises(SystemExit, match="2"):
        main(argv)
    assert len(capsys.readouterr().err.splitlines()) == 1


@pytest.mark.parametrize(
    ("fault", "status", "line"),
    [
        (OSError(36, "File name too long", "xxx"), 1, "xxx: File name too long"),
        (OSError(28, "No space left on device"), 1, "No space left on device"),
        (MemoryError(), 1, "ran out of memory"),
        (torch.OutOfMemoryError("CUDA out of memory.\nTried to"), 1, "ran out of memory"),
        (KeyboardInterrupt(), 130, "interrupted"),
        (RuntimeError("no such\nkernel"), 1, "RuntimeError: no such kernel"),
        (ZeroDivisionError("division by zero"), 1, "ZeroDivisionError: division by zero"),
    ],
)
def test_any_failure_is_one_line(fault, status, line, monkeypatch, capsys):
    def fail(_):
        raise fault

    monkeypatch.setattr(doctor, "run", fail)
    assert main(["doctor"]) == status
    (message,) = capsys.readouterr().err.splitlines()
    assert line in message


def test_a_ctrl_c_inside_a_destructor_is_not_lost(monkeypatch):
    class Interrupted:
        def __del__(self):
            raise KeyboardInterrupt

    def work(_):
        Interrupted()
        for _ in range(1000):
            time.sleep(0.01)

    monkeypatch.setattr(doctor, "run", work)
    assert main(["doctor"]) == 130


def test_sigterm_is_caught_only_during_a_command(monkeypatch):
    before = signal.getsignal(signal.SIGTERM)
    monkeypatch.setattr(doctor, "run", lambda _: signal.raise_signal(signal.SIGTERM))
    assert main(["doctor"]) == 130
    assert signal.getsignal(signal.SIGTERM) == before


def test_a_command_runs_in_another_thread(monkeypatch):
    monkeypatch.setattr(doctor, "run", lambda _: 7)
    with ThreadPoolExecutor() as pool:
        assert pool.submit(main, ["doctor"]).result() == 7


def test_profile_replaces_its_own_record_but_no_file_of_the_model(tmp_path, capsys):
    from squared_relu.gpt import GPT, GPTConfig, checkpoint

    checkpoint.save(GPT(GPTConfig()), weights := tmp_path / "model.safetensors")
    for _ in range(2):
        assert main(["profile", str(tmp_path), "--json", str(tmp_path / "zeros.json")]) == 0
    for model in tmp_path, weights:
        assert main(["profile", str(model), "--json", str(weights)]) == 1
        assert "would overwrite" in capsys.readouterr().err


def test_profile_does_not_overwrite_its_own_text(tmp_path, capsys):
    (text := tmp_path / "text").write_text("Mine.")
    assert main(["profile", str(tmp_path), "--text", str(text), "--json", str(text)]) == 1
    assert "would overwrite" in capsys.readouterr().err


def test_a_path_may_start_at_the_home_folder(tmp_path, monkeypatch, capsys):
    """No shell expands `--out=~/run`, and cmd.exe expands no `~` at all."""
    monkeypatch.chdir(tmp_path)
    for name in "HOME", "USERPROFILE":
        monkeypatch.setenv(name, str(tmp_path))
    (tmp_path / "text").write_text("To be, or not to be.\n" * 50)
    assert main(["train", "--steps=1", "--text=~/text", "--out=~/run"]) == 0
    assert main(["profile", "~/run", "--text=~/text", "--json=~/zeros.json"]) == 0
    assert {path.name for path in tmp_path.iterdir()} == {"text", "run", "zeros.json"}
    assert main(["profile", "~/run", "--json=~/run/model.safetensors"]) == 1
    assert "would overwrite" in capsys.readouterr().err
    parse = make_parser().parse_args
    assert parse(["bench", "--json=~"]).json == tmp_path
    for command in ["reproduce"], ["relufy", "model"]:
        args = parse([*command, "--out=~", "--text=~"])
        assert args.out == args.text == tmp_path
    args = parse(["grade", "~", "--out=~", "--checks=~", "--roster=~"])
    assert {args.submissions, args.out, Path(args.checks), Path(args.roster)} == {tmp_path}
    args = parse(["labs", "~", "--checks=~"])
    assert args.folder == args.checks == tmp_path
