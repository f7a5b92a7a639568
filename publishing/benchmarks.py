"""The tables and figures of `book/benchmarks.md`, as Markdown and text made from the records."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from statistics import median

from squared_relu.bench import Comparison, Timing, decoding, training
from squared_relu.records import recorded

Row = dict[str, str]  # each column's heading, and its cell

WIDE = 4096  # the dim that most of the page is about
INT8_LIMIT = 4  # the bytes of a float32 weight, over those of an int8 one
GPU_LOOPS = {"eager": "Eager", "graph": "Compiled, in CUDA graphs"}


def times(speedup: float) -> str:
    return f"{speedup:.2f}×"


def with_range(ratios: Timing) -> str:
    return f"{times(ratios.median)} ({ratios.low:.2f}–{ratios.high:.2f})"


def speedup_over(theirs: Sequence[float], ours: Sequence[float]) -> str:
    """From the seconds of each round."""
    ratios = tuple(peer / own for peer, own in zip(theirs, ours, strict=True))
    return with_range(Timing(ratios))


def against_baseline(result: Comparison) -> Row:
    return {
        "Speedup (range)": with_range(result.ratios(result.baseline)),
        "Against": f"`{result.baseline}`",
    }


def machine(record: str) -> str:
    hardware = recorded(record)["hardware"]
    return f"{hardware['threads']} threads of an {hardware['cpu']}"


def version(record: str, library: str) -> str:
    return recorded(record)["versions"][library]


# The CPU kernels


def comparisons(record: str, kernel: str, folder: str = "") -> list[Comparison]:
    results = map(Comparison.from_json, recorded(record, folder)["results"])
    return [result for result in results if result.kernel == kernel]


def cpu_cases(part: str, folder: str = "") -> list[Comparison]:
    """The first is for one token, in float32, at 90% zeros."""
    return [result for result in comparisons("bench-cpu", "Numba", folder) if result.part == part]


def in_bfloat16(part: str) -> Comparison:
    by_dtype = {result.dtype: result for result in cpu_cases(part)}
    return by_dtype["bfloat16"]


def kernel_row(result: Comparison) -> Row:
    return {
        "Shape": f"{result.dim} × {result.hidden}",
        "Type": result.dtype,
        "Tokens": str(result.tokens),
        "Zeros": f"{result.zeros:.0%}",
        **against_baseline(result),
        "GB/s": f"{result.gbps:.1f}",
        "Limit": times(result.limit),
        "Reached": f"{result.speedup / result.limit:.0%}",
    }


def part_table(part: str) -> list[Row]:
    return [kernel_row(result) for result in cpu_cases(part)]


def gated_table() -> list[Row]:
    results = comparisons("bench-auto", "Numba")
    return [kernel_row(result) for result in results if result.part.startswith("gated")]


def contenders_table() -> list[Row]:
    first = cpu_cases("down")[0]
    return [
        {
            "Contender": f"`{name}`",
            "ms": f"{timing.median * 1e3:.2f}",
            "Our speedup over it": times(first.ratios(name).median),
        }
        for name, timing in first.timings.items()
    ]


def bfloat16_gain() -> str:
    float32 = cpu_cases("down")[0].timings["Numba"]
    bfloat16 = in_bfloat16("down").timings["Numba"]
    return f"{float32.median / bfloat16.median:.2f}"


def auto_table() -> list[Row]:
    cells: dict[tuple[int, str, int], list[Comparison]] = defaultdict(list)
    for result in comparisons("bench-auto", "auto"):
        cells[result.dim, result.dtype, result.tokens].append(result)
    rows: dict[tuple[int, str], Row] = {}
    for (dim, dtype, tokens), results in cells.items():
        over_fastest = min(result.speedup for result in results)
        over_replaced = min(result.ratios("PyTorch").median for result in results)
        row = rows.setdefault((dim, dtype), {"Dim": str(dim), "Type": dtype})
        row[f"{tokens:,}"] = f"{over_fastest:.2f} ({over_replaced:.2f})"
    return list(rows.values())


# T5-base in transformers


def t5_blocks(key: str, folder: str = "") -> Comparison:
    return Comparison.from_json(recorded("translation", folder)["results"][key])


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


def t5_generate_table() -> list[Row]:
    run = recorded("translation")["results"]["generate"]
    return [
        {
            "Engine": name,
            "ms a token": f"{median(seconds) * 1e3:.1f}",
            "Speedup (range)": speedup_over(run["seconds_per_token"]["dense"], seconds),
            "Same tokens": "yes" if run["same_tokens"][name] else "no",
        }
        for name, seconds in run["seconds_per_token"].items()
    ]


def t5_parts_table() -> list[Row]:
    rows = []
    for model, parts in recorded("translation")["results"]["generate"]["parts"].items():
        cells = {part.capitalize(): f"{seconds * 1e3:.1f}" for part, seconds in parts.items()}
        rows.append({"Model": model, **cells})
    return rows


def t5_blocks_share() -> float:
    """Of a dense token's time."""
    parts = recorded("translation")["results"]["generate"]["parts"]["dense"]
    return parts["feed-forward"] / sum(parts.values())


