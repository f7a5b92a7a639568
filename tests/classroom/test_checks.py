"""Every check passes right answers, and tells wrong ones what is wrong."""

import contextlib
import hashlib
import math
import re
import subprocess
import sys

import numpy as np
import pytest
import torch

from squared_relu.classroom import Lab, compare
from squared_relu.classroom.labs import (
    VARIANTS,
    kernel_checks,
    lab1,
    lab2,
    lab3,
    load_exercises,
    variant,
)
from squared_relu.classroom.labs.assignments import assigned
from squared_relu.classroom.labs.comparing import check_number, difference
from squared_relu.classroom.labs.exercises import Wrong, assess
from squared_relu.classroom.labs.pictures import draw
from squared_relu.files import InputError
from squared_relu.kernels import toolchain
from squared_relu.simulator import trace
from tests.mutants import define

pytestmark = pytest.mark.filterwarnings("ignore:.*depends on an undefined value")  # on purpose

TASKS = {t.name: t for tasks in load_exercises().values() for t in tasks if t.check}
SEEDS = (0, 1, 2026)

# Each is an edit of the master's solution, and words that the feedback must contain.
WRONG = {
    "threshold_block": [
        ("z.clip(min=0) ** 2", "(z**2).clip(min=0)", "order of the two steps"),
        ("- thresholds", "+ thresholds", "threshold is added"),
        ("z.clip(min=0)", "((z + thresholds).clip(min=0) - thresholds)", "after the ReLU"),
        ("return ", "", "Is `return` missing"),
        ("up.T", "up", "in the line: z = x @ up - thresholds"),
    ],
    "SquaredGate": [
        ("g, u =", "u, g =", "halves are swapped"),
        ("(dim, hidden))", "(hidden, dim))", "wrong parameters"),
        ("self.down =", "self.bias = np.zeros(dim)\n        self.down =", "wrong parameters"),
        ("axis=-1", "axis=1", "x = ["),
    ],
    "matched_width": [
        ("(2 * dim + 1) // (3 * dim + 2)", "2 // 3", "biases are not counted"),
        ("widest // multiple * multiple", "widest", "`multiple` is ignored"),
    ],
    "as_squared_relu": [
        (" / 4", "", "four times too large"),
        ("return up, bias,", "return up, 0 * bias,", "biases are lost"),
        ("rows, rows, -rows, -rows", "rows, 0 * rows, -rows, 0 * rows", "argument is positive"),
        ("return up,", "return up.repeat(2, 0),", "at most 4"),
    ],
    "gate_gradient": [
        ("* 2 *", "*", "constant factor"),
        (".clip(min=0)", "", "closed gates"),
        ("dg.T @ x", "dg.T @ x / len(x)", "averaged"),
        ("dg.T @ x", "x.T @ dg", "Expected the shape (3, 2), but got (2, 3)"),
    ],
    "largest_input": [
        ("2**depth", "(2 * depth)", "degrees are added"),
        ("(65504 * gain) ** (1 / 2**depth) / gain", "1 / gain", "starts to grow"),
        (
            "(65504 * gain) ** (1 / 2**depth) / gain",
            "(65504 / gain**depth) ** 0.5**depth",
            "counted once",
        ),
    ],
    "calibrate": [
        ("x = x + factor * y", "pass", "Block 0 is right"),
        ("x = x + factor * y", "x = x + y", "Block 0 is right"),
        ("(x**2).mean() / (y**2).mean()", "x.var() / y.var()", "not the standard deviation"),
        ("factor = target", "factor = -target", "one positive number"),
    ],
    "zeros_per_sequence": [
        (">= time - lengths", "< lengths", "on the right"),
        ("h == 0", "h <= 0", "negative values"),
        ("h == 0", "abs(h) < 1e-6", "small values"),
    ],
    "living_zeros": [
        ("(fired > 0).sum()", "len(fired)", "dead neurons"),
        (
            "(batches):",
            "(batches):\n    batches = [h * (np.concat(batches) > 0).any(0) for h in batches]",
            "negative is taken for dead",
        ),
        (
            "tokens * (fired > 0).sum()",
            "sum(len(h) * h.any(axis=0).sum() for h in batches)",
            "judged alone",
        ),
    ],
    "bytes_fetched": [
        ("h != 0", "h > 0", "negative activation"),
        ("len(lines) * line", "len(lines)", "in lines, not bytes"),
        ("len(lines) * line", "h.any(axis=0).sum() * row_bytes", "whole lines"),
        ("row_bytes - 1", "row_bytes", "expected = "),
    ],
    "largest_batch": [
        ("(1 - rates)", "(1 - rates.mean())", "average rate"),
        ("return tokens", "return tokens + 1", "first batch that exceeds"),
    ],
    "layer_speedup": [
        ("4 * d * d", "0", "attention is left out"),
        ("2 * d * m", "d * m", "not bytes"),
        ("matrix + 2 * (1 - s)", "2 * matrix + (1 - s)", "only one matrix"),
        ("(1 - s)", "s", "open gates' rows"),
    ],
    "grouped_bound": [
        ("+ errors", "- errors", "unsafe"),
        ("axis=1", "ord=1, axis=1", "safe but loose"),
        ("errors @ lengths", "((errors**2).sum(1) * (x @ x)) ** 0.5", "merges the groups"),
    ],
    "break_even": [
        (" + 2 * 4", "", "are left out"),
        ("(2 * group)", "(4 * group)", "as float32"),
    ],
    "threshold_kernel": [
        (", mask=i < n, other=0.0", "", "z = tl.load(z_ptr + i)"),
        ("above * above", "above", "square is missing"),
        ("above * above", "above**2", "above**2"),
        ("@triton.jit\n", "", "keep the line `@triton.jit`"),
        ("mask=i < n)", "mask=i < n - 1)", "The outputs [0] are never stored"),
        ("mask=i < n)", "mask=i < n + 1)", "the grid (1,), with n = 3, BLOCK = 4."),
    ],
    "gate_kernel": [
        ("tl.program_id(0) * BLOCK + ", "", "tl.program_id"),
        (" * BLOCK + ", " + ", "the grid (2,), with n = 5, BLOCK = 4."),
        ("tl.maximum(g, 0.0) * u", "tl.maximum(g * u, 0.0)", "applied to the product"),
        ("tl.store(out_ptr", "tl.store(g_ptr", "one of its inputs"),
    ],
    "count_kernel": [
        ("count +=", "count =", "last pass"),
        ("h != 0", "h > 0", "negative values"),
        ("token * m + ", "", "first token's row"),
        (", other=0.0", "", "past the row's end"),
        (", other=0.0", "", "the grid (1,), with m = 1, BLOCK = 4."),
    ],
    "biased_up_kernel": [
        (" + bias, mask", ", mask", "bias is missing"),
        ("j[:, None] * d + k[None, :]", "j[:, None] + k[None, :] * m", "column by column"),
        (", other=0.0", "", "no `other=`"),
    ],
    "gated_up_kernel": [
        ("(g > 0)[:, None]", "(g != 0)[:, None]", "negative gate"),
        ("g * tl.sum", "tl.sum", "not multiplied in"),
        ("(g > 0)[:, None]", "((g >= 0) & (j < m))[:, None]", "values are right, but"),
    ],
    "int8_down_kernel": [
        ("tl.atomic_add", "tl.store", "add atomically"),
        (
            "tl.atomic_add(out_ptr + k, ",
            "tl.store(out_ptr + k, tl.load(out_ptr + k, mask=k < d) + ",
            "would race",
        ),
        ("(h != 0)", "(j < m)", "values are right, but"),
        ("(h != 0)", "(h > 0)", "negative activation"),
    ],
    "reglu_kernel": [
        ("rows_ptr + tile, mask=wanted", "rows_ptr + tile, mask=inside", "of `rows`, which"),
        ("h = g *", "h = g * g *", "this is ReGLU"),
        ("h[:, None]", "tl.maximum(h, 0.0)[:, None]", "negative activations"),
    ],
    "packed_down_kernel": [
        ("tl.abs(", "(", "negative activation"),
        ("> threshold", ">= threshold", "equal to the threshold"),
        ("> threshold", "!= 0", "threshold is ignored"),
        ("] <= n[", "] < n[", "smallest input that fails"),
        ("row = first +", "row =", "The launch had the grid (2,)"),
        ("range(0, count, ROWS)", "range(0, CHUNK, ROWS)", "live rows = 0\n  tiles needed = 0"),
        ("tl.atomic_add", "tl.store", "add atomically"),
    ],
}

