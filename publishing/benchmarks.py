"""The tables and figures of `book/benchmarks.md`, as Markdown and text made from the records."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from statistics import median

from squared_relu.bench import Comparison, Timing, training
from squared_relu.bench.timing import speedups
from squared_relu.records import recorded

Row = dict[str, str]  # each column's heading, and its cell

WIDE = 4096  # the dim that most of the page is about
INT8_LIMIT = 4  # the bytes of a float32 weight, over those of an int8 one
SHORT = {"float32": "fp32", "float16": "fp16", "bfloat16": "bf16"}
GPU_LOOPS = {"eager": "Eager", "graph": "Compiled, in CUDA graphs"}


def times(speedup: float) -> str:
    return f"{speedup:.2f}×"


def with_range(ratios: Timing) -> str:
    return f"{times(ratios.median)} ({ratios.low:.2f}–{ratios.high:.2f})"


def speedup_over(theirs: Sequence[float], ours: Sequence[float]) -> str:
    return with_range(speedups(ours, theirs))


def yes_or_no(same: bool) -> str:
    return "yes" if same else "no"


def machine(record: str) -> str:
    hardware = recorded(record)["hardware"]
    return f"{hardware['threads']} threads of an {hardware['cpu']}"


def version(record: str, library: str) -> str:
    return recorded(record)["versions"][library]


# The CPU kernels


def comparisons(record: str) -> list[Comparison]:
    return [Comparison.from_json(case) for case in recorded(record)["results"]]


def kernels_table() -> list[Row]:
    parts = ["down", "block", "screened", "gated block", "gated screened"]
    return [
        {
            "Part": result.part.capitalize(),
            "Shape": f"{result.dim} × {result.hidden}",
            "Type": SHORT[result.dtype],
            "Tokens": str(result.tokens),
            "Zeros": f"{result.zeros:.0%}",
            "Speedup (range)": with_range(result.ratios(result.baseline)),
            "Limit": times(result.limit),
        }
        for result in sorted(comparisons("bench-cpu"), key=lambda case: parts.index(case.part))
    ]


def contenders_table() -> list[Row]:
    first = comparisons("bench-cpu")[0]
    return [
        {
            "Contender": f"`{name}`",
            "ms": f"{timing.median * 1e3:.2f}",
            "Our speedup over it": times(first.ratios(name).median),
        }
        for name, timing in first.timings.items()
    ]


def auto_table() -> list[Row]:
    cells: dict[tuple[int, str, int], list[Comparison]] = defaultdict(list)
    for result in comparisons("bench-auto"):
        cells[result.dim, result.dtype, result.tokens].append(result)
    rows: dict[tuple[int, str], Row] = {}
    for (dim, dtype, tokens), results in cells.items():
        over_fastest = min(result.speedup for result in results)
        over_replaced = min(result.ratios("PyTorch").median for result in results)
        row = rows.setdefault((dim, dtype), {"Dim": str(dim), "Type": SHORT[dtype]})
        row[f"{tokens:,}"] = f"{over_fastest:.2f} ({over_replaced:.2f})"
    return list(rows.values())


# T5-base in transformers


def t5_blocks(key: str) -> Comparison:
    return Comparison.from_json(recorded("translation")["results"][key])


def t5_blocks_table() -> list[Row]:
    def row(name: str, speedup: str, limit: float, output: str) -> Row:
        return {"Blocks": name, "Speedup (range)": speedup, "Limit": times(limit), "Output": output}

    def exact(name: str, result: Comparison) -> Row:
        return row(name, with_range(result.ratios(result.baseline)), result.limit, "Exact")

    screened = t5_blocks("screened_blocks")
    dense = screened.timings[screened.baseline].rounds
    int8 = screened.timings["int8 dense (lossy)"].rounds
    error = recorded("translation")["results"]["screened_blocks"]["int8_error"]
    return [
        exact("Down rows skipped", t5_blocks("blocks")),
        exact("Screened", screened),
        row("Dense int8", speedup_over(dense, int8), INT8_LIMIT, f"Off by {error:.1%}"),
    ]


# Whole models, and training


def engines_table(record: str, key: str) -> list[Row]:
    """Each engine beside the first."""
    run = recorded(record)["results"][key]
    baseline, *_ = run["seconds_per_token"].values()
    return [
        {
            "Engine": name,
            "ms a token": f"{median(seconds) * 1e3:.1f}",
            "Speedup (range)": speedup_over(baseline, seconds),
            "Same tokens": "" if "GELU" in name else f"{run['same'][name]} of {len(seconds)}",
        }
        for name, seconds in run["seconds_per_token"].items()
    ]


def many_tokens_table() -> list[Row]:
    cases = {
        "long prompt": "SmolLM2-135M's first token, after {1}",
        "batch": "T5-small, translating {0} sentences",
    }
    rows = []
    for key, name in cases.items():
        run = recorded("decoding")["results"][key]
        seconds = run["seconds"]
        row = {
            "Case": name.format(*run["shape"]),
            "ms": f"{median(seconds['decoder']) * 1e3:.0f}",
            "Speedup (range)": speedup_over(seconds["transformers"], seconds["decoder"]),
            "Same tokens": yes_or_no(run["same"]),
        }
        rows.append(row)
    return rows


def training_table() -> list[Row]:
    steps = recorded("bench-training")["results"]["steps"]
    timings = {round(step["zeros"], 2): training.timings_of(step) for step in steps}
    rows = []
    for zeros in (0.5, 0.8, 0.95):
        over_peers = training.speedup(timings[zeros])
        over_plain = training.speedup(timings[zeros], over=("PyTorch",))
        over_itself = training.speedup(timings[zeros], over=(training.NO_SKIPPING,))
        row = {
            "Zeros": f"{zeros:.0%}",
            "Over the faster peer": with_range(over_peers),
            "Over the plain block": with_range(over_plain),
            "Over itself, skipping nothing": with_range(over_itself),
        }
        rows.append(row)
    return rows


# The wide model


def wide_table() -> list[Row]:
    run = recorded("wide")["results"]
    return [
        {
            "Engine": "transformers, bf16" if name == "transformers" else name,
            "Decoding, tokens/s": f"{1 / median(run['decoding'][name]):.0f}",
            "Prompt, tokens/s": f"{run['prompt_tokens'] / median(run['prompt'][name]):.0f}",
            "Same tokens": yes_or_no(tokens == run["float32_tokens"]),
        }
        for name, tokens in run["tokens"].items()
    ]


def wide_ratios(phase: str, ours: str, peer: str) -> Timing:
    seconds = recorded("wide")["results"][phase]
    return speedups(seconds[ours], seconds[peer])


def wide_speedups_table() -> list[Row]:
    pairs = [
        ("exact", "exact, no skipping"),
        ("exact", "llama.cpp BF16"),
        ("int8", "llama.cpp Q8_0"),
        ("int8", "llama.cpp Q4_0"),
    ]
    return [
        {
            "`Decoder`": ours,
            "Over": peer,
            "Decoding": with_range(wide_ratios("decoding", ours, peer)),
            "Prompt": with_range(wide_ratios("prompt", ours, peer)),
        }
        for ours, peer in pairs
        if peer in recorded("wide")["results"]["tokens"]
    ]


def wide_memory_table() -> list[Row]:
    rows = []
    for weights, run in recorded("wide")["results"]["memory"].items():
        row = {"Weights": weights, "Building": f"{run['building'] / 1e9:.2f} GB"}
        for prompt in run["prompts"]:
            cost = f"{prompt['peak'] / 1e9:.2f} GB, {prompt['seconds']:.2f} s"
            row[f"Reading {prompt['tokens']:,} tokens"] = cost
        rows.append(row)
    return rows


# Where we lose


def losses_table() -> list[Row]:
    """Each comparison that we are likely to lose, if we did."""
    wide = recorded("wide")["results"]
    decoder = recorded("decoding")["results"]["t5"]["seconds_per_token"]
    converted = recorded("translation")["results"]["generate"]["seconds_per_token"]
    contests = [
        ("The wide model's prompt, exact", wide["prompt"], "exact", "transformers"),
        ("The wide model decoding, exact", wide["decoding"], "exact", "llama.cpp Q4_0"),
        ("T5-base in `Decoder`, exact", decoder, "screened blocks", "CTranslate2 int8"),
        ("T5-base after `sparsify`", converted, "screened", "CTranslate2 float32"),
    ]
    found = [
        (case, peer, speedups(seconds[ours], seconds[peer]))
        for case, seconds, ours, peer in contests
        if peer in seconds
    ]
    worst = min(comparisons("bench-auto"), key=lambda result: result.speedup)
    case = f'`"auto"` at dim {worst.dim} in {SHORT[worst.dtype]}, on {worst.tokens:,} tokens'
    found.append((case, worst.baseline, worst.ratios(worst.baseline)))
    return [
        {"Ours": case, "Against": peer, "Our speed (range)": with_range(ratios)}
        for case, peer, ratios in found
        if ratios.median < 1
    ]


# The GPU


def gpu_cases(loop: str) -> list[Comparison]:
    results = map(Comparison.from_json, recorded("bench-cuda")["results"][loop]["cases"])
    return [result for result in results if result.dim == WIDE]


def gpu_row(graph: Comparison, eager: Comparison) -> Row:
    return {
        "Part": graph.part.capitalize() + (", auto" if graph.kernel == "auto" else ""),
        "Type": graph.dtype,
        "Tokens": str(graph.tokens),
        "Zeros": f"{graph.zeros:.0%}",
        "Limit": times(graph.limit),
        "Graph": times(graph.speedup),
        "µs": f"{graph.timings[graph.kernel].median * 1e6:.1f}",
        "Eager": times(eager.speedup),
    }


def gpu_table() -> list[Row]:
    pairs = zip(gpu_cases("graph"), gpu_cases("eager"), strict=True)
    return [gpu_row(graph, eager) for graph, eager in pairs]


def gpu_noise() -> str:
    """How far the furthest round was from its row's speedup."""
    gaps = [
        abs(ratio / result.speedup - 1)
        for result in gpu_cases("graph") + gpu_cases("eager")
        for ratio in result.ratios(result.baseline).rounds
    ]
    return f"{max(gaps):.0%}"


