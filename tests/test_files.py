import errno
import json
import math
import os

import pytest
from hypothesis import given
from hypothesis import strategies as st

from squared_relu import records
from squared_relu.files import InputError, check_writable, decode_text, read_text, write_atomically

TEXT = "Café “déjà vu” costs €3.\n\tSecond line.\n"
ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"]


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("encoding", ENCODINGS)
def test_text_is_the_same_however_it_was_saved(encoding, newline, tmp_path):
    path = tmp_path / "mon texte é.txt"
    path.write_bytes(TEXT.replace("\n", newline).encode(encoding))
    assert read_text(path, limit=1000) == TEXT


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "empty"),
        (b"\xef\xbb\xbf \r\n", "empty"),
        (b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR", "binary"),
        (bytes(range(1, 128)), "binary"),
        ("é and é".encode()[:-1], "damaged"),
        ("abc".encode("utf-16")[:-1], "damaged"),
        ("cut in a pair 😀".encode("utf-16")[:-2], "damaged"),
        ("cut in a pair 😀".encode("utf-16-le")[:-2], "damaged"),
        ("一个".encode("utf-16-be"), "binary"),
        (b"one stray \0 in a plain text", "binary"),
        (b"a" * 1001, "limit of 0.001 MB"),
    ],
)
def test_other_files_are_refused_with_the_cause(data, cause, tmp_path):
    (tmp_path / "f").write_bytes(data)
    with pytest.raises(InputError, match=cause):
        read_text(tmp_path / "f", limit=1000)


@pytest.mark.parametrize(
    ("encoding", "text"),
    [
        ("cp1252", "„Groß“, sagte die Füchsin."),
        ("cp1252", "«\xa0Été\xa0» créé"),
        ("cp1252", "Zoë Müller"),
        ("cp1252", "# coding: cp1252\nname = 'José'"),
        ("cp1250", "Prom spóźnił się o godzinę, więc czekaliśmy."),
        ("iso8859-2", "Prom spóźnił się o godzinę, więc czekaliśmy."),
        ("mac_roman", "Le bac a été très en retard."),
        ("cp1251", "Паром опоздал на час."),
        ("gbk", "渡轮晚点了一个小时"),
    ],
)
def test_a_short_text_is_read_in_its_own_code_page(encoding, text):
    for saved in (encoding, "utf-8", "utf-8-sig", "utf-16"):
        assert decode_text(text.encode(saved), "it") == text


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_the_end_of_a_long_text_counts_too(encoding):
    text = "The ferry was late.\n" * 20_000 + "Déjà vu, at the café."
    assert decode_text(text.encode(encoding), "it") == text


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
def test_unmarked_utf_16_is_known_by_how_it_starts(encoding):
    text = "The ferry was late.\n" * 100 + "渡轮晚点了。\n" * 2000
    assert decode_text(text.encode(encoding), "it") == text


@given(st.text(st.characters(categories="LNPS"), min_size=1))
def test_any_unicode_text_comes_back(text):
    for encoding in ("utf-8", "utf-8-sig", "utf-16", "utf-32"):
        assert decode_text(text.encode(encoding), "it") == text


def test_missing_files_and_folders_are_named(tmp_path):
    with pytest.raises(InputError, match="cannot read"):
        read_text(tmp_path / "absent", limit=9)
    with pytest.raises(InputError, match="is a folder"):
        read_text(tmp_path, limit=9)
    (tmp_path / "file").touch()
    with pytest.raises(InputError, match="is a file, not a folder"):
        check_writable(tmp_path / "file" / "inside")


@pytest.mark.parametrize("failure", [OSError(errno.ENOSPC, "No space left"), KeyboardInterrupt()])
def test_a_failed_write_leaves_the_old_file_and_nothing_else(failure, tmp_path, monkeypatch):
    def fail(_):
        raise failure

    write_atomically(tmp_path / "f", "old")
    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises((InputError, KeyboardInterrupt)):
        write_atomically(tmp_path / "f", "new")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_a_name_that_is_not_unicode_can_be_recorded(tmp_path):
    records.write_record(tmp_path / "r", records.make_record("name", "caf\udce9.txt", []))
    assert records.read_record(tmp_path / "r")["command"] == "caf?.txt"


@pytest.mark.skipif(os.name != "posix", reason="needs links, modes and named pipes")
def test_links_modes_and_pipes_survive_a_write(tmp_path):
    file, link, pipe = tmp_path / "file", tmp_path / "link", tmp_path / "pipe"
    file.touch(0o600)
    link.symlink_to(file)
    write_atomically(link, "new")
    assert (link.is_symlink(), file.read_text(), file.stat().st_mode & 0o777) == (
        True,
        "new",
        0o600,
    )
    os.mkfifo(pipe)
    with os.fdopen(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK)) as reader:
        check_writable(pipe)
        write_atomically(pipe, "through")
        assert (reader.read(), pipe.is_fifo()) == ("through", True)


def test_a_record_round_trips_as_strict_json(tmp_path):
    results = {"ReLU²": [[1.5, math.inf], {"a": []}], "empty": {}, "text": ["[\n a,\n ]", "} {"]}
    records.write_record(tmp_path / "r", records.make_record("name", "command", results))
    got = records.read_record(tmp_path / "r")
    assert got["results"] == results | {"ReLU²": [[1.5, None], {"a": []}]}
    assert " [1.5, null],\n" in (tmp_path / "r").read_text("utf-8")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('{"format": "squared', "not valid JSON"),
        pytest.param("9" * 5000, "not valid JSON", id="a long number"),
        (json.dumps(records.make_record("", "", []) | {"hardware": None}), "hardware is not"),
        ("[1]", "not a squared-relu record"),
        (json.dumps({"format": records.FORMAT, "version": 2}), "format version 2"),
        (json.dumps({"format": records.FORMAT, "version": 1}), "it has no command"),
    ],
)
def test_a_damaged_record_is_refused_with_the_cause(text, cause, tmp_path):
    (tmp_path / "r").write_text(text)
    with pytest.raises(InputError, match=cause):
        records.read_record(tmp_path / "r")
