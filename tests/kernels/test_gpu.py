"""What the Triton kernels compute and read: simulated, in Triton's interpreter, and on a GPU."""

import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

from squared_relu import SparseFFN, SquaredReLUFFN
from squared_relu.bench import traffic
from squared_relu.kernels import gpu, masked, reference, toolchain, triton
from squared_relu.kernels.reference import Weights
from squared_relu.kernels.screen import make_screen, sample_of, upper_bound
from squared_relu.simulator import execution, trace
from tests.kernels.problems import BF16, DTYPES, F16, F32, assert_same, awkward, problem

needs_triton = pytest.mark.skipif(not toolchain.can_compile(), reason="needs Triton")
devices = pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
PROBLEMS = str(Path(__file__).with_name("problems.py"))


def in_float64(x, w):
    z = x.double() @ w.up.double().T + (0 if w.up_bias is None else w.up_bias)
    h = z.relu() ** (2 if w.squared else 1)
    return (h @ w.rows.double() + (0 if w.down_bias is None else w.down_bias)).float()


@devices
@pytest.mark.parametrize("choice", range(3))
def test_every_configuration_agrees_with_the_reference(choice, device, monkeypatch):
    for name in ("up_kernel", "packed_kernel"):
        kernel = getattr(gpu, name)
        monkeypatch.setattr(gpu, name, triton.autotune([kernel.configs[choice]], [])(kernel))
    for x, weights in [*awkward(device), problem(2, 600, 300, F16, True, 0, device)]:
        with trace() as t:
            assert_same(gpu.block(x, weights), reference.block(x, weights))
        assert t.races() == []


@needs_triton
def test_the_simulator_and_tritons_interpreter_agree_with_float64(tmp_path):
    toolchain.interpret(f"""
import runpy, torch
from squared_relu import simulator
from squared_relu.kernels import gpu
cases = runpy.run_path({PROBLEMS!r})["awkward"]()
with simulator.trace() as t:
    outputs = [gpu.block(*case) for case in cases]
    torch.save([outputs, gpu.scaled_squares(torch.tensor([[-1, 256.0]]).half())], {str(tmp_path / "out.pt")!r})
assert not t.launches
""")  # noqa: E501
    outputs, (h, scale) = torch.load(tmp_path / "out.pt")
    assert (h * scale).tolist() == [[0, 65536]]
    for (x, weights), interpreted in zip(awkward(), outputs, strict=True):
        simulated, finite = gpu.block(x, weights), x.isfinite().all(dim=1)
        assert_same(simulated, interpreted)
        for out in (simulated, interpreted):
            assert_same(out[finite], in_float64(x[finite], weights))


@needs_triton
def test_the_interpreter_check_passes_and_a_failure_is_one_line():
    toolchain.check_interpreter()
    with pytest.raises(RuntimeError) as caught:
        toolchain.interpret("1 / 0")
    assert str(caught.value).endswith("failed: ZeroDivisionError: division by zero")


def test_runs_with_triton_blocked(tmp_path):
    script = f"""
import os, runpy, sys
sys.modules["triton"] = None
from squared_relu.kernels import gpu, reference, tl, toolchain
problems = runpy.run_path({PROBLEMS!r})
for case in problems["awkward"]():
    problems["assert_same"](gpu.block(*case), reference.block(*case))
assert sys.modules["triton"] is None and "TRITON_INTERPRET" not in os.environ
print(tl.__name__, toolchain.can_compile())
"""
    printed = subprocess.check_output([sys.executable, "-c", script], encoding="utf-8")
    assert printed.split() == ["squared_relu.simulator.language", "False"]


@devices
@pytest.mark.parametrize("down", [gpu.down, masked.down])
def test_nan_weights_reach_only_the_tokens_that_use_them(down, device):
    h = torch.tensor([[1.0, 0, 0], [0, 2, 0], [0, 0, 0]], device=device)
    rows = torch.tensor([[1.0, 2], [torch.inf, torch.nan], [torch.nan, torch.nan]], device=device)
    expected = torch.tensor([[1.0, 2], [torch.inf, torch.nan], [0, 0]], device=device)
    assert_same(down(h, rows), expected)
    assert_same(down(h[:1], rows), expected[:1])


@devices
def test_a_neuron_screened_for_one_token_stays_zero_when_read_for_another(device):
    x, up = torch.tensor([[1.0], [-1.0]], device=device), torch.ones(1, 1, device=device)
    weights = Weights(up * torch.nan, up, screen=make_screen(up))
    assert gpu.block(x, weights).isnan().tolist() == [[True], [False]]


