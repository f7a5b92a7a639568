import pytest
import torch
from playwright.sync_api import expect

from tests.figures.cells import live


@pytest.fixture(scope="module")
def programs():
    return live("programs")


@pytest.fixture
def h(programs):
    return (torch.randn(8, programs.HIDDEN) - 1).relu()


@pytest.mark.parametrize("kernel", ["Masked", "Packed"])
def test_the_script_counts_the_weights_that_the_trace_counts(programs, js, h, kernel):
    script = js("programs")
    for tile in programs.TILES:
        record = programs.trace_down(h[0], tile, kernel)
        steps = programs.steps_of(record)
        order = list(dict.fromkeys(access.program for access in record.accesses()))
        for program in (0, 2, len(steps) - 1):
            loads = [a for a in record.accesses("rows_ptr") if order.index(a.program) <= program]
            assert script("weights", script("soFar", steps, program, 99)) == {
                "read": sum(len(a.offsets) for a in loads),
                "multiplied": sum(a.size for a in loads),
            }


def test_a_packed_program_takes_two_steps_for_each_trip(programs):
    h = torch.zeros(1, programs.HIDDEN)
    h[0, [1, 7, 8]] = 1
    busy, *_, idle = programs.steps_of(programs.trace_down(h, (16, 8), "Packed"))
    assert [step["argument"] for step in idle] == ["h_ptr", "sums_ptr"]
    assert [step["argument"] for step in busy] == ["h_ptr", *2 * ["h_ptr", "rows_ptr"], "sums_ptr"]
    assert [step["offsets"] for step in busy[1:-1:2]] == [[1, 7], [8]]


def test_each_kernel_has_the_lines_that_the_figure_lists(programs, h):
    code = programs.programs_figure(h).spec["data"]["code"]
    for lines, ending in (code["Masked"], "tl.atomic_add"), (code["Packed"], "tl.store"):
        *loads, last = (text for _, text in lines)
        assert len(loads) >= 2 and all("tl.load" in text for text in loads)
        assert ending in last


def test_both_kernels_read_the_live_rows_and_the_packed_one_multiplies_less(programs, mount, h):
    h[0] = 0
    h[0, [1, 7, 8, 20]] = 1  # which take three trips of two rows
    page = mount(programs.programs_figure(h))
    for kernel, multiplied in ("Masked", 512), ("Packed", 6 * programs.WIDTH):
        page.get_by_label(kernel, exact=True).check()
        expect(page.locator("[data-figure]")).to_contain_text(
            f"256 of the matrix's 2048 bytes, multiplies {multiplied} of its 512 weights"
        )


def test_in_chapter_7_only_the_small_tile_leaves_a_trip_part_empty(programs):
    token = programs.activations[0, 10:11, : programs.HIDDEN]
    for tile, full in ((16, 8), True), ((8, 8), False):
        loads = programs.trace_down(token, tile, "Packed").accesses("rows_ptr")
        assert all(len(load.offsets) == load.size for load in loads) == full


@pytest.mark.parametrize("width, height", [(375, 812), (1366, 768)])
def test_the_step_its_words_and_its_picture_share_one_screen(programs, mount, h, width, height):
    page = mount(programs.programs_figure(h))
    page.set_viewport_size({"width": width, "height": height})
    step = page.get_by_role("slider", name="Step")
    if width > height:
        page.get_by_role("button", name="Full screen").click()
        page.get_by_role("button", name="Close").wait_for()
    else:
        step.evaluate("slider => slider.scrollIntoView()")
    step.press("ArrowLeft")
    for part in (step, page.locator(".sr-readout"), page.get_by_role("img", name="Memory")):
        expect(part).to_be_in_viewport(ratio=0.99)
