"""`sparse_down` and `SparseFFN`, on every back end, against float64."""

import math

import pytest
import torch
from hypothesis import example, given, settings
from hypothesis import strategies as st
from torch import nn

from squared_relu import SparseFFN, sparse_down
from squared_relu.edits import KeptScreen

NAMED = ("torch", "numba", "triton")
BACKENDS = (*NAMED, "auto")
DTYPES = (torch.float32, torch.float16, torch.bfloat16)

every_backend = pytest.mark.parametrize("backend", BACKENDS)
named_backends = pytest.mark.parametrize("backend", NAMED)
every_dtype = pytest.mark.parametrize("dtype", DTYPES, ids=str)
leading = st.lists(st.integers(0, 4), max_size=2).map(tuple)
seeds = st.integers(0, 2**16)


def assert_within_rounding(got, exact, magnitude, dtype, roundings=1):
    """`magnitude` is the same sum taken over absolute values, which bounds float32's error."""
    assert got.dtype == dtype
    assert got.shape == exact.shape
    info = torch.finfo(dtype)
    allowed = (2e-6 + (roundings - 1) * info.eps) * magnitude
    allowed = allowed + info.eps * (exact.abs() + info.smallest_normal)
    assert ((got.double() - exact).abs() <= allowed).all()


def assert_product(h, rows, backend):
    got = sparse_down(h, rows, backend=backend)
    h64, rows64 = h.double(), rows.double()
    assert_within_rounding(got, h64 @ rows64, h64.abs() @ rows64.abs(), h.dtype)


def linear(weight, bias=None):
    layer = nn.Linear(*weight.shape[::-1], bias=bias is not None, dtype=weight.dtype)
    layer.load_state_dict({"weight": weight} | ({} if bias is None else {"bias": bias}))
    return layer


@every_backend
@every_dtype
@settings(max_examples=15)
@given(leading, st.integers(1, 400), st.integers(1, 130), st.floats(0, 1), seeds)
@example((2, 1), 333, 100, 0.9, 0)
@example((), 64, 1, 0.5, 0)
@example((0,), 64, 32, 0.5, 0)
@example((3,), 64, 32, 1.0, 0)
@example((3,), 333, 100, 0.0, 0)
@example((19,), 70, 33, 0.3, 0)
def test_sparse_down_equals_float64(backend, dtype, lead, hidden, dim, zeros, seed):
    torch.manual_seed(seed)
    h = torch.randn(*lead, hidden) * (torch.rand(*lead, hidden) >= zeros)
    assert_product(h.to(dtype), torch.randn(hidden, dim).to(dtype), backend)


@every_dtype
@pytest.mark.parametrize("tokens", [1, 3])
@pytest.mark.parametrize("dim", [64, 320, 353, 768, 1500])  # short of a prefetch's reach, and past
def test_any_number_of_live_rows_fills_the_streams(dim, tokens, dtype):
    rows = torch.randn(400, dim).to(dtype)
    for live in range(35):
        h = torch.randn(tokens, 400) * (torch.randperm(400) < live)
        assert_product(h.to(dtype), rows, "numba")


@pytest.mark.parametrize("backend", ["numba", "auto"])
@pytest.mark.parametrize("lead", [(), (1,), (1, 1), (2,), (0,)])
@pytest.mark.parametrize(("hidden", "dim"), [(70, 33), (1, 5), (0, 5), (5, 0)])
@torch.no_grad()
def test_without_gradients_any_shape_and_strides_will_do(lead, hidden, dim, backend):
    h, rows = torch.randn(*lead, 2 * hidden)[..., ::2], torch.randn(hidden, dim)
    assert_product(h, rows, backend)
    assert_product(h.contiguous(), rows.T.contiguous().T, backend)


