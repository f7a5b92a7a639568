"""Chapter 6's figures: the roofline, and what a batch does to the zeros."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from ..bench import Comparison, cuda, suite, traffic
from ..bench.roofline import Roofline, fit_overheads, fit_roofline
from ..records import recorded
from .kit.live import LiveFigure
from .kit.style import GREY, INK, PERCENT, SERIES, subplots

# The maker's peak figures, which no real kernel quite reaches.
_GPUS = {
    "T4": traffic.Hardware(320e9, 8.1e12, 65e12),
    "A100": traffic.Hardware(2039e9, 19.5e12, 312e12),
    "H100": traffic.Hardware(3350e9, 67e12, 989e12),
}
_SHAPES = {
    "T5-base": suite.T5_BASE,
    "Arcee AFM": suite.ARCEE,
    "Persimmon-8B": suite.PERSIMMON,
    "Nemotron-4 15B": suite.NEMOTRON,
}


def _cpu(roofs: Roofline) -> traffic.Hardware:
    return traffic.Hardware(roofs.bandwidth, roofs.flops, roofs.flops)


def _recorded(cases: Sequence[Comparison]) -> list[dict[str, Any]]:
    """The measurements that the model speaks of, with one 16-bit type for each."""
    found: dict[tuple[Any, ...], dict[str, Any]] = {}
    for c in cases:
        setting = c.dim, c.hidden, round(c.zeros, 2), c.tokens, 4 if c.dtype == "float32" else 2
        if c.part in ("down", "block"):
            case = {"part": c.part, "setting": setting, "forced": c.kernel != "auto"}
            times = {"speedup": c.speedup, "dense": c.timings[c.baseline].median}
            found.setdefault((c.part, setting), case | times)
    return list(found.values())


def _machines(measured: Roofline) -> dict[str, dict[str, Any]]:
    """Every CPU has the overheads of the recorded one, and every GPU those of the H100."""
    card = next(c for c in cuda.cards(recorded("bench-cuda")) if "H100" in c["hardware"]["gpu"])
    on_cpu = [Comparison.from_json(case) for case in recorded("bench-cpu")["results"]]
    on_gpu = [Comparison.from_json(case) for case in card["results"]["graph"]["cases"]]
    theirs = _cpu(fit_roofline(on_cpu))
    cpu: dict[str, Any] = {"kind": "CPU", "overheads": fit_overheads(on_cpu, theirs)}
    gpu: dict[str, Any] = {"kind": "GPU", "overheads": fit_overheads(on_gpu, _GPUS["H100"])}
    machines: dict[str, dict[str, Any]] = {
        "Measured above": cpu | {"hardware": _cpu(measured)},
        "The recorded CPU": cpu | {"hardware": theirs, "records": _recorded(on_cpu)},
        **{name: gpu | {"hardware": hardware} for name, hardware in _GPUS.items()},
    }
    machines["H100"]["records"] = _recorded(on_gpu)
    return machines


def roofline_figure(measured: Roofline) -> LiveFigure:
    """The roofline model of one layer, on the measured machine, four others, or the reader's."""
    return LiveFigure(
        "roofline",
        title="What would the zeros buy?",
        caption="The first chart places the down projection under the roofs. The second shows "
        "where a layer's time goes: only the last part shrinks, so a large gain on the matrix is a "
        "small gain on the model. The third shows a batch using the gain up. Its dots, where the "
        "book has a record for your settings, are measured. All the rest is modelled.",
        alt="A roofline chart, with the dense and the sparse down projection marked on its "
        "sloping, bandwidth-bound side, two stacked bars of a layer's time, and a chart of speedup "
        "against batch size. For one token at 90% zeros on a CPU, the matrix is nearly 10 times "
        "faster, the block 1.8 times, and the model 1.4 times. In a large batch none is faster.",
        data={"machines": _machines(measured), "shapes": _SHAPES},
    )


def plot_roofline(roofs: Roofline, flops_by_tokens: Mapping[int, float]) -> Figure:
    """Measured float32 products under the two roofs. A batch of n does n/2 operations a byte."""
    figure, ax = subplots()
    intensity = np.geomspace(0.3, 400, 200)
    roof = np.minimum(intensity * roofs.bandwidth, roofs.flops)
    ax.loglog(intensity, roof / 1e9, color=INK, label="The two roofs")
    points = [(tokens / 2, flops / 1e9) for tokens, flops in flops_by_tokens.items()]
    ax.plot(*zip(*points, strict=True), "o", color=SERIES[0], label="Measured, with its tokens n")
    for tokens, point in zip(flops_by_tokens, points, strict=True):
        ax.annotate(str(tokens), point, xytext=(3, -12), textcoords="offset points")
    ax.set(xlabel="Intensity (FLOPs per byte)", ylabel="GFLOPs a second")
    ax.margins(y=0.15)
    ax.legend()
    return figure


def plot_erosion(batches: Sequence[int], curves: Mapping[str, Sequence[float]]) -> Figure:
    """The share of rows that a batch can skip, beside what independent tokens would give."""
    figure, ax = subplots()
    for colour, (label, unused) in zip(SERIES, curves.items(), strict=False):
        independent = [traffic.shared_zeros(unused[0], tokens) for tokens in batches]
        ax.plot(batches, unused, "o-", color=colour, label=label)
        ax.plot(batches, independent, "--", color=colour, linewidth=1)
    ax.plot([], [], "--", color=GREY, linewidth=1, label="If tokens were independent")
    ax.set(xticks=batches, xlabel="Tokens in the batch, n")
    ax.set(ylim=(0, 1), ylabel="Rows that no token needs")
    ax.yaxis.set_major_formatter(PERCENT)
    ax.legend()
    return figure
