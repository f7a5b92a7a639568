"""A machine's two roofs, bytes from memory and arithmetic, and how far kernels fall short."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import median

import torch

from . import peers
from .benches import DownBench
from .comparison import Comparison
from .timing import race
from .traffic import Hardware, Overheads, reuses
from .workloads import rotating_all


@dataclass(frozen=True)
class Roofline:
    bandwidth: float  # bytes a second
    flops: float  # float32 operations a second

    @property
    def ridge(self) -> float:
        """The operations per byte at which the two roofs meet."""
        return self.flops / self.bandwidth


def dense_seconds(bench: DownBench, tokens: int) -> float:
    """The time of the fastest dense product of `tokens` tokens with one of the bench's matrices."""
    h = torch.ones(tokens, bench.hidden, dtype=bench.dtype, device=bench.device)
    problems = [([h], rows) for rows in bench.matrices]
    contenders = rotating_all(peers.dense_down(bench.dtype, bench.device), problems)
    timings = race(contenders, rounds=2, seconds=0.02, device=bench.device)
    return min(timing.median for timing in timings.values())


def measure_roofline(bench: DownBench) -> Roofline:
    """One token's product does almost nothing but read, and 512 tokens' almost only computes."""
    weights = bench.dim * bench.hidden
    return Roofline(
        bandwidth=weights * bench.dtype.itemsize / dense_seconds(bench, 1),
        flops=2 * 512 * weights / dense_seconds(bench, 512),
    )


def fit_roofline(cases: Sequence[Comparison]) -> Roofline:
    """The roofs that the dense float32 products of a record reached."""
    timed = [(c, c.timings[c.baseline].median) for c in cases if c.dtype == "float32"]
    return Roofline(
        bandwidth=median(c.dense_bytes / t for c, t in timed if c.part == "down" and c.tokens == 1),
        flops=max(2 * c.tokens * c.dense_bytes / 4 / t for c, t in timed),
    )


def fit_overheads(cases: Sequence[Comparison], hardware: Hardware) -> Overheads:
    """The start, from a record's smallest sparse down product, and the share, from its largest
    batch. Each accounts for the time that the bytes do not."""

    def excess(c: Comparison) -> float:
        return c.timings[c.kernel].median - c.sparse_bytes / hardware.bandwidth

    down = [c for c in cases if c.part == "down"]
    start = max(0, excess(min(down, key=lambda c: c.sparse_bytes)))
    batch = max(down, key=lambda c: c.tokens)
    operations = 2 * reuses(batch.zeros, batch.tokens) * batch.dim * batch.hidden
    return Overheads(start, operations / (excess(batch) - start) / hardware.flops)
