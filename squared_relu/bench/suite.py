"""The cases that `squared-relu bench` times on a CPU, and the runner and table for any device."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import torch
from tabulate import tabulate

from .benches import BlockBench, DownBench, GatedBench
from .comparison import Comparison
from .peers import masked_down
from .timing import Timer, race
from .workloads import POOL_BYTES, random_activations

PERSIMMON, T5_BASE = (4096, 16384), (768, 3072)
ARCEE, NEMOTRON, LLAMA = (2560, 18432), (6144, 24576), (4096, 11008)
F32, BF16, F16 = torch.float32, torch.bfloat16, torch.float16


class Case(NamedTuple):
    part: str  # as in `Comparison`
    shape: tuple[int, int]  # dim, hidden
    dtype: torch.dtype = F32
    zeros: float = 0.9
    tokens: int = 1
    backend: str | None = None  # by default, Numba on a CPU and Triton on a GPU
    compiled: bool = False  # whether torch.compile is among the peers


def default_cases(shape: tuple[int, int] = PERSIMMON) -> list[Case]:
    """The headline first. Neighbours that can share their weights stand together."""
    return [
        *(Case("down", shape, zeros=zeros) for zeros in (0.9, 0, 0.5, 0.97)),
        *(Case("down", shape, tokens=tokens) for tokens in (4, 16)),
        Case("down", shape, BF16),
        Case("down", T5_BASE),
        Case("block", shape, compiled=True),
        Case("block", shape, zeros=0),
        Case("screened", shape),
        Case("screened", T5_BASE, zeros=0.97),
        Case("gated", LLAMA if shape == PERSIMMON else shape),
    ]


def kernel_cases(shape: tuple[int, int] = PERSIMMON) -> list[Case]:
    """The default cases, and more shapes and dtypes."""
    return [
        *default_cases(shape),
        Case("gated screened", LLAMA if shape == PERSIMMON else shape),
        Case("down", shape, F16),
        Case("down", ARCEE),
        Case("down", NEMOTRON),
        Case("block", shape, BF16),
        Case("screened", shape, BF16),
    ]


def auto_cases() -> list[Case]:
    """A sweep that looks for where "auto" loses."""
    return [
        Case("block", (dim, 4 * dim), dtype, zeros, tokens, "auto")
        for dtype, dim in ((F32, 128), (F32, 768), (F32, 2048), (BF16, 768), (F16, 768))
        for tokens in (1, 4, 16, 64, 200, 1024)
        for zeros in (0, 0.9)
    ]


@dataclass
class Runner:
    """Times cases one after another, holding one set of weights at a time."""

    device: str = "cpu"
    pool_bytes: int = POOL_BYTES
    _held: dict[object, DownBench | BlockBench] = field(default_factory=dict)

    def bench(self, case: Case) -> DownBench | BlockBench:
        blocks = GatedBench if "gated" in case.part else BlockBench
        kind = DownBench if case.part == "down" else blocks
        key = kind, case.shape, case.dtype
        if key not in self._held:
            self._held.clear()
            self._held[key] = kind(*case.shape, case.dtype, self.device, pool_bytes=self.pool_bytes)
        return self._held[key]

    def measure(self, case: Case, rounds: int = 5, timer: Timer = race) -> Comparison:
        bench = self.bench(case)
        measure = partial(bench.measure, backend=case.backend, rounds=rounds, timer=timer)
        if case.part != "down":
            screen = "screened" in case.part
            return measure(case.zeros, case.tokens, screen=screen, compiled=case.compiled)
        h = random_activations(case.zeros, bench.hidden, case.tokens)
        if self.device != "cpu":  # the other sparse peers wait for the GPU, which no graph can
            return measure(h, others={"masked": masked_down})
        return measure(h, sparse_peers=case.dtype == F32)


def summary(result: Comparison) -> dict[str, str]:
    """One row of the table, as text."""
    ratios = result.ratios(result.baseline)
    return {
        "part": result.part + (" (auto)" if result.kernel == "auto" else ""),
        "shape": f"{result.dim} × {result.hidden}",
        "dtype": result.dtype,
        "tokens": str(result.tokens),
        "zeros": f"{result.zeros:.0%}",
        "ms": f"{result.timings[result.kernel].median * 1e3:.3g}",
        "GB/s": f"{result.gbps:.1f}",
        "speedup": f"{ratios.median:.2f}×",
        "range": f"{ratios.low:.2f}–{ratios.high:.2f}",
        "against": result.baseline,
        "limit": f"{result.limit:.2f}×",
        "reached": f"{result.speedup / result.limit:.0%}",
        "over any peer": f"{result.ratios(result.rival).median:.2f}× {result.rival}",
    }


def table(rows: Iterable[dict[str, str]]) -> str:
    return tabulate(rows, headers="keys", tablefmt="plain", disable_numparse=True)
