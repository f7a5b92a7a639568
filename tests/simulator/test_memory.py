"""What a simulated kernel may touch, the record of it, and values that were never loaded."""

import linecache
import math
import threading

import numpy as np
import pytest
import torch

from squared_relu.kernels import tl, triton
from squared_relu.simulator import KernelError, OutOfBounds, OutOfSteps, UndefinedWarning, trace
from tests.simulator.snippets import X, arguments, kernel_of, run

pytestmark = pytest.mark.filterwarnings("error::squared_relu.simulator.UndefinedWarning")


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("y = tl.load(x_ptr + i + 2)", r"x_ptr has 8 elements, and offset 8 .*\(2 of 8"),
        ("y = tl.load(x_ptr + i - 1)", "offset -1"),
        ("y = x\ntl.store(out_ptr + 8, 1.0)", "tl.store is out of bounds: out_ptr"),
        ("y = tl.atomic_add(out_ptr + i * 2, x)", "tl.atomic_add is out of bounds"),
        ("y = tl.load(x_ptr + i + tl.program_id(0))", r"line 25, program \(1,\): y = tl.load"),
    ],
)
def test_refuses_access_out_of_bounds(body, message):
    with pytest.raises(OutOfBounds, match=message):
        run(body, grid=(2,))


@triton.jit
def copy(source, target, n, stride, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(target + i, tl.load(source + i * stride, mask=i < n), mask=i < n)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.int8, torch.bool])
def test_reads_a_strided_view_and_writes_any_type(dtype):
    source, target = (torch.randn(30) * 9).requires_grad_()[3::2], torch.zeros(14, dtype=dtype)
    copy[lambda meta: (triton.cdiv(14, meta["BLOCK"]),)](source, target, 14, 2, 4, num_warps=2)
    assert torch.equal(target, (source.char() if dtype == torch.bool else source).to(dtype))


def test_a_view_does_not_open_the_rest_of_its_storage():
    with pytest.raises(OutOfBounds):
        copy[(1,)](torch.zeros(30)[:3], torch.zeros(4), 4, 1, 4)


def test_the_trace_has_each_access_of_each_program():
    source, target = torch.zeros(3, 4, dtype=torch.float16), torch.zeros(6)
    with trace() as t:
        copy[(2,)](source, target, 6, 2, BLOCK=4)
    assert [(a.program, a.kind, a.argument, a.offsets.tolist()) for a in t.accesses()] == [
        ((0,), "load", "source", [0, 2, 4, 6]),
        ((0,), "store", "target", [0, 1, 2, 3]),
        ((1,), "load", "source", [8, 10]),
        ((1,), "store", "target", [4, 5]),
    ]
    assert (t.bytes_read(source), t.bytes_read("target"), t.bytes_written()) == (12, 0, 24)
    assert t.reads(source).tolist() == [[1, 0, 1, 0]] * 3
    assert t.writes("target").tolist() == [1] * 6
    assert "tl.store" in linecache.getline(__file__, t.accesses()[0].line)
    for stranger in ("sauce", torch.zeros(3, 4)):
        with pytest.raises(LookupError):
            t.bytes_read(stranger)


def test_a_tensor_given_twice_has_its_accesses_in_order():
    x = torch.zeros(8)
    with trace() as t:
        copy[(2,)](x, x, 8, 1, 4)
    assert [access.kind for access in t.accesses(x)] == ["load", "store"] * 2


def test_an_address_repeated_in_one_load_counts_once():
    with trace() as t:
        copy[(2,)](torch.zeros(1), torch.zeros(8), 8, 0, 4)
    assert (t.bytes_read(), t.reads("source").item()) == (8, 2)


def test_a_trace_sees_only_its_own_thread():
    with trace() as t:
        other = threading.Thread(target=run, args=["y = x"])
        other.start()
        other.join()
    assert t.launches == []


def test_finds_races():
    def races(body, programs):
        with trace() as t:
            run(body, grid=(programs,))
        return t.races()

    assert races("y = tl.load(out_ptr + i) + x", 1) == []
    assert races("y = tl.load(out_ptr + i) + x", 2) == ["out_ptr"]
    assert races("tl.atomic_add(out_ptr + i, x)\nreturn", 2) == []


def test_a_budget_stops_an_endless_loop():
    with trace(max_steps=100), pytest.raises(OutOfSteps):
        run("while n > 0:\n    pass")


@pytest.mark.parametrize("library", [torch, np])
def test_the_gaps_of_a_view_are_not_its_elements(library):
    whole = library.ones((4, 6))
    copy[(1,)](whole[:, :2], library.zeros(4), 4, 6, 4)
    with pytest.raises(OutOfBounds, match=r"shape \(4, 2\) and strides \(6, 1\), and offset 2 "):
        copy[(1,)](whole[:, :2], library.zeros(4), 4, 1, 4)
    with pytest.raises(OutOfBounds, match=r"tl\.store"):
        copy[(1,)](library.zeros(4), whole[:, 0], 4, 1, 4)
    assert (whole == 1).all()