# Right answers that work another way, those of labs 1 and 2 in PyTorch. Each replaces the
# solution's body.
ANOTHER = {
    "threshold_block": """
    z = torch.einsum("...d,md->...m", x, up).double() - thresholds
    return sum(z[..., j, None].clamp(min=0) ** 2 * row for j, row in enumerate(rows))""",
    "SquaredGate": """
    def __init__(self, dim, hidden):
        super().__init__()
        self.hidden = hidden
        self.down = nn.Linear(hidden, dim, False)
        self.both = nn.Linear(dim, hidden + hidden, False)

    def forward(self, x):
        z = self.both(x)
        return self.down(F.relu(z[..., : self.hidden]).pow(2) * z[..., self.hidden :])""",
    "matched_width": """
    width = 0
    while 3 * dim * width + 2 * width + dim <= 2 * dim * hidden + hidden + dim:
        width += multiple
    return width - multiple""",
    "as_squared_relu": """
    units = [(s * A + t * B, s * a + t * b, s * t * rows) for s in (1, -1) for t in (1, -1)]
    up, bias, new_rows = map(torch.cat, zip(*units))
    return [up / 2, bias / 2, new_rows]""",
    "gate_gradient": """
    total = torch.zeros_like(gate)
    for token, d in zip(x, dy):
        total += torch.outer(2 * (rows @ d) * (gate @ token).clamp(min=0) * (up @ token), token)
    return total""",
    "largest_input": """
largest_input = 65504
for _ in range(depth):
    largest_input = float(f"{math.sqrt(largest_input / gain):.4g}")""",
    "calibrate": """
    for up, down in zip(ups, rows):
        h = F.relu(F.linear(x, up)) ** 2
        down *= target * x.norm() / (h @ down).norm()
        x += h @ down
    return tuple(rows)""",
    "zeros_per_sequence": """
    return [1 - float(s[-n:].count_nonzero()) / s[-n:].numel() for s, n in zip(h, lengths)]""",
    "living_zeros": """
    h = torch.cat(batches).numpy()
    return (h[:, h.any(axis=0)] == 0).mean()""",
    "bytes_fetched": """
    needed = (h != 0).any(dim=0).repeat_interleave(row_bytes)
    return sum(piece.any() for piece in needed.split(line)) * line""",
    "largest_batch": """
    silent = torch.ones_like(rates)
    for n in range(1000):
        silent *= 1 - rates
        if 1 - silent.mean() > budget:
            return n""",
    "layer_speedup": """
layer_speedup = round(1 / (1 - 2 * s * m / (2 * d + 3 * m)), 3)""",
    "grouped_bound": """
    pieces = x.chunk(errors.shape[1])
    return rough @ x + sum(errors[:, k] * piece.dot(piece) ** 0.5 for k, piece in enumerate(pieces))
    """,
    "break_even": """
break_even = torch.tensor((16 - bits - 64 / group) / 16)""",
    "threshold_kernel": """
    i = tl.arange(0, BLOCK)
    z = tl.load(z_ptr + i, i < n) - threshold
    tl.store(out_ptr + i, tl.where(z > 0, z * z, 0.0), i < n)""",
    "gate_kernel": """
    i = tl.arange(0, BLOCK) * tl.num_programs(0) + tl.program_id(0)
    g = tl.load(g_ptr + i, i < n, 0.0)
    tl.store(out_ptr + i, g * tl.load(u_ptr + i, g > 0, 0.0), i < n)""",
    "count_kernel": """
    row, j = h_ptr + tl.program_id(0) * m, tl.arange(0, BLOCK)
    counts = tl.zeros((BLOCK,), tl.float32)
    for block in range(tl.cdiv(m, BLOCK)):
        at = block * BLOCK + j
        counts += tl.where(tl.load(row + at, at < m, 0.0) == 0, 0.0, 1.0)
    tl.store(counts_ptr + tl.program_id(0), tl.sum(counts))""",
    "biased_up_kernel": """
    j = tl.program_id(0) * ROWS + tl.arange(0, ROWS)
    z = tl.load(bias_ptr + j, j < m, 0.0)
    for k in range(d):
        z += tl.load(up_ptr + j * d + k, j < m, 0.0) * tl.load(x_ptr + k)
    tl.store(z_ptr + j, z, j < m)""",
    "gated_up_kernel": """
    j = tl.program_id(0) * ROWS + tl.arange(0, ROWS)
    g = tl.maximum(tl.load(g_ptr + j, j < m, 0.0), 0.0)
    z = tl.zeros((ROWS,), tl.float32)
    for k in range(d):
        z += tl.load(up_ptr + j * d + k, g != 0, 0.0) * tl.load(x_ptr + k)
    tl.store(h_ptr + j, g * z, j < m)""",
    "int8_down_kernel": """
    k = tl.arange(0, COLUMNS)
    for j in range(tl.program_id(0), m, tl.num_programs(0)):
        h = tl.load(h_ptr + j)
        if h != 0:
            row = tl.load(q_ptr + j * d + k, k < d, 0).to(tl.float32)
            tl.atomic_add(out_ptr + k, h * tl.load(scale_ptr + j) * row, k < d)""",
    "reglu_kernel": """
    k = tl.arange(0, COLUMNS)
    x = tl.load(x_ptr + k, k < d, 0.0)
    for j in range(tl.program_id(0), m, tl.num_programs(0)):
        g = tl.sum(tl.load(gate_ptr + j * d + k, k < d, 0.0) * x)
        if g > 0:
            h = g * tl.sum(tl.load(up_ptr + j * d + k, k < d, 0.0) * x)
            if h != 0:
                tl.atomic_add(out_ptr + k, h * tl.load(rows_ptr + j * d + k, k < d, 0.0), k < d)""",
    "packed_down_kernel": """
    j, k = tl.program_id(0) * CHUNK + tl.arange(0, CHUNK), tl.arange(0, COLUMNS)
    h = tl.load(h_ptr + j, j < m, 0.0)
    live = (h > threshold) | (h < -threshold)
    ranks = tl.where(live, tl.cumsum(live.to(tl.int32), 0), 0)
    for tile in range(tl.cdiv(tl.max(ranks), ROWS)):
        chosen = ranks[:, None] == 1 + tile * ROWS + tl.arange(0, ROWS)[None, :]
        row = tl.sum(tl.where(chosen, j[:, None], 0), 0)[:, None]
        scale = tl.sum(tl.where(chosen, h[:, None], 0.0), 0)[:, None]
        part = scale * tl.load(rows_ptr + row * d + k[None, :], (scale != 0) & (k < d), 0.0)
        tl.atomic_add(out_ptr + k, tl.sum(part, 0), k < d)""",
}


