"""The experiments that train the small GPT, and differ in its blocks, its rate or its penalty."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ..bench.timing import Contender, race, speedups
from ..ffn import KINDS
from ..gpt import GPT, GPTConfig, TrainConfig, Trainer, checkpoint
from .runner import Job, Results
from .runs import opening, settings, summarise

MODELS = {kind: GPTConfig(kind) for kind in KINDS} | {
    f"{kind}+conv": GPTConfig(kind, conv=True) for kind in ("relu", "relu2")
}
TRAINING = TrainConfig(steps=1500, lr=0.008, seed=0)  # the first rate tried, and the tuning seed
SEEDS = tuple(range(1, 9))

RIVALS = ("relu2", "swiglu", "relu")
RIVAL_RATES = (0.005, 0.008, 0.0128)
RIVAL_SEEDS = SEEDS[:6]

PENALTIES = (0, 0.03, 0.3, 3, 30)
PENALTY_SEEDS = SEEDS[:4]

SHIPPED_MODEL = GPTConfig("relu2", dim=96, layers=4, heads=3, context=128, hidden=2560)
SHIPPED_TRAINING = TrainConfig(steps=8000, lr=0.004, fused=True, bf16=True, revive=10)

NANOGPT_MODEL = GPTConfig("gelu", dim=128, layers=4, heads=4, context=64)
NANOGPT_TRAINING = TrainConfig(steps=2000, batch=12, lr=0.001)
NANOGPT_LOSS = 1.88  # https://github.com/karpathy/nanoGPT, on Tiny Shakespeare by character


def train(
    job: Job,
    model: GPTConfig,
    config: TrainConfig,
    *seeds: int,
    keep: Path | None = None,
    neurons: bool = False,
) -> list[dict[str, Any]]:
    """The summary of a run with each seed. The first one's weights go to `keep`, in fp16."""

    def run(seed: int, model: GPTConfig, config: TrainConfig) -> Results:
        trainer = Trainer(model, replace(config, seed=seed), job.corpus, job.device)
        summary = summarise(trainer, neurons=neurons)
        if keep and seed == seeds[0]:
            checkpoint.save(trainer.model.half(), keep)
        return summary

    return [job.piece(run, seed, model, config) for seed in seeds]


def final_loss(job: Job, model: GPTConfig, config: TrainConfig, rate: float) -> float:
    [run] = train(job, model, replace(config, lr=rate), config.seed)
    return math.inf if run["diverged"] else run["loss"]


def kinds(job: Job) -> Results:
    """The nine kinds of block at equal size, and Primer's convolution, each at its own rate."""
    blocks = {name: _tune_and_train(job, model) for name, model in MODELS.items()}
    return settings(GPTConfig(), TRAINING) | {"blocks": blocks}


def _tune_and_train(job: Job, model: GPTConfig) -> Results:
    rate, losses = tune(partial(final_loss, job, model, TRAINING), TRAINING.lr)
    return {
        "parameters": sum(weight.numel() for weight in GPT(model).parameters()),
        "rate": rate,
        "tuning": {"rate": list(losses), "loss": list(losses.values())},
        "opening": opening(Trainer(model, TRAINING, job.corpus, job.device)),
        "runs": train(job, model, replace(TRAINING, lr=rate), *SEEDS),
    }


def tune(loss_at: Callable[[float], float], start: float) -> tuple[float, dict[float, float]]:
    """The best learning rate, and the loss at every rate that was tried.

    Rates are doubled or halved until the best has a worse one on each side. The answer is the
    bottom of the parabola through those three, on a logarithmic axis.
    """
    losses: dict[float, float] = {}
    best = start
    while missing := [rate for rate in (best / 2, best, best * 2) if rate not in losses]:
        for rate in missing:
            loss = loss_at(rate)
            losses[rate] = loss if math.isfinite(loss) else math.inf
        best = min(sorted(losses), key=losses.__getitem__)  # if all diverged, go lower
    slope = (losses[best * 2] - losses[best / 2]) / 2
    bend = losses[best * 2] - 2 * losses[best] + losses[best / 2]
    shift = -slope / bend if 0 < bend < math.inf else 0
    return float(f"{best * 2**shift:.2g}"), dict(sorted(losses.items()))


def rivals(job: Job) -> Results:
    """`losses[kind][rate][seed]`, and runs at each best rate that last as long as SwiGLU's."""

    def losses_at(kind: str, rate: float, steps: int = TRAINING.steps) -> list[float]:
        runs = train(job, MODELS[kind], replace(TRAINING, lr=rate, steps=steps), *RIVAL_SEEDS)
        return [run["loss"] for run in runs]

    seconds = job.piece(_seconds_per_step)
    losses = {kind: [losses_at(kind, rate) for rate in RIVAL_RATES] for kind in RIVALS}
    equal_time = {}
    for kind in ("relu2", "relu"):
        best = RIVAL_RATES[np.mean(losses[kind], axis=1).argmin()]
        speedup = speedups(seconds[kind], seconds["swiglu"]).median
        steps = round(TRAINING.steps * speedup)
        equal_time[kind] = {"steps": steps, "losses": losses_at(kind, best, steps)}
    first = replace(TRAINING, lr=RIVAL_RATES[0], seed=RIVAL_SEEDS[0])
    return settings(GPTConfig(), TRAINING) | {
        "rates": RIVAL_RATES,
        "losses": losses,
        "seconds": seconds,
        "equal_time": equal_time,
        "opening": opening(Trainer(MODELS["relu2"], first)),
    }


def _seconds_per_step() -> dict[str, tuple[float, ...]]:
    """The blocks take turns, so that a drift in the machine's speed falls on all of them."""

    def stepper(kind: str) -> Contender:
        steps = iter(Trainer(MODELS[kind], replace(TRAINING, steps=10**9)))
        return torch.enable_grad()(lambda _: next(steps))

    timings = race({kind: stepper(kind) for kind in RIVALS}, rounds=15, seconds=0.3)
    return {kind: timing.rounds for kind, timing in timings.items()}


def penalty(job: Job) -> Results:
    """What an L1 penalty on the activations buys in zeros, and what it costs in loss."""
    model = MODELS["relu2"]
    penalties = [
        {"l1": l1, "runs": train(job, model, replace(TRAINING, l1=l1), *PENALTY_SEEDS)}
        for l1 in PENALTIES
    ]
    return settings(model, TRAINING) | {"penalties": penalties}


def shipped(job: Job) -> Results:
    """The book's own model, whose weights are saved in fp16 beside its record."""
    file = job.out / checkpoint.SHIPPED_NAME
    [summary] = train(job, SHIPPED_MODEL, SHIPPED_TRAINING, 0, keep=file, neurons=True)
    return settings(SHIPPED_MODEL, SHIPPED_TRAINING) | {"shipped": summary}


def nanogpt(job: Job) -> Results:
    """An outside check of the trainer, at the setting whose loss nanoGPT's README publishes."""
    [run] = train(job, NANOGPT_MODEL, NANOGPT_TRAINING, 0)
    return settings(NANOGPT_MODEL, NANOGPT_TRAINING) | {
        "published": NANOGPT_LOSS,
        "run": run,
        # The text does not ship with the book, so this is on the built-in one.
        "opening": opening(Trainer(NANOGPT_MODEL, NANOGPT_TRAINING, device=job.device)),
    }
