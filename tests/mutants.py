"""Small automatic mistakes in a solution's source, and finding those that a check lets through."""

import ast
import copy
import linecache
import math
import os
import warnings
from random import Random
from unittest import mock

import numpy as np
import torch

from squared_relu.classroom.labs import kernel_checks
from squared_relu.classroom.labs.comparing import difference
from squared_relu.classroom.labs.exercises import assess
from squared_relu.kernels import tl, triton
from squared_relu.simulator import trace

SAMPLE = None if os.environ.get("EXHAUSTIVE") else 100  # mutants of each solution; or all
STEPS = 3000  # a mutant that takes more has a loop that never ends
COMPARISONS = ast.Lt, ast.LtE, ast.Gt, ast.GtE, ast.Eq, ast.NotEq
OPERATORS = {
    ast.Add: [ast.Sub, ast.Mult],
    ast.Sub: [ast.Add],
    ast.Mult: [ast.Add, ast.Div],
    ast.Div: [ast.Mult, ast.FloorDiv],
    ast.FloorDiv: [ast.Div, ast.Mod],
    ast.Mod: [ast.FloorDiv],
    ast.Pow: [ast.Mult],
    ast.BitAnd: [ast.BitOr],
    ast.BitOr: [ast.BitAnd],
}
ATTRIBUTES = {
    "sum": ["max", "mean"],
    "max": ["min", "sum"],
    "mean": ["sum", "max"],
    "any": ["all"],
    "maximum": ["minimum"],
    "atomic_add": ["store"],
    "store": ["atomic_add"],
    "float32": ["int32"],
}
# What may happen to a value that a kernel loads, or to an array that a function is given.
LOADED = "{} * 0", "tl.abs({})", "({}).to(tl.int32)", "tl.where({0} == {0}, {0}, 0)"
GIVEN = "abs({})", "{}.round()", "{}.clip(min=0)", "np.flip({}, 0)"


def expression(text):
    return ast.parse(text, mode="eval").body


def like(node, **fields):
    changed = copy.copy(node)
    vars(changed).update(fields)
    return changed


def mistakes(node, parameters, kernel):
    """What might stand in this node's place."""
    match node:
        case ast.BinOp(left, op, right):
            yield from (like(node, op=other()) for other in OPERATORS.get(type(op), []))
            yield from (left, right)
        case ast.UnaryOp(operand=inner):
            yield inner
        case ast.Compare(left, [op], [right]):
            yield from (like(node, ops=[other()]) for other in COMPARISONS if other is not type(op))
            yield like(node, comparators=[ast.BinOp(right, ast.Add(), ast.Constant(1))])
            yield ast.Compare(left, [ast.Eq()], [left])
            if kernel and isinstance(op, ast.Gt):
                yield ast.Compare(left, [ast.GtE()], [ast.BinOp(right, ast.Add(), ast.Constant(1))])
        case ast.Constant(bool(value)):
            yield ast.Constant(not value)
        case ast.Constant(int(value) | float(value)):
            yield from (ast.Constant(value + step) for step in (1, -1))
        case ast.Attribute(value, name):
            yield from (like(node, attr=other) for other in ATTRIBUTES.get(name, []))
            yield from [value] * (name == "T")
        case ast.Name(name, ast.Load()) if name in parameters:
            alike = [p for p in parameters if p.endswith("_ptr") == name.endswith("_ptr")]
            yield from (ast.Name(other) for other in alike)
            yield from (ast.Constant(size) for size in (2, 4, 8, 16) if name.isupper())
            yield from (expression(form.format(name)) for form in GIVEN if not kernel)
        case ast.Call(function, arguments, keywords):
            for dropped in keywords:
                yield like(node, keywords=[k for k in keywords if k is not dropped])
            yield from arguments[:3]
            yield from [function.value] if isinstance(function, ast.Attribute) else []
            if ast.unparse(function) == "tl.load":
                yield from (expression(form.format(ast.unparse(node))) for form in LOADED)
            if ast.unparse(function) in ("tl.store", "tl.atomic_add"):
                zero = ast.BinOp(arguments[1], ast.Mult(), ast.Constant(0))
                yield like(node, args=[arguments[0], zero, *arguments[2:]])
        case ast.If() | ast.IfExp():
            yield from (like(node, test=ast.Constant(value)) for value in (True, False))
        case ast.AugAssign(target, op, value):
            yield ast.Assign([target], value, lineno=0)
            yield from (like(node, op=other()) for other in OPERATORS.get(type(op), []))
    if isinstance(node, ast.Assign | ast.AugAssign | ast.Expr):
        yield ast.Pass()


