"""The scripts of chapters 6 and 8 against their Python twins."""

import itertools
import re

import pytest
import torch

from squared_relu.bench import Comparison, traffic
from squared_relu.kernels.screen import make_screen, upper_bound
from squared_relu.records import recorded
from tests.browser import TWO_FRAMES
from tests.figures.cells import live

GPU = (2e12, 2e13, 3e14)  # bytes a second, and operations in float32 and in 16 bits


def layer_seconds(hardware, dim, hidden, zeros, tokens=1, itemsize=4, overheads=(0, 1)):
    """The roofline's time for each part of one transformer layer, which roofline.js must give."""
    bandwidth, flops, flops_16 = hardware
    start, share = overheads
    per_weight = max(itemsize / bandwidth, 2 * tokens / (flops if itemsize == 4 else flops_16))
    matrix = start + dim * hidden * per_weight
    first = (1 - traffic.shared_zeros(zeros, tokens)) * max(itemsize / bandwidth, 2 / flops)
    reuses = tokens * (1 - zeros) - (1 - traffic.shared_zeros(zeros, tokens))
    further = 2 * reuses / (share * flops)
    return {
        "attention": 4 * (start + dim * dim * per_weight),
        "up": matrix,
        "down": matrix,
        "sparse down": min(start + dim * hidden * (first + further), matrix),
    }


def test_the_roofline_model(js):
    script = js("roofline")
    cases = list(itertools.product([768], [3072, 5000], [0, 0.9, 0.99], [1, 4, 512], [2, 4]))
    every = "(machine, cases) => cases.map((setting) => layerSeconds(machine, ...setting))"
    for overheads in (0, 1), (5e-6, 0.2):
        found = script(every, {"hardware": GPU, "overheads": overheads}, cases)
        for case, seconds in zip(cases, found, strict=True):
            assert seconds == pytest.approx(layer_seconds(GPU, *case, overheads), abs=0)
    one_token = layer_seconds(GPU, 1000, 4000, 0.9)
    assert one_token["up"] == pytest.approx(16e6 / 2e12)
    assert script("speedups", one_token) == pytest.approx([10, 20 / 11, 10 / 7])


def test_tensor_cores_beat_the_zeros_in_a_large_batch():
    seconds = layer_seconds(GPU, 1000, 4000, 0.9, tokens=512, itemsize=2)
    assert seconds["sparse down"] == seconds["down"] == pytest.approx(2 * 512 * 4e6 / 3e14)


@pytest.fixture(scope="module")
def figure():
    return live("roofline").figure


def modelled(machine, part, setting):
    """The dense side's seconds, and the speedup."""
    hardware, overheads = machine["hardware"], machine["overheads"]
    seconds = layer_seconds(hardware, *setting, overheads)
    up = seconds["up"] if part == "block" else 0
    return up + seconds["down"], (up + seconds["down"]) / (up + seconds["sparse down"])


@pytest.mark.parametrize("name, within", [("H100", 1.4), ("The recorded CPU", 1.3)])
def test_the_model_agrees_with_the_records_as_chapter_6_says(figure, name, within):
    """A record may beat the model by more only where, and as far as, its dense side was slow."""
    machine = figure.spec["data"]["machines"][name]
    assert len(machine["records"]) > 20
    for case in machine["records"]:
        dense, speedup = modelled(machine, case["part"], case["setting"])
        gap = max(1, case["speedup"]) / speedup
        assert 1 / within < gap < within * max(1, case["dense"] / dense), case
        assert name != "H100" or case["setting"][0] <= 2048 or gap < within, case


