"""Grading a batch: one result for each file, whatever is wrong with it."""

import re
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from statistics import mode

from tqdm import tqdm

from ...files import InputError
from ..labs.exercises import Exercise, Feedback
from .submissions import Notebook, Submission, read_notebook
from .workers import NotebookJob, Settings, run_jobs

AUTOMATIC = "automatic"  # in an override, all of a lab's automatic points at once
NO_ANSWER = "[No answer was found, so look in the notebook itself. "
# Failures that the student's own computer may not have had.
_NOT_THERE = re.compile("ModuleNotFound|FileNotFound|CUDA|was stopped|memory")


@dataclass
class Result:
    file: str
    student: str
    lab: str = ""
    status: str = "ok"  # or why this file does not count
    seed: int | None = None
    note: str = ""  # something that the instructor and the student should both know
    tasks: list[Exercise] = field(default_factory=list)
    feedback: dict[str, Feedback] = field(default_factory=dict)
    peak_bytes: int = 0
    problem: str = ""  # why the file could not be graded
    version: int | None = None  # of the lab, if the notebook tells it
    source: str = ""  # the folder, zip or file that it came from
    digest: int = 0  # of its code
    checks: int = 0  # a digest of the private checks that graded it
    order: list[int] = field(default_factory=list)  # the later of two files has the higher
    overrides: dict[str, tuple[float, str]] = field(default_factory=dict)  # points and reason
    total: float = 0  # with the written marks, as the last run gave it

    def outcomes(self, outcome: str) -> list[Exercise]:
        return [task for task, feedback in self.answers() if feedback.outcome == outcome]

    def answers(self) -> list[tuple[Exercise, Feedback]]:
        return [(t, self.feedback[t.name]) for t in self.tasks if t.name in self.feedback]

    @property
    def written(self) -> list[Exercise]:
        """The exercises that a person marks, whether or not an answer to them was found."""
        return [task for task, _ in self.answers() if task.check is None]

    def text(self, task: Exercise) -> str:
        feedback = self.feedback[task.name]
        if feedback.outcome == "written":
            return feedback.message
        return f"{NO_ANSWER}{feedback.message}]"

    def number(self, task: Exercise) -> str:
        return f"{self.lab[3:]}.{self.tasks.index(task) + 1}"

    def score(self, task: Exercise) -> float:
        earned = task.points if task in self.outcomes("passed") else 0
        return self.overrides.get(task.name, (earned, ""))[0]

    @property
    def points(self) -> float:
        earned = sum(self.score(task) for task in self.tasks if task.check)
        points = self.overrides.get(AUTOMATIC, (earned, ""))[0]
        return round(points, 6) if points % 1 else int(points)

    @property
    def out_of(self) -> int:
        return sum(task.points for task in self.tasks)

    @property
    def possible(self) -> int:
        return sum(task.points for task in self.tasks if task.check)


Batch = list[tuple[Result, Notebook | None]]
Exercises = dict[str, list[Exercise]]  # by lab


def identify(
    submission: Submission, exercises: Exercises, lab: str | None, seed: int | None
) -> tuple[Result, Notebook | None]:
    """All that is known of a file before it runs, and its notebook if it can be graded.

    With `lab`, other labs are turned away; `seed` overrides the file's own.
    """
    result = Result(submission.file, submission.student, lab or "", order=list(submission.order))
    try:
        notebook = read_notebook(submission, exercises)
        if lab and notebook.lab != lab:
            raise InputError(f"the wrong lab: this is {notebook.lab}, not {lab}")
    except InputError as error:
        result.problem = str(error)
        return result, None
    result.lab, result.version = notebook.lab, notebook.version
    result.tasks = exercises[notebook.lab]  # until `settle` knows its version
    result.seed, result.note = _choose_seed(notebook, seed)
    result.digest = zlib.crc32(ascii(notebook.cells).encode())
    return result, notebook


def grade(files: Batch, exercises: Exercises, settings: Settings) -> None:
    """Run each notebook, and fill in its result."""
    checks, jobs = digest_of(settings.checks), []
    for result, notebook in files:
        if notebook:
            names = [task.name for task in result.tasks]
            job = NotebookJob(result.lab, result.seed or 0, notebook.cells, names)
            jobs.append((result, notebook, job))
    tqdm.monitor_interval = 0  # no thread, since this process will fork
    with tqdm([job for _, _, job in jobs], "grading", unit="file", mininterval=1) as progress:
        run_jobs(iter(progress), settings)
    for result, notebook, job in jobs:
        unreached = Feedback("failed", "The notebook ran out of time before this answer.")
        result.feedback = dict.fromkeys(job.names, unreached) | job.feedback
        result.peak_bytes, result.checks = job.peak_bytes, checks
        doubts = (
            _doubts(result, notebook) if job.finished else "The whole notebook ran out of time."
        )
        result.note = f"{result.note} {doubts}".strip()


