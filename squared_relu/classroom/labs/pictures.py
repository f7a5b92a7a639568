"""The picture of what a kernel read.

It is kept as text, one letter for each weight, so that nothing but letters passes from a
student's process to a page. A name starts each matrix, and a blank line ends it.
"""

from contextvars import ContextVar
from dataclasses import dataclass
from html import escape
from typing import Any

from numpy import ndarray

from ...simulator import Trace

_KINDS = {
    "o": ("read, and needed", "#0072b2"),
    "X": ("read, but should be skipped", "#d55e00"),
    ".": ("skipped", "#8884"),
}
_SIDE = 10  # pixels


@dataclass(frozen=True)
class Attempt:
    """A kernel's launch on one case."""

    inputs: dict[str, Any]
    out: ndarray
    expected: ndarray
    record: Trace
    live: dict[str, ndarray]  # for each matrix that has rows to skip, those that it may read

    def read(self, name: str) -> ndarray:
        """Which elements of this input were loaded."""
        return self.record.reads(self.inputs[name]) > 0


# The launch that the last verdict was about, if it ran to its end.
SHOWN: ContextVar[Attempt | None] = ContextVar("shown", default=None)


def shown_picture() -> str:
    attempt = SHOWN.get()
    if not attempt:
        return ""
    return "".join(sketch(name, attempt.read(name), live) for name, live in attempt.live.items())


def sketch(name: str, read: ndarray, live: ndarray) -> str:
    """The letters for one matrix, from masks of the weights read and the rows that may be."""
    rows = (read * (1 + live[:, None])).tolist()
    return "\n".join([name, *("".join(".Xo"[kind] for kind in row) for row in rows)]) + "\n\n"


def draw(picture: str) -> str:
    """HTML with one square for each weight. Wasted reads have a dot as well as a colour."""
    panels = []
    for matrix in filter(None, picture.split("\n\n")):
        name, *rows = matrix.split("\n")
        wasted = sum("X" in row for row in rows)
        label = escape(f"{name}: {wasted} needless row{'s' * (wasted > 1)}" if wasted else name)
        panels.append(f'<div style="margin:0 2em .5em 0">{label}<br>{_svg(rows, label)}</div>')
    key = " &emsp; ".join(f"{_svg([kind], '')} {text}" for kind, (text, _) in _KINDS.items())
    return f'<div style="display:flex;flex-wrap:wrap">{"".join(panels)}</div><p>{key}</p>'


def _svg(rows: list[str], label: str) -> str:
    shapes = [
        f'<rect x="{x}" y="{y}" width=".9" height=".9" fill="{_KINDS[kind][1]}"/>'
        + (f'<circle cx="{x}.45" cy="{y}.45" r=".2" fill="#fff"/>' if kind == "X" else "")
        for y, row in enumerate(rows)
        for x, kind in enumerate(row)
        if kind in _KINDS
    ]
    width, height = max(map(len, rows), default=0), len(rows)
    role = f'role="img" aria-label="{label}"' if label else 'aria-hidden="true"'
    size = f'width="{width * _SIDE}" height="{height * _SIDE}" viewBox="0 0 {width} {height}"'
    return f"<svg {role} {size}>{''.join(shapes)}</svg>"
