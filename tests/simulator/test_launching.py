"""Launches: their arguments, the autotuner's part, the real Triton's kernels, and NumPy alone."""

import contextvars
import subprocess
import sys

import pytest
import torch

from squared_relu.kernels import portable, tl, toolchain, triton
from squared_relu.simulator import KernelError, trace
from tests.simulator.snippets import kernel_from, needs_triton, run

either_triton = pytest.mark.parametrize(
    "triton", [triton, pytest.param(portable.real, marks=needs_triton)], ids=["portable", "real"]
)


@triton.jit
def copy(source, target, n, stride, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(target + i, tl.load(source + i * stride, mask=i < n), mask=i < n)


@pytest.mark.parametrize(
    ("launch", "message"),
    [
        (lambda a: copy(a, a, 4, 1, 4), "needs a grid"),
        (lambda a: copy[1](a, a, 4, 1, 4), "is a tuple"),
        (lambda a: copy[(1.0,)](a, a, 4, 1, 4), "integers"),
        (lambda a: copy[(1, 65536)](a, a, 4, 1, 4), "at most"),
        (lambda a: copy[(1,)](a, a, 4, 1), "BLOCK"),
        (lambda a: copy[(1,)](a.tolist(), a, 4, 1, 4), "source must be a torch tensor"),
        (lambda a: copy[(1,)](a.to("meta"), a, 4, 1, 4), "cpu and meta"),
        (lambda a: copy[(1,)](a.cfloat(), a, 4, 1, 4), "complex64"),
        (lambda a: copy[(1,)](a, a, 4, 1, 4, extern_libs={}), "extern_libs.*outside the simulator"),
        (lambda a: triton.jit(inline=True), "inline is misspelt"),
        (lambda a: triton.autotune([], [], reset=["a"]), "reset is misspelt"),
        (lambda a: tuned(triton)[(1,)](a, a, B=2), "autotune sets B"),
        (lambda a: run("return x"), "cannot return a value"),
        (lambda a: triton.jit(eval("lambda: 0")), "linecache"),
    ],
)
def test_a_wrong_launch_says_why(launch, message):
    with pytest.raises(KernelError, match=message):
        launch(torch.zeros(4))


@triton.jit
def exp(pointer):
    tl.store(pointer, tl.exp(tl.load(pointer)))


@needs_triton
def test_a_kernel_may_share_its_name_with_a_function_of_tl():
    assert "ex2" in toolchain.compile_for("sm_80", exp, torch.zeros(1)).assembly


def test_a_kernel_inside_a_function_sees_its_neighbours():
    step = tl.constexpr(5)

    @triton.jit
    def shifted(x):
        return x + step

    @triton.jit
    def outer(out, TYPE: tl.constexpr):
        tl.store(out, shifted(tl.load(out)).to(TYPE))

    out = torch.tensor([0.5])
    outer[(1,)](out, tl.int32)
    assert out.item() == 5
    if toolchain.can_compile():
        assert "0f40A00000" in toolchain.compile_for("sm_80", outer, out, tl.int32).assembly  # 5.0


def add(x, out, B: tl.constexpr, SCALE: tl.constexpr = 1, num_warps: tl.constexpr = 0):
    i = tl.arange(0, B)
    tl.atomic_add(out + i, tl.load(x + i) * SCALE + num_warps)


def tuned(triton, hook=None, **options):
    configs = [triton.Config({"B": size}, num_warps=8, pre_hook=hook) for size in (4, 2)]
    inner = triton.heuristics({"SCALE": lambda given: 10 * given["B"]})(triton.jit(add))
    return triton.autotune(configs, key=[], **options)(inner)


@either_triton
@pytest.mark.parametrize(
    ("options", "want"),
    [
        ({}, [97] * 4),
        ({"reset_to_zero": ["out"]}, [96] * 4),  # as on a GPU, only the launch that tunes resets
        ({"pre_hook": lambda given, reset_only: given["out"].fill_(4)}, [100] * 4),
        ({"hook": lambda given: given["out"].zero_()}, [48] * 4),
        ({"prune_configs_by": {"early_config_prune": lambda all, given: all[1:]}}, [57, 57, 1, 1]),
    ],
)
def test_the_autotuner_and_heuristics_have_their_effects(triton, options, want):
    kernel, out = tuned(triton, **options), torch.ones(4)
    with trace() as t:
        for _ in range(2):
            kernel[lambda meta: (meta["B"] // meta["B"],)](torch.ones(4), out)
    assert (out.tolist(), len(t.launches)) == (want, 2)


@either_triton
def test_arguments_get_the_types_that_triton_gives_them(triton):
    @triton.jit(do_not_specialize=["one"])
    def kernel(out, one, wide: tl.int64, big, tiny: tl.float64):
        tl.store(out + tl.arange(0, 2), tl.join(one.to(tl.int64) * (wide << 40), -big))
        tl.store(out + 2, tiny > 0)

    out = torch.zeros(3, dtype=torch.int64)
    with trace():
        kernel[(1,)](out, 1, 3, 2**31 + 1, 1e-300)
    assert out.tolist() == [3 << 40, -(2**31) - 1, 1]


def test_debug_says_what_it_cannot_check():
    with pytest.warns(match="overflow is outside the simulator"):
        copy[(1,)](torch.ones(4), torch.ones(4), 4, 1, 4, debug=True)


REAL = """
import math
import triton
import triton.language as tl
from triton.language import float16, sum as total
from triton.language.extra import libdevice
from triton.language.extra.libdevice import tanh

@triton.constexpr_function
def double(n):
    return 2 * n

@triton.jit
def half(x):
    return x.to(float16) / 2

@triton.jit
def kernel(p, F: tl.constexpr):
    x = triton.language.load(p + tl.arange(0, double(2)))
    tl.store(p, total(F(x)) + half(tanh(0.0)) + libdevice.asin(1.0) - math.pi / 2)
"""


@needs_triton
def test_a_real_kernel_is_simulated_inside_a_trace_and_only_there(monkeypatch):
    kernel, x = kernel_from(REAL), torch.ones(4)
    with trace() as t:
        kernel[(1,)](x, kernel.fn.__globals__["half"])
    assert (x[0].item(), t.bytes_read(x)) == (pytest.approx(2), 16)
    monkeypatch.setattr(kernel, "run", lambda *args, **kwargs: "Triton's own launch")
    assert kernel[(1,)](x) == "Triton's own launch"


@needs_triton
def test_triton_is_left_as_it_was_when_traces_end_in_any_order():
    interface = portable.real.runtime.KernelInterface
    own = interface.__getitem__
    first, second = contextvars.Context(), contextvars.Context()
    early, late = trace(), trace()
    first.run(early.__enter__)
    record = second.run(late.__enter__)
    first.run(early.__exit__, None, None, None)
    kernel = kernel_from(REAL)
    second.run(kernel[(1,)], torch.ones(4), kernel.fn.__globals__["half"])
    second.run(late.__exit__, None, None, None)
    assert len(record.launches) == 1
    assert interface.__getitem__ is own


ALONE = """
import importlib.util
import sys

# As in the browser, which is given the package without its `__init__.py`.
package = importlib.util.find_spec("squared_relu")
sys.modules["squared_relu"] = importlib.util.module_from_spec(package)

class OnlyNumPy:
    def find_spec(self, name, *_):
        if name.split(".")[0] not in {*sys.stdlib_module_names, "numpy", "squared_relu"}:
            raise ModuleNotFoundError(name)

sys.meta_path.insert(0, OnlyNumPy())
import numpy as np
from squared_relu.simulator import tl, trace, triton

STEP = tl.constexpr(2)

@triton.autotune([triton.Config({"B": 4})], key=["n"])
@triton.jit
def square(x, out, n, B: tl.constexpr):
    i = tl.program_id(0) * B + tl.arange(0, B)
    v = tl.load(x + i, mask=i < n).to(tl.bfloat16)
    tl.store(out + i, v * v + triton.cdiv(3, STEP), mask=i < n)

x, out = np.arange(5, dtype=np.float32), np.zeros(5, np.int64)
with trace() as record:
    square[lambda meta: (triton.cdiv(5, meta["B"]),)](x, out, 5)
print(*out, record.bytes_read(x), record.writes(out).sum(), record.races())
"""


def test_runs_with_nothing_but_numpy(tmp_path):
    (script := tmp_path / "alone.py").write_text(ALONE)
    command = [sys.executable, "-c", f"import runpy; runpy.run_path({str(script)!r})"]
    assert subprocess.check_output(command, text=True).strip() == "2 3 6 11 18 20 5 []"
