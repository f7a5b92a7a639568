"""Running submissions in parallel processes, with limits on their time and memory.

Each submission gets a fresh process in an empty folder. If a statement or a check kills that
process or passes a limit, a new process runs the notebook again without it. This contains
accidents. It is not a sandbox: the code can do whatever the user who runs it can.
"""

import contextlib
import gc
import json
import multiprocessing
import os
import re
import signal
import sys
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import astuple, dataclass, field
from multiprocessing.connection import wait
from pathlib import Path
from typing import Any

import psutil
import torch
from traitlets.config import Config

from ...files import MB, InputError
from .. import labs
from ..labs.exercises import Feedback
from .shell import Shell

# A fork skips the seconds that importing torch takes. Windows has none, and on macOS it is unsafe.
START_METHOD = "fork" if sys.platform == "linux" else "spawn"
_TICK = 0.1  # seconds between looks at a process
_START_LIMIT = 300  # seconds for a process to import its libraries
_NOTEBOOK_LIMIT = 30  # time limits for a whole notebook; each new process costs at least one
_ENDED = "ended its process: it exited, crashed or ran out of memory."
_MESSAGE_LIMIT = 20_000  # characters; a spreadsheet's cell holds 32,767


@dataclass(frozen=True)
class Settings:
    jobs: int
    seconds: float  # for one statement or check
    megabytes: float  # beyond what the process holds before it runs the notebook
    checks: str | Path | None = None


@dataclass
class NotebookJob:
    lab: str
    seed: int
    cells: list[str]
    names: list[str]  # the exercises to check
    feedback: dict[str, Feedback] = field(default_factory=dict)
    peak_bytes: int = 0
    stopped: dict[str, Feedback] = field(default_factory=dict)  # by step
    spent: float = 0.0
    finished: bool = False


def run_jobs(jobs: Iterator[NotebookJob], settings: Settings) -> None:
    """Fill in each job's feedback. A job is taken only when there is a process free for it."""
    workers: list[_Worker] = []
    try:
        while True:
            while len(workers) < settings.jobs and (job := next(jobs, None)):
                workers.append(_Worker(job, settings))
            if not workers:
                return
            wait([worker.pipe for worker in workers], _TICK)
            for worker in [worker for worker in workers if not worker.attend()]:
                worker.stop()
                workers.remove(worker)
                worker.job.spent += settings.seconds
                if not (worker.job.finished or worker.exhausted):
                    workers.append(_Worker(worker.job, settings))
    finally:
        for worker in workers:
            worker.stop()


class _Worker:
    """One process, as the grader sees it."""

    def __init__(self, job: NotebookJob, settings: Settings) -> None:
        self.job, self.settings = job, settings
        self.folder = tempfile.TemporaryDirectory(prefix="grading-", ignore_cleanup_errors=True)
        context: Any = multiprocessing.get_context(START_METHOD)
        self.pipe, other_end = context.Pipe(duplex=False)
        arguments = (job, settings, self.folder.name, other_end)
        self.process = context.Process(target=_work, args=arguments, daemon=True)
        self.process.start()
        other_end.close()
        self.watched = psutil.Process(self.process.pid)
        self.step, self.verdicts = "", dict[str, Feedback]()
        self.kept = Counter[str]()  # the memory that each step has left behind
        self.memory, self.spent, self.cpu, self.looked = 0, 0.0, 0.0, time.monotonic()

    @property
    def exhausted(self) -> bool:
        return self.job.spent > _NOTEBOOK_LIMIT * self.settings.seconds

    def attend(self) -> bool:
        """Take the process's reports and hold it to the limits. False once it should stop."""
        try:
            while self.pipe.poll():
                if not self._take(*json.loads(self.pipe.recv_bytes())):
                    return False
            problem = self._problem()
            if problem and self.pipe.poll():
                return True  # a report has just come, so the fault may be the next step's
        except (EOFError, OSError, ValueError, psutil.Error):
            problem = _ENDED
        if problem and not self.step:
            raise InputError("a grading process could not start; try a smaller --jobs")
        if problem:
            self.job.stopped[self.step] = Feedback("stopped", problem)
        return not problem and not self.exhausted

    def _take(self, usage: list[Any], step: str, name: str, texts: list[str]) -> bool:
        memory = self._charge(*usage)
        if self.step:
            self.kept[self.step] += memory - self.memory
        self.step, self.memory, self.spent = step, memory, 0.0
        if name:
            self.job.feedback[name] = self.verdicts[step] = Feedback(*texts)
        self.job.finished = not step
        # What one step hoards must not starve the rest. A check has given its verdict by now,
        # and so is cheaper to leave out than a statement.
        share = self.kept.total() / (self.settings.megabytes * MB)
        hoarder = self.kept.most_common(1)[0][0] if share > 0.5 else ""
        if hoarder in self.verdicts or share > 0.9:
            full = Feedback("stopped", "filled the memory.")
            self.job.stopped[hoarder] = self.verdicts.get(hoarder, full)
            return False
        return not self.job.finished

    def _charge(self, cpu: float, resident: int, memory: int, wait: float = 0) -> int:
        # Count processor time, or the wait if it used none. So a busy machine, or one that was
        # asleep, costs a student nothing.
        seconds = cpu - self.cpu if cpu > self.cpu else min(wait, 2 * _TICK)
        self.spent, self.cpu, self.looked = self.spent + seconds, cpu, time.monotonic()
        self.job.spent += seconds if self.step else 0
        self.job.peak_bytes = max(self.job.peak_bytes, resident)
        return memory

    def _problem(self) -> str:
        if (elapsed := time.monotonic() - self.looked) < _TICK:
            return ""
        if not self.process.is_alive():  # though a child of the answer's may hold the pipe open
            return _ENDED
        memory = self._charge(*_usage(self.watched), elapsed)
        if not self.step:
            return "did not start" if self.spent > _START_LIMIT else ""
        if memory - self.memory + self.kept.total() > self.settings.megabytes * MB:
            return f"took more than {self.settings.megabytes:g} MB of memory."
        if self.spent > self.settings.seconds:
            return f"was stopped after {self.settings.seconds:g} s. Does a loop never end?"
        return ""

    def stop(self) -> None:
        """End the process and all that it started."""
        family = []
        with contextlib.suppress(psutil.Error):
            family = [*self.watched.children(recursive=True), self.watched]
        if sys.platform != "win32":
            with contextlib.suppress(OSError):
                os.killpg(self.process.pid, signal.SIGKILL)
        for member in family:
            with contextlib.suppress(psutil.Error):
                member.kill()
        self.process.kill()
        self.process.join()
        self.pipe.close()
        self.folder.cleanup()


