"""Running a kernel's source, one program at a time, by the compiler's rules and not Python's.

Python runs the simple statements. Loops and branches are walked here, because that is where the
two differ: each has its own scope, in which no variable may change its type.
"""

import ast
import functools
import inspect
import itertools
import operator
import textwrap
from collections.abc import Container
from types import FunctionType
from typing import Any

import numpy as np

from . import language, syntax
from .memory import Memory, Pointer, is_tensor
from .program import RUNNING, KernelError, OutOfSteps, Program, Shape, running
from .tracing import TRACE, Launch
from .values import Block, DType, as_block, as_mask, find_type, float32, int64, uint32

GRID_LIMITS = (2**31 - 1, 65535, 65535)  # CUDA's
Names = dict[str, object]


class Function:
    """A kernel, or a function that kernels call. `options` are the keywords of its decorators."""

    def __init__(self, fn: FunctionType, /, **options: Any) -> None:
        try:
            self._lines, self._first_line = inspect.getsourcelines(fn)
        except OSError:
            raise KernelError(
                f"the source of {fn.__name__} is not available, and Triton needs it: define the "
                "kernel in a file or a notebook, or put its source in linecache"
            ) from None
        self.fn = fn
        self.options = options
        self.signature = inspect.signature(fn)
        parameters = self.signature.parameters.values()
        self.constexprs = {p.name for p in parameters if "constexpr" in str(p.annotation)}
        self._warned: dict = {}

    def bind(self, /, *args: object, **kwargs: object) -> dict[str, Any]:
        try:
            bound = self.signature.bind(*args, **kwargs)
        except TypeError as error:
            note = " (misspelt, or outside the simulator)" if "unexpected" in str(error) else ""
            raise KernelError(
                f"{self.fn.__name__}{tuple(self.signature.parameters)}: {error}{note}"
            ) from None
        bound.apply_defaults()
        return bound.arguments

    def outer(self) -> dict[str, Any]:
        """The names that the function can see, other than its own."""
        cells = zip(self.fn.__code__.co_freevars, self.fn.__closure__ or (), strict=True)
        enclosed = {name: cell.cell_contents for name, cell in cells}
        return self.fn.__globals__ | enclosed if enclosed else self.fn.__globals__

    def simulate(self, grid: Any, arguments: Names) -> None:
        grid = _checked(grid)
        with np.errstate(all="ignore"):  # a GPU overflows in silence
            values = {name: self._argument(name, value) for name, value in arguments.items()}
            if trace := TRACE.get():
                memories = [x.dtype for x in values.values() if isinstance(x, Pointer)]
                trace.launches.append(Launch(self, grid, arguments, [], memories))
            for index in itertools.product(*map(range, reversed(grid))):  # axis 0 runs fastest
                program = Program(index[::-1], grid, self.fn, self._warned)
                token = RUNNING.set(program)
                try:
                    if self._run(values) is not None:
                        raise KernelError("a kernel cannot return a value; write it with tl.store")
                except Warning:
                    raise
                except Exception as error:
                    raise program.explain(error) from None
                finally:
                    RUNNING.reset(token)

    def _argument(self, name: str, value: object) -> object:
        if name in self.constexprs or value is None or type(value).__name__ == "constexpr":
            return _ours(value)
        if is_tensor(value) or isinstance(value, np.ndarray):
            return Pointer(0, Memory(name, value))
        if not isinstance(value, int | float):
            raise KernelError(
                f"{name} must be a torch tensor, a NumPy array or a Python number. "
                f"A {type(value).__name__} is outside the simulator"
            )
        if stated := find_type(self.signature.parameters[name].annotation):
            return Block(np.array(value), stated)
        general = self.options.get("do_not_specialize") or ()
        place = list(self.signature.parameters).index(name)
        if type(value) is int and value == 1 and name not in general and place not in general:
            return 1  # Triton compiles a special kernel in which this argument is a constant
        dtype = float32 if isinstance(value, float) else as_block(value).dtype
        return Block(value, int64 if dtype is uint32 else dtype)

    def _call(self, /, *args: object, **kwargs: object) -> object:
        """Run as a function that a kernel has called."""
        arguments = {name: _ours(value) for name, value in self.bind(*args, **kwargs).items()}
        program = running()
        caller = program.fn, program.line
        program.fn = self.fn
        result = self._run(arguments)
        program.fn, program.line = caller
        return result

    def _run(self, arguments: Names) -> object:
        scope = _Scope(arguments)
        scope.outer = self.outer()
        scope.run(self._body)
        result = scope.get("return")
        return _at_run_time(result) if scope.may_return else result

    @functools.cached_property
    def _body(self) -> list[ast.stmt]:
        tree: Any = ast.parse(textwrap.dedent("".join(self._lines)))
        ast.increment_lineno(tree, self._first_line - 1)
        return list(map(syntax.Rewriter().visit, tree.body[0].body))


def _checked(grid: Any) -> Shape:
    try:
        sizes = tuple(map(operator.index, grid))
    except TypeError:
        sizes = ()
    if not 1 <= len(sizes) <= 3 or min(sizes) < 0 or any(map(operator.gt, sizes, GRID_LIMITS)):
        raise KernelError(
            f"a grid is a tuple of one to three integers, at most {GRID_LIMITS}, and not {grid}; "
            "write it as in (triton.cdiv(n, BLOCK),)"
        )
    return sizes


