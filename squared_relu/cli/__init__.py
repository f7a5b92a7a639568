"""The `squared-relu` command.

Each subcommand is a module in `COMMANDS`. Its docstring is its help, `add_arguments` declares its
flags, and `run` does the work and may return an exit status. They import torch only inside `run`.
"""

import _thread
import argparse
import contextlib
import io
import re
import signal
import sys
import threading
from collections.abc import Iterator, Sequence
from typing import NoReturn

from .. import __version__
from ..files import InputError
from . import bench, count, doctor, generate, grade, labs, profile, relufy, reproduce, train

COMMANDS = bench, count, doctor, generate, grade, labs, profile, relufy, reproduce, train
_NO_MEMORY = re.compile("out of memory|DefaultCPUAllocator")  # as torch says it, on each device


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: {message} (see --help)\n")


def make_parser() -> Parser:
    parser = Parser(prog="squared-relu", description="The tools of the book Squared ReLU.")
    parser.add_argument("--version", action="version", version=f"squared-relu {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for command in COMMANDS:
        name = command.__name__.rpartition(".")[2]
        about = command.__doc__ or ""
        options = commands.add_parser(name, help=about.split("\n")[0], description=about)
        command.add_arguments(options)
        options.set_defaults(run=command.run)
    return parser


def _terminate(*_: object) -> None:
    """SIGTERM acts as Ctrl-C does, but only once: `timeout` sends two, and saving must finish."""
    signal.signal(signal.SIGTERM, lambda *_: None)
    raise KeyboardInterrupt


def _repeat_interrupt(lost: "sys.UnraisableHookArgs") -> None:
    """Python drops a Ctrl-C that lands in a destructor or in a callback from C, as in Numba."""
    if lost.exc_type is KeyboardInterrupt:
        signal.signal(signal.SIGTERM, _terminate)
        threading.Timer(0.1, _thread.interrupt_main, [signal.SIGTERM]).start()
    else:
        sys.__unraisablehook__(lost)


@contextlib.contextmanager
def _interruptible() -> Iterator[None]:
    with contextlib.ExitStack() as restore:
        if threading.current_thread() is threading.main_thread():  # no other gets signals
            earlier = signal.signal(signal.SIGTERM, _terminate)
            restore.callback(signal.signal, signal.SIGTERM, earlier)
            restore.callback(setattr, sys, "unraisablehook", sys.unraisablehook)
            sys.unraisablehook = _repeat_interrupt
        yield


def _unforeseen(error: Exception) -> str:
    if isinstance(error, MemoryError) or _NO_MEMORY.search(str(error)):
        return "ran out of memory; close other programs, or ask for a smaller size"
    cause = " ".join(str(error).split())
    return f"{type(error).__name__}: {cause} (set PYTHONDEVMODE=1 to see where)"


def main(argv: Sequence[str] | None = None) -> int:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="replace")  # not every terminal has × or ²
    name, status = "squared-relu", 1
    try:
        args = make_parser().parse_args(argv)
        name = f"squared-relu {args.command}"
        with _interruptible():
            return args.run(args) or 0
    except InputError as error:
        problem = str(error).replace("\n", " ")
    except ModuleNotFoundError as error:
        problem = f"this needs {error.name}, which is not installed; run `squared-relu doctor`"
    except KeyboardInterrupt:
        problem, status = "interrupted", 130
    except OSError as error:  # such as a name that is too long, or a full disk under Numba's cache
        problem = f"{error.filename}: {error.strerror}" if error.filename else str(error)
    except Exception as error:
        if sys.flags.dev_mode:
            raise
        problem = _unforeseen(error)
    print(f"{name}: {problem}", file=sys.stderr)
    return status
