"""Where the runs of `divergence` fail: a map over rate and scale, and each treatment's limit."""

import math
from collections.abc import Callable
from dataclasses import replace

from . import divergence
from .divergence import MATCH, Setting
from .runner import Job, Results

SEEDS = tuple(range(16))
MAP_SEEDS = SEEDS[:5]
RANGE = (2**-8, 2**4)  # in which breaking rates are sought
RATES = tuple(0.0125 * 2**i for i in range(8))
SCALES = (0.6, 0.8, 1.0, 1.2, 1.4)

# A quiet activation has SwiGLU's second moment, 0.356, and a loud one has ReLU²'s, 1.5.
TREATMENTS = {
    "relu2": Setting("relu2"),
    "relu2 quiet": Setting("relu2", gain=MATCH),
    "swiglu": Setting("swiglu"),
    "swiglu loud": Setting("swiglu", gain=1 / MATCH),
    "relu quiet": Setting("relu", gain=MATCH * math.sqrt(3)),
    "relu loud": Setting("relu", gain=math.sqrt(3)),
    "relu2 small start": Setting("relu2", down_scale=MATCH),
    "relu2 small steps": Setting("relu2", gain=MATCH, down_scale=1 / MATCH),
    **{f"relu2 clip {clip}": Setting("relu2", clip=clip) for clip in (0.1, 0.3, 1, 3, 10)},
    "swiglu clip 1": Setting("swiglu", clip=1),
    "relu2 norm": Setting("relu2", norm=True),
    "relu2 quiet norm": Setting("relu2", gain=MATCH, norm=True),
    "swiglu norm": Setting("swiglu", norm=True),
    "relu2 warmup": Setting("relu2", warmup=50),
    "swiglu warmup": Setting("swiglu", warmup=50),
}
MAPPED = (
    "relu2",
    "relu2 quiet",
    "relu2 clip 1",
    "relu2 norm",
    "relu2 warmup",
    "swiglu",
    "swiglu clip 1",
    "swiglu norm",
    "swiglu warmup",
)


def breaking_rate(fails: Callable[[float], bool], low: float, high: float) -> float:
    """The learning rate at which runs start to fail, by six halvings of a logarithmic range."""
    for _ in range(6):
        middle = math.sqrt(low * high)
        if fails(middle):
            high = middle
        else:
            low = middle
    return math.sqrt(low * high)


def limit(treatment: str, seed: int) -> float:
    def fails(rate: float) -> bool:
        return divergence.run(replace(TREATMENTS[treatment], seed=seed, rate=rate)).failed

    return breaking_rate(fails, *RANGE)


def loss_maps(job: Job, treatments: dict[str, Setting]) -> Results:
    """The final losses `maps[treatment][scale][seed][rate]`."""

    def row(treatment: str, scale: float, seed: int) -> list[float]:
        setting = replace(treatments[treatment], scale=scale, seed=seed)
        return [round(divergence.run(replace(setting, rate=rate)).final_loss, 4) for rate in RATES]

    return {"rates": RATES, "scales": SCALES, "maps": job.grid(row, treatments, SCALES, MAP_SEEDS)}


def run(job: Job) -> Results:
    """`limits[treatment][seed]`, and the maps of some of the treatments."""
    limits = job.grid(limit, TREATMENTS, SEEDS)
    return {"limits": limits} | loss_maps(job, {name: TREATMENTS[name] for name in MAPPED})