def gpu_break_even_table() -> list[Row]:
    def wins_from(size: float | None) -> str:
        return "At no size" if size is None else f"From {size / 1e6:.0f} MB"

    results = recorded("bench-cuda")["results"]
    return [
        {
            "Loop": loop.capitalize(),
            "The down kernel wins": wins_from(results[loop]["break_even_bytes"]),
            "The block wins": wins_from(results[loop]["block_break_even_bytes"]),
        }
        for loop in GPU_LOOPS
    ]


def gpu_model_table() -> list[Row]:
    model = recorded("bench-cuda")["results"]["model"]
    return [
        {
            "Loop": label,
            "Model": name,
            "µs a token": f"{median(seconds) * 1e6:.0f}",
            "Speedup": times(median(model[loop]["dense"]) / median(seconds)),
        }
        for loop, label in GPU_LOOPS.items()
        for name, seconds in model[loop].items()
    ]


TABLES: dict[str, Callable[[], list[Row]]] = {
    "kernels": kernels_table,
    "contenders": contenders_table,
    "t5-blocks": t5_blocks_table,
    "wide": wide_table,
    "wide-speedups": wide_speedups_table,
    "wide-memory": wide_memory_table,
    "decoder-t5": partial(engines_table, "decoding", "t5"),
    "decoder-gpt2": partial(engines_table, "decoding", "gpt2"),
    "t5-generate": partial(engines_table, "translation", "generate"),
    "many-tokens": many_tokens_table,
    "auto": auto_table,
    "losses": losses_table,
    "training": training_table,
    "gpu": gpu_table,
    "gpu-break-even": gpu_break_even_table,
    "gpu-model": gpu_model_table,
}