def t5_prefill_tokens() -> str:
    return str(recorded("translation")["results"]["generate"]["prefill"]["tokens"])


def t5_prefill_speedup() -> str:
    seconds = recorded("translation")["results"]["generate"]["prefill"]["seconds"]
    return speedup_over(seconds["dense"], seconds["screened"])


def amd_table() -> list[Row]:
    down = cpu_cases("down", "amd")
    cases = {
        "The down matrix, 4096 × 16384, 90% zeros": down[0],
        "The same, no zeros": down[1],
        "The whole block, 90% zeros": cpu_cases("block", "amd")[0],
        "The same, screened": cpu_cases("screened", "amd")[0],
        "T5-base's blocks, screened": t5_blocks("screened_blocks", "amd"),
    }
    rows = [{"Case": name, **against_baseline(result)} for name, result in cases.items()]
    seconds = recorded("translation", "amd")["results"]["generate"]["seconds_per_token"]
    translating = {
        "Case": "T5-base translating, screened",
        "Speedup (range)": speedup_over(seconds["dense"], seconds["screened"]),
        "Against": "`dense`",
    }
    return [*rows, translating]


# The decoder, and training


def decoder_table(model: str) -> list[Row]:
    engines = recorded("decoding")["results"][model]["engines"]
    baseline = engines["transformers"]
    return [
        {
            "Engine": name,
            "ms a token": f"{decoding.ms_per_token(engine):.1f}",
            "Speedup (range)": str(decoding.speedup(engine, baseline)),
            "Same tokens": "" if name.startswith("GELU") else decoding.agreement(engine, baseline),
        }
        for name, engine in engines.items()
    ]


def decoder_kernels_table() -> list[Row]:
    cases = {
        "large": "The down matrix, 4096 × 16384, 90% zeros",
        "busy": "The same, while another program takes a core",
        "small": "The down matrix, 768 × 3072, 90% zeros",
        "blocks": "T5-base's blocks, screened",
    }
    kernels = recorded("decoding")["results"]["kernels"]
    rows = []
    for key, name in cases.items():
        result = Comparison.from_json(kernels[key])
        rows.append({"Case": name, **against_baseline(result), "Limit": times(result.limit)})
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
    "down": partial(part_table, "down"),
    "contenders": contenders_table,
    "block": partial(part_table, "block"),
    "screened": partial(part_table, "screened"),
    "gated": gated_table,
    "auto": auto_table,
    "t5-blocks": t5_blocks_table,
    "t5-generate": t5_generate_table,
    "t5-parts": t5_parts_table,
    "amd": amd_table,
    "decoder-t5": partial(decoder_table, "t5"),
    "decoder-gpt2": partial(decoder_table, "gpt2"),
    "decoder-kernels": decoder_kernels_table,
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
    "bfloat16-gain": bfloat16_gain,
    "bfloat16-passed": lambda: f"{in_bfloat16('screened').passed:.0%}",
    "auto-machine": partial(machine, "bench-auto"),
    "t5-firing": lambda: f"{1 - t5_blocks('screened_blocks').zeros:.1%}",
    "t5-passed": lambda: f"{t5_blocks('screened_blocks').passed:.1%}",
    "t5-blocks-share": lambda: f"{t5_blocks_share():.0%}",
    "t5-free-blocks": lambda: times(1 / (1 - t5_blocks_share())),
    "t5-prefill-tokens": t5_prefill_tokens,
    "t5-prefill-speedup": t5_prefill_speedup,
    "decoder-machine": partial(machine, "decoding"),
    "training-machine": partial(machine, "bench-training"),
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