def test_arrays_are_counted_as_arrays():
    source, target = np.arange(6, dtype=np.uint16).reshape(2, 3).T, np.zeros(4)
    with trace() as t:
        copy[(1,)](source, target, 2, 4, 4)
    assert target.tolist() == [0, 4, 0, 0]
    assert np.array_equal(t.reads(source), [[1, 0], [0, 1], [0, 0]])
    assert [access.size for access in t.accesses()] == [4, 4]
    with pytest.raises(KernelError, match="pass a copy"):
        copy[(1,)](target[::-1], target, 1, 1, 4)


def test_an_access_after_a_call_has_the_callers_line():
    with trace() as t:
        run("y = tl.load(x_ptr + twice(i) // 2)")
    assert [access.line for access in t.accesses()] == [24, 25, 26]


# Undefined values

LOADED = "m = i < 5\nu = tl.load(x_ptr + i, mask=m)\n"
USED = [
    "y = u",
    "y = tl.sum(twice(u))",
    "y = tl.max(u)",
    "y = u > 0",
    "y = u * m",  # it could be infinite
    "y = tl.where(u > 0, x, 0)",
    "y = tl.where(m, tl.flip(u, 0), 0)",
    "y = tl.where(m, tl.cumsum(u, 0, reverse=True), 0)",
    "y = tl.where(m, tl.gather(u, 7 - i, 0), 0)",
    "y = tl.reduce(u, 0, plus)",
    "y = tl.load(x_ptr + i, mask=u > 0, other=0)",
    "y = tl.load(x_ptr + i, mask=m, other=u)",
    "y = tl.load(x_ptr + (u > 0))",
    "a = tl.broadcast_to((u * 1.0)[:, None], 8, 32).reshape(16, 16)\ny = tl.min(tl.dot(a, a))",
    "y = x\ntl.atomic_add(x_ptr + i, u)",
    "y = x\ntl.store(x_ptr + i, 1, mask=u > 0)",
    "y = x\nif tl.sum(u) > 0:\n    y = -x",
    "y = x\nfor k in range(tl.sum(u > 0)):\n    y = -x",
]
MASKED_AWAY = [
    "y = x",
    "y = x\ntl.store(x_ptr + i, u + 1, mask=m)",
    "y = tl.sum(tl.where(m, u * u, 0))",
    "y = tl.sum((u > 0) & m) + tl.sum((u > 0) | ~m) + tl.sum(m and u > 0)",
    "y = tl.sum(u.to(tl.int32) * m)",
    "y = tl.where(m, tl.cumsum(u, 0) + tl.associative_scan(u, 0, plus), 0)",
    "y = tl.where(m, tl.sum(u[:, None] * x[None, :], 1), 0)",
    "y = tl.gather(u, i // 2, 0)",
    "y = tl.load(x_ptr + (u > 0), mask=m, other=0)",
    "y = tl.where(m, tl.load(x_ptr + i, mask=u > 0, other=0), 0)",
    "y = tl.load(x_ptr + i, mask=i < n)",
    "y = tl.where(i > 0, n // i, 0)",
]


@pytest.mark.parametrize("dtype", [torch.float32, torch.int32], ids=str)
@pytest.mark.parametrize("body", USED)
def test_using_what_a_masked_load_left_undefined_is_explained(body, dtype):
    x, *others = arguments()
    if (body, dtype) == ("y = u * m", torch.int32):
        body = "y = u * ~m"
    with pytest.warns(UndefinedWarning, match="On line 26 of kernel, .* no `other`"):
        kernel_of(LOADED + body)[(1,)](x.to(dtype), *others)


@pytest.mark.parametrize("dtype", [torch.float32, torch.int32], ids=str)
@pytest.mark.parametrize("body", MASKED_AWAY)
def test_masking_it_away_gets_no_warning(body, dtype):
    x, out, *others = arguments()
    kernel_of(LOADED + body)[(1,)](x.to(dtype), out, *others)
    assert out.isfinite().all()


def test_an_undefined_float_is_nan_and_the_warning_points_at_the_store():
    with pytest.warns(UndefinedWarning) as caught:
        assert run(LOADED + "y = u") == pytest.approx([*X[:5], *[math.nan] * 3], nan_ok=True)
    assert "tl.store" in linecache.getline(caught[0].filename, caught[0].lineno)


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("y = n % i", "divided by zero"),
        ("y = tl.gather(x, i + 1, 0)", "out of range"),
        ("y = x.to(tl.int8)", "out of range for int8"),
        ("y = tl.argmax(x / x, 0)", "NaN"),
        ("y = tl.atomic_add(x_ptr + i, 1.0, mask=i < 2)", "mask was false"),
    ],
)
def test_other_undefined_values_are_explained(body, cause):
    with pytest.warns(UndefinedWarning, match=cause):
        run(body)