def _doubts(result: Result, notebook: Notebook) -> str:
    """Name the answers whose failure may come as a surprise, so that a person looks at them."""
    names = [
        name
        for name, feedback in result.feedback.items()
        if feedback.outcome in ("failed", "unanswered")
        and (name in notebook.shown_right or _NOT_THERE.search(feedback.message))
    ]
    return f"{', '.join(names)} failed here, but may have passed in Jupyter." if names else ""


def digest_of(checks: str | Path | None) -> int:
    return zlib.crc32(Path(checks).read_bytes()) if checks else 0


def _choose_seed(notebook: Notebook, required: int | None) -> tuple[int, str]:
    seed = notebook.seed if required is None else required
    if seed is None:
        return 0, "Graded with seed 0, because the notebook no longer names its seed."
    if others := {notebook.seed, notebook.seed_in_code} - {seed, None}:
        return seed, f"Graded with seed {seed}, although the notebook names seed {others.pop()}."
    return seed, ""


def settle(results: list[Result], exercises: Exercises, version: int | None = None) -> None:
    """Give each file the exercises of its version, and choose each student's file that counts.

    A file that does not tell its version has that of most of the class. The best file counts,
    and of two equal ones the later.
    """
    usual = {
        lab: mode([r.version for r in results if r.lab == lab and r.version] or [1])
        for lab in exercises
    }
    for r in results:
        r.status, since = r.problem or "ok", version or r.version or usual.get(r.lab, 1)
        r.tasks = [task for task in exercises.get(r.lab, []) if task.since <= since]

    def rank(r: Result) -> tuple[object, ...]:
        return r.points, len(r.outcomes("written")), r.order, len(r.file), r.file

    best: dict[tuple[str, str], Result] = {}
    for result in sorted((r for r in results if not r.problem), key=rank, reverse=True):
        winner = best.setdefault((result.student, result.lab), result)
        if winner is not result:
            result.status = f"a duplicate: {winner.file} counts for this student"


def review_checks(results: list[Result], tasks: list[Exercise]) -> Iterator[str]:
    """Remarks on private exercises. Raises `InputError` where a check is clearly at fault."""
    for task in (task for task in tasks if task.private):
        answers = [(r, f) for r in results for theirs, f in r.answers() if theirs == task]
        outcomes, faults = {f.outcome for _, f in answers}, [(r, f) for r, f in answers if f.fault]
        students = {result.student for result, _ in faults}
        if "broken" in outcomes or (len(students) > 1 and "passed" not in outcomes):
            fault = min((f for _, f in faults), key=lambda f: f.outcome != "broken").fault
            raise InputError(f"no grade was written, since the check `{task.name}` failed: {fault}")
        for result, feedback in faults:
            yield f"{result.file}: `{task.name}` gets 0, since its check failed: {feedback.fault}"
        if answers and "passed" not in outcomes:
            yield f"nobody passed `{task.name}`; use --try to run its check on a solution"


def outdated(results: list[Result], checks: str | None, seed: int | None) -> Iterator[str]:
    """A remark on each source whose files were graded with other settings than these."""
    digest = digest_of(checks)
    graded = [r for r in results if r.status == "ok" and r.source and not r.problem]
    sources = {r.source for r in graded if r.checks != digest or seed not in (None, r.seed)}
    for source in sorted(sources):
        yield f"{source} was graded with other checks or another seed; grade it again"


def remarks(results: list[Result]) -> Iterator[str]:
    """What the instructor should look at before returning the grades."""
    for result in results:
        if remark := result.note if result.status == "ok" else result.status:
            yield f"{result.file}: {remark}"
        for task in result.written if result.status == "ok" else []:
            if task not in result.outcomes("written"):
                yield f"{result.file}: no text was found in `{task.name}`; look in the notebook"
    for lab in sorted({result.lab for result in results}):
        graded = [r for r in results if r.lab == lab and r.status == "ok" and not r.problem]
        versions = [max(task.since for task in r.tasks) for r in graded]
        for what, values in ("seed", [r.seed or 0 for r in graded]), ("lab-version", versions):
            if len(set(values)) > 1:
                yield (
                    f"{lab}: {values.count(mode(values))} of {len(values)} notebooks have {what} "
                    f"{mode(values)}; if you handed out only one, give it as --{what}"
                )
