"""Running the code in a page's editors, and checking it. This runs in the page, with no torch.

A lab's editors are the cells of the notebook that the reader will hand in, so they run by the
grader's rules: from the top, in one namespace, and past any statement that fails.
"""

import ast
import builtins
import contextlib
import contextvars
import functools
import io
import json
import linecache
import math
import re
import textwrap
import tokenize
import traceback
import warnings
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from types import SimpleNamespace
from typing import Any

import numpy as np

from squared_relu.classroom.labs import load_exercises
from squared_relu.classroom.labs.cells import STATEMENT, blank
from squared_relu.classroom.labs.comparing import by_examples
from squared_relu.classroom.labs.exercises import assess
from squared_relu.classroom.labs.pictures import SHOWN
from squared_relu.simulator import tl, triton

from . import chapter, reads

_IMPORTS = {"math": math, "np": np, "tl": tl, "triton": triton}
# What a kernel's usual imports find: Triton's own modules, and the book's.
_MODULES = SimpleNamespace(
    triton=triton, squared_relu=SimpleNamespace(kernels=SimpleNamespace(tl=tl, triton=triton))
)
_SIMULATED = re.compile(r"triton(\..+)?|squared_relu\.kernels")
_PRINTED = 10_000  # characters
_NO_LIBRARY = re.compile(
    r"No module named|name '(torch|nn|F|lab|trace|toolchain)' is not defined"
    r"|'numpy\.\w+' object has no attribute|unexpected keyword argument 'dim'"
)
_LIBRARIES = "\nThis page has NumPy as `np`, and `triton` and `tl`, but no PyTorch."
_NEW_F_STRING = (
    "the grader may run Python 3.11, where an f-string's braces cannot hold its own kind of quote, "
    "a backslash or a line break"
)
_TORCH = re.compile(r"\b(torch|nn|F)\b")  # the grader has these, and the page does not
_TASKS = chapter.CHECKS | {t.name: t for tasks in load_exercises().values() for t in tasks}


@dataclass
class Verdict:
    """What the page shows under one editor."""

    outcome: str = "unanswered"
    points: int = 0  # what the answer is worth
    message: str = ""
    line: int | None = None  # the line of this editor that is at fault
    notes: list[str] = field(default_factory=list)  # errors outside the kernel, and warnings
    printed: str = ""
    reads: dict[str, Any] | None = None


def answer(request: str, announce: Callable[[str], None]) -> str:
    """The worker's one call. `announce` is told whose code is about to run, in case it hangs."""
    job = json.loads(request)
    session = Session(job["cells"], job["wanted"], job["seed"], job.get("examples", {}), announce)
    verdicts = session.run()
    return json.dumps({name: vars(verdict) for name, verdict in verdicts.items()})


