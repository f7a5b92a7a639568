"""What a launch costs the host: `python -m tests.kernels.benchmark_launch`. It needs no GPU.

Real Triton runs above a driver that does nothing, on tensors so small that PyTorch's own work is
all overhead too. A real driver adds a few microseconds to each launch, for Triton and for cuBLAS.
"""

import pytest
import torch

from squared_relu import SparseFFN, SquaredReLUFFN, sparse_down
from squared_relu.bench.timing import race
from squared_relu.kernels import gpu
from tests.kernels.driver import mock_driver


def through_the_tuner(kernel, grid, **arguments):
    kernel[grid](**arguments)


def main():
    torch.set_num_threads(1)
    ffn, x, h = SquaredReLUFFN(16, 32).eval(), torch.randn(1, 16), torch.randn(1, 32)
    rows, sparse = (
        ffn.down.weight.detach().T.contiguous(),
        SparseFFN.from_dense(ffn, backend="triton"),
    )
    patch, remembered = pytest.MonkeyPatch(), gpu.launch
    mock_driver(patch, lambda source, metadata: lambda *arguments: None)

    def using(launch, call):
        return lambda _: (setattr(gpu, "launch", launch), call())

    parts = {
        "down": (lambda: h @ rows, lambda: sparse_down(h, rows, backend="triton")),
        "block": (lambda: ffn(x), lambda: sparse(x)),
    }
    for part, (dense, ours) in parts.items():
        contenders = {
            "dense": using(remembered, dense),
            "remembered": using(remembered, ours),
            "through the tuner": using(through_the_tuner, ours),
        }
        for name, timing in race(contenders, rounds=15).items():
            print(f"{part:6} {name:18} {timing.median * 1e6:6.1f} µs")


if __name__ == "__main__":
    main()
