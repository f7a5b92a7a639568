import re
from dataclasses import asdict

import numpy as np
import pytest

from squared_relu.experiments.divergence import MATCH, Setting, run
from squared_relu.records import recorded
from tests.figures.cells import LIVE, run_cells, sources

CURES = [{}, {"clip": 0.3}, {"gain": MATCH}, {"norm": True}, {"warmup": 8}, {"down_scale": 0.5}]


@pytest.fixture(scope="module")
def chapter():
    return run_cells(sources(*LIVE["divergence"]))


@pytest.mark.parametrize("kind", ["relu2", "swiglu"])
def test_the_browser_trains_exactly_as_python_does(js, kind):
    divergence = js("divergence")
    settings = [Setting(kind, 0.02, 0.9, seed, 20, **cure) for seed, cure in enumerate(CURES)]
    for setting in [*settings, Setting(kind, rate=0.8), Setting(kind, rate=0.025)]:
        twin = run(setting)
        found = divergence("(setting) => [...train(setting)]", asdict(setting))
        np.testing.assert_allclose(found, np.transpose([twin.losses, twin.grad_norms]), rtol=1e-6)
        assert twin.diverged == (setting.rate == 0.8)


def test_clicking_a_cell_of_the_map_runs_the_recorded_run(mount, chapter):
    page = mount(chapter["_"])
    readout = page.locator(".sr-readout")
    assert f"diverged at step {len(run(Setting()).losses)}" in readout.inner_text()

    cell = (
        page.locator(".sr-stage").last.locator("path[d$='Z']").nth(8 + 1)
    )  # scale 0.8, rate 0.025
    cell.click(force=True)
    page.get_by_text(re.compile("and learned.*and learned")).wait_for(timeout=300_000)
    maps = recorded("stability")["results"]["maps"]
    for kind in ("relu2", "swiglu"):
        assert f"final loss of {maps[kind][1][0][1]:.2g}." in readout.inner_text()


def test_the_first_loss_is_given_and_the_maps_follow_the_threshold(mount, chapter):
    page = mount(chapter["_"])
    relu2_map = page.locator(".sr-pane", has_text="Runs that fail").first
    page.get_by_role("slider", name="Initial scale").press("End")
    first = run(Setting(scale=1.4, steps=1)).losses[0]
    assert 800 < first / run(Setting(steps=1)).losses[0] < 1200
    page.get_by_text(f"ReLU² began with a loss of {first:,.0f} and diverged").wait_for()

    for key, clip in ("Home", 0.03), ("End", 30):
        page.get_by_role("slider", name="Clip at").press(key)
        relu2_map.get_by_text(f"clipped at {clip}").wait_for()
        counts = chapter["failures"](f"relu2 clip {clip}")
        shown = relu2_map.locator(".sr-notes text").all_text_contents()
        assert shown == [str(count) for count in counts.flat if count]


def test_a_low_threshold_clears_the_high_rates_and_fails_the_lowest(chapter):
    low, usual = (chapter["failures"](f"relu2 clip {clip}")[2] for clip in (0.03, 1))
    assert (low[-1], low[0]) == (0, 5) and (usual[-1], usual[0]) == (5, 0)


def test_treatments_are_described_in_words(chapter):
    describe = chapter["describe"]
    assert describe("relu2") == "ReLU²"
    assert describe("swiglu clip 1") == "SwiGLU, clipped at 1"
    assert describe("relu2 quiet norm") == "ReLU², quiet, RMSNorm"
