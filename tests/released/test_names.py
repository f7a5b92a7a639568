"""The names, commands and addresses that the released docs show."""

import shlex
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

import squared_relu
from squared_relu.cli import make_parser
from squared_relu.records import recorded

ROOT = Path(__file__).parents[2]
NAMES = {
    "": "Decoder SparseFFN SquaredReLUFFN make_ffn sparse_down sparsify sparsity track_sparsity",
    ".bench": "BlockBench Comparison DownBench GatedBench Timing race random_activations",
    ".classroom": "Lab Wrong compare exercise written",
    ".decoder": "Generation",
    ".kernels": "tl triton",
    ".kernels.screen": "make_screen upper_bound",
    ".kernels.toolchain": "Compiled can_compile compile_for interpret kernel_device",
    ".records": "read_record recorded",
    ".simulator": "Access KernelError Launch OutOfBounds Trace trace",
    ".zeros": "SparsityTracker",
}


def test_every_documented_name_imports():
    lines = ["import squared_relu", "squared_relu.bench.race"]  # after a bare import
    for module, names in NAMES.items():
        lines.append(f"from squared_relu{module} import {', '.join(names.split())}")
    subprocess.run([sys.executable, "-c", "\n".join(lines)], check=True)


COMMANDS = [
    "bench",
    "bench --device cuda --json b.json --shape 64x256 --full",
    "count --shape 64x256",
    "doctor",
    "generate model prompt --chat",
    "relufy model --out o --activation relu --text t.txt --zeros 0.9 --tokens 9 --steps 9",
    "grade in --out out",
    "grade in --out out --lab lab2 --seed 3 --roster r.csv --assignment Lab --student Ada"
    " --checks c.py --jobs 2 --time-limit 5 --memory-limit 500",
    "labs folder",
    "labs folder --solutions --seed 3",
    "profile model",
    "profile model --text t.txt --device cpu --json p.json",
    "reproduce",
    "reproduce kinds --list --out out --text t.txt --device cpu --restart",
    "train",
    "train --text t.txt --ffn swiglu --device cpu --out out --steps 1 --seed 1 --dim 8 --layers 1"
    " --heads 1 --context 8 --batch 2 --lr 0.1 --l1 0.1 --conv",
]


@pytest.mark.parametrize("command", COMMANDS)
def test_a_released_command_takes_its_flags(command):
    assert make_parser().parse_args(shlex.split(command)).command == command.split()[0]


def test_the_version_flag(capsys):
    with pytest.raises(SystemExit):
        make_parser().parse_args(["--version"])
    assert capsys.readouterr().out == f"squared-relu {squared_relu.__version__}\n"


def test_the_released_experiments_keep_their_names_and_records(capsys):
    args = make_parser().parse_args(["reproduce", "--list"])
    args.run(args)
    listed = {line.split()[0] for line in capsys.readouterr().out.splitlines()}
    names = "bench-cpu gating kinds nanogpt penalty shipped stability stability-gpt survey"
    for name in (*names.split(), "translation"):
        assert name in listed
        assert recorded(name)["results"]


@pytest.mark.parametrize("command", ["book", "build", "lab", "test", "pdf"])
def test_make_keeps_its_commands(command):
    words = [sys.executable, ROOT / "make.py", command, "--help"]
    assert "--no-venv" in subprocess.check_output(words, text=True)


PAGES = """
    book/welcome book/install book/use book/benchmarks book/teaching book/grading book/notation
    book/api book/bibliography book/contributing
    notebooks/01-the-block notebooks/02-a-gate-is-a-quadratic notebooks/03-does-it-train-as-well
    notebooks/04-when-gradients-run-away notebooks/05-exact-zeros notebooks/06-bytes-not-flops
    notebooks/07-a-sparse-kernel-in-triton notebooks/08-past-the-ceiling notebooks/09-verdicts
    notebooks/10-training-with-zeros notebooks/11-a-whole-model
    labs/lab1-gates-and-gradients labs/lab2-zeros-and-bytes labs/lab3-kernel-puzzles
"""


def test_every_page_keeps_its_address():
    toc = yaml.safe_load((ROOT / "_toc.yml").read_text("utf-8"))
    pages = {toc["root"], *(page["file"] for part in toc["parts"] for page in part["chapters"])}
    assert set(PAGES.split()) <= pages
