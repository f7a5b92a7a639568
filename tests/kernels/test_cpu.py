"""What only the Numba back end can get wrong: threads, forks, addresses and 16-bit decoding."""

import mmap
import os
import subprocess
import sys

import pytest
import torch

from squared_relu import sparse_down
from squared_relu.kernels import cpu, reference
from tests.kernels.problems import assert_same, problem

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's shared C library")

START = """
import ctypes, mmap, os, sys, numba, torch
from squared_relu import sparse_down
h, rows = torch.randn(1, 2000).relu(), torch.randn(2000, 512)
expected = h @ rows
def right(_=None):
    return torch.allclose(sparse_down(h, rows, backend="numba"), expected, atol=1e-3)

torch.set_num_threads(1)
if sys.platform == "linux":
    openmp, start = ctypes.CDLL(None), numba.get_num_threads
    openmp.omp_set_nested(int(os.environ["NESTED"]))
    # Whether Numba's own request takes effect depends on the build of torch, so make sure.
    numba.get_num_threads = lambda: (start(), openmp.omp_set_nested(1))[0]
    print("nested", right(), openmp.omp_get_nested())
print("threads", right(), torch.get_num_threads())
torch.set_num_threads(2)
"""

CONCURRENT = """
from concurrent.futures import ThreadPoolExecutor
with ThreadPoolExecutor(4) as pool:
    print("concurrent", all(pool.map(right, range(300))))
"""

FORK = """
if hasattr(os, "fork"):
    before = right()
    if os.fork() == 0:
        os._exit(0 if right() else 1)
    print("fork", before, os.wait()[1], right())
"""

# The child runs PyTorch's own threads, as the rest of a converted model would.
WORKER = """
import signal
from squared_relu import SquaredReLUFFN, sparsify
model, x = torch.nn.Sequential(SquaredReLUFFN(256)).eval(), torch.randn(300, 256)
torch.set_num_threads(3)
sparsify(model, screen=True)
if hasattr(os, "fork"):
    if os.fork() == 0:
        signal.alarm(120)
        model(x), (x @ x.T).exp()
        os._exit(0)
    print("worker", os.wait()[1], torch.get_num_threads())
"""

FENCE = """
if sys.platform == "linux":
    from squared_relu.kernels import cpu, reference
    from squared_relu.kernels.reference import Weights
    from squared_relu.kernels.screen import make_screen

    def fenced(tensor):  # a copy whose last byte is followed by a page that cannot be read
        size = -(-tensor.nbytes // mmap.PAGESIZE) * mmap.PAGESIZE
        raw = torch.frombuffer(mmap.mmap(-1, size + mmap.PAGESIZE), dtype=torch.uint8)
        fence = ctypes.c_void_p(raw.data_ptr() + size)
        assert ctypes.CDLL(None).mprotect(fence, mmap.PAGESIZE, 0) == 0
        return raw[size - tensor.nbytes : size].view(tensor.dtype).view(tensor.shape).copy_(tensor)

    for hidden, dim in (333, 100), (5, 1), (7, 32), (1001, 257):
        up, x = fenced(torch.randn(hidden, dim)), fenced(torch.randn(3, dim))
        bias = fenced(torch.rand(hidden) + 30)
        screen = make_screen(up, bias)
        weights = Weights(up, up, bias, x[2], False, screen._make(map(fenced, screen)))
        for w in weights, weights._replace(value=fenced(up / 99), value_bias=fenced(bias / 99)):
            assert torch.allclose(cpu.block(x, w), reference.block(x, w), atol=0.1)
    print("fenced")
"""

