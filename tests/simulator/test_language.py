"""The simulator against values worked out by hand, Triton's interpreter and Triton's compiler."""

import functools
import inspect
import itertools
import json
import math
import types

import pytest
import torch

from squared_relu import simulator
from squared_relu.kernels import portable, tl, toolchain
from squared_relu.simulator import KernelError
from tests.simulator.snippets import X, arguments, kernel_from, kernel_of, needs_triton, run

pytestmark = pytest.mark.filterwarnings("error::squared_relu.simulator.UndefinedWarning")
NAN, INF = math.nan, math.inf


def each(function):
    return [float(function(x)) for x in X]


ACCEPTED = {
    "y = (i - 7) // 2": [-3, -3, -2, -2, -1, -1, 0, 0],
    "a = -7\ny = a // 2": [-3] * 8,
    "y = -7 // 2": [-4] * 8,  # both are constants, so the compiler lets Python divide them
    "y = (i - 7) % 3": [-1, 0, -2, -1, 0, -2, -1, 0],
    "y = i / 2": [0, 0.5, 1, 1.5, 2, 2.5, 3, 3.5],
    "y = (i + 1) * 1073741824 > 0": [1, 0, 0, 0, 1, 0, 0, 0],
    "y = (i + 1).to(tl.int64) * 1073741824 > 0": [1] * 8,
    "y = ((i << 2) >> 1 | 1) ^ 2": [3, 1, 7, 5, 11, 9, 15, 13],
    "y = ~(x > 0) & (i != 1)": [1, 0, 1, 0, 0, 0, 0, 0],
    "y = x.to(tl.int32)": each(int),
    "h = x.to(tl.float16)\ny = h * h": [49, 2.25, 0, 0.0625, 1, 4, 9, INF],
    "y = x.to(tl.float16) * 300.0": [-2100, -450, 0, 75, 300, 600, 900, INF],
    "y = tl.sum(tl.full((N,), 10000, tl.float16), axis=0)": [INF] * 8,
    "y = tl.sum(tl.full((N,), 100, tl.int8))": [800] * 8,
    "y = tl.sum(x > 0, 0)": [5] * 8,
    "y = tl.maximum(x, 0.0)": each(lambda x: max(x, 0)),
    "y = min(n, 5) + max(N, 2)": [13] * 8,
    "y = tl.maximum(x / x, 2.0, propagate_nan=tl.PropagateNan.ALL)": [2, 2, NAN, 2, 2, 2, 2, 2],
    "y = tl.where(x / x != 0, 1, 0)": [1] * 8,
    "y = tl.where(x > 0, x, -x) - tl.abs(x)": [0] * 8,
    "y = tl.exp(tl.log(tl.sqrt(x * x + 1)))": each(lambda x: math.hypot(x, 1)),
    "y = tl.sigmoid(x) + tl.math.floor(x)": each(lambda x: 1 / (1 + math.exp(-x)) + x // 1),
    "y = x.max(axis=0) + tl.min(x) + tl.argmax(x, 0)": [300] * 8,
    "y = tl.cumsum(i, 0)": [0, 1, 3, 6, 10, 15, 21, 28],
    "y = tl.sum(x[:, None] * i[None, :], axis=1)": each(lambda x: 28 * x),
    "y = tl.reshape(tl.trans(i.reshape(2, 4)), (N,))": [0, 4, 1, 5, 2, 6, 3, 7],
    "a = tl.full((16, 16), 2, tl.float32)\ny = tl.max(tl.dot(a, a, a))": [66] * 8,
    "y = tl.load(x_ptr + i + 6, mask=i + 6 < n, other=-1)": [3, 300, *[-1] * 6],
    "y = tl.load(x_ptr + n - 1).to(out_ptr.dtype.element_ty)": [300] * 8,
    "tl.atomic_add(x_ptr + i // 4, 1.0)\ny = tl.load(x_ptr + i)": [-3, 2.5, *X[2:]],
    "y = tl.atomic_max(x_ptr + i, 1.0) + tl.load(x_ptr + i)": each(lambda x: x + max(x, 1)),
    "y = twice(x) + twice(x, TIMES=FIXED)": each(lambda x: 5 * x),
    "y = tl.cdiv(n, 3) + triton.cdiv(N, 3) + tl.num_programs(1)": [7] * 8,
    "M: tl.constexpr = 2 * N\ny = tl.sum(tl.arange(0, M))": [120] * 8,
    "y = 0.0\nfor k in range(0, N, 2):\n    y += tl.load(x_ptr + k)": [-3] * 8,
    "y = 0\nfor k in tl.static_range(3):\n    y = y + x * k": each(lambda x: 3 * x),
    "y = 1\nwhile y < n:\n    y *= 3": [9] * 8,
    "if n > 9:\n    y = x\nelse:\n    y = -x": each(lambda x: -x),
    "if n > 2 and n < 9:\n    return\ny = x": [0] * 8,
    "a, b = x, 2\ny = a * b if N > 4 else a": each(lambda x: 2 * x),
    "y = tl.clamp(x, -1.0, 2.5)": each(lambda x: min(max(x, -1), 2.5)),
    "y = tl.cumsum(i, 0, reverse=True)": [28, 28, 27, 25, 22, 18, 13, 7],
    "y = tl.cumprod(i + 1, 0)": [math.factorial(k) for k in range(1, 9)],
    "y = tl.associative_scan(i, 0, plus, True)": [28, 28, 27, 25, 22, 18, 13, 7],
    "y, = tl.reduce(tl.associative_scan((i,), 0, plus), 0, plus)": [84] * 8,
    "y = tl.argmax(i // 3, 0) + tl.argmin(x[:, None] * (i - 3), -1)": [13, 13, *[6] * 6],
    "y = tl.max(x[:, None] * i, None, keep_dims=True).reshape(1)": [2100] * 8,
    "y = x if x_ptr.dtype == out_ptr.dtype and (x_ptr + i).type.scalar == x_ptr.type else -x": X,
    "y = x if x.type != tl.float32 and n.type == tl.int32 else -x": X,
    "y = x.to(tl.int32, bitcast=True) >> 23 & 255": [129, 127, 0, 125, 127, 128, 128, 135],
    "y = (i - 1).to(tl.uint32) >> 31": [1, *[0] * 7],
    "y = tl.gather(x, 7 - i, 0) - tl.flip(x, 0)": [0] * 8,
    "a, b = tl.split(tl.join(x, 2 * x))\ny = b - a": X,
    "a, b = tl.max(-x, 0, True)\ny = a + b + tl.argmin(-x, 0)": [14] * 8,
    "y = tl.reshape(tl.permute(i.reshape(2, 2, 2), 2, 0, 1), [N])": [0, 2, 4, 6, 1, 3, 5, 7],
    "y = tl.softmax(i * 0.0) + tl.erf(x) + tl.fma(x, x, 1.0)": each(
        lambda x: 1.125 + math.erf(x) + x * x
    ),
    "a = tl.full((2, 16, 16), 1, tl.float16)\ny = tl.max(tl.dot(a, a + a))": [32] * 8,
    "p = i\np += x_ptr + 1\np -= 1\ny = tl.load(p)": X,
    "y = x\nz = y\nz += 1": X,
    "y = tl.load(tl.where(i < 4, x_ptr + i, x_ptr))": [*X[:4], *[-7] * 4],
    "y = tl.load(tl.broadcast_to(x_ptr + 7, N), eviction_policy='evict_last')": [300] * 8,
    "y = x if x.dtype.is_floating() and x_ptr.type.element_ty == tl.float32 else -x": X,
}

# Triton's interpreter departs from a GPU on these, or cannot run them.
COMPILED_ONLY = {
    "y = 0\nfor k in tl.range(n, 0, -3, num_stages=2):\n    y += k": [15] * 8,
    "y = tl.maximum(x / x, 2.0)": [2] * 8,
    "y = (x > 0) + (x > 1)": [0, 0, 0, 1, 1, 0, 0, 0],
    "b = x.to(tl.bfloat16)\ny = b * b + b": [42, 0.75, 0, 0.3125, 2, 6, 12, 90624],
    "y = tl.atomic_xchg(x_ptr + i, 1.0) + tl.load(x_ptr + i)": each(lambda x: x + 1),
    "tl.atomic_max(out_ptr + i, x / x)\ny = tl.load(out_ptr + i)": [1, 1, NAN, *[1] * 5],
    "tl.atomic_min(out_ptr + i, x / x - 2)\ny = tl.load(out_ptr + i)": [-1, -1, 0, *[-1] * 5],
    "y = (x > 0) and (i < 6) or (i == 0)": [1, 0, 0, 1, 1, 1, 0, 0],
    "y = not (x > 0)": [1, 1, 1, 0, 0, 0, 0, 0],
    "y = tl.ceil(tl.full((N,), 1e-40, tl.float32))": [0] * 8,
    "tl.atomic_add(out_ptr + i, 1e-40)\ny = tl.load(out_ptr + i) > 0": [0] * 8,
    "y = tl.full((N,), 1, tl.bfloat16) * 1e-7 > 0": [0] * 8,  # such a constant has six decimals
    "y = seven(n) // 2": [-3] * 8,  # which return runs is not known at compile time
    "y = tl.cumsum(i > 2, dtype=tl.int1) * 2 + tl.sum(i > 1, dtype=tl.int1)": [0, 0, *[0, 2] * 3],
    "y = tl.sum(tl.where(i < 2, 256 - 255 * i, i // 7).to(tl.bfloat16))": [256] * 8,
    "y = max(x / x, 2.0, propagate_nan=tl.PropagateNan.ALL)": [2, 2, NAN, 2, 2, 2, 2, 2],
    "y = (-7 if n > 2 else 7) // 2": [-3] * 8,
    "y = tl.sum(x > 0) - 6 > 0": [1] * 8,  # a sum of masks is unsigned
    "y = (x * 1e9 / (x != 0)).to(tl.int32) // 2**28": [-8, -5, 0, 0, 3, 7, 7, 7],
    "y = 1 / tl.minimum(x * 0, tl.abs(x) * 0)": [-INF, -INF, *[INF] * 6],
    "y = 1 / tl.max(x * 0) + 1 / (i * -0.0)": [INF] * 8,
    "y = (1 << (i * 8)) != 0": [1] * 4 + [0] * 4,
    "y = (i.to(tl.float64) * 0 + 0.1 - 0.125 + 0.025) * 1e11 + N.value": [8] * 8,
    "y = tl.extra.libdevice.tanh(x) + tl.constexpr(2)": each(lambda x: math.tanh(x) + 2),
}

REFUSED = {
    "y = tl.arange(0, 100)": "power of 2, not 100",
    "y = tl.zeros((3,), tl.float32)": "power of 2, not 3",
    "y = tl.arange(-4, 4)": "below 0",
    "y = tl.full((N,), x, tl.float32)": "size 8",
    "y = x\nwhile n:\n    n -= 1": "true or false",
    "y = tl.arange(0, n)": "compile time",
    "M = N\ny = tl.arange(0, M)": "compile time",
    "y = tl.zeros((2048, 1024), tl.int8)": "exceeds",
    "y = x.relu()": "no .relu",
    "y = x.float()": "no .float",
    "y = x.sum(dim=0)": "dim",
    "y = tl.relu(x)": "no tl.relu",
    "y = torch.relu(x)": "global torch",
    "y = x * PLAIN": "global PLAIN",
    "y = plain(x)": "global plain",
    "y = abs(x)": "abs is not defined",
    "y = x**2": r"x \* x",
    "y = +x": r"leading \+",
    "y = x\nfor k in tl.static_range(n):\n    y += k": "compile-time number\n",
    "y = tl.zeros((N,), x_ptr.dtype)": "element_ty missing",
    "y = x @ x": "no @",
    "y = x[0]": "only with : and None",
    "y = x[:4]": "only with : and None",
    "y = x\ny[0] = 1.0": "part of a value",
    "y = x_ptr[i]": "tl.load",
    "y = x_ptr * 2": "tl.load",
    "y = tl.load(x)": "needs a pointer",
    "y = tl.load(x_ptr + i / 2)": "not floats",
    "y = tl.load(x_ptr + i, other=0.0)": "together with `mask`",
    "y = tl.load(x_ptr + i, mask=x, other=0.0)": "mask must be true or false",
    "y = tl.load(x_ptr, mask=i < 2, other=0.0)": "pointers of shape",
    "y = x[:, None] + x[None, :]": "pointers of shape",
    "y = x + tl.arange(0, 4)": "cannot broadcast",
    "y = x // 2": "need integers",
    "y = x > 0 & i < 2": "chain",
    "y = i.to(tl.int8) + 1000": "out of range",
    "y = tl.exp(x.to(tl.float16))": "needs float32",
    "y = tl.dot(x, x)": "needs shapes",
    "y = one.to(tl.int64)": "equal to 1",
    "y = x\nif x > 0:\n    y = -x": "tl.where",
    "y = x\nfor k in range(N):\n    break": "no break",
    "y = x\nfor k in range(N):\n    continue": "no break",
    "y = x\nfor j, k in range(N):\n    y += k": "one name",
    "y = x\nfor k in x:\n    y += k": "must run over range",
    "y = x\nfor k in range(N):\n    if k > 2:\n        return": "inside a loop",
    "y = 0\nfor k in range(N):\n    y += x": "enters this loop or branch as int32",
    "y = 0.0\nfor k in range(N):\n    y += x": r"leaves as fp32 of shape \(8,\)",
    "for k in range(N):\n    y = x": "y is not defined",
    "if n > 2:\n    y = x": "y is not defined",
    "import math\ny = x": "Import",
    "tl.static_assert(N > 8, 'too small')\ny = x": "too small",
    "y = tl.sum(x > 0) // n": "cannot divide uint32 by int32",
    "y = i.to(tl.uint32) + -1": "out of range",
    "y = x.to(tl.int16, bitcast=True)": "cannot bitcast",
    "y = tl.clamp(i, 0, 3)": "needs floats",
    "y = not n": "true or false",
    "y = int(n)": "compile-time number",
    "y = tl.sum(x, n)": "compile-time number",
    "a = tl.zeros((16, 16), tl.float16)\ny = tl.max(tl.dot(a, a, a))": "acc and out_dtype",
}

OUTSIDE = [
    "y = tl.rand(1, i)",
    "y = tl.extra.libdevice.j0(x)",
    "y = x.to(tl.float16, fp_downcast_rounding='rtz')",
    "y = x.to(tl.float8e5).to(tl.float32)",
    "y = x_ptr.to(tl.int64)",
    "y = tl.load(tl.where(i < 4, x_ptr + i, out_ptr + i))",
    "y = x.ravel()",
    "y = Pair(x, x).a",
    "y = x\ntl.static_print(N.type)",
    "y = x if hasattr(tl, 'sort') else -x",
    "y = x if getattr(tl, 'sort', None) is None else -x",
    "y = x\ntl.device_print('x', x, hex=True)",
    "y, z = [a + 1 for a in (x, x)]",
    "y = x if isinstance(x, tl.tensor) else -x",
]


@pytest.mark.parametrize(("body", "want"), (ACCEPTED | COMPILED_ONLY).items())
def test_computes_as_triton_does(body, want):
    assert run(body) == pytest.approx(want, rel=1e-5, nan_ok=True)


@needs_triton
def test_tritons_interpreter_gives_the_same_values():
    script = f"""
import json, runpy
tests = runpy.run_path({__file__!r})
print(json.dumps([tests["run"](body) for body in tests["ACCEPTED"]]))
"""
    for body, values in zip(ACCEPTED, json.loads(toolchain.interpret(script)), strict=True):
        assert values == pytest.approx(ACCEPTED[body], rel=1e-5, nan_ok=True), body


@needs_triton
@pytest.mark.filterwarnings("ignore:Logical operators")
def test_the_compiler_accepts_what_the_simulator_accepts_or_names_as_outside():
    parts = {f"part{k}": kernel_of(b) for k, b in enumerate([*ACCEPTED, *COMPILED_ONLY, *OUTSIDE])}
    calls = "".join(f"    {name}(x, out, n, one, N)\n" for name in parts)
    whole = kernel_from(
        f"@triton.jit\ndef kernel(x, out, n, one, N: tl.constexpr):\n{calls}", **parts
    )
    assert ".entry kernel" in toolchain.compile_for("sm_80", whole, *arguments()).assembly


@pytest.mark.parametrize("body", OUTSIDE)
def test_names_what_it_does_not_cover(body):
    with pytest.raises(KernelError, match="outside the simulator"):
        run(body)


@pytest.mark.parametrize("body", REFUSED)
def test_refuses_with_a_reason_and_a_line(body):
    with pytest.raises(KernelError, match=REFUSED[body]) as caught:
        run(body)
    assert "in kernel, line " in str(caught.value)


@needs_triton
@pytest.mark.parametrize("body", REFUSED)
def test_the_compiler_refuses_what_the_simulator_refuses(body):
    from triton.compiler.errors import CompilationError

    if REFUSED[body] == "chain" and not portable.real.__version__.startswith(("3.6.", "3.7.")):
        pytest.skip("later versions accept it; the simulator keeps to what all of them accept")
    with pytest.raises((CompilationError, RuntimeError)):
        toolchain.compile_for("sm_80", kernel_of(body), *arguments())


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("assert n < 8, 'too long'", "too long"),
        ("tl.device_assert(x > 0, 'negative', mask=i < 4)", "negative"),
        ("tl.assume(n == 0)", "tl.assume"),
        ("for k in range(n, 0, -n):\n    pass", "counts down only"),
    ],
)
def test_refuses_what_a_gpu_would_get_wrong_in_silence(line, message):
    assert run("tl.device_assert(x > 0, mask=i > 3)\nassert n == 8\ny = x") == X
    with pytest.raises(KernelError, match=message):
        run(f"{line}\ny = x")


