"""The launch path, with real Triton above a driver that simulates."""

import contextlib
import gc
import weakref

import pytest
import torch

from squared_relu.kernels import gpu, portable, reference, toolchain, triton
from tests.kernels.problems import BF16, F16, assert_same, problem

pytestmark = pytest.mark.skipif(not toolchain.can_compile(), reason="needs Triton")


@pytest.fixture
def stand_in_gpu(monkeypatch):
    from tests.kernels.driver import mock_driver

    runs = []

    def launcher(source, metadata):
        kernel = getattr(gpu, source.name)

        def launch(*arguments):
            runs.append((source, kernel.bind(*arguments[-len(source.signature) :])))
            kernel.simulate(arguments[:3], runs[-1][1])

        return launch

    mock_driver(monkeypatch, launcher)
    return runs


@pytest.mark.parametrize("tokens", [1, 2])
def test_the_launch_that_tunes_and_a_remembered_one_are_both_right(stand_in_gpu, tokens):
    x, weights = problem(tokens, 32, 16, F16, screened=True)
    for each in x, -x:
        assert_same(gpu.block(each, weights), reference.block(each, weights))


def test_a_remembered_launch_keeps_no_tensor_alive(stand_in_gpu):
    rows = torch.ones(16, 16)
    gpu.down(rows[:1].clone(), rows)
    alive = weakref.ref(rows)
    del rows, stand_in_gpu[:]
    gc.collect()
    assert alive() is None


def test_later_launches_go_round_the_tuner_unless_their_code_would_differ(stand_in_gpu):
    memory, rows = torch.randn(80).half(), torch.randn(48, 32).half()
    tuner, asked = gpu.packed_kernel.tuned, []
    tuner.run = lambda *args, run=tuner.run, **kwargs: asked.append(1) or run(*args, **kwargs)
    for start, asks in (0, 1), (8, 1), (1, 2), (9, 2), (0, 2):
        h = memory[start : start + 48][None]
        assert_same(gpu.down(h, rows), reference.down(h, rows))
        assert len(asked) == asks
        packed = [source for source, _ in stand_in_gpu if source.name == "packed_kernel"]
        assert bool(packed[-1].attrs[(0,)]) == (start % 8 == 0)  # assumed aligned


def test_compile_for_specialises_as_a_launch_does(stand_in_gpu, monkeypatch):
    for kernel in (gpu.up_kernel, gpu.packed_kernel):
        kernel.configs = kernel.configs[:1]
    gpu.block(*problem(1, 32, 40, BF16))
    seen, real_compile = [], portable.real.compile
    monkeypatch.setattr(
        portable.real,
        "compile",
        lambda source, *how: seen.append(source) or real_compile(source, *how),
    )
    for launched, arguments in stand_in_gpu:
        toolchain.compile_for("sm_80", getattr(gpu, launched.name), **arguments)
        assert (seen[-1].signature, seen[-1].constants) == (launched.signature, launched.constants)
        assert seen[-1].attrs == launched.attrs
    assert len(seen) == 3


def test_tensors_on_a_gpu_go_to_triton_on_their_own_device(monkeypatch):
    class OnSecondGpu(torch.Tensor):
        device = torch.device("cuda:1")

    seen, x = [], torch.zeros(1).as_subclass(OnSecondGpu)
    monkeypatch.setattr(torch.cuda, "device", lambda d: contextlib.nullcontext(seen.append(d)))
    kernel = triton.jit(gpu.sum_kernel)
    kernel.tuned = {(1,): seen.append}
    kernel[(1,)](x)
    assert torch.device(seen[0]) == x.device and seen[1] is x
