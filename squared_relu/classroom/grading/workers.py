"""Running notebooks in parallel processes, with limits on their time and memory.

Each notebook gets a fresh process in an empty folder. If a statement or a check kills that
process or passes a limit, a new process runs the notebook again without it. This contains
accidents. It is not a sandbox: the code can do whatever the user who runs it can.
"""

import gc
import os
import re
import signal
import sys
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Generator, Iterator
from contextlib import closing, suppress
from dataclasses import astuple
from itertools import accumulate, count, zip_longest
from multiprocessing import current_process, get_context, parent_process
from multiprocessing.connection import Connection
from pathlib import Path

import psutil
import torch
from tqdm import tqdm
from traitlets.config import Config

from ...files import MB, InputError
from .. import labs
from ..labs.exercises import Feedback
from .options import Options
from .results import Result
from .shell import Shell

# A fork skips the seconds that importing torch takes. Windows has none, and on macOS it is unsafe.
_CONTEXT = get_context("fork") if sys.platform == "linux" else get_context("spawn")
_TURN = 0.01  # seconds between looks at a process's pipe; its limits are checked every tenth turn
_START_LIMIT = 300  # seconds for a process to import its libraries
_NOTEBOOK_LIMIT = 30  # time limits for a whole notebook; each new process costs at least one
_MESSAGE_LIMIT = 20_000  # characters; a spreadsheet's cell holds 32,767
_ENDED = "ended its process: it exited, crashed or ran out of memory."

Fate = str | Feedback  # what became of a step that must not run again, or else its verdict
Stopped = dict[str, Fate]  # the steps for a new process to leave out


def run_notebooks(results: list[Result], options: Options) -> None:
    """Fill in each result's feedback.

    The jobs are generators that take turns, since threads and forks clash.
    """
    tqdm.monitor_interval = 0  # so it starts no thread
    with tqdm(results, "grading", unit="file", mininterval=1) as progress:
        waiting = iter(progress)
        jobs = [_job(waiting, options) for _ in results[: options.jobs]]
        try:
            for _ in zip_longest(*jobs):
                time.sleep(_TURN)
        finally:
            for job in jobs:
                job.close()


def _job(waiting: Iterator[Result], options: Options) -> Generator[None, None, None]:
    """Take the waiting notebooks one by one, and hold each to the limit for a whole notebook."""
    for result in waiting:
        with closing(_attempts(result, options)) as turns:
            for seconds in accumulate(turns):
                if seconds > _NOTEBOOK_LIMIT * options.time_limit:
                    result.note += " The whole notebook ran out of time."
                    break
                yield


def _attempts(result: Result, options: Options) -> Generator[float, None, None]:
    """Start processes until one gets to the notebook's end. Yields the seconds of each turn."""
    stopped: Stopped = {}
    while True:
        pipe, other_end = _CONTEXT.Pipe(duplex=False)
        with (
            pipe,
            tempfile.TemporaryDirectory(prefix="grading-", ignore_cleanup_errors=True) as folder,
        ):
            arguments = (result, options, stopped, folder, other_end)
            worker = _CONTEXT.Process(target=_work, args=arguments, daemon=True)
            worker.start()
            other_end.close()
            process = psutil.Process(worker.pid)
            try:
                step, fate = yield from _watch(process, pipe, result, options)
            finally:
                _kill_descendants(process)
                worker.kill()
                worker.join()
        if not fate:
            return
        if not step:
            raise InputError("a process could not start; try a smaller --jobs")
        stopped[step] = fate
        yield options.time_limit


