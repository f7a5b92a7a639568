"""Reading a kernel's source: what the compiler refuses, and what it reads unlike Python."""

import ast
import functools
import operator
from collections.abc import Callable
from functools import partial
from types import CodeType
from typing import Any

from . import language
from .program import KernelError, running
from .values import Block, Operand, as_block, as_mask

_STATEMENTS = "Assign AugAssign AnnAssign Expr Return Pass If For While Assert"
_REFUSED = {
    ast.Break | ast.Continue: "Triton has no break or continue; use a mask or an if",
    ast.MatMult: "Triton has no @; multiply and use tl.sum, or use tl.dot",
    ast.In | ast.NotIn: "Triton has no `in` test",
    ast.Lambda | ast.Dict | ast.Set | ast.NamedExpr | ast.Yield: (
        "a kernel cannot hold a lambda, dict, set, := or yield"
    ),
    ast.With | ast.comprehension: "a comprehension or a `with` is outside the simulator",
}


def _problem(node: ast.AST) -> str | None:
    for kinds, reason in _REFUSED.items():
        if isinstance(node, kinds):
            return reason
    match node:
        case ast.Compare(ops=[_, _, *_]):
            return "not every Triton can chain comparisons; write (a < b) & (b < c)"
        case ast.Call(ast.Name("isinstance" | "hasattr" | "list" as name)):
            return f"{name} is outside the simulator"
        case ast.Subscript(ctx=ast.Store()) | ast.Attribute(ctx=ast.Store()):
            return "Triton cannot assign to a part of a value; use tl.store or tl.where"
        case ast.Assign([_, _, *_]):
            return "Triton takes one = in a statement"
        case ast.For() if not ast.unparse(node.iter).split("(")[0].endswith("range"):
            return "a for loop must run over range, tl.range or tl.static_range"
        case ast.For(ast.Tuple() | ast.List()):
            return "a for loop takes one name, and counts with it"
        case ast.For() | ast.While() if node.orelse or returns(node):
            return "Triton cannot return from inside a loop, and has no else after one"
        case ast.stmt() if type(node).__name__ not in _STATEMENTS.split():
            return f"a kernel cannot hold this statement ({type(node).__name__})"
    return None


@functools.lru_cache
def returns(statement: ast.AST) -> bool:
    return any(isinstance(node, ast.Return) for node in ast.walk(statement))


@functools.lru_cache
def assigned(*body: ast.stmt) -> set[str]:
    names = [node for top in body for node in ast.walk(top) if isinstance(node, ast.Name)]
    return {name.id for name in names if isinstance(name.ctx, ast.Store)}


@functools.lru_cache(4096)
def compiled(node: ast.stmt | ast.expr) -> CodeType:
    ast.fix_missing_locations(node)
    if isinstance(node, ast.stmt):
        return compile(ast.Module([node], []), "<kernel>", "exec")
    return compile(ast.Expression(node), "<kernel>", "eval")


class Rewriter(ast.NodeTransformer):
    """Refuses what the compiler does, and turns the operators that differ into `BUILTINS`."""

    def visit(self, node: ast.AST) -> Any:
        program = running()
        program.line = getattr(node, "lineno", program.line)
        if problem := _problem(node):
            raise KernelError(problem)
        match self.generic_visit(node):
            case ast.BoolOp(op, values):
                return _call(type(op).__name__.lower(), *map(_later, values))
            case ast.UnaryOp(ast.Not(), operand):
                return _call("not", operand)
            case ast.IfExp(test, body, orelse):
                return _call("if", test, _later(body), _later(orelse))
            case ast.Attribute(constant, "value"):
                return _call(".value", constant)
            case ast.List(items, context):
                return ast.Tuple(items, context)
        return node


def _call(name: str, *operands: ast.expr) -> ast.expr:
    return ast.Call(ast.Name(name, ast.Load()), list(operands), [])


def _later(operand: ast.expr) -> ast.expr:
    """A lambda of the operand, which may never be needed."""
    return ast.Lambda(ast.arguments([], [], None, [], [], None, []), operand)


def _logic(combine: Callable, settles: bool, *operands: Callable) -> object:
    """`and` and `or` work on each element of a mask. Only a constant cuts them short."""
    blocks = []
    for operand in operands:
        value = operand()
        if isinstance(value, Block):
            blocks.append(value)
        elif bool(value) is settles:
            return value
    return functools.reduce(lambda a, b: combine(as_mask(a), as_mask(b)), blocks or [value])


def _if(condition: object, body: Callable, orelse: Callable) -> object:
    value = body() if condition else orelse()
    return as_block(value) if isinstance(condition, Block) and value is not None else value


def _either(plain: Callable, blockwise: Callable, *xs: Operand, **options: object) -> Operand:
    if any(isinstance(x, Block) for x in xs):
        return functools.reduce(partial(blockwise, **options), xs)
    return plain(*xs)


BUILTINS = {
    "and": partial(_logic, operator.and_, False),
    "or": partial(_logic, operator.or_, True),
    "not": lambda x: ~as_mask(x) if isinstance(x, Block) else not x,
    "if": _if,
    ".value": lambda x: getattr(x, "value", x),  # a constexpr is its own value
    "range": language.range,
    "print": language.device_print,
    "min": partial(_either, min, language.minimum),
    "max": partial(_either, max, language.maximum),
    "getattr": lambda value, name: getattr(value, name),  # a default would hide what tl lacks here
    "float": float,
    "int": int,
    "len": len,
}