@pytest.mark.parametrize(
    ("how", "kept"), [("", 1), ("input_precision='tf32'", 0), ("allow_tf32=True", 0)]
)
def test_dot_rounds_to_tf32_when_asked(how, kept):
    a = "a = tl.full((16, 16), 1 + 2**-12, tl.float32)"
    assert run(f"{a}\ny = tl.max(tl.dot(a, a * 0 + 256, {how})) - 4096") == [kept] * 8


def test_bfloat16_rounds_as_torch_does():
    bits = torch.randint(-(2**31), 2**31, (8, 512), generator=torch.Generator().manual_seed(0))
    bits[0] &= -(2**15)  # ties
    x, out = bits.int().view(torch.float32), torch.zeros(4096, dtype=torch.bfloat16)
    kernel_of("y = x")[(1,)](x, out, 0, 1, 4096)
    torch.testing.assert_close(out, x.flatten().bfloat16(), rtol=0, atol=0, equal_nan=True)


TYPES = "int1 int8 int16 int32 int64 uint8 uint16 uint32 uint64 float16 bfloat16 float32 float64"


@needs_triton
def test_types_are_promoted_as_the_compiler_promotes_them(capsys):
    values = {f"a_{name}": f"x.to(tl.{name})" for name in TYPES.split()}
    start = "".join(f"{name} = {value}\n" for name, value in values.items()) + "y = x\n"
    results = [f"{a} + {b}" for a, b in itertools.combinations_with_replacement(values, 2)]
    forms = "A * 2; A * 0.5; A / 2.0; A / A; tl.maximum(A, 1); tl.where(x > 0, A, 1); tl.sum(A)"
    forms += "; tl.max(A); tl.max(A, 0, True)[0]; tl.cumsum(A); tl.abs(A)"
    results += [form.replace("A", a) for form in forms.split("; ") for a in values]
    run(start + "".join(f"tl.static_print(({result}).dtype)\n" for result in results))
    found = zip(results, capsys.readouterr().out.split(), strict=True)
    checks = "".join(f"tl.static_assert(({r}).dtype.name == {name!r})\n" for r, name in found)
    assert toolchain.compile_for("sm_80", kernel_of(start + checks), *arguments()).assembly


@needs_triton
def test_each_function_takes_tritons_arguments_or_refuses_them():
    def parameters(function):
        found = inspect.signature(getattr(function, "fn", function)).parameters.values()
        return {p.name: p for p in found if not p.name.startswith("_")}

    block_pointers = {"boundary_check", "padding_option"}
    absent = {"load": block_pointers, "store": {"boundary_check"}, "device_print": {"hex"}}
    absent["static_print"] = {"sep", "end", "file", "flush"}  # these go straight to print
    functions = types.FunctionType | functools.partial
    shared = [name for name in tl.__all__ if isinstance(vars(simulator.tl).get(name), functions)]
    assert len(shared) > 60
    for name in shared:
        ours, theirs = parameters(getattr(simulator.tl, name)), parameters(getattr(tl, name))
        assert theirs.keys() - ours.keys() == absent.get(name, set()) & theirs.keys(), name
        placed = [p.name for p in ours.values() if p.kind == p.POSITIONAL_OR_KEYWORD]
        assert all(a == b for a, b in zip(placed, theirs, strict=False)), name
