"""Figures for the Triton kernel: the memory that each program touches, and its times on a GPU."""

import inspect
from collections import Counter
from itertools import cycle
from typing import Any

import torch
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure
from torch import Tensor

from ..bench.cuda import cards
from ..files import InputError
from ..kernels import gpu, masked, triton
from ..records import Record
from ..simulator import Trace, trace
from .kit.live import LiveFigure
from .kit.style import COLOURS, GREY, SERIES, plain_ticks, subplots

HIDDEN, WIDTH = 32, 16
TILES = ((16, 8), (8, 8), (32, 4))
AT_ONCE = 2  # rows in one trip of the packed kernel's loop
KERNELS = {"Masked": masked.down_kernel, "Packed": gpu.packed_kernel}


def trace_down(h: Tensor, tile: tuple[int, int], kernel: str = "Masked") -> Trace:
    """One of `KERNELS` for one token, on a matrix `WIDTH` wide, with tiles small enough to draw."""
    rows, columns = tile
    chunks = HIDDEN // rows
    if kernel == "Packed":
        sizes = {"CHUNK": rows, "ROWS": AT_ONCE, "COLUMNS": columns}
    else:
        sizes = {"ROWS": rows, "COLUMNS": columns}
    launch = triton.jit(KERNELS[kernel].fn)[1, WIDTH // columns, chunks]
    tensors = h.float().cpu().contiguous(), torch.ones(HIDDEN, WIDTH), torch.zeros(chunks, WIDTH)
    with trace() as record:
        launch(*tensors, tokens=1, hidden=HIDDEN, width=WIDTH, **sizes)
    return record


def steps_of(record: Trace) -> list[list[dict[str, Any]]]:
    """For each program, one entry for each line that touched memory, in each trip of a loop."""
    programs: dict[tuple[int, ...], dict[tuple[int, int], dict[str, Any]]] = {}
    loads: Counter[tuple[int, ...]] = Counter()
    for access in record.accesses():
        trip = loads[access.program] // record.launches[0].arguments["ROWS"]
        loads[access.program] += access.argument == "rows_ptr"
        new = {"line": access.line, "argument": access.argument, "offsets": [], "size": 0}
        step = programs.setdefault(access.program, {}).setdefault((access.line, trip), new)
        step["offsets"] += access.offsets.tolist()
        step["size"] += access.size
    return [list(steps.values()) for steps in programs.values()]


def programs_figure(h: Tensor) -> LiveFigure:
    """Step through both kernels on the first neurons of `h`, which is (tokens, hidden)."""
    if h.ndim != 2 or len(h) < 2 or h.shape[1] < HIDDEN:
        raise ValueError(f"h must be at least (2, {HIDDEN}), not {tuple(h.shape)}")
    inputs = {"A token": h[0, :HIDDEN], "The next": h[1, :HIDDEN], "No zeros": torch.ones(HIDDEN)}
    runs, code = {}, {}
    for name, kernel in KERNELS.items():
        runs[name] = {
            label: {f"{r} × {c}": steps_of(trace_down(part, (r, c), name)) for r, c in TILES}
            for label, part in inputs.items()
        }
        source, first = inspect.getsourcelines(kernel.fn)
        lines = {a.line for a in trace_down(inputs["No zeros"], TILES[0], name).accesses()}
        code[name] = [(line, source[line - first].strip()) for line in sorted(lines)]
    return LiveFigure(
        "programs",
        title="Two kernels, one program at a time",
        caption=(
            "Every cell is one float32 number, and every highlight was counted by the simulator "
            "as it ran the package's kernels on a small matrix. Both read the same rows. The "
            "masked kernel then multiplies its whole tile, and the packed one only the rows of "
            "its trips. On a GPU the programs run at the same time."
        ),
        alt=(
            "A matrix cut into tiles, with the activations on its left and the output below. In "
            "one tile, only rows beside non-zero activations are marked as read. A chart shows "
            "the weights that have been read and multiplied so far, beside a dense product's."
        ),
        data={
            "hidden": HIDDEN,
            "width": WIDTH,
            "live": {label: part != 0 for label, part in inputs.items()},
            "runs": runs,
            "code": code,
        },
    )


def plot_reads(reads: dict[str, Tensor]) -> Figure:
    """Matrices side by side, coloured where `Trace.reads` counted a load."""
    figure, axes = subplots(1, len(reads), height=3.2, sharey=True, squeeze=False)
    colours = ListedColormap([(GREY, 0.2), COLOURS["relu2"]])
    for ax, (title, counts) in zip(axes[0], reads.items(), strict=True):
        ax.imshow(counts > 0, cmap=colours, vmin=0, vmax=1, aspect="auto", interpolation="none")
        ax.set(title=title, xlabel="Column (output feature)")
        ax.grid(False)
    axes[0, 0].set_ylabel("Row (neuron)")
    return figure


def plot_gpu_record(record: Record) -> Figure:
    """Speedup against matrix size, for each card in a record of `bench --device cuda`."""
    figure, ax = subplots()
    try:
        for card, colour in zip(cards(record), cycle((COLOURS["relu2"], *SERIES))):
            for mode, label, style in ("eager", "eager loop", "s:"), ("graph", "CUDA graph", "o-"):
                points = card["results"][mode]["by_size"]
                sizes, gains = zip(
                    *((p["bytes"] / 1e6, +p["speedup"]) for p in points), strict=True
                )
                name = card["hardware"].get("gpu", "No GPU")
                ax.loglog(sizes, gains, style, label=f"{name}, {label}", color=colour)
    except (LookupError, TypeError, ValueError):
        raise InputError("this is not a whole record of `bench --device cuda`") from None
    ax.axhline(1, color=GREY, linestyle="--", label="Break-even")
    ax.set(xlabel="Size of the down matrix (MB)", ylabel="Speedup over cuBLAS (×)")
    for axis in (ax.xaxis, ax.yaxis):
        plain_ticks(axis)
    ax.legend()
    return figure
