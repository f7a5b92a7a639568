"""Text to train on, as bytes: Python's own standard library, or a file of the reader's."""

import functools
import hashlib
import sys
import sysconfig
import zlib
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor

from ..files import TEXT_LIMIT, InputError, read_text

# Generated tables, and packages that some installations leave out.
_LEFT_OUT = {
    "encodings",
    "pydoc_data",
    "curses",
    "distutils",
    "ensurepip",
    "idlelib",
    "lib2to3",
    "msilib",
    "tkinter",
    "turtle",
    "turtledemo",
    "venv",
}


@dataclass(frozen=True, eq=False)
class Corpus:
    """Training and validation bytes (uint8), and a hash that identifies them."""

    name: str
    train: Tensor
    validation: Tensor
    sha256: str


@functools.cache
def standard_library() -> Corpus:
    """The source of this Python's standard library, with about one file in ten held out.

    A file's path decides its side, so it stays on that side in every version of Python.
    """
    root = Path(sysconfig.get_path("stdlib"))
    train, validation = bytearray(), bytearray()
    for module in sorted(sys.stdlib_module_names - _LEFT_OUT):
        paths = [*root.glob(f"{module}.py"), *(root / module).rglob("*.py")]
        for name in sorted(path.relative_to(root).as_posix() for path in paths):
            if "/test/" not in name:
                side = validation if zlib.crc32(name.encode()) % 10 == 0 else train
                side += (root / name).read_bytes().replace(b"\r\n", b"\n")
    if not train or not validation:
        raise InputError(f"this Python keeps no source files in {root}; give a text with --text")
    return _corpus("Python's standard library", train + validation, cut=len(train))


def text_file(path: str | Path) -> Corpus:
    """A text of at most 200 MB, as UTF-8 however it was saved, with its last tenth held out."""
    data = bytearray(read_text(path, limit=TEXT_LIMIT), "utf-8")
    cut = len(data) * 9 // 10
    if cut == 0:
        raise InputError(f"{path} is too short: it holds one character")
    return _corpus(Path(path).name, data, cut)


def _corpus(name: str, data: bytearray, cut: int) -> Corpus:
    tokens = torch.frombuffer(data, dtype=torch.uint8)
    return Corpus(name, tokens[:cut], tokens[cut:], hashlib.sha256(data).hexdigest())
