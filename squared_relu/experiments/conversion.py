"""What `relufy` makes of two pretrained models, and what zeros cost in a quicker conversion."""

import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path

import psutil

from .. import pretrained
from ..files import InputError
from ..relufy import Recipe, texts
from .runner import Job, Results
from .survey import PROMPT, continuation

GPT2 = "distilbert/distilgpt2"
WHOLE = {
    GPT2: Recipe(),
    "HuggingFaceTB/SmolLM2-135M-Instruct": Recipe(tokens=32_768, steps=150),  # 30 blocks, not 6
}
QUICK = Recipe(tokens=16_384, steps=100)
ZEROS = (0.7, 0.82, 0.93)


def run_command(*words: str) -> int:
    """Run `squared-relu` as a reader would, and return the most resident bytes that it took."""
    child = psutil.Popen([sys.executable, "-m", "squared_relu", *words], stdout=subprocess.DEVNULL)
    peak = 0
    while child.poll() is None:
        with suppress(psutil.Error):  # it may end at any moment
            peak = max(peak, child.memory_info().rss)
        time.sleep(0.01)
    if child.returncode:
        raise InputError(f"`squared-relu {' '.join(words)}` failed")
    return peak


def convert(name: str, recipe: Recipe, out: Path, device: str) -> None:
    flags = [f"--{flag}={value}" for flag, value in asdict(recipe).items()]
    run_command("relufy", name, f"--out={out}", f"--device={device}", *flags)


def judge(name: str | Path, device: str) -> Results:
    model, tokenizer = pretrained.load(name, device)
    return {
        "scores": texts.as_json(texts.scores(model, tokenizer, texts.held_out(tokenizer))),
        "continuation": continuation(model, tokenizer, 24),
    }


def run(job: Job) -> Results:
    """`whole[model]`, and for DistilGPT-2 `trade[activation][share of zeros]`."""

    def trial(name: str, recipe: Recipe) -> Results:
        before = judge(name, job.device)  # first, so that the minutes include no download
        with tempfile.TemporaryDirectory() as folder:
            out = Path(folder, "converted")
            start = time.perf_counter()
            convert(name, recipe, out, job.device)
            minutes = (time.perf_counter() - start) / 60
            after = judge(out, job.device)
        return {"recipe": asdict(recipe), "minutes": minutes, "before": before, "after": after}

    def quick(activation: str, zeros: float) -> Results:
        found = trial(GPT2, replace(QUICK, activation=activation, zeros=zeros))
        return {"recipe": found["recipe"], "after": found["after"]}

    whole = {name: job.piece(trial, name, recipe) for name, recipe in WHOLE.items()}
    return {"prompt": PROMPT, "whole": whole, "trade": job.grid(quick, ("relu2", "relu"), ZEROS)}
