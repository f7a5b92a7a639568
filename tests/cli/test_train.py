import io
import itertools
import re
import shlex
import signal
import sys
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path
from unittest.mock import Mock

import pytest

from squared_relu.cli import main
from squared_relu.cli.train import printable
from squared_relu.ffn import KINDS
from squared_relu.gpt import checkpoint
from squared_relu.gpt.corpus import text_file
from squared_relu.gpt.trainer import Trainer, evaluate
from squared_relu.records import read_record

QUICK = ["train", "--text", "my text.txt", "--steps", "5", "--dim", "12"]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("my text.txt").write_text("To be, or not to be.\n" * 50, encoding="utf-8")
    Path("short.txt").write_text("x" * 320, encoding="utf-8")
    Path("empty.txt").touch()
    Path("image.png").write_bytes(bytes(range(256)) * 9)


def test_the_last_line_the_log_and_the_checkpoint_agree(capsys):
    assert main([*QUICK, "--out", "run"]) == 0
    last = capsys.readouterr().out.splitlines()[-1]
    loss, zeros = map(float, re.search(r"val_loss=(\S+) zeros=(\S+)", last).groups())
    again = evaluate(checkpoint.load("run/model.safetensors"), text_file("my text.txt"))
    assert (loss, zeros) == pytest.approx((again.loss, sum(again.zeros) / 2), abs=1e-4)
    history = read_record("run/log.json")["results"]["history"]
    assert history["step"] == [1, 2, 3, 4, 5]
    assert [len(history["loss"]), len(history["grad_norm"]), len(history["zeros"][0])] == [5, 5, 2]


def test_the_commands_that_it_suggests_work_without_transformers(capsys, monkeypatch):
    monkeypatch.setitem(sys.modules, "transformers", None)
    assert main([*QUICK, "--hidden", "70", "--revive", "2", "--out", "my run"]) == 0
    model = checkpoint.load("my run")
    assert model.blocks[0].ffn.up.out_features == 70
    profile, generate = map(shlex.split, re.findall(" squared-relu (.*)", capsys.readouterr().out))
    assert main([*profile, "--json", "profile.json"]) == 0
    found = read_record("profile.json")["results"]
    _, h = checkpoint.block_activity(model, Path("my text.txt").read_text("utf-8"))
    assert found["zeros"] == pytest.approx((h == 0).double().mean().item())
    blocks, others = 2 * 2 * 12 * 70, 2 * 4 * 12 * 12 + 256 * 12
    read = blocks + others
    assert found["model_limit"] == pytest.approx(read / (read - blocks / 2 * found["zeros"]))
    assert main(generate) == 0
    capsys.readouterr()
    assert main(["generate", "my run/model.safetensors", "Tö be"]) == 0
    out = capsys.readouterr().out
    assert out.startswith(printable(model.generate("Tö be", 48, temperature=0)) + "\n\nmeasured")
    assert "past the context of 32 bytes" in out


@pytest.mark.parametrize("flag", [*(f"--ffn={kind}" for kind in KINDS), "--conv"])
def test_generate_is_suggested_for_just_the_models_that_it_takes(flag, capsys):
    assert main([*QUICK, flag, "--out", "run"]) == 0
    suggested = "squared-relu generate" in capsys.readouterr().out
    assert suggested == (main(["generate", "run", "a", "--max-new-tokens", "1"]) == 0)


def test_no_run_is_overwritten(capsys):
    assert main(QUICK) == main([*QUICK, "--seed", "1"]) == 0
    first, second = (Path(f"runs/relu2-{n}/model.safetensors") for n in (1, 2))
    before = first.read_bytes()
    assert before != second.read_bytes()
    assert main([*QUICK, "--seed", "2", "--out", "runs/relu2-1"]) == 1
    assert "holds an earlier run" in capsys.readouterr().err
    assert first.read_bytes() == before


@pytest.mark.parametrize("how", ["Ctrl-C", "SIGTERM"])
def test_an_interruption_saves_the_steps_so_far(how, monkeypatch):
    iterate, save = Trainer.__iter__, checkpoint.save

    def interrupted(self):
        yield from itertools.islice(iterate(self), 3)
        if how == "Ctrl-C":
            raise KeyboardInterrupt
        terminate()

    def terminate():
        assert callable(signal.getsignal(signal.SIGTERM))  # or this would end the tests
        signal.raise_signal(signal.SIGTERM)

    monkeypatch.setattr(Trainer, "__iter__", interrupted)
    if how == "SIGTERM":  # a second one comes while it saves
        monkeypatch.setattr(checkpoint, "save", lambda *args: terminate() or save(*args))
    assert main([*QUICK, "--out", "run"]) == 130
    assert read_record("run/log.json")["results"]["history"]["step"] == [1, 2, 3]
    assert checkpoint.load("run/model.safetensors").config.dim == 12


@pytest.mark.parametrize("ending", [KeyboardInterrupt, BrokenPipeError, MemoryError])
def test_a_run_is_saved_whatever_ends_it_even_if_nobody_reads_its_output(ending, monkeypatch):
    """Ctrl-C on `train 2>&1 | tee log` ends tee too."""
    iterate, pipe = Trainer.__iter__, io.StringIO()

    def ended(self):
        yield from itertools.islice(iterate(self), 3)
        pipe.write = Mock(side_effect=BrokenPipeError)
        raise ending

    monkeypatch.setattr(Trainer, "__iter__", ended)
    with redirect_stdout(pipe), redirect_stderr(pipe), pytest.raises(BrokenPipeError):
        main([*QUICK, "--out", "run"])
    assert read_record("run/log.json")["results"]["history"]["step"] == [1, 2, 3]
    assert checkpoint.load("run").config.dim == 12


@pytest.mark.parametrize(("trouble", "status"), [(KeyboardInterrupt, 130), (MemoryError, 1)])
def test_a_run_is_saved_before_it_is_measured(trouble, status, monkeypatch, capsys):
    monkeypatch.setattr(Trainer, "evaluate", Mock(side_effect=trouble))
    assert main([*QUICK, "--out", "run"]) == status
    assert "saved in run" in capsys.readouterr().out
    assert read_record("run/log.json")["results"]["history"]["step"] == [1, 2, 3, 4, 5]
    assert checkpoint.load("run").config.dim == 12


@pytest.mark.parametrize("steps", [1, 20], ids=["at the last update", "earlier"])
def test_divergence_leaves_a_log_and_no_model(steps, capsys):
    assert main([*QUICK, "--steps", str(steps), "--lr", "1e6", "--out", "run"]) == 1
    assert "diverged at step" in capsys.readouterr().err
    assert read_record("run/log.json")["results"]["diverged"]
    assert not Path("run/model.safetensors").exists()
    assert main(["generate", "run", "a"]) == main(["profile", "run"]) == 1
    assert capsys.readouterr().err.count("diverged") == 2


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--text missing.txt", "cannot read"),
        ("--text empty.txt", "is empty"),
        ("--text image.png", "binary"),
        ("--text short.txt", "at least 321 bytes"),
        ("--ffn tanh", "unknown kind"),
        ("--steps 0", "steps must"),
        ("--dim 0", "dim must"),
        ("--dim 100000", "the limit is"),
        ("--hidden 0", "hidden must"),
        ("--hidden 100000000", "the limit is"),
        ("--revive -1", "revive must"),
        ("--batch 1000000000", "GB of memory"),
        ("--device tpu", "unknown device"),
        ("--out short.txt", "not a folder"),
    ],
)
def test_a_mistake_gets_one_line(capsys, flags, cause):
    assert main([*QUICK, *flags.split()]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert cause in line
    assert not Path("runs").exists()
