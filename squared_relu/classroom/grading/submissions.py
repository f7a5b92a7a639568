"""Finding the submissions in a folder or zip, and reading them."""

import contextlib
import re
import time
import unicodedata
import zipfile
from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice
from pathlib import Path

from ...files import MB, InputError, decode_text, read_bytes
from ..labs.exercises import Exercises
from .notebooks import read_notebook
from .options import Options
from .results import Result
from .students import NOTEBOOK, identify

NOTEBOOK_LIMIT = 50 * MB
FILE_LIMIT = 20_000

# A dot and a space start no hidden file: course systems put a dot for a missing first name.
_CLUTTER = re.compile(r"(^|/)(\.[^./ ]|(__MACOSX|__pycache__)/|(Thumbs\.db|desktop\.ini)$)")

Read = Callable[[], bytes]
File = tuple[str, tuple[int, ...], Read]  # its path inside the folder or zip, and its date


def read_submissions(options: Options, exercises: Exercises) -> list[Result]:
    """All that is known of each file before it runs.

    Other files than notebooks are listed only for a student who handed in no notebook.
    """
    source = options.submissions
    if not source:
        raise InputError("give the submissions to grade")
    if not source.exists():
        raise InputError(f"{source} does not exist")
    if source.is_dir() or NOTEBOOK.search(source.name):
        found = _walk(source, source if source.is_dir() else source.parent, options.out.resolve())
    else:
        found = _members(source)
    files = list(islice(found, FILE_LIMIT + 1))
    if len(files) > FILE_LIMIT:
        raise InputError(f"{source} holds more than the limit of {FILE_LIMIT:,} files")
    batch = []
    for path, date, read in files:
        result = Result(_tidy_path(path), options.student, options.lab, order=list(date))
        if _CLUTTER.search(result.file):
            continue
        # Two students' late files may come under one name.
        result.source = f"{source.resolve()}\n{options.student}".removesuffix("\n")
        try:
            if not NOTEBOOK.search(result.file):
                raise InputError("the file is not a notebook (.ipynb)")
            read_notebook(decode_text(read(), "the file"), result, options, exercises)
        except InputError as error:
            result.problem = str(error)
        batch.append(result)
    if not batch:
        raise InputError(f"{source} holds no submissions")
    identify(batch)
    present = {result.student for result in batch if NOTEBOOK.search(result.file)}
    return [r for r in batch if NOTEBOOK.search(r.file) or r.student not in present]


def _walk(path: Path, root: Path, skip: Path) -> Iterator[File]:
    """Unlike `rglob`, this fails at a folder that cannot be read, which may be a student's."""
    if path.is_file():
        date = time.localtime(path.stat().st_mtime)[:6]
        read = partial(read_bytes, path, limit=NOTEBOOK_LIMIT)
        yield path.relative_to(root).as_posix(), date, read
    elif path.is_dir() and path.resolve() != skip:
        for inner in sorted(path.iterdir()):
            if inner.is_file() or not (inner.is_symlink() or _CLUTTER.search(inner.name)):
                yield from _walk(inner, root, skip)


def _members(source: Path) -> Iterator[File]:
    """A zip is read in place, not unpacked."""
    try:
        archive = zipfile.ZipFile(source)
    except (zipfile.BadZipFile, OSError, ValueError, NotImplementedError) as error:
        raise InputError(f"{source} is not a folder or a whole zip: {error}") from None
    for member in archive.infolist():
        name = member.filename.replace("\\", "/")
        if not member.flag_bits & 0x800:  # macOS writes UTF-8 names without setting this flag
            with contextlib.suppress(UnicodeError):
                name = name.encode("cp437").decode()
        if not name.endswith("/"):
            yield name, member.date_time, partial(_unzip, archive, member)


def _unzip(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> bytes:
    if member.file_size > NOTEBOOK_LIMIT:
        raise InputError(f"the file is larger than the limit of {NOTEBOOK_LIMIT / MB:g} MB")
    try:
        with archive.open(member) as file:
            return file.read(NOTEBOOK_LIMIT)
    except Exception as error:  # each compression method has errors of its own
        cause = "it needs a password" if member.flag_bits & 1 else error
        raise InputError(f"the file cannot be unzipped: {cause}") from None


def _tidy_path(path: str) -> str:
    path = path.encode(errors="surrogateescape").decode(errors="replace")
    return "/".join(p for p in unicodedata.normalize("NFC", path).split("/") if p.strip("."))
