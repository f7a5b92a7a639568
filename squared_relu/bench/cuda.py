"""`squared-relu bench --device cuda`: check the Triton kernels, then time them beside cuBLAS.

Every case is timed twice. An eager loop pays for Python and for each launch, as most programs do.
A CUDA graph replays recorded launches, as an inference engine does, and so hides both.
"""

from collections.abc import Mapping, Sequence
from functools import partial
from statistics import median
from typing import Any

import torch
from tqdm import tqdm

from ..files import InputError
from ..records import Record
from .comparison import Comparison
from .suite import BF16, F16, F32, PERSIMMON, T5_BASE, Case, Runner, summary, table
from .timing import Contender, Timing, race
from .workloads import POOL_BYTES, check_kernels, check_result

MODES = {"eager": "Eager, waiting for each call", "graph": "In CUDA graphs"}
SIZES = (768, 1024, 1536, 2048, 3072, 4096, 6144)  # dims, each with hidden = 4 * dim


def cases(shape: tuple[int, int]) -> list[Case]:
    """The headline first. Float16 is the usual type here, since a T4 has no bfloat16."""
    wanted = [
        *(Case("down", shape, F16, zeros) for zeros in (0.9, 0, 0.5, 0.97)),
        *(Case("down", shape, F16, tokens=tokens) for tokens in (2, 4, 8)),
        Case("down", shape, F16, tokens=8, backend="auto"),
        Case("down", shape, F32),
        *(Case("block", shape, F16, zeros) for zeros in (0.9, 0)),
        *(Case("block", shape, F16, tokens=tokens) for tokens in (2, 4)),
        *(Case("block", shape, F16, zeros, n, "auto") for n in (4, 8) for zeros in (0.9, 0.5)),
        Case("block", shape, F16, tokens=16, backend="auto"),
        Case("screened", shape, F16),
        Case("screened", T5_BASE, F32, 0.97),
        Case("gated", shape, F16),
        Case("gated screened", shape, F16),
    ]
    return list(dict.fromkeys(wanted + _by_size("down") + _by_size("block")))


def _by_size(part: str) -> list[Case]:
    return [Case(part, (dim, 4 * dim), F16) for dim in SIZES]


@torch.no_grad()
def race_graphs(
    contenders: Mapping[str, Contender], calls: int, rounds: int, device: torch.device
) -> dict[str, Timing]:
    """As `race`, but each contender's first `calls` calls are recorded once and replayed."""
    replays = {name: _record(name, contender, calls) for name, contender in contenders.items()}
    timings = race(replays, rounds=rounds, device=device)
    return {name: timing.per(calls) for name, timing in timings.items()}


def _record(name: str, contender: Contender, calls: int) -> Contender:
    for number in range(calls):  # compiling and tuning wait for the device, so must come first
        expected = torch.as_tensor(contender(number))
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for number in range(calls):
            out = torch.as_tensor(contender(number))
    for _ in range(2):  # a sum that was not cleared would be wrong the second time
        graph.replay()
    check_result(f"{name} in a CUDA graph", out, expected.double())
    return lambda _: graph.replay()


def break_even(by_size: Sequence[Comparison]) -> float | None:
    """The bytes of the smallest matrix from which on the kernel always wins, if there is one."""
    lost = max((c.dense_bytes for c in by_size if c.speedup <= 1), default=0)
    return min((c.dense_bytes for c in by_size if c.dense_bytes > lost), default=None)


def run(
    shape: tuple[int, int] = PERSIMMON, *, device: str = "cuda", pool_bytes: int = POOL_BYTES
) -> dict[str, object]:
    """The results for a record named "bench-cuda". Progress goes to stderr."""
    progress = tqdm(cases(shape), desc="bench", unit="case")
    has_bf16 = device == "cpu" or torch.cuda.get_device_capability(device) >= (8, 0)
    for dtype in (F32, F16, BF16) if has_bf16 else (F32, F16):
        check_kernels("triton", device, dtype)
    runner = Runner(device, pool_bytes)
    eager, graph = {}, {}
    for case in progress:
        eager[case] = runner.measure(case, timer=race)
        # A replay reads the same rows each time, so it must hold enough calls to overflow L2.
        calls = max(64, 2 * runner.bench(case).copies)
        graph[case] = runner.measure(case, timer=partial(race_graphs, calls=calls))
    return {"eager": _results(eager), "graph": _results(graph)}


def _results(measured: dict[Case, Comparison]) -> dict[str, object]:
    down = [measured[case] for case in _by_size("down")]
    block = [measured[case] for case in _by_size("block")]
    return {
        "cases": [comparison.to_json() for comparison in measured.values()],
        "by_size": [{"bytes": c.dense_bytes, "speedup": c.speedup} for c in down],
        "break_even_bytes": break_even(down),
        "block_break_even_bytes": break_even(block),
    }


def report(results: dict[str, Any]) -> str:
    parts = []
    for mode, heading in MODES.items():
        comparisons = [Comparison.from_json(entry) for entry in results[mode]["cases"]]
        block = _wins(results[mode]["block_break_even_bytes"])
        down = _wins(results[mode]["break_even_bytes"])
        parts.append(
            f"{heading}: {comparisons[0].kernel} on {comparisons[0].device}.\n"
            f"{table(map(summary, comparisons))}\n"
            f"In float16 at 90% zeros, the block {block}, and the down kernel {down}."
        )
    if "model" in results:
        parts.append(f"A synthetic wide model, decoding.\n{table(model_rows(results['model']))}")
    return "\n\n".join(parts)


def _wins(size: float | None) -> str:
    return f"wins from {size / 1e6:.3g} MB" if size else "wins at no size"


def model_rows(model: dict[str, Any]) -> list[dict[str, str]]:
    """The table for the results of `wide.run`."""
    rows = []
    for mode, loop in ("eager", "Eager"), ("graph", "Compiled, in CUDA graphs"):
        dense = median(model[mode]["dense"])
        for name, rounds in model[mode].items():
            seconds = median(rounds)
            row = {"loop": loop, "model": name, "µs a token": f"{seconds * 1e6:.0f}"}
            rows.append(row | {"speedup": f"{dense / seconds:.2f}×"})
    return rows


def cards(record: Record, name: object = "this") -> list[Record]:
    """One record for each card in a record named "bench-cuda", the latest first."""
    try:
        found = [record, *record.get("other_cards", [])]
        whole = all(card["name"] == "bench-cuda" and {**card["hardware"]} for card in found)
    except (LookupError, TypeError):
        whole = False
    if not whole:
        raise InputError(f"{name} is not a whole record of `bench --device cuda`")
    return [{key: card[key] for key in card if key != "other_cards"} for card in found]


def beside(record: Record, earlier: Sequence[Record]) -> Record:
    """`record`, holding the earlier ones too. A card's new run replaces its old one."""
    others = [old for old in earlier if old["hardware"].get("gpu") != record["hardware"].get("gpu")]
    return {**record, "other_cards": others} if others else record
