"""The cells in which the chapters draw, for tests to run."""

import ast
import json
from types import SimpleNamespace

from make import ROOT

# The cells behind each panel, by the chapter's number and a piece of each cell's source.
PANELS = {
    "train_both": (4, "DIM, DEPTH =", "class Block", "def fit", "def plot_runs", "def train_both"),
    "train": (5, "history = list(", "def plot_training", "def train("),
    "sweep": (7, "def show_sweep", "def sweep"),
}
# The cell behind each live figure that a chapter makes, after any that it needs.
LIVE = {
    "activations": (1, '"activations",'),
    "width": (1, '"width",'),
    "gate": (2, '"gate",'),
    "seeds": (3, "def seeds_figure"),
    "divergence": (4, "def describe", "def failures"),
    "emergence": (5, "def emergence_figure"),
    "neurons": (5, "def neurons_figure"),
    "threshold": (5, "def threshold_figure"),
    "roofline": (6, "def roofline_figure"),
    "programs": (7, "activations = checkpoint", "def programs_figure"),
    "screen": (8, "def screen_figure"),
    "training": (10, "def training_figure"),
}
MEASURED = {"bandwidth": 2e10, "flops": 1e11}  # in place of chapter 6's timings


def sources(chapter, *marks):
    """A chapter's imports, and then the first cell that holds each mark."""
    [path] = ROOT.glob(f"notebooks/{chapter:02}-*.ipynb")
    cells = json.loads(path.read_bytes())["cells"]
    _, imports, *rest = ("".join(c["source"]) for c in cells if c["cell_type"] == "code")
    return [imports, *(next(cell for cell in rest if mark in cell) for mark in marks)]


def run_cells(cells, **names):
    """The names that the cells define. `_` is the value of the last line, as in Jupyter."""
    import matplotlib  # here, since the tests on a GPU need no Jupyter

    *statements, last = ast.parse("\n".join(cells)).body
    with matplotlib.rc_context():
        exec(compile(ast.Module(statements, []), "cells", "exec"), names)
        names["_"] = eval(compile(ast.Expression(last.value), "cells", "eval"), names)
    return names


def live(name):
    """The names that a live figure's cell defines. `figure` is the figure itself."""
    names = run_cells(sources(*LIVE[name]), **MEASURED)
    return SimpleNamespace(**names | {"figure": names["_"]})
