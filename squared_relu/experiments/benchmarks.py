"""The records of the kernels' speed on a CPU."""

from functools import partial

from ..bench import BlockBench, Comparison, training
from ..bench.suite import Runner, auto_cases, kernel_cases
from ..zeros import sparsity
from .runner import Job, Results

DIM = 768
TOKENS = 1024
ZEROS = (0.5, 0.7, 0.8, 0.85, 0.9, 0.95, 0.97, 0.99)
ROUNDS = 9


def cpu(job: Job) -> object:
    return job.grid(partial(Runner().measure, rounds=11), kernel_cases())


def auto(job: Job) -> object:
    return job.grid(Runner().measure, auto_cases())


def many_tokens(job: Job) -> Results:
    """Skipping zeros in a training step, and in a long prompt."""
    steps = job.grid(_time_step, ZEROS)
    prompts = job.grid(_time_prompt, ZEROS)
    return {"dim": DIM, "tokens": TOKENS, "steps": steps, "prompts": prompts}


def _time_step(zeros: float) -> Results:
    block, x = training.block_with_zeros(DIM, TOKENS, zeros)
    timings = training.time_step(DIM, TOKENS, zeros, ROUNDS)
    return {"zeros": sparsity(block.activations(x)), "timings": timings}


def _time_prompt(zeros: float) -> Comparison:
    return BlockBench(DIM, 4 * DIM).measure(zeros, TOKENS, backend="auto", rounds=ROUNDS)
