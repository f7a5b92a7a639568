"""What a chapter's outputs depend on besides its own code, as one digest."""

import functools
import hashlib
import importlib.metadata
import json
import site
import sys
from pathlib import Path

_RUNNER = ("chapters.py", "narrow.py", "widgets.py")  # the files here that take part in a run


def inputs_digest(root: Path, folder: Path, code: str) -> str:
    """It changes with Python, any library, the package, or a file in `folder` that `code` names."""
    files = [*_package_files(root), *_named_files(folder, code)]
    contents = {path.relative_to(root).as_posix(): _digest(path.read_bytes()) for path in files}
    inputs = {"python": sys.version, "libraries": installed_libraries(), "files": contents}
    return _digest(json.dumps(inputs, sort_keys=True).encode())


@functools.cache
def installed_libraries() -> list[str]:
    """Not by `sys.path`, which depends on the command that builds the book."""
    folders = [*site.getsitepackages(), site.getusersitepackages()]
    libraries = importlib.metadata.distributions(path=folders)
    return sorted(f"{library.name} {library.version}" for library in libraries)


def _package_files(root: Path) -> list[Path]:
    """Its code, scripts and records, and the code that runs a chapter."""
    runner = [root / "publishing" / name for name in _RUNNER]
    found = [*root.glob("squared_relu/**/*"), *runner]
    return [path for path in found if path.is_file() and not _is_scratch(path.relative_to(root))]


def _is_scratch(path: Path) -> bool:
    return any(part.startswith(".") or part == "__pycache__" for part in path.parts)


def _named_files(folder: Path, code: str) -> list[Path]:
    """Such as a reader's own `bench-cuda.json`, beside chapter 7."""
    data = [path for path in folder.iterdir() if path.is_file() and path.suffix != ".ipynb"]
    return [path for path in data if path.name in code]


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
