from dataclasses import asdict

import pytest

from squared_relu.intervals import paired
from tests.figures.cells import live


def test_the_interval_agrees_with_python(js):
    losses, script = live("seeds").figure.spec["data"]["losses"], js("seeds")
    for count in range(2, len(losses["relu2"]) + 1):
        a, b = losses["relu2"][:count], losses["swiglu"][:count]
        assert script("paired", a, b) == pytest.approx(asdict(paired(a, b)), abs=1e-9)


def test_the_read_out_follows_the_chosen_seeds(mount):
    figure = live("seeds").figure
    page, losses = mount(figure), figure.spec["data"]["losses"]
    boxes = page.get_by_role("checkbox").all()
    for box in boxes[3:]:
        box.uncheck()
    interval = paired(losses["relu2"][:3], losses["swiglu"][:3])
    page.get_by_text(f"Over 3 seeds, ReLU² minus SwiGLU is {str(interval).split()[0]}").wait_for()
    for box, words in zip(boxes, ("Over 2 seeds", "One seed cannot", "at least one"), strict=False):
        box.uncheck()
        page.get_by_text(words).wait_for()
    assert "NaN" not in page.locator(".sr-body").inner_html()