def feedback(name, source, seed=0):
    return assess(TASKS[name], define(source), seed)


def test_every_exercise_has_two_wrong_answers_and_another_right_one():
    assert WRONG.keys() == ANOTHER.keys() == TASKS.keys()
    assert min(map(len, WRONG.values())) >= 2


@pytest.mark.parametrize(
    ("name", "old", "new", "words"), [(name, *edit) for name in WRONG for edit in WRONG[name]]
)
def test_a_wrong_answer_is_told_why(copy, name, old, new, words):
    for seed in SEEDS:
        solution = copy(TASKS[name].lab, seed).source(name)
        assert old in solution
        result = feedback(name, solution.replace(old, new), seed)
        assert result.outcome == "failed"
        assert words in result.message


@pytest.mark.parametrize("name", ANOTHER)
def test_another_right_answer_passes(copy, name):
    for seed in SEEDS:
        solution = copy(TASKS[name].lab, seed).source(name)
        signature = re.match(r".*?\):$", solution, re.S | re.M)
        head = signature[0] if signature else solution.split("\n")[0]
        head = head.replace(
            "SquaredGate:\n    def __init__(self, dim, hidden)", "SquaredGate(nn.Module)"
        )
        result = feedback(name, head + ANOTHER[name], seed)
        assert (result.outcome, result.message) == ("passed", "")


