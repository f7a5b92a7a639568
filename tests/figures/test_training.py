"""The live figure of chapter 10."""

import pytest

from squared_relu.bench import Timing, training
from tests.figures.cells import live


def test_the_model_of_a_step(js):
    speedup = js("training")
    assert speedup("stepSpeedup", 0.95, 4) == pytest.approx(3)
    assert speedup("stepSpeedup", 1, 9) == 6
    assert speedup("stepSpeedup", 0.7, 4) == 1  # it stays dense


def test_a_step_is_measured_against_the_fastest_peer(linked, monkeypatch):
    monkeypatch.delenv("SQUARED_RELU_BUILD", raising=False)
    seconds = {"fused": (1, 2), "PyTorch": (9, 9), "NumPy": (3, 6)}
    asked = []

    def time_step(*setting):
        asked.append(setting)
        return {name: Timing(rounds) for name, rounds in seconds.items()}

    monkeypatch.setattr(training, "time_step", time_step)
    page, answer = linked(live("training").figure)
    page.get_by_role("button", name="Measure").click()
    answer()
    page.get_by_text("Your machine gave").wait_for()
    assert asked == [(768, 1024, 0.9)]
    assert "gave 3× at 90% zeros" in page.inner_text(".sr-readout")
