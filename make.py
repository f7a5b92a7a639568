"""Build, read and test the book. The first run installs what it needs into .venv.

This file uses the standard library only, so any Python from 3.11 to 3.13 can start it.
"""

from __future__ import annotations

import argparse
import contextlib
import hashlib
import os
import re
import signal
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parent
VENV = ROOT / ".venv"
SITE = ROOT / "_build" / "html"
OLDEST = re.findall(r'"transformers>=([\d.]+)', (ROOT / "pyproject.toml").read_text("utf-8"))[0]
NUMPY = re.findall(r"(?m)^numpy==\S+", (ROOT / "requirements.txt").read_text("utf-8"))[0]
UNTIMED_CHAPTERS = ("1", "2", "3", "4", "5", "9", "10", "11")  # these may run beside other work
SHARING = {"OMP_WAIT_POLICY": "passive"}  # an idle thread then gives up its core


def prepare() -> str:
    """The Python of .venv, once it holds what requirements.txt asks for.

    The stamp is written last, so a set-up that was interrupted is taken up again.
    """
    python = str(VENV / ("Scripts/python.exe" if os.name == "nt" else "bin/python"))
    stamp = VENV / "installed.sha256"
    lists = b"".join((ROOT / name).read_bytes() for name in ("requirements.txt", "pyproject.toml"))
    wanted = hashlib.sha256(lists + os.fsencode(ROOT)).hexdigest()  # a moved checkout needs it too
    if not ((VENV / "pyvenv.cfg").exists() and works(python, "-c", "")):
        print("Making .venv. The first set-up takes a few minutes.", flush=True)
        run(sys.executable, "venv", "--clear", str(VENV))
    if not stamp.exists() or stamp.read_bytes() != wanted.encode():
        stamp.unlink(missing_ok=True)
        if not works(python, "-m", "pip", "--version"):
            run(python, "ensurepip", "--upgrade")
        print("Installing Python for the pages' editors, if npm is here.", flush=True)
        works(python, "-m", "publishing.editors.install")  # if not, each build says why
        run(python, "pip", "install", "--disable-pip-version-check", "-r", "requirements.txt")
        stamp.write_bytes(wanted.encode())
    return python


def works(*command: str) -> bool:
    try:
        return subprocess.run(command, capture_output=True).returncode == 0
    except OSError:
        return False


def environment(python: str) -> dict[str, str]:
    """As if the environment were activated, and with UTF-8 whatever the locale."""
    path = os.pathsep.join([str(Path(python).parent), os.environ.get("PATH", "")])
    return {**os.environ, "PATH": path, "PYTHONUTF8": "1"}


@contextlib.contextmanager
def running(python: str, *arguments: str, **settings: str) -> Iterator[None]:
    """Run `python -m ...` in the checkout beside the block, then wait for it. Stop if it fails."""
    print(f"> python -m {' '.join(arguments)}", flush=True)
    command = [python, "-m", *arguments]
    tool = subprocess.Popen(command, cwd=ROOT, env=environment(python) | settings)
    try:
        yield
        tool.wait()
    finally:
        if os.name == "nt":  # Ctrl-C reaches the tool too, and `terminate` would not let it tidy up
            with contextlib.suppress(subprocess.TimeoutExpired):
                tool.wait(5)
        tool.terminate()
        tool.wait()
    if tool.returncode:
        sys.exit(f"make.py: {arguments[0]} failed, and its messages are above.")


def run(python: str, *arguments: str, **settings: str) -> None:
    with running(python, *arguments, **settings):
        pass


def build(python: str) -> None:
    """Build the book into _build/html."""
    run(python, "publishing", "build")


def book(python: str) -> None:
    """Open the book at once, and fill in the chapters' outputs as they run."""
    run(python, "publishing", "book")


def lab(python: str, *options: str) -> None:
    """Open blank labs and the chapters in JupyterLab, which takes any further options."""
    run(python, "publishing", "lab", *options)


def pdf(python: str) -> None:
    """Print the whole book to _build/squared-relu.pdf. This needs Chrome or Chromium."""
    run(python, "publishing", "pdf")


def oldest_transformers(python: str) -> Path:
    """A folder with the oldest transformers that the package admits, and what that depends on."""
    folder = ROOT / "_build" / f"transformers-{OLDEST}-{NUMPY.replace('==', '-')}"
    if not (stamp := folder / "installed").exists():
        folder.mkdir(parents=True, exist_ok=True)
        quietly = "--quiet", "--disable-pip-version-check", "--no-warn-conflicts", "--no-compile"
        # The folder must hide a newer `kernels`, and hold a NumPy that suits Numba.
        wanted = f"transformers[hub-kernels]=={OLDEST}", NUMPY
        run(python, "pip", "install", *quietly, "--upgrade", f"--target={folder}", *wanted)
        stamp.touch()
    return folder


def test(python: str) -> None:
    """Check lint and types, run every notebook, and test the package and the site."""
    run(python, "ruff", "check")
    run(python, "ruff", "format", "--check")
    workers = min((os.cpu_count() or 1) + 1, 4)  # one more, since a browser's tests often wait
    pytest = ("pytest", f"--numprocesses={workers}")
    by_file = ("--dist=loadgroup", "--no-loadscope-reorder")  # as tests/conftest.py arranges them
    untimed = ("publishing", "run", *UNTIMED_CHAPTERS)
    with running(python, "mypy"), running(python, *untimed, **SHARING):
        run(python, *pytest, "-m", "not site", *by_file, **SHARING)  # this fills Numba's cache too
        older = {"PYTHONPATH": str(oldest_transformers(python)), **SHARING}
        no_plugins = "--disable-plugin-autoload"  # the newer huggingface-hub's would not load
        run(python, "pytest", no_plugins, "tests/decoder", "-m", "not pretrained", **older)
    build(python)  # alone, because the other chapters take timings
    run(python, *pytest, "tests/site", "-m", "site", "--dist=load", "--maxschedchunk=1", **SHARING)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for action in (book, build, lab, test, pdf):
        command = commands.add_parser(action.__name__, help=action.__doc__)
        command.set_defaults(action=action)
        command.add_argument(
            "--no-venv", action="store_true", help="use this Python, and install nothing into it"
        )
    options, further = parser.parse_known_args()
    if further and options.action is not lab:
        parser.error(f"unrecognized arguments: {' '.join(further)}")
    major, minor = sys.version_info[:2]
    if (major, minor) < (3, 11):
        sys.exit(f"make.py: the book needs Python 3.11 to 3.13, and this is {major}.{minor}.")
    if (major, minor) > (3, 13):
        print(f"The book is made for Python 3.11 to 3.13. Trying {major}.{minor} all the same.")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        options.action(sys.executable if options.no_venv else prepare(), *further)
    except KeyboardInterrupt:
        print("\nStopped. The same command starts again.", file=sys.stderr)
        sys.exit(130)


if __name__ == "__main__":
    main()
