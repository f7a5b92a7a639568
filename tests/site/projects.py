"""Copies of the project for the tests to build and serve, and `make.py` running in one."""

import contextlib
import json
import os
import re
import shutil
import subprocess
import sys
import time

import psutil
from nbformat.v4 import new_code_cell, new_markdown_cell, new_notebook

from make import ROOT
from tests.browser import PATIENCE_MS


def clone(root):
    """What a new clone holds, less the tests and the pages with no kernel."""
    unwanted = shutil.ignore_patterns("__pycache__", ".ipynb_checkpoints")
    for folder in ("squared_relu", "publishing", "notebooks"):
        shutil.copytree(ROOT / folder, root / folder, ignore=unwanted)
    documents = ("README.md", "CHANGELOG.md", "LICENSE")
    for name in ("make.py", "pyproject.toml", "requirements.txt", "_config.yml", *documents):
        shutil.copy(ROOT / name, root)
    return root


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, "utf-8")


def write_notebook(path, *cells):
    """A cell is its source, or a pair of its source and its tags. Prose starts with a `#`."""
    made = []
    for cell in cells:
        source, *tags = [cell] if isinstance(cell, str) else cell
        new = new_markdown_cell if source.startswith("#") else new_code_cell
        made.append(new(source, metadata={"tags": tags}))
    kernel = {"name": "python3", "display_name": "Python 3", "language": "python"}
    metadata = {"kernelspec": kernel, "language_info": {"name": "python"}}
    write(path, json.dumps(new_notebook(cells=made, metadata=metadata)))


def write_contents(root, *pages):
    parts = [{"caption": "Pages", "chapters": [{"file": page} for page in pages]}]
    write(
        root / "_toc.yml", json.dumps({"format": "jb-book", "root": "book/front", "parts": parts})
    )


class Make:
    """`python make.py ...` in `root`, started at once. Leaving its `with` kills what is left."""

    def __init__(self, root, *arguments, **settings):
        self.file = root.with_name("terminal")
        command = [sys.executable, root / "make.py", *arguments, "--no-venv"]
        # webbrowser takes BROWSER for a command, and this one opens nothing.
        environment = os.environ | {"BROWSER": f'"{sys.executable}" -c pass %s'} | settings
        with self.file.open("wb") as log:
            self.process = psutil.Popen(
                command, env=environment, stdin=subprocess.DEVNULL, stdout=log, stderr=log
            )

    @property
    def terminal(self):
        return self.file.read_text("utf-8", "replace")

    def until(self, condition):
        deadline = time.monotonic() + PATIENCE_MS / 1000
        while not (found := condition()):
            assert self.process.poll() is None and time.monotonic() < deadline, self.terminal
            time.sleep(0.1)
        return found

    def says(self, pattern):
        return self.until(lambda: re.search(pattern, self.terminal))

    def finish(self):
        return self.process.wait(PATIENCE_MS / 1000), self.terminal

    def __enter__(self):
        return self

    def __exit__(self, *error):
        with contextlib.suppress(psutil.NoSuchProcess):
            for process in [*self.process.children(recursive=True), self.process]:
                with contextlib.suppress(psutil.NoSuchProcess):
                    process.kill()
        self.process.wait()
