"""The book's colours, which the live figures share, and its matplotlib style."""

from typing import Any

from cycler import cycler
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullLocator

# Mid-tones, which show on light and dark pages and stay apart for colour-blind readers.
_KINDS = {
    "relu": ("ReLU", "#768884"),
    "gelu": ("GELU", "#1eba5b"),
    "silu": ("SiLU", "#f28b02"),
    "relu2": ("ReLU²", "#da400a"),
    "glu": ("GLU", "#915c43"),
    "bilinear": ("Bilinear", "#b6399c"),
    "reglu": ("ReGLU", "#de8ccc"),
    "geglu": ("GEGLU", "#6e9eff"),
    "swiglu": ("SwiGLU", "#3067d3"),
}
LABELS = {kind: label for kind, (label, _) in _KINDS.items()}
COLOURS = {kind: colour for kind, (_, colour) in _KINDS.items()}
SERIES = ("#0f9aa8", "#cf8d00", "#7d52d6", "#d9548a", "#5d7f1f")  # for lines that are not a kind
GREY = "#8b919b"
PERCENT = "{x:.0%}"  # the ticks of an axis of shares

INK = "#1b1f25"  # on the page, this is replaced by the colour of the reader's text

# A notebook chooses it, with `matplotlib.rcParams.update(STYLE)`.
STYLE = {
    "font.size": 10,
    "text.color": INK,
    "axes.edgecolor": GREY,
    "axes.labelcolor": INK,
    "axes.titlesize": 10,
    "axes.titleweight": "bold",
    "axes.titlelocation": "left",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.prop_cycle": cycler(color=SERIES),
    "grid.color": GREY,
    "grid.alpha": 0.2,
    "xtick.color": GREY,
    "ytick.color": GREY,
    "xtick.labelcolor": INK,
    "ytick.labelcolor": INK,
    "xtick.labelsize": 9,
    "ytick.labelsize": 9,
    "lines.linewidth": 1.8,
    "lines.markersize": 5,
    "legend.frameon": False,
    "legend.fontsize": 9,
    "image.cmap": "cividis",
    "image.interpolation": "nearest",
}


def subplots(
    rows: int = 1, columns: int = 1, *, height: float = 3.0, **options: Any
) -> tuple[Figure, Any]:
    """Like `pyplot.subplots`, at the width of the book's page. It appears only through `show`."""
    figure = Figure(figsize=(7.0, height), layout="constrained")
    return figure, figure.subplots(rows, columns, **options)


def plain_ticks(axis: Axis) -> None:
    """Write 0.1 and 20 on a logarithmic axis, once its data are drawn, and not powers of ten."""
    low, high = axis.get_view_interval()
    ticks = LogLocator(subs=(1, 2, 5) if high / low < 500 else (1,))
    axis.set(major_locator=ticks, major_formatter="{x:g}", minor_locator=NullLocator())


def look(kind: str) -> dict[str, str]:
    """The colour and label of one kind of block: `ax.plot(x, y, **look("relu2"))`."""
    return {"color": COLOURS[kind], "label": LABELS[kind]}
