import pytest
import torch

from squared_relu import make_ffn
from tests.figures.cells import live


def one_output(kind, **weights):
    block = make_ffn(kind, 2, len(weights["up"])).double().requires_grad_(False)
    for name, value in weights.items():
        getattr(block, name).weight[:] = torch.as_tensor(value, dtype=torch.float64)
    return lambda x: block(x)[:, 0]


@pytest.mark.parametrize(
    "a, b", [([1.2, 0.3], [-0.1, 1.1]), ([1, -2], [1, -2]), ([2, 0], [-0.5, 0.1])]
)
def test_the_surfaces_and_their_gap_agree_with_the_real_blocks(js, a, b):
    gate, x = js("gate"), torch.randn(200_000, 2, dtype=torch.float64)
    product = one_output("bilinear", gate=[a], up=[b], down=[1])(x)
    found = gate("(a, b, xs) => xs.map((x) => product(a, b, x))", a, b, x[:20])
    assert found == pytest.approx(product[:20].tolist())
    for count in (1, 2, 3, 4):
        units = gate("fourUnits", a, b)[:count]
        rows, weights = ([unit[key] for unit in units] for key in ("row", "weight"))
        rebuilt = one_output("relu2", up=rows, down=weights)(x)
        found = gate("(units, xs) => xs.map((x) => rebuilt(units, x))", units, x[:20])
        assert found == pytest.approx(rebuilt[:20].tolist())
        share = (product - rebuilt).square().mean() / product.square().mean()
        assert gate("missing", a, b, count) == pytest.approx(share.item(), abs=0.02)
    torch.testing.assert_close(rebuilt, product)


def test_two_units_are_enough_only_while_b_is_tied_to_a(mount):
    page = mount(live("gate").figure)
    page.locator(".sr-pill", has_text="2").click()
    page.get_by_text("2 units leave a squared error").wait_for()
    page.get_by_label("Tie B to A").check()
    page.get_by_text("2 units leave no error").wait_for()
    page.locator(".sr-handle").first.press("ArrowUp")  # B
    page.get_by_text("2 units leave a squared error").wait_for()
    assert not page.get_by_label("Tie B to A").is_checked()


def test_a_vector_that_the_keys_move_to_the_origin_is_zero(mount):
    page = mount(live("gate").figure)
    page.locator(".sr-pill", has_text="4").click()
    for key in ["ArrowLeft"] * 12 + ["ArrowDown"] * 3:
        page.locator(".sr-handle").last.press(key)
    page.get_by_text("A or B is zero").wait_for()
    assert page.locator(".sr-handle").last.get_attribute("aria-label").startswith("A, at 0, 0.")
