import itertools
import subprocess
import sys

import numpy as np
import pytest
from matplotlib.colors import to_rgb

from squared_relu import figures
from squared_relu.ffn import KINDS

# Full protanopia, deuteranopia and tritanopia on linear RGB, after Machado et al. (2009).
VISION = {
    "typical": np.eye(3),
    "protan": [[0.152, 1.053, -0.205], [0.115, 0.786, 0.099], [-0.004, -0.048, 1.052]],
    "deutan": [[0.367, 0.861, -0.228], [0.280, 0.673, 0.047], [-0.012, 0.043, 0.969]],
    "tritan": [[1.256, -0.077, -0.179], [-0.078, 0.931, 0.148], [0.005, 0.691, 0.304]],
}
TO_XYZ = np.array([[0.4124, 0.3576, 0.1805], [0.2126, 0.7152, 0.0722], [0.0193, 0.1192, 0.9505]])


def linear(colour):
    rgb = np.array(to_rgb(colour))
    return np.where(rgb <= 0.04045, rgb / 12.92, ((rgb + 0.055) / 1.055) ** 2.4)


def cielab(rgb):
    x, y, z = np.cbrt(TO_XYZ @ rgb.clip(0, 1) / TO_XYZ.sum(1))
    return np.array([116 * y - 16, 500 * (x - y), 200 * (y - z)])


def test_importing_and_drawing_leave_matplotlibs_settings_alone():
    program = """import matplotlib
before = matplotlib.rcParams.copy()
from squared_relu import figures
figure, ax = figures.subplots()
ax.plot([1, 2], **figures.look("relu2"))
figures.kit.display.svg(figure, "A line.")
assert dict.__eq__(matplotlib.rcParams, before)"""
    subprocess.run([sys.executable, "-c", program], check=True)


def test_every_kind_has_a_colour_and_a_label():
    assert tuple(figures.COLOURS) == tuple(figures.LABELS) == KINDS


@pytest.mark.parametrize("vision", VISION)
def test_the_kinds_stay_apart_for_colour_blind_readers(vision):
    seen = [cielab(VISION[vision] @ linear(colour)) for colour in figures.COLOURS.values()]
    assert min(np.linalg.norm(a - b) for a, b in itertools.combinations(seen, 2)) > 18


@pytest.mark.parametrize("page", ["#ffffff", "#14171c"])
def test_every_colour_shows_on_both_pages(page):
    for colour in (*figures.COLOURS.values(), *figures.SERIES, figures.GREY):
        dark, light = sorted(TO_XYZ[1] @ linear(c) + 0.05 for c in (colour, page))
        assert light / dark > 2.4, colour