@every_backend
@every_dtype
@settings(max_examples=12)
@given(
    leading,
    st.tuples(st.integers(1, 100), st.integers(1, 200), st.integers(1, 100)),
    st.sampled_from(["relu", "relu2"]),
    st.booleans(),
    st.booleans(),
    seeds,
)
@example((2, 1), (100, 333, 100), "relu2", True, True, 0)
@example((), (1, 1, 1), "relu2", False, True, 0)
@example((11,), (64, 96, 64), "relu2", False, False, 0)
def test_block_equals_float64(backend, dtype, lead, sizes, activation, bias, screen, seed):
    torch.manual_seed(seed)
    dim, hidden, out = sizes
    up, down = nn.Linear(dim, hidden, bias).to(dtype), nn.Linear(hidden, out, bias).to(dtype)
    x = torch.randn(*lead, dim).to(dtype)
    sparse = SparseFFN.from_linears(up, down, activation=activation, screen=screen, backend=backend)

    def block64(prepare):
        def apply(layer, x):
            return x @ prepare(layer.weight).T + (prepare(layer.bias) if bias else 0)

        return apply(down, apply(up, prepare(x)).relu() ** (2 if activation == "relu2" else 1))

    roundings = 2 if backend == "auto" else 1  # its dense path rounds where PyTorch's does
    exact, magnitude = block64(torch.Tensor.double), block64(lambda t: t.double().abs())
    assert_within_rounding(sparse(x), exact, magnitude, dtype, roundings)


@pytest.mark.parametrize("backend", ["numba", "auto"])
@every_dtype
@pytest.mark.parametrize("tokens", [1, 3, 40])
@pytest.mark.parametrize("zeros", [0, 0.2, 0.9, 0.999])
def test_matrices_large_enough_for_threads_and_tiles(backend, dtype, tokens, zeros):
    h = torch.randn(tokens, 1001) * (torch.rand(tokens, 1001) >= zeros)
    assert_product(h.to(dtype), torch.randn(1001, 809).to(dtype), backend)


@every_backend
def test_tokens_with_disjoint_live_rows(backend):
    h = torch.randn(2, 1, 64)
    h[0, 0, ::2] = h[1, 0, 1::2] = 0
    assert_product(h, torch.randn(64, 48), backend)


@every_backend
def test_transposed_sliced_and_expanded_tensors(backend):
    h, rows = torch.randn(70, 6).relu(), torch.randn(90, 70)
    assert_product(h.T, rows.T, backend)
    assert_product(h.T[1::2, 3:67:2], rows[5:37, 1:], backend)
    assert_product(h.T[:1].expand(3, 70), rows.T[:, :1].expand(70, 5), backend)


@every_backend
@pytest.mark.parametrize("shape", [(0, 5), (5, 0)])
def test_empty_matrices(backend, shape):
    h, rows = torch.ones(2, shape[0]), torch.ones(shape)
    assert torch.equal(sparse_down(h, rows, backend=backend), h @ rows)


@every_backend
@every_dtype
@pytest.mark.parametrize("value", [math.nan, math.inf, -math.inf])
def test_nan_and_infinite_activations_propagate(backend, dtype, value):
    h, rows = torch.zeros(2, 70, dtype=dtype), torch.randn(70, 37).to(dtype)
    h[0, 5], h[:, 9], rows[5, 3] = value, 1, 0
    expected = (h.float() @ rows.float()).to(dtype)
    torch.testing.assert_close(sparse_down(h, rows, backend=backend), expected, equal_nan=True)


@every_backend
@pytest.mark.parametrize("screen", [False, True])
@pytest.mark.parametrize("value", [math.nan, math.inf, -math.inf])
def test_nan_and_infinite_inputs_propagate_through_a_block(backend, screen, value):
    up, down, x = nn.Linear(37, 70), nn.Linear(70, 37), torch.randn(2, 37)
    x[0, 35] = value
    got = SparseFFN.from_linears(up, down, screen=screen, backend=backend)(x)
    torch.testing.assert_close(got, down(up(x).relu().square()), equal_nan=True)


@named_backends
@every_dtype
def test_skipped_rows_are_never_used(backend, dtype):
    h, rows = torch.randn(3, 200).relu().to(dtype), torch.randn(200, 45).to(dtype)
    clean = sparse_down(h, rows, backend=backend)
    rows[h[1] == 0] = math.nan
    got = sparse_down(h, rows, backend=backend)
    assert torch.equal(got[1], clean[1])
    assert got[0].isnan().all()  # its neighbours do need some of those rows


