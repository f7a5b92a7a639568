"""The test of `stability` again, in the GPT: no clipping, no warm-up and a constant rate."""

import math
from functools import cache

import torch

from ..gpt import GPTConfig, TrainConfig, Trainer
from ..gpt.corpus import standard_library
from .runner import Job, Results
from .runs import opening
from .stability import TREATMENTS, breaking_rate

TRIED = ("relu2", "relu2 quiet", "swiglu")
SEEDS = tuple(range(8))
STEPS = 100
RANGES = {"sgd": (2**-4, 2**3), "adamw": (2**-6, 2**1)}

# A harder test has longer runs, in which only the blocks' rate is raised.
BLOCK_SEEDS = SEEDS[:6]
BLOCK_STEPS = 500
BLOCK_RANGES = {"sgd": (2**-2, 2**6), "adamw": (2**-6, 2**2)}
SAFE = {"sgd": 0.1, "adamw": 0.01}  # the rate of every weight outside the blocks


def one_rate(treatment: str, optimiser: str, rate: float, seed: int, steps: int) -> Trainer:
    setting = TREATMENTS[treatment]
    config = TrainConfig(steps, 8, rate, optimiser, warmup=0, decay=False, clip=None, seed=seed)
    trainer = Trainer(GPTConfig(setting.kind), config)
    _multiply_activations(trainer, setting.gain)
    return trainer


def two_rates(treatment: str, optimiser: str, block_rate: float, seed: int) -> Trainer:
    trainer = one_rate(treatment, optimiser, SAFE[optimiser], seed, BLOCK_STEPS)
    in_blocks = {w for name, w in trainer.model.named_parameters() if ".ffn." in name}
    stepper = trainer._optimiser
    rest = stepper.param_groups[0]
    blocks = {"params": [w for w in rest["params"] if w in in_blocks]}
    rest["params"] = [w for w in rest["params"] if w not in in_blocks]
    stepper.add_param_group(blocks)
    # The trainer gives every group the same rate, just before each step.
    stepper.register_step_pre_hook(lambda *_: stepper.param_groups[-1].update(lr=block_rate))
    return trainer


def _multiply_activations(trainer: Trainer, gain: float) -> None:
    for layer in trainer.model.blocks:
        layer.get_submodule("ffn.down").register_forward_pre_hook(lambda _, h: gain * h[0])


def _train(trainer: Trainer, held_out: int) -> float:
    list(trainer)
    return math.inf if trainer.diverged else trainer.evaluate(held_out).loss


def final_loss(treatment: str, optimiser: str, rate: float, seed: int = 0) -> float:
    """The held-out loss after 100 steps, or infinity if the run diverged."""
    return _train(one_rate(treatment, optimiser, rate, seed, STEPS), 4096)


def idle_loss() -> float:
    """The loss of a model that knows how common each byte is, and nothing else."""
    text = standard_library().validation
    return torch.special.entr(text.bincount() / len(text)).sum().item()


@cache
def _loss_without_blocks(optimiser: str, seed: int) -> float:
    trainer = two_rates("relu2", optimiser, SAFE[optimiser], seed)
    _multiply_activations(trainer, 0)
    return _train(trainer, 16_384)


def _limit(optimiser: str, treatment: str, seed: int) -> float:
    def fails(rate: float) -> bool:
        return not final_loss(treatment, optimiser, rate, seed) < idle_loss()

    return breaking_rate(fails, *RANGES[optimiser])


def _block_limit(optimiser: str, treatment: str, seed: int) -> float:
    def fails(rate: float) -> bool:
        loss = _train(two_rates(treatment, optimiser, rate, seed), 16_384)
        return not loss < _loss_without_blocks(optimiser, seed)

    return breaking_rate(fails, *BLOCK_RANGES[optimiser])


def whole_model(job: Job) -> Results:
    """`limits[optimiser][treatment][seed]`, and the opening of a run that any CPU can repeat."""
    return {
        "limits": job.grid(_limit, RANGES, TRIED, SEEDS),
        "idle_loss": idle_loss(),
        "safe_run": job.piece(lambda: opening(one_rate("relu2 quiet", "adamw", 0.003, 0, STEPS))),
    }


def blocks_alone(job: Job) -> Results:
    """The same, where a run fails if it ends worse than it does with its blocks switched off."""
    return {
        "limits": job.grid(_block_limit, BLOCK_RANGES, TRIED, BLOCK_SEEDS),
        "steps": BLOCK_STEPS,
        "safe": SAFE,
        "ranges": BLOCK_RANGES,
        "safe_run": job.piece(lambda: opening(two_rates("relu2", "sgd", 0.05, 0))),
    }