class Session:
    """One run of `cells`, which holds each editor's code under the name of its answer.

    `examples` has those of each private exercise, as Python text. A cell with no check only runs.
    """

    def __init__(
        self,
        cells: dict[str, str],
        wanted: list[str],
        seed: int,
        examples: dict[str, str],
        announce: Callable[[str], None],
    ) -> None:
        self.cells, self.seed, self.announce = cells, seed, announce
        self.names: dict[str, Any] = {"__name__": "__main__", **_IMPORTS}
        self.names["__builtins__"] = vars(builtins) | {"__import__": _import}
        self.tasks = dict(_TASKS)
        for name, text in examples.items():
            self.tasks[name] = by_examples(name, ast.literal_eval(text), self.names)
        self.verdicts = {name: Verdict() for name in wanted}
        self.errors: dict[str, list[tuple[int, str]]] = {name: [] for name in cells}
        self.words: set[str] = set()  # in the cells so far
        self.checked_with: dict[str, tuple[dict[str, Any], set[str]]] = {}  # the names and words

    def run(self) -> dict[str, Verdict]:
        early: list[tuple[str, ast.stmt, BaseException]] = []
        for cell in self.cells:
            before = dict(self.names)
            self.words |= set(re.findall(r"\w+", self.cells[cell]))
            for statement in self._statements(cell):
                if blank(statement) not in self.cells.keys() & self.names.keys():
                    early += self._execute(cell, statement)
            self._settle(cell, before)
        for _ in early[:]:  # a name may come from further down, and each round finds one more
            early = [e for cell, statement, _ in early for e in self._execute(cell, statement)]
        for cell, statement, error in early:
            self._blame(cell, error, statement.lineno)
        for name, verdict in self.verdicts.items():
            if name in self.tasks and self._stale(name, verdict):
                self._check(name)
            self._explain(name, verdict)
        return self.verdicts

    def _stale(self, name: str, verdict: Verdict) -> bool:
        """A pass stands until the answer is defined again. A failure may have been mended since."""
        if name not in self.checked_with:
            return True
        then, words = self.checked_with[name]
        changed = {key for key, value in self.names.items() if then.get(key) is not value}
        return name in changed or (verdict.outcome != "passed" and bool(changed & words))

    def _settle(self, cell: str, before: dict[str, Any]) -> None:
        """Check this cell's answer, as the notebook does, and any other that it has replaced."""
        for name in self.cells:
            changed = self.names.get(name) is not before.get(name)
            if changed and name != cell:
                for told in self.verdicts.keys() & {name, cell}:
                    self.verdicts[told].notes.append(
                        f"The editor of `{cell}` defines `{name}` too. The lower definition "
                        "counts, so rename the copy."
                    )
            checked = name in self.verdicts and name in self.tasks
            if checked and name in self.names and (changed or name == cell):
                self._check(name)

    def _statements(self, cell: str) -> Iterator[ast.stmt]:
        code = textwrap.dedent(self.cells[cell]) + "\n"
        linecache.cache[_file(cell)] = len(code), None, io.StringIO(code).readlines(), _file(cell)
        try:
            yield from _parse(code)
        except SyntaxError as error:
            self._blame(cell, error, error.lineno or 1)
            for part in STATEMENT.finditer(code):
                with contextlib.suppress(SyntaxError):
                    yield from _parse("\n" * code.count("\n", 0, part.start()) + part[0])

    def _execute(self, cell: str, statement: ast.stmt) -> list[tuple[str, ast.stmt, BaseException]]:
        """Run one statement. Return it if it used a name that is not yet defined."""
        module = ast.Module([statement], [])
        if "annotations" not in self.names:  # from `__future__`
            module = _EagerHints().visit(module)
        try:
            with self._listening(cell):
                exec(compile(module, _file(cell), "exec"), self.names)
        except NameError as error:
            return [(cell, statement, error)]
        except BaseException as error:
            self._blame(cell, error, getattr(error, "lineno", None) or statement.lineno)
        return []

    def _blame(self, cell: str, error: BaseException, line: int) -> None:
        frames = [f for f in traceback.extract_tb(error.__traceback__) if f.filename == _file(cell)]
        line = (frames[-1].lineno if frames else None) or line
        text = f"{type(error).__name__}: {error.msg if isinstance(error, SyntaxError) else error}"
        text = f"{text.removesuffix(': ')}\n  in line {line}: "
        text += linecache.getline(_file(cell), line).strip()
        if _NO_LIBRARY.search(text):
            text += _LIBRARIES
        self.errors[cell].append((line, text))

    def _check(self, name: str) -> None:
        verdict, context = self.verdicts[name], contextvars.Context()
        self.checked_with[name] = dict(self.names), set(self.words)
        with self._listening(name):
            feedback = context.run(assess, self.tasks[name], self.names, self.seed)
        verdict.outcome, verdict.message = feedback.outcome, feedback.fault or feedback.message
        verdict.points = self.tasks[name].points
        verdict.message += _LIBRARIES * bool(_NO_LIBRARY.search(verdict.message))
        verdict.reads = reads.describe(attempt) if (attempt := context.get(SHOWN)) else None

    def _explain(self, name: str, verdict: Verdict) -> None:
        errors = self.errors[name]
        if errors and verdict.outcome == "unanswered" and name not in self.names:
            verdict.outcome, (verdict.line, verdict.message) = "failed", errors.pop(0)
        elif verdict.outcome == "unanswered" and name in chapter.CHECKS:  # it sets no question
            verdict.outcome = "failed"
            verdict.message = f"Run checks the kernel named `{name}`. Write it, or press Reset."
        elif found := re.search(r"^  in (\w+), line (\d+)", verdict.message, re.M):
            code = getattr(getattr(self.names.get(found[1]), "fn", None), "__code__", None)
            verdict.line = int(found[2]) if code and code.co_filename == _file(name) else None
        elif found := re.search(r"^  in the line: (.*)", verdict.message, re.M):
            lines = [line.strip() for line in self.cells[name].split("\n")]
            verdict.line = lines.index(found[1]) + 1 if lines.count(found[1]) == 1 else None
        verdict.notes = list(dict.fromkeys([text for _, text in errors] + verdict.notes))

    @contextlib.contextmanager
    def _listening(self, cell: str) -> Iterator[None]:
        """Give this cell's verdict what is printed, and the warnings."""
        self.announce(cell)
        verdict = self.verdicts.get(cell, Verdict())
        with (
            contextlib.redirect_stdout(out := _Printed()),
            contextlib.redirect_stderr(out),
            warnings.catch_warnings(record=True, action="always") as caught,
        ):
            try:
                yield
            finally:
                verdict.notes += [f"Warning, in line {w.lineno}: {w.message}" for w in caught]
                verdict.printed += out.getvalue()