def test_feedback_gives_the_smallest_input_with_both_results():
    source = "def matched_width(dim, hidden, multiple):\n    return hidden"
    assert feedback("matched_width", source).message == (
        "The smallest input that fails is\n  dim = 1\n  hidden = 5\n  multiple = 1\n"
        "The results differ:\n  expected = 3\n  yours = 5"
    )


def test_a_faulty_mistake_costs_no_right_answer_and_no_earlier_hint():
    mistakes = {"the sign is kept.": lambda x: x, "it raises.": lambda x: 1 / 0}
    compare(abs, lambda x: abs(x), [(-1,), (-2,)], mistakes)
    with pytest.raises(Wrong, match="the sign is kept"):
        compare(float, lambda x: abs(x), [(-1,), (-2,)], mistakes)


def test_a_number_is_never_given_away():
    for answer in ("0.1", "'half'", "float('nan')", "[1, 2]"):
        result = feedback("break_even", f"break_even = {answer}")
        assert result.outcome == "failed"
        assert not re.search(r"0\.[2-9]", result.message)


def test_autograd_does_not_solve_the_gradient_by_hand():
    source = """
def gate_gradient(x, gate, up, rows, dy):
    gate.requires_grad_()
    (((x @ gate.T).relu().square() * (x @ up.T)) @ rows).backward(dy)
    return gate.grad"""
    assert feedback("gate_gradient", source).outcome == "failed"


