"""Which path "auto" takes. NaN weights tell: only a product that reads them returns NaN."""

import math
from functools import partial

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.overrides import TorchFunctionMode

from squared_relu import SparseFFN, sparse_down
from squared_relu.kernels import choose, reference, toolchain
from squared_relu.kernels.reference import Weights


@pytest.mark.parametrize(
    ("tokens", "zeros", "skips"), [(1, 0, True), (64, 0.98, True), (64, 0.3, False)]
)
def test_auto_turns_to_dense_for_large_full_batches(tokens, zeros, skips):
    h, rows = (torch.rand(tokens, 500) >= zeros).float(), torch.randn(500, 300)
    h[:, 0], rows[0] = 0, math.nan
    assert bool(sparse_down(h, rows).isfinite().all()) == skips


@pytest.mark.parametrize("padding", [slice(None, None, 16), slice(0, 32), slice(32, None)], ids=str)
def test_auto_is_not_misled_by_padding(padding):
    h, rows = torch.ones(64, 500), torch.randn(500, 300)
    h[padding], h[:, 0], rows[0] = 0, 0, math.nan
    assert sparse_down(h, rows).isnan().all()


@pytest.mark.parametrize("amd", [False, True])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_large_batch_is_right_in_either_library(amd, dtype, monkeypatch):
    monkeypatch.setattr(choose, "mkl_on_amd", lambda: amd)
    x, (up, rows, value) = torch.randn(70, 260).to(dtype), (torch.randn(3, 520, 260) / 16).to(dtype)
    if dtype == torch.float32:  # some CPUs' bfloat16 products spread a NaN to other tokens
        x[3, 5] = math.nan
    weights = Weights(up, rows, up[:, 0].clone(), rows[0], value=value)
    out, exact = choose.choose_block(weights, "auto")(x), reference.block(x, weights)
    error = 1e-4 if dtype == torch.float32 else 0.02 * float(exact.nan_to_num().abs().max())
    torch.testing.assert_close(out, exact.to(dtype), atol=error, rtol=0, equal_nan=True)


@pytest.mark.parametrize("tokens", [1, 2])
def test_auto_sets_the_screen_aside_while_most_neurons_fire(tokens):
    up, down = nn.Linear(4, 100, bias=False), nn.Linear(100, 4)
    with torch.no_grad():
        up.weight.fill_(1)
        up.weight[3] = torch.tensor([-1.0, 1, 0, 0])  # off for both inputs below
    sparse = SparseFFN.from_linears(up, down, screen=True)
    up.weight.detach().numpy()[3, 1] = math.nan  # an edit that the screen cannot see
    most, none = (
        torch.tensor([[2.0, 1, 1, 1]] * tokens),
        torch.tensor([[-1.0, -2, -1, -1]] * tokens),
    )
    screened = [bool(sparse(x).isfinite().all()) for x in (none, most, most, none, none)]
    assert screened == [True, True, False, False, True]


def test_a_gpus_dense_route_stays_in_float16():
    multiplied = []

    class Watching(TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            if function.__name__ in ("linear", "matmul", "addmm_"):
                multiplied.append({a.dtype for a in args if a is not None})
            return function(*args, **kwargs or {})

    up = torch.empty(40, 8, dtype=torch.float16, device="meta")  # as any device but a CPU
    with Watching():
        choose.choose_block(Weights(up, up), "auto")(up[:30])
    assert multiplied == [{torch.float16}] * 2


def test_a_gpu_is_chosen_only_if_a_kernel_runs_on_it(monkeypatch):
    def no_compiler(h, rows):
        raise RuntimeError("Failed to find C compiler")

    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch, "ones", lambda *shape, device: torch.full(shape, 1.0))
    monkeypatch.setattr(toolchain, "can_compile", lambda: True)
    choose = toolchain.kernel_device.__wrapped__
    assert choose() == "cuda"
    monkeypatch.setattr(toolchain.gpu, "down", no_compiler)
    with pytest.warns(UserWarning, match="C compiler"):
        assert choose() == "cpu"
    monkeypatch.setattr(toolchain, "can_compile", lambda: False)
    assert choose() == "cpu"


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("gated", [False, True])
@pytest.mark.parametrize("instructions", [False, True])
def test_a_16_bit_batch_is_as_exact_as_the_dense_block(dtype, gated, instructions, monkeypatch):
    monkeypatch.setattr(choose, "_has_bfloat16", lambda: instructions)
    x, (up, rows, value) = torch.randn(200, 48).to(dtype), (torch.randn(3, 600, 48) / 7).to(dtype)
    weights = Weights(up, rows, up[:, 0].clone(), rows[0], value=value if gated else None)
    out, exact = choose.choose_block(weights, "auto")(x), reference.block(x, weights)
    h = F.linear(x, up, weights.up_bias).relu().square() * (F.linear(x, value) if gated else 1)
    dense = F.linear(h, rows.T.contiguous(), weights.down_bias)
    assert (out - exact).norm() <= 1.2 * (dense - exact).norm()


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("tokens", [1, 200])
def test_autocast_changes_no_result(tokens, device):
    x, (up, value) = torch.randn(tokens, 48).to(device), torch.randn(2, 48, 48).to(device)
    routes = [choose.choose_block(Weights(up, up, value=v), "auto") for v in (None, value)]
    for route in *routes, *(partial(choose.down, rows=r, backend="auto") for r in (up, up.T)):
        expected = route(x)
        with torch.autocast(device, torch.bfloat16):
            assert torch.equal(route(x), expected)