@named_backends
def test_rows_behind_the_screen_are_never_used(backend, monkeypatch):
    up, down, x = nn.Linear(64, 200), nn.Linear(200, 64), torch.randn(64)
    sparse = SparseFFN.from_linears(up, down, screen=True, backend=backend)
    clean, far_below_zero = sparse(x), up(x) < -0.1
    assert far_below_zero.sum() > 50
    monkeypatch.setattr(KeptScreen, "refresh", lambda self: None)
    up.weight.data[far_below_zero] = math.nan
    assert torch.equal(sparse(x), clean)


@every_backend
@pytest.mark.parametrize("tokens", [1, 20])
def test_float16_squares_in_float32(backend, tokens):
    up, down = linear(torch.ones(1, 1).half()), linear(torch.full((1, 1), 0.001).half())
    x = torch.full((tokens, 1), 300.0).half()
    assert down(up(x).relu().square()).isinf().all()
    got = SparseFFN.from_linears(up, down, backend=backend)(x)
    assert got.flatten().tolist() == pytest.approx([90] * tokens, abs=0.1)


@every_backend
@pytest.mark.parametrize(("activation", "expected"), [("relu2", [0, 4]), ("relu", [0, 2])])
def test_each_activation_is_its_own(backend, activation, expected):
    same = linear(torch.eye(2))
    sparse = SparseFFN.from_linears(same, same, activation=activation, backend=backend)
    assert sparse(torch.tensor([-1.0, 2.0])).tolist() == expected


@every_backend
def test_calls_repeat_and_leave_their_inputs_alone(backend):
    torch.optim.AdamW([nn.Parameter(torch.ones(1))])  # imports Triton, where it is installed
    h, rows = torch.randn(2, 77).relu(), torch.randn(77, 53)
    before = h.clone(), rows.clone()
    first = sparse_down(h, rows, backend=backend)
    assert torch.equal(sparse_down(h, rows, backend=backend), first)
    torch.testing.assert_close((h, rows), before, rtol=0, atol=0)


@every_backend
def test_backward_is_a_clear_error(backend):
    out = sparse_down(torch.ones(2, 1, 4, requires_grad=True), torch.ones(4, 3), backend=backend)
    out += 1
    assert out.unique().tolist() == [5]
    with pytest.raises(RuntimeError, match="for inference"):
        out.sum().backward()


@pytest.mark.parametrize(
    ("h", "rows", "backend", "message"),
    [
        (torch.ones(5), torch.ones(4, 3), "auto", r"shape mismatch: h is \(5,\)"),
        (torch.ones(()), torch.ones(4, 3), "auto", "shape mismatch"),
        (torch.ones(()), torch.ones(1, 3), "auto", "shape mismatch"),
        (torch.ones(4, 1), torch.ones(4, 3), "numba", "shape mismatch"),
        (torch.ones(4), torch.ones(4, 3).half(), "numba", "dtype mismatch"),
        (torch.ones(4, device="meta"), torch.ones(4, 3), "numba", "device mismatch"),
        (torch.ones(4), torch.ones(4), "auto", "rows must have shape"),
        (torch.ones(4).half(), torch.ones(4, 3), "auto", "dtype mismatch"),
        (torch.ones(4).double(), torch.ones(4, 3).double(), "auto", "float64"),
        (torch.ones(4), torch.ones(4, 3, device="meta"), "auto", "device mismatch"),
        (torch.ones(4, device="meta"), torch.ones(4, 3, device="meta"), "numba", "not on meta"),
        (torch.ones(4), torch.ones(4, 3), "cuda", "unknown backend 'cuda'"),
        ([1.0], torch.ones(1, 3), "auto", "must be tensors"),
    ],
)
@pytest.mark.parametrize("grad", [False, True])
def test_mistakes_are_named(h, rows, backend, message, grad):
    with torch.set_grad_enabled(grad), pytest.raises((ValueError, TypeError), match=message):
        sparse_down(h, rows, backend=backend)
