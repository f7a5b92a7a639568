"""Chapter 7's live figure of the memory that each program of a Triton kernel touches."""

import inspect
from collections import Counter, defaultdict
from typing import TypedDict

import torch
from torch import Tensor

from ..kernels import gpu, masked, triton
from ..simulator import Trace, trace
from .kit.live import LiveFigure

HIDDEN = 32
WIDTH = 16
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
    h = h.float().cpu().contiguous()
    weights = torch.ones(HIDDEN, WIDTH)
    sums = torch.zeros(chunks, WIDTH)
    with trace() as record:
        launch(h, weights, sums, tokens=1, hidden=HIDDEN, width=WIDTH, **sizes)
    return record


class Step(TypedDict):
    """The memory that one line of a kernel touched, in one trip of its loop."""

    line: int
    argument: str
    offsets: list[int]
    size: int  # counts the masked places too


def steps_of(record: Trace) -> list[list[Step]]:
    """The steps of each program, in order."""
    rows_per_trip = record.launches[0].arguments["ROWS"]
    programs: dict[tuple[int, ...], dict[tuple[int, int], Step]] = defaultdict(dict)
    loads: Counter[tuple[int, ...]] = Counter()
    for access in record.accesses():
        trip = loads[access.program] // rows_per_trip
        if access.argument == "rows_ptr":
            loads[access.program] += 1
        empty = Step(line=access.line, argument=access.argument, offsets=[], size=0)
        step = programs[access.program].setdefault((access.line, trip), empty)
        step["offsets"] += access.offsets.tolist()
        step["size"] += access.size
    return [list(steps.values()) for steps in programs.values()]


def programs_figure(h: Tensor) -> LiveFigure:
    """Step through both kernels on the first neurons of `h`, which is (tokens, hidden)."""
    if h.ndim != 2 or len(h) < 2 or h.shape[1] < HIDDEN:
        raise ValueError(f"h must be at least (2, {HIDDEN}), not {tuple(h.shape)}")
    inputs = {"A token": h[0, :HIDDEN], "The next": h[1, :HIDDEN], "No zeros": torch.ones(HIDDEN)}
    runs = {}
    code = {}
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
