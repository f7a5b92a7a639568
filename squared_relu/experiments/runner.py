"""Running an experiment, in pieces that survive an interruption, and writing its record."""

import hashlib
import json
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from tqdm import tqdm

from .. import machine, records
from ..files import InputError, check_writable, write_atomically
from ..gpt.corpus import Corpus, standard_library, text_file

Results = dict[str, object]
T = TypeVar("T")


def code_digest(root: Path) -> str:
    """Identifies all the code and text that a result can depend on, settings included."""
    digest = hashlib.sha256()
    for path in sorted(root.rglob("*")):
        part = path.relative_to(root).parts[0]
        if path.suffix in (".py", ".txt") and part not in ("figures", "classroom", "cli"):
            digest.update(path.read_bytes())
    return digest.hexdigest()


CODE = code_digest(Path(__file__).parents[1])  # now, since a later edit changes nothing that runs


@dataclass
class Job:
    """One run of an experiment."""

    out: Path  # where the record goes, and any file that belongs with it
    device: str
    corpus: Corpus | None
    progress: Path  # the folder of finished pieces
    stamp: str  # what all of them depend on
    bar: tqdm
    count: int = 0  # of the pieces so far, which must come in the same order in every run

    def piece(self, compute: Callable[..., T], *settings: object) -> T:
        """`compute(*settings)` as JSON gives it back, or what an interrupted run saved of it.

        A `Timing` comes back as the seconds of each round, and a `Comparison` as a dictionary.
        """
        self.count += 1
        self.bar.set_postfix_str(repr(settings)[:60])
        identity = repr((self.stamp, self.count, settings))
        path = self.progress / hashlib.sha256(identity.encode()).hexdigest()
        try:
            result = json.loads(path.read_bytes())
        except (OSError, ValueError):  # not run yet, or damaged
            text = json.dumps(compute(*settings), default=lambda result: result.to_json())
            write_atomically(path, text)
            result = json.loads(text)
        self.bar.update()
        return result

    def grid(
        self, compute: Callable[..., object], *axes: Iterable[object], at: tuple = ()
    ) -> object:
        """A piece `compute(*at, a, b, ...)` for each `a` of the first axis, `b` of the next, etc.

        An axis of strings gives a dict, and any other a list. So `grid(loss, ["relu"], [0, 1])` is
        `{"relu": [loss("relu", 0), loss("relu", 1)]}`.
        """
        if not axes:
            return self.piece(compute, *at)
        found = {value: self.grid(compute, *axes[1:], at=(*at, value)) for value in axes[0]}
        return found if all(isinstance(value, str) for value in found) else list(found.values())


@dataclass(frozen=True)
class Experiment:
    name: str  # of the record, and on the command line
    about: str  # one line
    run: Callable[[Job], object]  # returns the record's results, doing all slow work in pieces
    pieces: int  # roughly how many, for the progress bar
    seeds: tuple[int, ...] = ()  # for the record only; `run` sets them itself
    corpus: bool = False  # whether it reads the built-in corpus
    text: str = ""  # describes a text that the reader must supply, which becomes `job.corpus`
    timed: bool = False  # whether it is a part of `reproduce speed`, the CPU's benchmarks
    downloads: bool = False  # whether it needs pretrained models
    any_device: bool = False  # whether it works on `job.device`; if not, that is always the CPU


def run_experiment(
    experiment: Experiment, out: Path, *, device: str = "cpu", text: str | Path | None = None
) -> Path:
    """Run `experiment`, or finish an interrupted run of it, and return its record's path."""
    name = experiment.name
    command = f"squared-relu reproduce {name}"
    if not experiment.any_device:
        device = "cpu"
    if device != "cpu":
        command += f" --device {device}"

    inputs: Results = {"seeds": experiment.seeds}
    corpus = None
    if experiment.corpus:
        corpus = standard_library()
        inputs["corpus"] = {"name": corpus.name, "sha256": corpus.sha256}
    if experiment.text:
        if text is None:
            raise InputError(f"{name} needs --text FILE: {experiment.text}")
        corpus = text_file(text)
        inputs["text"] = {"name": corpus.name, "sha256": corpus.sha256}
        command += f" --text {corpus.name}"

    path = out / f"{name}.json"
    check_writable(path)
    stamp = repr((CODE, inputs, device, machine.versions(), machine.hardware(device)))
    with tqdm(desc=name, total=experiment.pieces, unit="piece") as bar:
        results = experiment.run(Job(out, device, corpus, progress_folder(out, name), stamp, bar))
        bar.total = bar.n
    records.write_record(path, records.make_record(name, command, results, device=device, **inputs))
    return path


def progress_folder(out: Path, name: str) -> Path:
    return out / f".{name}.progress"
