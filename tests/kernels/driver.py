"""A stand-in for a GPU's driver, above which real Triton tunes, compiles and launches."""

import contextlib
import itertools
from types import SimpleNamespace

import torch
from triton.backends.compiler import GPUTarget
from triton.runtime import driver

from squared_relu.kernels import gpu, portable, triton


def mock_driver(monkeypatch, launcher):
    """Make CPU tensors pass for a GPU's. `launcher(source, metadata)` makes what launches."""
    times = itertools.count(0, -1)  # so the last configuration wins

    def benchmark(call, quantiles):
        call(), call()
        return [next(times)] * 3

    mock = SimpleNamespace(
        get_current_device=lambda: 0,
        get_current_stream=lambda device: 0,
        get_current_target=lambda: GPUTarget("cuda", 80, 32),
        get_benchmarker=lambda: benchmark,
        launcher_cls=launcher,
        utils=SimpleNamespace(
            load_binary=lambda *_: (None, 1, 0, 0, 1024),
            get_device_properties=lambda device: {"max_shared_mem": 48 * 1024},
        ),
    )
    monkeypatch.setattr(driver, "_active", mock)
    monkeypatch.setattr(torch.cuda, "device", contextlib.nullcontext)
    monkeypatch.setattr(torch.cuda, "current_device", lambda: -1)  # a CPU tensor's
    monkeypatch.setattr(torch.Tensor, "is_cuda", True)
    monkeypatch.setattr(
        portable.Kernel,
        "_launch",
        lambda kernel, grid, *args, **kwargs: kernel.tuned[grid](*args, **kwargs),
    )
    for name in ("up_kernel", "packed_kernel", "sum_kernel"):  # copies keep the mock's results
        monkeypatch.setattr(gpu, name, triton.jit(getattr(gpu, name)))