def _places(node):
    """Each child below `node`, with the container and the key that hold it. Signatures stay."""
    for field, value in ast.iter_fields(node):
        if field in ("decorator_list", "annotation") or isinstance(value, ast.arguments):
            continue
        slots = [(value, i) for i in range(len(value))] if isinstance(value, list) else None
        for container, key in [(vars(node), field)] if slots is None else slots:
            if isinstance(container[key], ast.AST):
                yield container, key
                yield from _places(container[key])


def mutants(source):
    """Every source that differs from this one by one mistake."""
    tree = ast.parse(source)
    parameters = [node.arg for node in ast.walk(tree) if isinstance(node, ast.arg)]
    found = {ast.unparse(tree): None}
    for container, key in list(_places(tree)):
        node = container[key]
        for mistake in mistakes(node, parameters, kernel="@triton" in source):
            container[key] = mistake
            found[ast.unparse(tree)] = None
        container[key] = node
    return list(found)[1:]


def define(source, **names):
    """The names that a notebook has after it runs this cell."""
    file = f"<cell {hash(source)}>"
    linecache.cache[file] = (len(source), None, (source + "\n").splitlines(keepends=True), file)
    names |= {"__name__": "__main__", "math": math, "torch": torch, "tl": tl, "triton": triton}
    names |= {"np": np, "nn": torch.nn, "F": torch.nn.functional}
    exec(compile(source, file, "exec"), names)
    return names


def wrongly_passed(task, solution, behaviour, *, seed=0, trials=12):
    """The changed lines of each mutant that passes the check, and is not the same as the solution.

    `behaviour(answer, random)` tries an answer on inputs that owe nothing to the check's. It
    returns all that can be seen of the answer, as a list of arrays.
    """

    def load(source):
        if "@triton" not in source:  # the simulator ends a kernel's loops itself
            source = source.replace("while ", "while next(fuel) and ")
        return define(source, fuel=iter(range(1, STEPS)))

    def trial(source, number):
        return behaviour(load(source)[task.name], np.random.default_rng(number))

    def passes(source):
        try:
            namespace = load(source)
        except Exception:
            return False
        return assess(task, namespace, seed).outcome == "passed"

    def differs(source):
        try:
            return any(
                any(map(difference, trial(source, number), seen))
                for number, seen in enumerate(expected)
            )
        except Exception:
            return True

    with (
        warnings.catch_warnings(action="ignore"),
        mock.patch.object(kernel_checks, "_MAX_STEPS", STEPS),
    ):
        assert passes(solution)
        expected = [trial(solution, number) for number in range(trials)]
        found = mutants(solution)
        assert len(found) > 20, "write the solution in more steps, so that it has enough mutants"
        Random(0).shuffle(found)
        wrong = [source for source in found[:SAMPLE] if passes(source) and differs(source)]
    lines = ast.unparse(ast.parse(solution)).splitlines()
    changes = (sorted(set(source.splitlines()) ^ set(lines)) for source in wrong)
    return [" | ".join(map(str.strip, change)) for change in changes]


def launched(kernel, grid, weights=(), **arguments):
    """What a launch leaves in its arrays, which of `weights` it read, and whether it has a race."""
    kernel = triton.jit(kernel.fn)  # with no autotuner
    with trace(10 * STEPS) as record:
        kernel[grid](**{name: arguments[name] for name in kernel.signature.parameters})
    arrays = [value for value in arguments.values() if isinstance(value, np.ndarray)]
    return [*arrays, *(record.reads(name) > 0 for name in weights), len(record.races())]


def values(random, *shape, zeros=0.0):
    """Floats of both signs, with this share of exact zeros."""
    return (random.normal(size=shape) * (random.random(shape) >= zeros)).astype(np.float32)