def _usage(process: psutil.Process) -> tuple[float, int, int]:
    """Processor seconds, resident bytes, and the bytes that count against the limit."""
    memory = process.memory_info()
    return sum(process.cpu_times()[:2]), memory.rss, getattr(memory, "data", memory.rss)


def _work(job: NotebookJob, settings: Settings, folder: str, pipe: Any) -> None:
    """The process itself. It reports as each step begins, with each verdict, and at the end."""
    gc.freeze()  # or each collection would walk all of torch, and copy its pages
    tasks = [t for t in labs.load_exercises(settings.checks)[job.lab] if t.name in job.names]
    # The notebook's own `Lab` need not check anything, nor find a file of private checks.
    vars(labs)["load_exercises"] = lambda checks: {lab: [] for lab in labs.LABS}
    labs.Lab.check = lambda self, name=None: None  # type: ignore[method-assign]
    shell = Shell.instance(ipython_dir=folder, config=Config(HistoryManager={"enabled": False}))
    _isolate(folder, settings)
    me = psutil.Process()

    def report(step: str, name: str = "", feedback: Feedback | None = None) -> None:
        if os.getpid() != me.pid:  # the answer forked
            os._exit(0)
        texts = feedback and [_shorten(text) for text in astuple(feedback)]
        pipe.send_bytes(json.dumps([_usage(me), step, name, texts]).encode())

    shell.begin, shell.stopped = report, job.stopped
    shell.grade(job.cells, tasks, job.seed)
    report("")
    time.sleep(_START_LIMIT)  # stay, so that the grader can still find this process's children


def _shorten(text: str) -> str:
    text = text.encode(errors="replace").decode().replace("\0", "")
    return text if len(text) <= _MESSAGE_LIMIT else text[:_MESSAGE_LIMIT] + " [cut short]"


def _isolate(folder: str, settings: Settings) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the grader
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    os.environ.update(MPLBACKEND="agg", CUDA_VISIBLE_DEVICES="-1")  # no window, and no GPU
    os.chdir(folder)
    sys.path.append(folder)
    tempfile.tempdir = folder
    sys.addaudithook(_refuse_installers)
    multiprocessing.current_process().daemon = False  # or a `DataLoader` could start no workers
    nowhere = os.open(os.devnull, os.O_RDWR)
    for descriptor in (0, 1, 2):
        os.dup2(nowhere, descriptor)
    sys.stdin = Path(os.devnull).open(encoding="utf-8")  # noqa: SIM115
    sys.stdout = sys.stderr = Path(os.devnull).open("w", encoding="utf-8")  # noqa: SIM115
    torch.set_num_threads(1)
    if sys.platform != "win32":
        os.setsid()
    threading.Thread(target=_die_with_parent, daemon=True).start()
    if sys.platform == "linux":
        import resource

        memory = psutil.Process().memory_info().data + int(settings.megabytes * MB)
        limits = {resource.RLIMIT_DATA: memory, resource.RLIMIT_FSIZE: 100 * MB}
        for kind, limit in {**limits, resource.RLIMIT_CORE: 0}.items():
            with contextlib.suppress(ValueError):  # a lower limit is already in force
                resource.setrlimit(kind, (limit, limit))


def _refuse_installers(event: str, arguments: tuple[Any, ...]) -> None:
    """A notebook that installs packages from Python must not change the instructor's."""
    if event in ("os.system", "subprocess.Popen") and re.search(
        r"\b(un)?install\b", str(arguments[:2])
    ):
        raise PermissionError("the grader installs nothing")


def _die_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        if sys.platform != "win32":
            os.killpg(0, signal.SIGKILL)
        os._exit(1)
