"""Reading the files that people bring, and writing ours whole or not at all."""

import contextlib
import os
import shutil
import uuid
from pathlib import Path

MB = 1_000_000
TEXT_LIMIT = 200 * MB  # for a text to train on or to profile


class InputError(ValueError):
    """A mistake in what the user gave us. The command line prints its message as one line."""


def our_text(name: str) -> str:
    """A text in the folder `texts`. Each was written for this book, so no model has seen it."""
    return (Path(__file__).with_name("texts") / f"{name}.txt").read_text("utf-8")


def user_path(text: str) -> Path:
    """A path from the command line, where the shell leaves the `~` of `--out=~/run` as it is."""
    return Path(os.path.expanduser(text))  # noqa: PTH111 (pathlib raises on ~draft.txt)


def read_bytes(path: str | Path, *, limit: int) -> bytes:
    """The contents of a file or pipe that holds at most `limit` bytes."""
    path = Path(path)
    try:
        if path.is_dir():
            raise InputError(f"{path} is a folder, not a file")
        with path.open("rb") as file:
            oversized = os.fstat(file.fileno()).st_size > limit
            data = b"" if oversized else file.read(limit + 1)  # a pipe reports no size
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    if oversized or len(data) > limit:
        raise InputError(f"{path} is larger than the limit of {limit / MB:g} MB")
    return data


def read_text(path: str | Path, *, limit: int) -> str:
    """The text of a file, the same however it was saved: see `decode_text`."""
    return decode_text(read_bytes(path, limit=limit), str(path))


def decode_text(data: bytes, name: str) -> str:
    """Decode text in its likeliest encoding, and end every line with a bare newline.

    `name` is what to call the file in an error. Empty and binary files are refused.
    """
    try:
        text = data.decode(likely_encodings(data)[0])
    except (IndexError, UnicodeError):
        raise InputError(f"{name} is binary or damaged; save it as UTF-8 text") from None
    if "\0" in text:
        raise InputError(f"{name} is binary, not text")
    if not text or text.isspace():
        raise InputError(f"{name} is empty")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def likely_encodings(data: bytes) -> list[str]:
    """The likeliest encoding, then those that are at least half as likely. Binary data has none."""
    import chardet

    era = chardet.EncodingEra
    guesses = chardet.detect_all(
        data,
        ignore_threshold=True,
        encoding_era=era.MODERN_WEB | era.LEGACY_ISO | era.LEGACY_MAC,
        max_bytes=len(data) + 1,
        prefer_superset=True,
        no_match_encoding=None,
    )
    least = guesses[0]["confidence"] / 2
    return [g["encoding"] for g in guesses if g["encoding"] and g["confidence"] >= least]


def write_atomically(path: str | Path, data: bytes | str) -> None:
    """Write a whole file, text as UTF-8. Ctrl-C or a full disk leaves what was there before."""
    path = Path(path)
    if isinstance(data, str):
        data = data.encode(errors="replace")  # a file's name in it need not be valid Unicode
    try:
        if _is_stream(path):
            path.write_bytes(data)
            return
        target = Path(os.path.realpath(path))  # a link stays a link
        draft = target.parent / f".{uuid.uuid4().hex}.part"
        target.parent.mkdir(parents=True, exist_ok=True)
        try:
            with draft.open("wb") as file:
                file.write(data)
                file.flush()
                os.fsync(file.fileno())
            with contextlib.suppress(OSError):  # a private file stays private
                shutil.copymode(target, draft)
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from None


def _is_stream(path: Path) -> bool:
    """A pipe or a device such as /dev/stdout, which must be written to and never replaced."""
    return path.is_fifo() or path.is_char_device()


def check_writable(path: str | Path) -> None:
    """Refuse a file that cannot be written now, before the long work that would fill it."""
    path = Path(path)
    if _is_stream(path):
        return
    if path.is_dir():
        raise InputError(f"cannot write {path}: it is a folder")
    folder = next(parent for parent in path.absolute().parents if parent.exists())
    if not folder.is_dir():
        raise InputError(f"cannot write {path}: {folder} is a file, not a folder")
    if not os.access(folder, os.W_OK):
        raise InputError(f"cannot write {path}: no permission to write in {folder}")
