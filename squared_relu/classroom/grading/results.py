"""One result for each file, whatever is wrong with it, and the file that counts for a student."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import multimode

from ...files import InputError
from ..labs.assignments import assigned, check_list
from ..labs.exercises import Exercise, Exercises, Feedback
from .options import Options

AUTOMATIC = "automatic"  # in an override, all of a lab's automatic points at once
NO_ANSWER = "[No answer was found, so look in the notebook itself. "


@dataclass
class Record:
    """What `grades.json` remembers of a file."""

    file: str  # its path inside the folder or zip
    student: str
    lab: str = ""
    version: int | None = None  # of the lab, if the notebook tells it
    seed: int | None = None
    only: str = ""  # the list of exercises that the notebook names, which need not be believed
    source: str = ""  # the folder, zip or file that it came from; then a line for `--student`
    digest: int = 0  # of its code
    checks: int = 0  # a digest of the private checks that graded it
    order: list[int] = field(default_factory=list)  # the later of two files has the higher
    problem: str = ""  # why the file could not be graded
    status: str = "ok"  # or why it does not count
    note: str = ""  # something that the instructor and the student should both know
    feedback: dict[str, Feedback] = field(default_factory=dict)
    peak_mb: int = 0
    total: float = 0  # with the written marks


@dataclass
class Result(Record):
    """A record, with what each run reads or works out again."""

    cells: list[str] = field(default_factory=list)
    shown_right: Sequence[str] = ()  # the answers that pass, by the notebook's saved outputs
    messages_on_page: bool = False  # where release 0.1.0 kept them
    earlier_name: str = ""  # the student that the last run took this file's to be
    tasks: list[Exercise] = field(default_factory=list)
    graded_on: str = ""  # the list that `tasks` come from
    # The instructor's overrides and marks, by name. None is an answer that is not marked yet.
    by_hand: dict[str, float | None] = field(default_factory=dict, init=False)
    comments: dict[str, str] = field(default_factory=dict, init=False)

    def verdict(self, task: Exercise) -> Feedback:
        return self.feedback.get(task.name, Feedback("unanswered"))

    def text(self, task: Exercise) -> str:
        verdict = self.verdict(task)
        return verdict.message if verdict.outcome == "written" else f"{NO_ANSWER}{verdict.message}]"

    def score(self, task: Exercise) -> float | None:
        earned = task.points if self.verdict(task).outcome == "passed" else 0
        return self.by_hand.get(task.name, earned)

    @property
    def written(self) -> list[Exercise]:
        """The exercises that a person marks, whether or not an answer to them was found."""
        return [task for task in self.tasks if not task.check]

    @property
    def points(self) -> float:
        """The automatic points."""
        earned = sum(self.score(task) or 0 for task in self.tasks if task.check)
        points = self.by_hand.get(AUTOMATIC, earned) or 0
        return round(points, 6) if points % 1 else int(points)

    @property
    def possible(self) -> int:
        return sum(task.points for task in self.tasks if task.check)

    @property
    def out_of(self) -> int:
        return sum(task.points for task in self.tasks)


def counted(results: list[Result]) -> list[Result]:
    """The files that count, lab by lab."""
    return sorted((r for r in results if r.status == "ok"), key=lambda result: result.lab)


def settle(results: list[Result], exercises: Exercises, options: Options) -> None:
    """Give each file the exercises of its version, and choose each student's file that counts.

    A file that does not tell its version has that of most of the class. So has every file where
    a list names exercises, since each version numbers them in its own way.
    """
    for lab, tasks in exercises.items():
        files = [result for result in results if result.lab == lab]
        told = {(result.student, result.version) for result in files if result.version}
        usual = max(multimode(version for _, version in told), default=1)
        only = options.only or _class_list(files, options)
        check_list(only, exercises)
        for result in files:
            result.graded_on = only
            own = None if f"{lab[3:]}." in only else result.version
            result.tasks = assigned(tasks, options.lab_version or own or usual, only)
    best: dict[tuple[str, str], Result] = {}
    for result in sorted(results, key=_rank, reverse=True):
        if result.problem:
            result.note = ""  # an override wrote it, and does again if it is still there
        result.status = result.problem or ("ok" if result.tasks else "not in the assignment")
        if result.status == "ok":
            winner = best.setdefault((result.student, result.lab), result)
            if winner is not result:
                result.status = f"a duplicate: {winner.file} counts for this student"


def _class_list(files: list[Result], options: Options) -> str:
    """The list that most students name. It holds for all, so that nobody chooses their own."""
    named = {(result.student, result.only) for result in files if result.version}
    votes = Counter(only for _, only in named) or Counter([""])
    [(only, most)] = votes.most_common(1)
    scaled_on_trust = only and most == 1 and options.roster
    if 2 * most <= votes.total() or scaled_on_trust:
        lab = files[0].lab
        raise InputError(
            f"the notebooks do not settle which exercises of {lab} were assigned; "
            f"give your list as --only, or --only {lab[3:]} for the whole lab"
        )
    return only


def _rank(result: Result) -> tuple[object, ...]:
    """The best file counts, and of two equal ones the later."""
    essays = sum(result.verdict(task).outcome == "written" for task in result.written)
    return result.points, essays, result.order, len(result.file), result.file
