import pytest
import torch

from squared_relu import make_ffn
from squared_relu.ffn import GATED, KINDS, default_hidden
from tests.figures.cells import live


def test_every_unit_and_its_slope_agree_with_the_real_blocks(js):
    activations = js("activations")
    inputs = [-80, -8.1, -7.9, -3, -0.7, 0, 1e-3, 0.5, 2.5, 7.9, 8.1, 80]
    for kind in KINDS:
        for ratio in (1, -0.5):
            block = make_ffn(kind, 1, 1).double()
            torch.nn.init.constant_(block.up.weight, ratio if kind in GATED else 1)
            if kind in GATED:
                torch.nn.init.ones_(block.gate.weight)
            z = torch.tensor(inputs, dtype=torch.float64)[:, None].requires_grad_()
            h = block.activations(z)
            expected = torch.cat([h, *torch.autograd.grad(h.sum(), z)], dim=1)
            found = activations("(k, zs, r) => zs.map((z) => unit(k, z, r))", kind, inputs, ratio)
            torch.testing.assert_close(torch.tensor(found, dtype=torch.float64), expected, msg=kind)


@pytest.mark.parametrize("dim", [7, 32, 192])
def test_weights_and_matched_widths_agree_with_the_real_blocks(js, dim):
    width = js("width")
    assert width("matchedWidth", 4 * dim) == default_hidden("swiglu", dim)
    for kind in ("relu2", "swiglu"):
        expected = sum(weight.numel() for weight in make_ffn(kind, dim, 50).parameters())
        assert width("weights", kind, dim, 50) == expected


def test_the_button_matches_the_weights(mount):
    page = mount(live("width").figure)
    page.get_by_text("1.50×").wait_for()
    page.get_by_role("button", name="Match the weights").click()
    page.get_by_text("1.00×").wait_for()
    assert "2048 units" in page.locator(".sr-readout").inner_text()


def test_no_block_chosen_is_not_an_error(mount):
    page = mount(live("activations").figure)
    for _ in range(4):
        page.locator("label:has(input:checked)").first.click()
    page.get_by_text("Choose a block").wait_for()
    assert "NaN" not in page.locator(".sr-body").inner_html()
