"""What `relufy` makes of a pretrained model, and how ReLU compares in a quicker conversion."""

import subprocess
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

from .. import pretrained, records
from ..relufy import Recipe
from .runner import Job, Results
from .survey import PROMPT, continuation

GPT2 = "distilbert/distilgpt2"
WHOLE = Recipe(bf16=True)
QUICK = Recipe(tokens=16_384, steps=100, bf16=True)


def convert(recipe: Recipe, out: Path, device: str) -> None:
    """Run the command, as a reader would."""
    words = ["relufy", GPT2, f"--out={out}", f"--device={device}", *recipe.flags()]
    subprocess.run([sys.executable, "-m", "squared_relu", *words], check=True)


def _converted(recipe: Recipe, device: str) -> Results:
    """What the command reports, and what the model writes before it and after it."""
    with tempfile.TemporaryDirectory() as folder:
        out = Path(folder, "converted")
        convert(recipe, out, device)
        written = [continuation(*pretrained.load(each, device), 24) for each in (GPT2, out)]
        return records.read_record(out / "relufy.json")["results"] | {"continuations": written}


def run(job: Job) -> Results:
    """`whole[model]` has the default budget, and `quick[activation]` a small one."""
    whole = job.piece(_converted, WHOLE, job.device)
    quick = {
        activation: job.piece(_converted, replace(QUICK, activation=activation), job.device)
        for activation in ("relu2", "relu")
    }
    return {"prompt": PROMPT, "whole": {GPT2: whole}, "quick": quick}
