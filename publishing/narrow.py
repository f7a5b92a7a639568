"""A plot laid out again for a phone, where shrinking it would leave its labels too small."""

import copy
import textwrap
from itertools import pairwise

from IPython.core.interactiveshell import InteractiveShell
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogFormatter

from squared_relu.figures.kit.display import Plot, captioned, svg

WIDTH = 3.8  # inches, at which a label of 9 points takes 11 pixels on a screen of 375


def load_ipython_extension(shell: InteractiveShell) -> None:
    """IPython calls this as a chapter's kernel starts."""
    assert shell.display_formatter is not None
    shell.display_formatter.formatters["text/html"].for_type(Plot, both_layouts)


def both_layouts(plot: Plot) -> str:
    """The site's stylesheet shows whichever drawing fits."""
    wide = svg(plot.figure, plot.alt)
    narrow = svg(narrowed(plot.figure), plot.alt)
    return captioned("plot", f'{wide}<div style="display:none">{narrow}</div>', plot.caption)


class _Decimals(LogFormatter):
    """Writes 0.01, since an exponent would be smaller than any other label."""

    def __call__(self, x: float, pos: int | None = None) -> str:
        return super().__call__(x, pos) and f"{x:g}".replace("e-0", "e−")


def narrowed(wide: Figure) -> Figure:
    """A copy of a plot, with its panels in one column and its legends as one below them."""
    figure = copy.deepcopy(wide)
    keys: dict[str, Artist] = {}
    for legend in [*figure.legends, *filter(None, (ax.get_legend() for ax in figure.axes))]:
        for text, handle in zip(legend.texts, legend.legend_handles, strict=True):
            if handle is not None:
                keys[text.get_text()] = handle
        legend.set_visible(False)
    figure.legends.clear()
    panels = [ax for ax in figure.axes if ax.axison]  # the others only held a legend
    for ax in set(figure.axes) - set(panels):
        ax.remove()
    grid = figure.add_gridspec(len(panels))
    for row, ax in enumerate(panels):
        ax.set_subplotspec(grid[row])
        ax.tick_params(labelleft=True)
        ax.set_ylabel(textwrap.fill(ax.get_ylabel() or panels[0].get_ylabel(), 30))
        ax.set_xlabel(textwrap.fill(ax.get_xlabel(), 40))
        for axis in (ax.xaxis, ax.yaxis):
            for ticks in (axis.major, axis.minor):
                if isinstance(ticks.formatter, LogFormatter):
                    ticks.formatter = _Decimals()
                    ticks.formatter.set_axis(axis)
    columns = 2 if max(map(len, keys), default=0) < 17 else 1
    if keys:
        labels = [textwrap.fill(label, 42) for label in keys]
        figure.legend(keys.values(), labels, loc="outside lower center", ncols=columns)
    height = wide.get_figheight() if len(panels) == 1 else 2.5 * len(panels)
    figure.set_size_inches(WIDTH, height + 0.2 * len(keys) / columns)
    figure.draw_without_rendering()
    for ax in filter(_is_crowded, panels):
        ax.tick_params("x", labelrotation=45)
    return figure


def _is_crowded(ax: Axes) -> bool:
    boxes = [label.get_window_extent().padded(2) for label in ax.get_xticklabels()]
    return any(left.overlaps(right) for left, right in pairwise(boxes))
