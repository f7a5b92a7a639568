"""Gated blocks, on every route: what they compute, and which rows they leave unread."""

import pytest
import torch

from squared_relu.kernels import choose, gpu, reference, toolchain, triton
from squared_relu.kernels.launch import options
from squared_relu.kernels.reference import Weights
from squared_relu.kernels.screen import make_screen, upper_bound
from squared_relu.simulator import trace
from tests.kernels.problems import BF16, DTYPES, F16, F32, assert_same, awkward, problem

NAMED = [("torch", "cpu"), ("numba", "cpu"), ("triton", "cpu")]
ON_GPU = [pytest.param(backend, "cuda", marks=pytest.mark.gpu) for backend in ("triton", "auto")]
named_routes = pytest.mark.parametrize(("backend", "device"), [*NAMED, ON_GPU[0]])
every_route = pytest.mark.parametrize(("backend", "device"), [*NAMED, ("auto", "cpu"), *ON_GPU])


def gated(x, weights, bias=True):
    value = (torch.randn(weights.up.shape) / x.shape[1] ** 0.5).to(weights.up)
    value_bias = torch.randn(len(value)).to(value) if bias else None
    return x, weights._replace(value=value, value_bias=value_bias)


def in_float64(x, w):
    def linear(x, matrix, bias):
        return x.double() @ matrix.double().T + (0 if bias is None else bias)

    h = linear(x, w.up, w.up_bias).relu() ** (2 if w.squared else 1)
    return linear(h * linear(x, w.value, w.value_bias), w.rows.T, w.down_bias)


@every_route
@pytest.mark.parametrize(
    ("tokens", "dim", "hidden", "dtype", "screened", "squared"),
    [
        (1, 1, 1, F32, False, True),
        (1, 100, 333, F32, True, False),
        (3, 600, 230, F32, False, False),
        (2, 33, 70, F16, True, True),
        (30, 33, 20, F16, False, False),
        (30, 40, 20, BF16, True, True),
    ],
)
def test_it_equals_float64(backend, device, tokens, dim, hidden, dtype, screened, squared):
    x, w = gated(*problem(tokens, dim, hidden, dtype, screened, 0, device), bias=screened)
    w = w._replace(squared=squared)
    out, exact = choose.choose_block(w, backend)(x), in_float64(x, w)
    roundings = 4 if backend == "auto" and (x.is_cuda or tokens == 30) else 0.5  # as if dense
    assert out.dtype == dtype
    assert (out - exact).abs().max() <= (
        1e-5 + roundings * torch.finfo(dtype).eps
    ) * exact.abs().max()


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("choice", range(3))
def test_every_triton_configuration_agrees_with_the_reference(choice, device, monkeypatch):
    kernel = gpu.up_kernel
    monkeypatch.setattr(gpu, "up_kernel", triton.autotune([kernel.configs[choice]], [])(kernel))
    for case in list(awkward(device))[choice::3]:
        x, weights = gated(*case)
        with trace() as t:
            assert_same(gpu.block(x, weights), reference.block(x, weights))
        assert t.races() == []


@pytest.mark.gpu
@pytest.mark.parametrize("screened", [False, True])
def test_a_first_and_a_remembered_launch_at_full_size(screened):
    x, plain = problem(1, 4096, 11008, F16, screened, device="cuda")
    for weights in (gated(x, plain)[1], plain) * 2:
        assert_same(gpu.block(x, weights), reference.block(x, weights))


@named_routes
@pytest.mark.parametrize("screened", [False, True])
def test_rows_behind_a_shut_gate_are_never_used(backend, device, screened):
    x, w = gated(*problem(3, 45, 100, F32, screened, 0, device))
    clean, shut = choose.choose_block(w, backend)(x), x[1] @ w.up.T + w.up_bias < -1e-3
    w.value[shut] = w.value_bias[shut] = w.rows[shut] = torch.nan
    out = choose.choose_block(w, backend)(x)
    assert_same(out[1], clean[1])
    assert out[0].isnan().all()  # its neighbours do need some of those rows


@every_route
@pytest.mark.parametrize("tokens", [1, 30])
def test_float16_products_do_not_overflow_and_nan_spreads(backend, device, tokens):
    one = torch.ones(1, 1, dtype=F16, device=device)
    x = one.repeat(tokens, 1) * 300
    for squared, scale in (False, 1), (True, 1 / 300):
        weights = Weights(one, one / 1000, None, one[0], squared, make_screen(one), -one * scale)
        route = choose.choose_block(weights, backend)
        assert route(x).flatten().tolist() == pytest.approx([-89] * tokens, abs=0.3)
        assert route(x * torch.nan).isnan().all()


@pytest.mark.parametrize("dtype", DTYPES[::2])
@pytest.mark.parametrize("screened", [False, True])
def test_triton_reads_each_open_row_once_and_no_other(screened, dtype):
    x, w = gated(*problem(1, 768, 256, dtype, screened, shift=-1.3))
    live = x[0].double() @ w.up.double().T + w.up_bias > 0
    passed = upper_bound(x[0], w.screen) > 0 if screened else torch.ones_like(live)
    with trace() as t:
        gpu.block(x, w)
    for matrix, wanted in (w.up, passed), (w.value, live), (w.rows, live):
        assert torch.equal(t.reads(matrix), wanted[:, None].expand(matrix.shape).long())


@pytest.mark.skipif(not toolchain.can_compile(), reason="needs Triton")
@pytest.mark.parametrize(
    ("target", "choice", "tokens", "dtype", "screened"),
    [("sm_90", 0, 1, F16, True), ("sm_80", 2, 8, F32, False), ("gfx942", 1, 4, BF16, True)],
)
def test_it_compiles_and_nothing_spills(target, choice, tokens, dtype, screened):
    with trace() as t:
        gpu.block(*gated(*problem(tokens, 32, 32, dtype, screened)))
    kernel, config = gpu.up_kernel, gpu.up_kernel.configs[choice]
    given = t.launches[0].arguments | config.kwargs | {"num_warps": config.num_warps}
    given |= options(kernel, *toolchain.TARGETS[target][:2])
    assert toolchain.compile_for(target, kernel, **given).spilled == 0
