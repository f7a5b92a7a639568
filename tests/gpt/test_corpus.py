import pytest
import torch

from squared_relu.files import InputError
from squared_relu.gpt import corpus

TEXT = "A café’s menu,\nin two lines.\n" * 20


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le", "utf-32", "cp1252"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_a_text_is_the_same_however_it_was_saved(tmp_path, encoding, newline):
    (tmp_path / "clean.txt").write_bytes(TEXT.encode())
    (tmp_path / "my café.txt").write_bytes(TEXT.replace("\n", newline).encode(encoding))
    saved = corpus.text_file(tmp_path / "my café.txt")
    assert saved.sha256 == corpus.text_file(tmp_path / "clean.txt").sha256
    assert torch.cat([saved.train, saved.validation]).numpy().tobytes() == TEXT.encode()
    assert len(saved.train) == len(TEXT.encode()) * 9 // 10


def test_an_oversized_text_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(corpus, "TEXT_LIMIT", 100)
    (tmp_path / "text").write_text(TEXT, encoding="utf-8")
    with pytest.raises(InputError, match="larger than the limit"):
        corpus.text_file(tmp_path / "text")


def test_the_library_holds_out_about_a_tenth():
    library = corpus.standard_library()
    assert len(library.train) > 2_000_000
    assert 0.05 < len(library.validation) / len(library.train) < 0.25


def test_each_file_is_whole_and_on_one_side_whatever_else_is_installed(tmp_path, monkeypatch):
    monkeypatch.setattr(corpus.sysconfig, "get_path", lambda _: str(tmp_path))
    (tmp_path / "email").mkdir()

    def sides(numbers):
        for n in numbers:
            (tmp_path / "email" / f"m{n}.py").write_bytes(b"%d-%d\r\n" % (n, n))
        found = corpus.standard_library.__wrapped__()
        return [set(s.numpy().tobytes().split(b"\n")[:-1]) for s in (found.train, found.validation)]

    with pytest.raises(InputError, match="no source files"):
        sides([])
    train, held = sides(range(50))
    assert not train & held
    assert train | held == {b"%d-%d" % (n, n) for n in range(50)}
    more_train, more_held = sides(range(50, 100))
    assert train < more_train and held < more_held