class _Scope(dict):
    """One call of a function: its variables, and the walk through its statements."""

    outer: Names
    may_return = False  # under a run-time if, so that no result is a constant

    def __setitem__(self, name: str, value: object) -> None:
        """An assignment makes a number a run-time value. `update` leaves it a constant."""
        super().__setitem__(name, _at_run_time(value))

    def __missing__(self, name: str) -> object:
        if name in self.outer:
            return _global(name, self.outer[name])
        if name not in syntax.BUILTINS:
            raise KernelError(
                f"{name} is not defined here. A kernel has few of Python's built-ins, and a name "
                "first set inside a loop or a run-time if ends with it"
            )
        return syntax.BUILTINS[name]

    def evaluate(self, node: ast.AST | None) -> Any:
        return node and eval(syntax.compiled(node), self)

    def run(self, body: list[ast.stmt]) -> None:
        for statement in body:
            if "return" in self:
                break
            running().line = statement.lineno
            if trace := TRACE.get():
                trace.steps += 1
                if trace.steps > trace.max_steps:
                    raise OutOfSteps("the kernel ran too long; does every loop end?")
            match statement:
                case ast.AnnAssign(ast.Name(name), kind, value):
                    if "constexpr" in ast.unparse(kind):
                        self.update({name: self.evaluate(value)})
                    else:
                        self[name] = self.evaluate(value)
                case ast.Assert(test, message):
                    language.device_assert(self.evaluate(test), self.evaluate(message) or "")
                case ast.Return(value):
                    self.update({"return": self.evaluate(value)})
                case ast.If(test, body, orelse):
                    condition = self.evaluate(test)
                    taken = body if condition else orelse
                    if isinstance(condition, Block):
                        self.may_return |= syntax.returns(statement)
                        self.run_nested(taken, syntax.assigned(*body) & syntax.assigned(*orelse))
                    else:
                        self.run(taken)
                case ast.While(test, body):
                    while as_mask(as_block(self.evaluate(test))):
                        self.run_nested(body)
                case ast.For(ast.Name(name), steps, body):
                    counter = self.evaluate(steps)
                    if isinstance(counter, range):  # from tl.static_range, so it is unrolled
                        for constant in counter:
                            self.update({name: constant})
                            self.run(body)
                    else:
                        for self[name] in counter:
                            self.run_nested(body)
                        self.pop(name, None)
                case _:
                    self.evaluate(statement)

    def run_nested(self, body: list[ast.stmt], kept: Container[str] = ()) -> None:
        """Run a loop's body or a run-time branch, which is compiled once for fixed types."""
        before = dict(self)
        line = running().line
        self.run(body)
        running().line = line
        for name, value in list(self.items()):
            if name not in before:
                if name != "return" and name not in kept:
                    del self[name]
            elif value is not before[name] and _type(value) != _type(before[name]):
                raise KernelError(
                    f"{name} enters this loop or branch as {_type(before[name])} and leaves as "
                    f"{_type(value)}; start it with its final type and shape, as with tl.zeros"
                )


def _at_run_time(value: object) -> object:
    if isinstance(value, tuple):
        return tuple(map(_at_run_time, value))
    return as_block(value) if isinstance(value, int | float) else value


def _type(value: object) -> str:
    if isinstance(value, tuple):
        return ", ".join(map(_type, value))
    return f"{value.dtype} of shape {value.shape}" if isinstance(value, Block) else "a constant"


# What a kernel finds outside itself


class _Module:
    """A module other than `tl`, as a kernel sees it."""

    def __init__(self, module: Any) -> None:
        self._module = module

    def __getattr__(self, name: str) -> object:
        value = getattr(self._module, name)
        if callable(value) and self._module.__name__ not in ("math", "triton"):
            return _global(f"{self._module.__name__}.{name}", value)
        return _ours(value)


def _global(name: str, value: object) -> object:
    ours = _ours(value)
    has_twin = ours is not value and not isinstance(value, tuple | list)
    if has_twin or ours is language:
        return ours
    if isinstance(ours, DType) or ours is vars(language).get(name, ...):  # imported from tl
        return ours
    if isinstance(value, type):
        raise KernelError(f"a class, such as {name}, is outside the simulator")
    raise KernelError(
        f"a kernel cannot use the global {name}. Pass numbers as arguments or wrap them in "
        "tl.constexpr(...), mark functions with @triton.jit, and use tl in place of torch"
    )


def _ours(value: Any) -> object:
    """The simulator's twin of something made with the real Triton, or the value itself."""
    home = getattr(value, "__module__", None) or ""
    match type(value).__name__:
        case "constexpr":
            return _ours(value.value)
        case "module" if value.__name__ in ("triton.language", language.__name__):
            return language
        case "module" | "Triton":
            return _Module(value)
        case "tuple" | "list":
            return tuple(map(_ours, value))
        case "dtype" if home.startswith("triton.language"):
            return find_type(value) or language.float8e5
        case _ if home.startswith("triton.language") and callable(value):
            library = language.extra.libdevice if "libdevice" in home else language
            return getattr(library, value.__name__)
        case "JITFunction" | "InterpretedFunction":
            return _function(value.fn)._call
        case "ConstexprFunction":
            return value.fn
    return value._call if isinstance(value, Function) else value


_function = functools.lru_cache(Function)