def test_the_grouped_bound_is_reached_by_the_worst_error(copy):
    namespace = define(copy().source("grouped_bound"))
    normal = np.random.default_rng(0).standard_normal
    x, rough, errors = normal((3, 4)), normal((5, 12)), abs(normal((5, 3)))
    worst = (errors[:, :, None] * x / np.linalg.norm(x, axis=1, keepdims=True)).reshape(5, 12)
    bound = namespace["grouped_bound"](x.flatten(), rough, errors)
    np.testing.assert_allclose(bound, (rough + worst) @ x.flatten())


def test_a_kernel_that_reads_skipped_rows_is_shown_them(copy):
    solution = copy("lab3").source("int8_down_kernel")
    frugal = feedback("int8_down_kernel", solution).picture
    wasteful = feedback("int8_down_kernel", solution.replace("(h != 0)", "(j < m)")).picture
    assert (frugal.count("o" * 13), frugal.count("." * 13)) == (7, 14)
    assert wasteful == frugal.replace(".", "X")
    assert "q: 14 needless rows" in draw(wasteful)
    assert "<script" not in draw("<script>\n<script>\n\n")


def test_a_picture_belongs_to_its_own_verdict(copy):
    solution = copy("lab3").source("int8_down_kernel")
    assert feedback("int8_down_kernel", solution.replace("h * scale", "h")).picture
    assert not feedback("break_even", "break_even = 0").picture
    assert not feedback("int8_down_kernel", solution.replace("q_ptr + j", "q_ptr - 1 + j")).picture


def test_a_kernel_that_skips_more_than_it_must_is_not_marked_down(copy):
    head = re.match(r".*?\):$", copy("lab3").source("reglu_kernel"), re.S | re.M)[0]
    for seed in range(4):
        picture = feedback("reglu_kernel", head + ANOTHER["reglu_kernel"], seed).picture
        rows = [row for matrix in picture.split("\n\n") for row in matrix.split("\n")[1:]]
        assert set("".join(rows)) == {"o", "."}


