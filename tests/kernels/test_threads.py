"""On a busy machine the kernels take fewer threads, and give the same bits."""

import itertools

import numba
import pytest
import torch

from squared_relu import machine, sparse_down
from squared_relu.kernels.cpu import threads


@pytest.mark.skipif(numba.get_num_threads() < 2, reason="needs two cores")
def test_only_free_cores_are_used_and_the_result_does_not_depend_on_them(monkeypatch):
    usual, free = numba.get_num_threads(), itertools.cycle([1, 1, 999, 999])
    monkeypatch.setattr(torch, "get_num_threads", lambda: 2)
    monkeypatch.setattr(threads, "LOOK_EVERY", -1)
    monkeypatch.setattr(machine.Load, "free_cores", lambda _: next(free))
    h, rows, used, results = torch.randn(1, 2000).relu(), torch.randn(2000, 512), [], []
    for _ in range(2):
        used.append(threads.run(lambda shares: (shares, numba.get_num_threads()), 10**9))
        results.append(sparse_down(h, rows, backend="numba"))
    assert used == [(2, 1), (2, usual)] and torch.equal(*results)
