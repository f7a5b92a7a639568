"""Why not a smaller dense model? ReLU² and SwiGLU at three sizes, and the time of their tokens."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from ..bench.decoding import DENSE
from ..bench.timing import Contender, Timing, race
from ..decoder import Decoder, Savings
from ..gpt import GPTConfig, TrainConfig, checkpoint
from .runner import Job, Results
from .runs import settings
from .training import final_loss, train, tune

MODEL = GPTConfig(dim=96, layers=4, heads=3, context=64)
TRAINING = TrainConfig(steps=1500, lr=0.004, fused=True, bf16=True, revive=10)
# Equal weights in each column. They double, so that a ReLU² model which skips its down rows reads
# about as many as the next smaller SwiGLU.
HIDDEN = {"relu2": (576, 1152, 2304), "swiglu": (384, 768, 1536)}
SEEDS = (1, 2, 3)
DECODERS = {
    "dense": DENSE,
    "skipping": Savings(screen=False),
    "screened": Savings(),
}


def run(job: Job) -> Results:
    """Each kind's rate is tuned at the middle size, on a seed of its own."""
    tuning = {kind: _tune(job, kind) for kind in HIDDEN}
    files: dict[str, Path] = {}
    runs: dict[str, list[object]] = {kind: [] for kind in HIDDEN}
    for kind, widths in HIDDEN.items():
        config = replace(TRAINING, lr=tuning[kind]["rate"])
        for hidden in widths:
            model = replace(MODEL, ffn=kind, hidden=hidden)
            file = job.progress / f"{kind}-{hidden}.safetensors"
            runs[kind].append(train(job, model, config, *SEEDS, keep=file))
            files[f"{kind} {hidden}"] = file
    # Chapter 5 compares the zeros of ReLU and ReLU², which depend on the rate, so they share one.
    relu = replace(MODEL, ffn="relu", hidden=HIDDEN["relu2"][1])
    relu_runs = train(job, relu, replace(TRAINING, lr=tuning["relu2"]["rate"]), *SEEDS)
    return settings(MODEL, TRAINING) | {
        "hidden": HIDDEN,
        "tuning": tuning,
        "runs": runs,  # [kind][size][seed]
        "relu": relu_runs,
        "seconds": job.piece(_seconds_per_token, files),
    }


def _tune(job: Job, kind: str) -> dict[str, Any]:
    model = replace(MODEL, ffn=kind, hidden=HIDDEN[kind][1])
    rate, losses = tune(partial(final_loss, job, model, TRAINING), TRAINING.lr)
    return {"rate": rate, "rates": list(losses), "losses": list(losses.values())}


def _seconds_per_token(files: dict[str, Path]) -> dict[str, Timing]:
    """In each round, for the first seed's models, which fill their context with sampled text."""
    tokens = MODEL.context - 1

    def write(decoder: Decoder, seed: int) -> Tensor:
        return decoder.generate(torch.tensor([[ord("\n")]]), tokens, temperature=0.8, seed=seed)

    contenders: dict[str, Contender] = {}
    for name, file in files.items():
        model = checkpoint.load(file)
        for way in DECODERS if model.config.ffn == "relu2" else ["dense"]:
            decoder = Decoder.with_savings(model, DECODERS[way])
            contenders[f"{name} {way}"] = partial(write, decoder)
    timings = race(contenders, rounds=15, seconds=0.05)
    return {name: timing.per(tokens) for name, timing in timings.items()}