def test_a_kernel_can_print_as_the_lab_says(copy, capsys):
    notebook = copy("lab3")
    line = re.search(r"`(print\(.*?\))`", "".join(notebook["cells"][0]["source"]))[1]
    source = notebook.source("biased_up_kernel") + f"\n    z = j\n    {line}"
    assert feedback("biased_up_kernel", source).outcome == "passed"
    assert "program (0,) z" in capsys.readouterr().out


@pytest.mark.skipif(not toolchain.can_compile(), reason="needs Triton")
def test_a_kernel_may_use_the_real_triton_with_its_autotuner_and_heuristics(copy):
    head = """import triton
import triton.language as tl
@triton.autotune([triton.Config({"BLOCK": 64}), triton.Config({"BLOCK": 128})], key=["m"])
@triton.heuristics({"EVEN": lambda given: given["m"] % given["BLOCK"] == 0})
"""
    solution = copy("lab3").source("count_kernel")
    source = head + solution.replace(
        "BLOCK: tl.constexpr", "BLOCK: tl.constexpr, EVEN: tl.constexpr"
    )
    assert feedback("count_kernel", source).outcome == "passed"
    assert feedback("count_kernel", source.replace(", other=0.0", "")).outcome == "failed"


def test_a_seed_gives_the_kernels_the_cases_that_they_had_under_torch(monkeypatch):
    """The digests are of the cases that torch drew, before these checks used NumPy."""
    drawn = []

    def remember(answer, key, cases, *rest, **options):
        drawn.extend(cases)

    monkeypatch.setattr(lab3, "check_kernel", remember)
    digests = {}
    for seed in (0, 7, 2**32 - 1):
        drawn.clear()
        for task in load_exercises()["lab3"][:-1]:
            task.check(None, seed)
        tensors = [torch.as_tensor(value) for case in drawn for value in case]
        text = str([(tensor.dtype, (tensor + 0).tolist()) for tensor in tensors])
        digests[seed] = hashlib.sha256(text.encode()).hexdigest()[:8]
    assert digests == {0: "d5b799b2", 7: "607df5db", 2**32 - 1: "03f958b5"}


def test_a_seed_gives_labs_1_and_2_the_cases_that_they_had_under_torch(monkeypatch):
    """The digests are of the cases that torch drew. `calibrate` has no answer key."""

    def plain(value):
        if isinstance(value, list):
            return list(map(plain, value))
        value = np.asarray(value)
        rounded = np.round(value.astype(float) + 0, 4)
        return value.dtype.kind, value.shape, rounded.tolist(), (value != 0).tolist()

    drawn = []
    for module in lab1, lab2:
        monkeypatch.setattr(
            module, "check_function", lambda answer, key, cases: drawn.extend(cases)
        )
    digests = {}
    for seed in (0, 7, 2**32 - 1):
        drawn.clear()
        first = load_exercises(version=1)
        for task in assigned(first["lab1"], 1) + assigned(first["lab2"], 1):
            assess(task, {task.name: len}, seed)
        text = str([list(map(plain, case)) for case in drawn])
        digests[seed] = hashlib.sha256(text.encode()).hexdigest()[:8]
    assert digests == {0: "8f5bf3b2", 7: "198564b0", 2**32 - 1: "7d631f3c"}


def test_no_seed_has_a_round_guess_for_an_answer():
    assert feedback("largest_input", "largest_input = 10").outcome == "failed"
    for lab, module in ("lab1", lab1), ("lab2", lab2):
        for seed in range(VARIANTS):
            _, right = next(module.number_key(variant(lab, seed)))
            for guess in round(right), round(2 * right) / 2:
                with pytest.raises(Wrong):
                    check_number(guess, module.number_key(variant(lab, seed)))


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("(x @ up.T - t).relu() @ rows", "the activation is plain ReLU"),
        ("(x @ up - t).relu().square() @ rows", "RuntimeError: mat1 and mat2"),
        ("(x @ up.T - t).astype(float).clip(0) @ rows", "the activation is plain ReLU"),
        ("(x @ up.T - t).clp(0) @ rows", "'numpy.ndarray' object has no attribute 'clp'"),
    ],
)
def test_a_wrong_answer_hears_of_its_mistake_and_not_of_the_other_library(body, words):
    source = f"def threshold_block(x, up, t, rows):\n    return {body}"
    assert words in feedback("threshold_block", source).message