def test_the_things_to_try_in_chapter_6(figure):
    machines = figure.spec["data"]["machines"]

    def gain(name, tokens=1, shape=(4096, 16384), zeros=0.9, itemsize=4):
        return modelled(machines[name], "down", (*shape, zeros, tokens, itemsize))[1]

    assert all(gain(name, 512) == 1 for name in machines)
    assert gain("Measured above") > 9 and 5 < gain("H100", itemsize=2) < 6
    assert gain("H100", shape=(768, 3072), itemsize=2) < 1.3
    assert gain("H100", 8, itemsize=2) > 1 == gain("H100", 16, itemsize=2)
    assert gain("The recorded CPU", 512, zeros=0.99) > 2


def test_what_chapter_7_says_of_the_records(figure):
    def measured(name, itemsize):
        records = figure.spec["data"]["machines"][name]["records"]
        wanted = "down", [4096, 16384, 0.9, 1, itemsize]
        return next(c["speedup"] for c in records if (c["part"], c["setting"]) == wanted)

    assert 5 < measured("H100", 2) < 6 and measured("The recorded CPU", 4) > 8
    headline = Comparison.from_json(recorded("bench-cuda")["results"]["graph"]["cases"][0])
    assert headline.speedup / headline.ratios("masked").median < 1.05


def test_a_reader_enters_their_own_rates(figure, mount):
    page = mount(figure)
    page.get_by_text("B = 20 GB/s, F = 100 GFLOPs/s").wait_for()
    page.get_by_label("Bandwidth B").fill("400")
    page.get_by_label("Arithmetic F").fill("50")
    page.get_by_text("B = 400 GB/s, F = 50 GFLOPs/s").wait_for()
    assert "dense product waits for arithmetic" in page.inner_text(".sr-readout")
    assert page.get_by_label("Hardware").input_value() == "Your CPU"
    for wrong in ("", "0", "-3", "1e30"):
        page.get_by_label("Arithmetic F").fill(wrong)
        page.get_by_text("(GFLOPs/s) must be a number from 0.1").wait_for()
        page.get_by_label("Arithmetic F").fill("50")
        page.get_by_text("F = 50 GFLOPs/s").wait_for()

    page.get_by_label("Hardware").select_option("H100")
    first = next(
        c for c in figure.spec["data"]["machines"]["H100"]["records"] if 4 in c["setting"][4:]
    )
    page.get_by_text(f"Measured: {first['speedup']:.2f}× on the down matrix").wait_for()
    page.get_by_label("Bandwidth B").fill("1000")
    page.get_by_text("B = 1,000 GB/s, F = 67,000 GFLOPs/s").wait_for()
    assert "Measured" not in page.inner_text(".sr-readout")  # the record is of another machine


@pytest.mark.parametrize("bits", [2, 5, 8])
def test_the_screen(js, bits):
    up, x = torch.randn(40, 96), torch.randn(96)
    got = js("screen")("(x, up, bits) => upperBounds(x, makeScreen(up, bits))", x, up, bits)
    expected = upper_bound(x, make_screen(up, bits=bits))
    assert got == pytest.approx(expected.tolist(), abs=5e-5)


@pytest.mark.parametrize("itemsize", [2, 4])
def test_the_screened_bytes(js, itemsize):
    dense = traffic.block_bytes(96, 384, 0, itemsize)
    expected = traffic.block_bytes(96, 384, 0.95, itemsize, passed=0.08) / dense
    assert js("screen")("bytesShare", 96, 8, 0.08, 0.05, itemsize) == pytest.approx(expected)


def test_the_things_to_try_in_chapter_8(mount):
    page, shares = mount(live("screen").figure), []
    slider = page.get_by_role("slider", name="Bits")
    for bits in range(8, 1, -1):
        assert slider.get_attribute("aria-valuetext") == str(bits)
        said = page.inner_text(".sr-readout")
        assert "loses 0." in said
        shares.append([(float(share), bits) for share in re.findall(r"([\d.]+)%", said)])
        slider.press("ArrowLeft")
        page.evaluate(TWO_FRAMES)
    (_, ours), (_, wider) = map(min, zip(*shares, strict=True))
    assert ours < wider