FIGURES: dict[str, Callable[[], str]] = {
    "cpu-machine": partial(machine, "bench-cpu"),
    "cpu-torch": partial(version, "bench-cpu", "torch"),
    "cpu-numpy": partial(version, "bench-cpu", "numpy"),
    "cpu-numba": partial(version, "bench-cpu", "numba"),
    "t5-firing": lambda: f"{1 - t5_blocks('screened_blocks').zeros:.1%}",
    "t5-passed": lambda: f"{t5_blocks('screened_blocks').passed:.1%}",
    "wide-zeros": lambda: f"{recorded('wide')['results']['zeros']:.0%}",
    "llama-version": lambda: recorded("wide")["results"].get("llama-cpp-python", "(not installed)"),
    "gpu-card": lambda: recorded("bench-cuda")["hardware"]["gpu"],
    "gpu-torch": partial(version, "bench-cuda", "torch"),
    "gpu-triton": partial(version, "bench-cuda", "triton"),
    "gpu-noise": gpu_noise,
}


def markdown(rows: list[Row]) -> list[str]:
    """The lines of a table."""
    headings = list(rows[0])
    rule = ["---"] * len(headings)
    body = [[row[heading] for heading in headings] for row in rows]
    return [f"| {' | '.join(cells)} |" for cells in (headings, rule, *body)]