def test_a_notebook_loads_torch_only_for_an_answer_that_may_need_it():
    script = """import sys
from squared_relu.classroom import Lab
lab = Lab("lab1", version=2)
threshold_block = lambda x, up, t, rows: (x @ up.T - t).clip(min=0) ** 2 @ rows
lab.check("threshold_block")
assert "torch" not in sys.modules
def gate_gradient(x, gate, up, rows, dy):
    (((x @ gate.requires_grad_().T).relu().square() * (x @ up.T)) @ rows).backward(dy)
    return gate.grad
threshold_block = lambda x, up, t, rows: (x @ up.T - t).relu().square() @ rows
lab.check("gate_gradient")
lab.check("threshold_block")"""
    printed = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert re.findall(r"^\w+: (right|not right)", printed, re.M) == ["right", "not right", "right"]


def test_a_result_may_be_any_view_of_an_array_but_not_text():
    assert difference(np.arange(3.0)[::-1], [2, 1, 0]) == ""
    assert difference([np.array(1.0), np.float32(2)], [1, 2]) == ""
    assert "got str" in difference("3", 3)


def test_a_kernel_that_never_ends_is_stopped(copy):
    source = copy("lab3").source("count_kernel") + "\n    while m > 0:\n        count += 1"
    assert "loop" in feedback("count_kernel", source).message


@pytest.mark.skipif(not toolchain.can_compile(), reason="needs Triton")
@pytest.mark.parametrize("name", [name for name, task in TASKS.items() if task.lab == "lab3"])
def test_a_kernel_solution_compiles_for_a_gpu(copy, monkeypatch, name):
    namespace, launches = define(copy("lab3").source(name)), []

    @contextlib.contextmanager
    def remember(steps):
        with trace(steps) as record:
            yield record
        launches.extend(record.launches)

    monkeypatch.setattr(kernel_checks, "trace", remember)
    assert assess(TASKS[name], namespace, 0).outcome == "passed"
    compiled = toolchain.compile_for("sm_80", namespace[name], **launches[-1].arguments)
    assert "ld.global" in compiled.assembly


def test_a_check_ignores_and_keeps_the_notebooks_settings(copy):
    solution = "class SquaredGate(nn.Module):" + ANOTHER["SquaredGate"]
    torch.set_default_dtype(torch.float64)
    try:
        state = torch.get_rng_state()
        assert feedback("SquaredGate", solution).outcome == "passed"
        assert torch.get_default_dtype() == torch.float64
        assert torch.equal(torch.get_rng_state(), state)
    finally:
        torch.set_default_dtype(torch.float32)


def test_a_lab_names_a_mistake_in_its_use():
    with pytest.raises(InputError, match="in quotes: zeros_per_sequence"):
        Lab("lab2").check(len)
    with pytest.raises(InputError, match="unknown lab"):
        Lab("lab9")
    with pytest.raises(InputError, match="format version 3"):
        Lab("lab1", version=3)


@pytest.mark.parametrize("special", [math.inf, -math.inf, math.nan])
def test_a_special_value_must_match_and_loosens_no_other(special):
    assert difference([special, 1.00001], [special, 1.0]) == ""
    for wrong in [0, 1], [special, 99], [special, special]:
        assert "differ" in difference(wrong, [special, 1.0])


@pytest.mark.parametrize("kind", [int, np.int64, torch.tensor, lambda n: [n, n]])
def test_a_whole_number_may_be_off_by_rounding_and_never_by_one(kind):
    for n in 2, 50_000:
        right = np.asarray(kind(n))
        assert difference(right + 1e-9, kind(n)) == ""
        assert "differ" in difference(right + 1, kind(n))