@devices
@pytest.mark.parametrize("backend", [gpu, reference])
@pytest.mark.parametrize("shape", [(3, 5), (20, 40)])
def test_a_screen_with_a_sample_is_set_aside_once_its_weights_change(shape, backend, device):
    x, w = problem(2, *shape, screened=True, device=device)
    w = w._replace(sample=sample_of(w.up).clone())
    w.up_bias[1] = 5
    assert_same(backend.block(x, w), in_float64(x, w))
    with trace() as t:
        gpu.block(x[:1], w)
    assert x.is_cuda or t.bytes_read(w.up) < w.up.nbytes + len(w.up) * w.sample.nbytes  # it skips
    w.up.mul_(-3)
    assert_same(backend.block(x, w), in_float64(x, w))


def test_a_matrix_past_the_grids_limits_is_refused():
    h = torch.empty(1, gpu.MAX_SIDE + 1, device="meta")
    with pytest.raises(ValueError, match=f"sides up to {gpu.MAX_SIDE}"):
        gpu.down(h, h.T)


@devices
@pytest.mark.parametrize("backend", [gpu, reference])
def test_squares_in_float16_do_not_overflow(backend, device):
    z = (torch.randn(5, 5000) * torch.tensor([[0], [1e-2], [1], [100], [9000]])).to(device, F16)
    z[2, 4999] = torch.nan
    expected = z.float().relu().square()
    h, scale = backend.scaled_squares(z)
    errors = (h * scale - expected).nan_to_num().abs().amax(dim=1)
    assert (errors <= 2e-3 * expected.nan_to_num().amax(dim=1)).all()
    assert h.dtype == F16 and h[2, 4999].isnan() and h[[0, 1, 3, 4]].isfinite().all()


@devices
@pytest.mark.parametrize("dtype", [F16, BF16])
@pytest.mark.parametrize(
    ("tokens", "dim", "hidden"), [(1, 1, 1), (1, 600, 333), (1, 5, 130 * 128 + 1), (2, 40, 200)]
)
def test_a_16_bit_result_is_the_float32_one_rounded_once(tokens, dim, hidden, dtype, device):
    x, weights = problem(tokens, dim, hidden, dtype, shift=0, device=device)
    h = (x.float() @ weights.up.float().T).relu()
    h[:, 512:-1] *= torch.arange(hidden, device=device)[512:-1] % 16 == 0  # many chunks, but light
    for bias in (None, weights.down_bias):
        exact = h.double() @ weights.rows.double() + (0 if bias is None else bias)
        with trace() as t:
            out = gpu.down(h, weights.rows, bias, dtype)
        assert out.dtype == dtype and t.races() == []
        error = (out - exact).abs() - torch.finfo(dtype).eps / 2 * exact.abs()
        assert error.max() <= 1e-5 * exact.abs().max()
    h[0, -1] = torch.nan
    assert gpu.down(h, weights.rows, None, dtype)[0].isnan().all()


# Counted bytes and steps


@pytest.mark.parametrize("live", [0, 1, 8, 9, 128])
def test_the_loop_runs_over_the_live_rows_alone(live):
    h, rows = torch.zeros(1, 128), torch.randn(128, 16)
    h[0, torch.randperm(128)[:live]] = 1
    with trace() as t:
        gpu.down(h, rows)
    at_once = t.launches[0].arguments["ROWS"]
    assert len(t.accesses(rows)) == triton.cdiv(live, at_once) * at_once


def test_the_screened_loop_runs_over_the_rows_that_pass():
    x, w = problem(1, 64, 200, screened=True)
    with trace() as t:
        gpu.block(x, w)
    assert 0 < len(t.accesses(w.up)) == (upper_bound(x, w.screen) > 0).sum() < 100


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("tokens", [1, 3])
@pytest.mark.parametrize("down", [gpu.down, masked.down])
def test_each_token_reads_its_live_rows_once_and_no_other(down, tokens, dtype):
    h = (torch.randn(tokens, 333) - 1.5).relu().to(dtype)
    rows, users = torch.randn(333, 200).to(dtype), (h != 0).sum(dim=0)
    with trace() as t:
        assert_same(down(h, rows), h.float() @ rows.float())
    assert torch.equal(t.reads(rows), users[:, None].expand(333, 200))


@pytest.mark.parametrize("dtype", [F32, BF16])
@pytest.mark.parametrize("screened", [False, True])
def test_the_block_reads_the_bytes_that_the_model_predicts(screened, dtype):
    x, w = problem(1, 768, 512, dtype, screened, shift=-1.3)
    z = x[0].double() @ w.up.double().T + w.up_bias
    passed = (upper_bound(x[0], w.screen) > 0) if screened else torch.ones(512, dtype=torch.bool)
    with trace() as t:
        gpu.block(x, w)
    assert t.bytes_read(w.up) == w.up[passed].nbytes
    assert t.bytes_read(w.rows) == w.rows[z > 0].nbytes
    counted = sum(map(t.bytes_read, (w.up, w.rows, w.up_bias, *(w.screen or ()))))
    zeros, share = (z <= 0).double().mean().item(), passed.double().mean().item()
    modelled = traffic.block_bytes(768, 512, zeros, dtype.itemsize, share if screened else None)
    assert counted == pytest.approx(modelled, rel=0.05)