class _EagerHints(ast.NodeTransformer):
    """Evaluate type hints where they stand, as the grader's Python does. The page's defers them."""

    def visit_FunctionDef(self, node: ast.FunctionDef) -> list[ast.stmt]:
        self.generic_visit(node)
        hints = [arg.annotation for arg in ast.walk(node.args) if isinstance(arg, ast.arg)]
        return [*self._evaluate([*hints, node.returns]), node]

    def visit_ClassDef(self, node: ast.ClassDef) -> ast.stmt:
        self.generic_visit(node)
        hints = [part.annotation for part in node.body if isinstance(part, ast.AnnAssign)]
        node.body += self._evaluate(hints)
        return node

    def _evaluate(self, hints: Iterable[ast.expr | None]) -> Iterator[ast.stmt]:
        for hint in hints:
            if hint and not _TORCH.search(ast.unparse(hint)):
                yield ast.copy_location(ast.Expr(hint), hint)


class _Printed(io.StringIO):
    def write(self, text: str) -> int:
        if (room := _PRINTED - self.tell()) >= 0:
            super().write(text if len(text) <= room else f"{text[:room]}\n[cut short]\n")
        return len(text)


def _import(
    name: str, scope: Any = None, local: Any = None, fromlist: Any = (), level: int = 0
) -> object:
    """The editors' `import`, to which Triton is the simulator. Other code's imports stay theirs."""
    if not _SIMULATED.fullmatch(name):
        return builtins.__import__(name, scope, local, fromlist, level)
    path = name.split(".")
    module = functools.reduce(getattr, path, _MODULES)
    return module if fromlist else getattr(_MODULES, path[0])


def _parse(code: str) -> list[ast.stmt]:
    tree = ast.parse(code, feature_version=(3, 11))  # the oldest Python that may grade it
    _refuse_new_f_strings(code)
    return tree.body


def _refuse_new_f_strings(code: str) -> None:
    """Python 3.12 allowed more between an f-string's braces, which `feature_version` overlooks."""
    quotes: list[str] = []  # of the f-strings that are open
    for token in tokenize.generate_tokens(io.StringIO(code).readline):
        kind = tokenize.tok_name[token.type]
        if kind == "FSTRING_END":
            quotes.pop()
        around = quotes[:-1] if kind == "FSTRING_MIDDLE" else quotes
        for quote in around:
            line_break = len(quote) == 1 and "\n" in token.string
            if quote in token.string or "\\" in token.string or line_break:
                raise SyntaxError(_NEW_F_STRING, ("", *token.start, token.line))
        if kind == "FSTRING_START":
            quotes.append(token.string.lstrip("fFrR"))


def _file(cell: str) -> str:
    return f"<editor of {cell}>"
