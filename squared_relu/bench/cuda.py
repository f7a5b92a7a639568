"""`squared-relu bench --device cuda`: check the Triton kernels, then time them beside cuBLAS.

Every case is timed twice. An eager loop pays for Python and for each launch, as most programs do.
A CUDA graph replays recorded launches, as an inference engine does, and so hides both.
"""

import functools
from collections.abc import Mapping, Sequence
from statistics import median
from typing import Any

import torch
from tqdm import tqdm

from ..files import InputError
from ..kernels import reference
from ..kernels.choose import backend_for
from ..kernels.reference import Weights
from ..kernels.screen import make_screen
from ..records import Record
from .comparison import Comparison
from .suite import BF16, F16, F32, PERSIMMON, T5_BASE, Case, Runner, aligned, table
from .timing import Contender, Timing, race
from .workloads import POOL_BYTES, check_result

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
        *(Case("block", shape, F16, zeros, 4, "auto") for zeros in (0.9, 0.5)),
        *(Case("block", shape, F16, zeros, 8, "auto") for zeros in (0.9, 0.5)),
        Case("block", shape, F16, tokens=16, backend="auto"),
        Case("screened", shape, F16),
        Case("screened", T5_BASE, F32, 0.97),
        Case("gated", shape, F16),
        Case("gated screened", shape, F16),
    ]
    return list(dict.fromkeys([*wanted, *_by_size("down"), *_by_size("block")]))


def _by_size(part: str) -> list[Case]:
    return [Case(part, (dim, 4 * dim), F16) for dim in SIZES]


def check(device: str) -> None:
    """Compare both kernels with the reference on a ragged shape, or raise ArithmeticError."""
    generator = torch.Generator().manual_seed(0)
    old = device != "cpu" and torch.cuda.get_device_capability(device) < (8, 0)
    for tokens, dtype, screened in (
        (1, F32, False),
        (3, F16, True),
        (1, F16 if old else BF16, True),
    ):
        shapes = (tokens, 100), (333, 100), (333, 100), (333,), (100,)
        x, *parts = (torch.randn(s, generator=generator).to(device, dtype) for s in shapes)
        up, rows, up_bias, down_bias = parts
        screen = make_screen(up, up_bias) if screened else None
        weights = Weights(up, rows, up_bias, down_bias, screen=screen)
        expected = reference.block(x, weights)
        for call in ("first", "second"):  # the first tunes, and the second launches from memory
            got = backend_for("triton", x.device).block(x, weights, dtype)
            check_result(f"Triton's {call} call in {dtype}", got, expected)


@torch.no_grad()
def race_graphs(
    contenders: Mapping[str, Contender], calls: int, **options: Any
) -> dict[str, Timing]:
    """As `race`, but each contender's first `calls` calls are recorded once and replayed."""
    replays = {name: _record(name, contender, calls) for name, contender in contenders.items()}
    timings = race(replays, **options)
    return {name: Timing(tuple(s / calls for s in t.rounds)) for name, t in timings.items()}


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


def _measure(case: Case, runner: Runner) -> dict[str, Comparison]:
    # A replay reads the same rows each time, so it must hold enough calls to overflow L2.
    graphs = functools.partial(race_graphs, calls=max(64, 2 * runner.bench(case).copies))
    return {"eager": runner.measure(case, timer=race), "graph": runner.measure(case, timer=graphs)}


def break_even(by_size: Sequence[Comparison]) -> float | None:
    """The bytes of the smallest matrix from which on the kernel always wins, if there is one."""
    lost = max((c.dense_bytes for c in by_size if c.speedup <= 1), default=0)
    return min((c.dense_bytes for c in by_size if c.dense_bytes > lost), default=None)


def run(
    shape: tuple[int, int] = PERSIMMON, *, device: str = "cuda", pool_bytes: int = POOL_BYTES
) -> dict[str, Any]:
    """The results for a record named "bench-cuda". Progress goes to stderr."""
    measured, runner = {}, Runner(device=device, pool_bytes=pool_bytes)
    with tqdm(cases(shape), desc="bench: compiling and checking", unit="case") as progress:
        check(device)
        progress.set_description("bench")
        for case in progress:
            measured[case] = _measure(case, runner)
    results = {}
    for mode in MODES:
        down, block = ([measured[c][mode] for c in _by_size(part)] for part in ("down", "block"))
        results[mode] = {
            "cases": [both[mode].to_json() for both in measured.values()],
            "by_size": [{"bytes": c.dense_bytes, "speedup": c.speedup} for c in down],
            "break_even_bytes": break_even(down),
            "block_break_even_bytes": break_even(block),
        }
    return results


def report(results: dict[str, Any]) -> str:
    parts = []
    for mode, heading in MODES.items():
        comparisons = [Comparison.from_json(entry) for entry in results[mode]["cases"]]
        sizes = (results[mode].get(key) for key in ("break_even_bytes", "block_break_even_bytes"))
        down, block = (f"wins from {s / 1e6:.3g} MB" if s else "wins at no size" for s in sizes)
        parts.append(
            f"{heading}: {comparisons[0].kernel} on {comparisons[0].device}.\n"
            f"{table(comparisons)}\n"
            f"In float16 at 90% zeros, the block {block}, and the down kernel {down}."
        )
    if "model" in results:
        parts.append(f"A synthetic wide model, decoding.\n{aligned(model_rows(results['model']))}")
    return "\n\n".join(parts)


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