# Sizes


def test_tokens_beyond_one_grid_take_several_launches(monkeypatch):
    monkeypatch.setattr(gpu, "MAX_TOKENS", 16)
    x, weights = problem(35, 5, 7, shift=0)
    with trace() as t:
        assert_same(gpu.block(x, weights), reference.block(x, weights))
        assert_same(gpu.down(x, weights.up.T.contiguous()), x @ weights.up.T)
    assert max(launch.arguments["tokens"] for launch in t.launches) == 16


@pytest.mark.skipif(sys.platform != "linux", reason="needs 4 GiB that is reserved but not used")
def test_offsets_pass_two_to_the_31(monkeypatch):
    def first_and_last(*sizes):  # of an axis's programs: all of them would take an hour
        return [tuple(axis[end] for axis in sizes) for end in (0, -1)]

    monkeypatch.setattr(execution, "itertools", SimpleNamespace(product=first_and_last))
    big = torch.empty(2**16 + 1, 2**15, dtype=F16)  # only a few of its rows are ever touched
    big[:64], big[-1] = 0, 2**-10
    h = torch.zeros(1, len(big))
    h[0, -1] = 3
    with trace() as t:
        gpu.down(h, big)  # its result adds in the chunks that were left out, which hold anything
    assert t.launches[0].arguments["sums_ptr"][-1, 0, -1] == 3 * 2**-10
    with trace() as t:
        gpu.block(torch.ones(1, 2**15), Weights(big, torch.ones(len(big), 1)))
    assert t.launches[0].arguments["h_ptr"][0, -1] == 32**2


# On a real GPU


@pytest.mark.gpu
def test_the_first_and_second_call_agree_with_the_reference():
    for case in [*awkward("cuda"), problem(1, 4096, 16384, F16, True, device="cuda")]:
        for _ in range(2):
            assert_same(gpu.block(*case), reference.block(*case))


@pytest.mark.gpu
def test_a_cuda_graph_follows_new_inputs():
    x, weights = problem(1, 768, 3072, F16, True, device="cuda")
    gpu.block(x, weights)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        out = gpu.block(x, weights)
    for _ in range(2):
        x.normal_()
        graph.replay()
        assert_same(out, reference.block(x, weights))


@pytest.mark.gpu
@pytest.mark.parametrize("screened", [False, True])
def test_launches_that_start_early_still_wait_for_their_inputs(screened):
    x, weights = problem(1, 2048, 8192, F16, screened, device="cuda")
    weights = weights._replace(rows=weights.rows / 40, squared=False)
    expected = x
    for _ in range(20):  # the sums are added in a fixed order, so these must be equal
        expected = gpu.block(expected, weights, F16)
        torch.cuda.synchronize()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        out = x
        for _ in range(20):
            out = gpu.block(out, weights, F16)
    for _ in range(50):
        graph.replay()
        assert torch.equal(out, expected)


@pytest.mark.gpu
def test_runs_on_the_device_that_holds_the_tensors():
    case = problem(2, 64, 128, device=f"cuda:{torch.cuda.device_count() - 1}")
    assert_same(gpu.block(*case), reference.block(*case))


@pytest.mark.gpu
def test_more_tokens_than_one_grid_holds():
    h = torch.randn(gpu.MAX_TOKENS + 3, 4, device="cuda").relu()
    assert_same(gpu.down(h, torch.eye(4, device="cuda")), h)


@pytest.mark.gpu
def test_offsets_pass_two_to_the_31_on_a_gpu():
    if torch.cuda.mem_get_info()[0] < 2**33:
        pytest.skip("needs 8 GiB")
    big = torch.zeros(2**16 + 1, 2**15, dtype=F16, device="cuda")
    big[-1] = 2**-10
    assert (gpu.block(big.new_ones(1, 2**15), Weights(big, big)) == 1).all()


@pytest.mark.gpu
def test_a_remembered_launch_takes_an_input_at_any_address():
    memory, rows = torch.randn(80, device="cuda").half(), torch.randn(64, 64, device="cuda")
    for start in (0, 8, 1, 3, 1, 0):
        h = memory[start : start + 64][None]
        assert_same(gpu.down(h, rows), reference.down(h, rows))


@pytest.mark.gpu
@pytest.mark.parametrize("tokens", [1, 30])
def test_a_dense_float16_block_takes_four_launches_and_does_not_overflow(tokens):
    ffn = SquaredReLUFFN(16, 32).to("cuda", F16).requires_grad_(False)
    ffn.up.weight.fill_(300 / 16), ffn.down.weight.fill_(0.001 / 32)
    sparse, x = SparseFFN.from_dense(ffn), torch.ones(tokens, 16, device="cuda", dtype=F16)
    torch.testing.assert_close(sparse(x), torch.full_like(x, 90), rtol=0.01, atol=0)
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        sparse(x), torch.cuda.synchronize()
    assert sum(event.device_type.name == "CUDA" for event in profile.events()) == 4