def _watch(
    process: psutil.Process, pipe: Connection, result: Result, options: Options
) -> Generator[float, None, tuple[str, Fate]]:
    """Take a process's reports, hold it to the limits, and yield the seconds of each turn.

    Returns the step to leave out and its fate. Both are empty if the notebook ran to its end.
    """
    step = ""  # none while the process starts
    step_seconds = 0.0
    cpu = 0.0
    with suppress(EOFError, OSError, psutil.Error):
        for turn in count():
            while pipe.poll():
                step, fate, feedback, ceiling = pipe.recv()
                result.feedback |= feedback
                step_seconds = 0
                if fate or not step:
                    return step, fate
            if turn % 10:
                yield 0
                continue
            # Count processor time, or the wait if it used none, but never much more than ten turns.
            # So a busy machine, or one that was asleep, costs a student nothing.
            before = cpu
            cpu = sum(process.cpu_times()[:2])
            seconds = min(cpu - before or 10 * _TURN, 20 * _TURN)
            step_seconds += seconds
            result.peak_mb = max(result.peak_mb, process.memory_info().rss // MB)
            fate = ""
            if process.status() == psutil.STATUS_ZOMBIE:  # whose child may hold the pipe open
                fate = _ENDED
            elif step and _memory(process) > ceiling:
                fate = f"took more than {options.memory_limit} MB of memory."
            elif step_seconds > (options.time_limit if step else _START_LIMIT):
                fate = f"was stopped after {options.time_limit} s. Does a loop never end?"
            if fate and not pipe.poll():  # after a new report, the fault may be the next step's
                return step, fate
            yield seconds if step else 0
    return step, _ENDED


def _kill_descendants(process: psutil.Process) -> None:
    with suppress(psutil.Error):
        for child in process.children(recursive=True):
            with suppress(psutil.Error):
                child.kill()
    if sys.platform != "win32":  # its group also holds the orphans
        with suppress(OSError):
            os.killpg(process.pid, signal.SIGKILL)


def _memory(process: psutil.Process) -> int:
    """The bytes that count against the limit."""
    memory = process.memory_info()
    return getattr(memory, "data", memory.rss)


def _work(
    result: Result, options: Options, stopped: Stopped, folder: str, pipe: Connection
) -> None:
    """The process itself. It reports as each step begins, with each verdict, and at the end."""
    gc.freeze()  # or each collection would walk all of torch, and copy its pages
    tasks = labs.load_exercises(options.checks, result.version or 1)[result.lab]
    # The notebook's own `Lab` need not check anything, nor find a file of private checks.
    vars(labs)["load_exercises"] = lambda *_: {lab: [] for lab in labs.LABS}
    labs.Lab.check = lambda *_, **__: None  # type: ignore[method-assign]
    shell = Shell.instance(ipython_dir=folder, config=Config(HistoryManager={"enabled": False}))
    _isolate(folder)
    process = psutil.Process()
    baseline = _memory(process)
    limit = options.memory_limit * MB
    ceiling = baseline + limit
    _set_limits(ceiling)
    kept = Counter[str]()  # the memory that each step has left behind
    verdicts: Stopped = {}  # by step
    previous = ""

    def report(step: str, name: str = "", verdict: Feedback | None = None) -> None:
        nonlocal previous
        if os.getpid() != process.pid:  # the answer forked
            os._exit(0)
        feedback = {}
        if verdict:
            feedback[name] = verdicts[step] = Feedback(*map(_shorten, astuple(verdict)))
        pipe.send((step, "", feedback, ceiling))
        # What one step hoards must not starve the rest. A check has given its verdict by now,
        # and so is cheaper to leave out than a statement.
        used = _memory(process) - baseline
        kept[previous] += used - kept.total()
        previous = step
        [(hoarder, _)] = kept.most_common(1)
        if used > limit * (0.5 if hoarder in verdicts else 0.9):
            fate = verdicts.get(hoarder, "filled the memory.")
            pipe.send((hoarder, fate, {}, ceiling))

    shell.report = report
    shell.stopped = stopped
    shell.grade(result.cells, tasks, result.seed or 0)
    report("")
    time.sleep(_START_LIMIT)  # stay, so that the grader can still find this process's children


def _shorten(text: str) -> str:
    text = text.encode(errors="replace").decode().replace("\0", "")
    return text if len(text) <= _MESSAGE_LIMIT else text[:_MESSAGE_LIMIT] + " [cut short]"


def _isolate(folder: str) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the grader
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    os.environ.update(MPLBACKEND="agg", CUDA_VISIBLE_DEVICES="-1")  # no window, and no GPU
    os.chdir(folder)
    sys.path.append(folder)
    tempfile.tempdir = folder
    sys.addaudithook(_refuse_installers)
    current_process().daemon = False  # or a `DataLoader` could start no workers
    nowhere = Path(os.devnull).open("r+", encoding="utf-8")  # noqa: SIM115
    for descriptor in (0, 1, 2):
        os.dup2(nowhere.fileno(), descriptor)
    sys.stdin = sys.stdout = sys.stderr = nowhere
    torch.set_num_threads(1)
    if sys.platform != "win32":
        os.setsid()
    threading.Thread(target=_die_with_parent, daemon=True).start()


def _set_limits(memory: int) -> None:
    if sys.platform == "linux":
        import resource

        limits = {
            resource.RLIMIT_DATA: memory,
            resource.RLIMIT_FSIZE: 100 * MB,
            resource.RLIMIT_CORE: 0,
        }
        for kind, limit in limits.items():
            with suppress(ValueError):  # a lower limit is already in force
                resource.setrlimit(kind, (limit, limit))


def _refuse_installers(event: str, arguments: tuple[object, ...]) -> None:
    """A notebook that installs packages from Python must not change the instructor's."""
    starts_program = event in ("os.system", "subprocess.Popen")
    if starts_program and re.search(r"\b(un)?install\b", str(arguments[:2])):
        raise PermissionError("the grader installs nothing")


def _die_with_parent() -> None:
    if parent := parent_process():
        parent.join()
        if sys.platform != "win32":
            os.killpg(0, signal.SIGKILL)
        os._exit(1)
