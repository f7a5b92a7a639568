"""The book's live figures, and the look of its plots and tables. They need the `notebooks` extra.

A chapter draws its own plots with matplotlib, and its own live figures with `kit.live` and a script
in `js/`. The two that the welcome page shows too, `race` and `speedup`, are modules here.
"""

from .kit.display import diagram, run_once, show, source, table
from .kit.style import (
    COLOURS,
    GREY,
    INK,
    LABELS,
    PERCENT,
    SERIES,
    STYLE,
    look,
    plain_ticks,
    subplots,
)

__all__ = [
    "COLOURS",
    "GREY",
    "INK",
    "LABELS",
    "PERCENT",
    "SERIES",
    "STYLE",
    "diagram",
    "look",
    "plain_ticks",
    "run_once",
    "show",
    "source",
    "subplots",
    "table",
]