# Only the functions that depend on the processor are compiled: a whole kernel would take long.
OTHER_PROCESSOR = """
import numba, numpy as np
from squared_relu.kernels.cpu import products, simd

@numba.njit
def decode(bits, vectors, scalars):
    for column in range(bits.shape[1]):
        scalars[0, column] = simd.load_one(bits, 0, column)
        if column % simd.LANES == 0:
            simd.store(vectors, 0, column, simd.load(bits, 0, column))

@numba.njit
def dots(x, matrix, wanted, one, batch):
    products.dot_rows(x, len(x) - 1, matrix, wanted, one)
    products.dot_all(x, matrix, range(len(matrix)), batch)

bits, decoded = np.arange(-2**15, 2**15).astype("i2")[None], np.empty((2, 1, 2**16), "f4")
decode(bits, *decoded)
print("float16", *(np.array_equal(d, bits.view("f2"), equal_nan=True) for d in decoded))
random = np.random.default_rng(0).standard_normal
x, matrix = random((5, 100), "f4"), random((33, 100), "f4")
expected, (one, batch) = x @ matrix.T, np.zeros((2, 5, 33), "f4")
dots(x, matrix, np.arange(33), one, batch)
print("dots", abs(one - expected)[-1].max() < 1e-4, abs(batch - expected).max() < 1e-4)
"""


def run(script, **environment):
    """All that a new process prints, even if it crashes. Tests share these, since each is slow."""
    return subprocess.run(
        [sys.executable, "-u", "-c", script],
        env={**os.environ, "NUMBA_NUM_THREADS": "2", **environment},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=600,
    ).stdout.splitlines()


@pytest.fixture(scope="module")
def usual_pool():
    return run(START + FORK + WORKER + FENCE, NESTED="0")


@pytest.fixture(scope="module")
def macos_pool():
    return run(START + CONCURRENT, NESTED="1", NUMBA_THREADING_LAYER="workqueue")


@pytest.fixture(scope="module")
def other_processor():
    return run(OTHER_PROCESSOR, NUMBA_CPU_NAME="generic")


def test_concurrent_callers_on_the_pool_that_macos_uses(macos_pool):
    assert "concurrent True" in macos_pool


@pytest.mark.skipif(not hasattr(os, "fork"), reason="this system has no fork")
def test_a_fork_after_a_call(usual_pool):
    assert "fork True 0 True" in usual_pool


@pytest.mark.skipif(not hasattr(os, "fork"), reason="this system has no fork")
def test_a_worker_forked_after_a_conversion_does_not_hang(usual_pool):
    assert "worker 0 3" in usual_pool


def test_starting_numba_leaves_the_thread_count_alone(usual_pool):
    assert "threads True 1" in usual_pool


@on_linux
def test_starting_numba_leaves_nested_parallelism_alone(usual_pool, macos_pool):
    assert "nested True 0" in usual_pool
    assert "nested True 1" in macos_pool


@on_linux
def test_nothing_is_read_past_the_end_of_a_matrix(usual_pool):
    assert "fenced" in usual_pool


def test_float16_on_a_processor_without_instructions_for_it(other_processor):
    assert "float16 True True" in other_processor


def test_dot_products_on_a_processor_with_narrow_vectors(other_processor):
    assert "dots True True" in other_processor


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
@pytest.mark.parametrize("width", [2**16, 31], ids=["vector", "scalar"])
def test_16_bit_values_are_read_exactly(dtype, width):
    every_value = torch.arange(-(2**15), 2**15).short().view(dtype)
    rows = every_value[:: 2**16 // width][None, :width]
    got = sparse_down(torch.ones(1, dtype=dtype), rows, backend="numba")
    torch.testing.assert_close(got, rows[0], rtol=0, atol=0, equal_nan=True)


@pytest.mark.skipif(sys.platform == "win32", reason="Windows would commit all 4 GB")
def test_more_than_two_billion_weights():
    hidden, dim = 2**19 + 8, 4096
    untouched = mmap.mmap(-1, 2 * hidden * dim)  # takes memory only where it is written
    rows = torch.frombuffer(untouched, dtype=torch.bfloat16).view(hidden, dim)
    h = torch.zeros(hidden, dtype=torch.bfloat16)
    rows[-5:], h[-5:] = 3, 2
    assert sparse_down(h, rows, backend="numba").unique().tolist() == [30]


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16], ids=str)
def test_a_bound_block_follows_edits_and_leaves_its_tensors_resizable(dtype):
    x, weights = problem(2, 40, 70, dtype)
    weights = weights._replace(value=weights.up.clone(), value_bias=weights.up_bias.clone())
    run = cpu.bind(weights)
    for tensor in filter(torch.is_tensor, weights):
        tensor.add_(0.25)
        assert_same(run(x.float(), len(x), False)[0], reference.block(x, weights))
        assert tensor.untyped_storage().resizable()
