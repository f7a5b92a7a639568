"""The records of the kernels' speed on a CPU."""

from ..bench import BlockBench, training
from ..bench.suite import BF16, F32, LLAMA, Case, Runner, full_cases
from ..zeros import sparsity
from .runner import Job, Results

AUTO_CASES = [
    Case("gated", LLAMA),
    Case("gated", LLAMA, zeros=0),
    Case("gated screened", LLAMA),
] + [
    Case("block", (dim, 4 * dim), dtype, zeros, tokens, "auto")
    for dtype, dim in ((F32, 128), (F32, 256), (F32, 768), (F32, 4096), (BF16, 768))
    for tokens in (1, 4, 16, 32, 128, 512, 2048)
    for zeros in (0, 0.9, 0.97)
    if dim < 4096 or zeros < 0.97
]
DIM = 768
TOKENS = 1024
ZEROS = (0.5, 0.7, 0.8, 0.85, 0.9, 0.95, 0.97, 0.99)
ROUNDS = 9


def cpu(job: Job) -> object:
    """What `squared-relu bench --full` times."""
    return _time_cases(job, full_cases())


def auto(job: Job) -> object:
    """Gated blocks, and a sweep that looks for where `"auto"` loses."""
    return _time_cases(job, AUTO_CASES)


def _time_cases(job: Job, cases: list[Case]) -> object:
    runner = Runner()

    def measure(case: Case) -> Results:
        rounds = 5 if case.backend == "auto" else 15  # the sweeps of "auto" have many more cases
        if case.tokens * case.shape[0] > 2**19:  # a call takes most of a second, or more
            rounds = 1
        return runner.measure(case, rounds).to_json()

    return job.grid(measure, cases)


def many_tokens(job: Job) -> Results:
    """Skipping zeros in a training step, and in a long prompt."""
    steps = job.grid(_time_step, ZEROS)
    prompts = job.grid(_time_prompt, ZEROS)
    return {"dim": DIM, "tokens": TOKENS, "steps": steps, "prompts": prompts}


def _time_step(zeros: float) -> Results:
    block, x = training.block_with_zeros(DIM, TOKENS, zeros)
    timings = training.time_step(DIM, TOKENS, zeros, ROUNDS)
    return {
        "zeros": sparsity(block.activations(x)),
        "timings": {name: timing.rounds for name, timing in timings.items()},
    }


def _time_prompt(zeros: float) -> Results:
    bench = BlockBench(DIM, 4 * DIM)
    return bench.measure(zeros, TOKENS, backend="auto", rounds=ROUNDS).to_json()
