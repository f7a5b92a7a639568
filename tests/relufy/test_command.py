"""`squared-relu relufy`, on tiny random models."""

import json
import random
import shlex

import pytest
import torch

from squared_relu import pretrained, records, relufy, sparsify, track_sparsity
from squared_relu.cli import main
from squared_relu.files import our_text
from squared_relu.relufy import texts
from tests.tiny_models import letters, logits, tiny, transformers

QUICK = ["--tokens", "2048", "--steps", "30", "--device", "cpu"]
IDS = torch.randint(4, 16, (4, 30), generator=torch.Generator().manual_seed(1))


@pytest.fixture(autouse=True)
def short_texts(monkeypatch):
    """To the tiny tokenizer, Python's code is one unknown token over and over."""
    monkeypatch.setattr(texts, "code", lambda _, __, n: random.Random(n).choices(range(64), k=n))
    monkeypatch.setattr(texts, "JUDGED", 100)
    monkeypatch.setattr(texts, "our_text", lambda name: our_text(name)[:1000])


def saved(family, folder, **changes):
    tiny(family, max_position_embeddings=32, **changes).save_pretrained(folder / "mon modèle")
    letters().save_pretrained(folder / "mon modèle")
    return folder / "mon modèle"


def run(source, out, *more):
    return main(["relufy", str(source), "--out", str(out), *QUICK, *map(str, more)])


def weights(folder):
    return (folder / "model.safetensors").read_bytes()


@pytest.mark.parametrize(
    ("family", "kind", "zeros"),
    [("gpt2", "relu2", 0.82), ("gpt2", "relu", 0.82), ("llama", "relu2", 0.65)],
)
def test_the_result_is_an_ordinary_model_near_the_original(family, kind, zeros, tmp_path, capsys):
    source, out = saved(family, tmp_path), tmp_path / "new"
    assert run(source, out, "--activation", kind, "--zeros", zeros, "--steps", 300) == 0
    assert sorted(path.name for path in tmp_path.iterdir()) == ["mon modèle", "new"]
    old, new = (transformers.AutoModelForCausalLM.from_pretrained(f) for f in (source, out))
    assert transformers.AutoTokenizer.from_pretrained(out).encode("a b") == [4, 5]
    swapped = type(new)(new.config).eval()
    swapped.load_state_dict(old.state_dict())
    with track_sparsity(new) as tracker:
        fitted = logits(new, IDS)
    assert tracker.overall == pytest.approx(zeros, abs=0.06)
    errors = [(each - logits(old, IDS)).norm() for each in (fitted, logits(swapped, IDS))]
    assert errors[0] < errors[1]
    torch.testing.assert_close(logits(sparsify(new, screen=True), IDS), fitted, atol=1e-4, rtol=0)

    after = records.read_record(out / "relufy.json")["results"]["after"]["stories"]
    loaded, tokenizer = pretrained.load(out)
    again = texts.score(loaded, texts.held_out(tokenizer)["stories"], [])
    assert after["loss"] == pytest.approx(again.loss) and after["zeros"] == again.zeros
    assert f"{again.loss:7.3f} (" in capsys.readouterr().out
    assert main(["profile", str(out)]) == 0
    assert "converts 2 of 2 blocks" in capsys.readouterr().out


def test_the_recorded_command_makes_the_same_model(tmp_path):
    out = tmp_path / "new"
    assert run(saved("gpt2", tmp_path), out, "--bf16") == 0
    first = out.rename(tmp_path / "first")
    assert main(shlex.split(records.read_record(first / "relufy.json")["command"])[1:]) == 0
    assert weights(out) == weights(first)


def test_blocks_are_saved_under_the_names_that_earlier_releases_gave_them():
    released = "Recipe(activation='relu2', zeros=0.82, tokens=131072, steps=1200, seed=0)"
    assert repr(relufy.Recipe(bf16=True)) == released


def test_an_interrupted_run_goes_on_but_never_with_another_recipes_pieces(tmp_path, monkeypatch):
    source, real, fits = saved("gpt2", tmp_path), relufy.fit_block, []
    assert run(source, tmp_path / "whole") == 0

    def counted(*args, **options):
        fits.append(options["zeros"])
        if len(fits) in (2, 4):
            raise KeyboardInterrupt
        return real(*args, **options)

    monkeypatch.setattr(relufy, "fit_block", counted)
    assert run(source, tmp_path / "new", "--zeros", 0.6) == run(source, tmp_path / "new") == 130
    assert not (tmp_path / "new").exists()
    next((tmp_path / "new.partial").glob("samples-*")).write_bytes(b"damaged")
    assert run(source, tmp_path / "new") == 0
    assert fits == [0.6, 0.6, 0.82, 0.82, 0.82]
    assert weights(tmp_path / "new") == weights(tmp_path / "whole")
    assert not (tmp_path / "new.partial").exists()


def test_a_text_is_fitted_to_however_it_was_saved_and_its_end_is_held_out(tmp_path, capsys):
    source, choose = saved("gpt2", tmp_path), random.Random(0).choices
    text = "".join(" ".join(choose("abcdef", k=9)) + "\n" for _ in range(900)) + "l k\n" * 440
    (tmp_path / "clean.txt").write_text(text, "utf-8")
    (tmp_path / "windows.txt").write_text(text, "utf-16", newline="\r\n")
    (tmp_path / "blank.txt").write_text(text + "\n" * 3000, "utf-8")
    for name in "clean", "windows", "blank":
        assert run(source, tmp_path / name, "--text", tmp_path / f"{name}.txt") == 0
    assert (
        weights(tmp_path / "clean") == weights(tmp_path / "windows") == weights(tmp_path / "blank")
    )
    assert "your text" in capsys.readouterr().out
    fitted, unseen = texts.split(text, letters(), 8000)
    assert len(fitted) == 8000 and 15 in unseen and 15 not in fitted


@pytest.mark.parametrize(
    ("family", "more", "cause"),
    [
        ("arcee", [], "exact zeros already"),
        ("flan-t5", [], "not a decoder"),
        ("bert", [], "not a decoder"),
        ("gpt2", ["--zeros", 83], "from 0.5 to 0.99"),
        ("gpt2", ["--zeros", "nan"], "from 0.5 to 0.99"),
        ("gpt2", ["--steps", 0], "steps must be"),
        ("gpt2", ["--text", "missing.txt"], "cannot read"),
    ],
)
def test_a_refusal_comes_before_any_weight_is_read(family, more, cause, tmp_path, capsys):
    source = saved(family, tmp_path)
    (source / "model.safetensors").unlink()
    assert run(source, tmp_path / "new", *more) == 1
    assert cause in capsys.readouterr().err
    assert list(tmp_path.iterdir()) == [source]


def test_a_model_that_knows_only_relu_says_so_and_takes_that(tmp_path, capsys):
    config = transformers.OpenAIGPTConfig(
        vocab_size=64, n_positions=32, n_embd=32, n_layer=2, n_head=2
    )
    for part in transformers.OpenAIGPTLMHeadModel(config), letters():
        part.save_pretrained(tmp_path / "old")
    assert run(tmp_path / "old", tmp_path / "new") == 1
    assert "makes its blocks plain relu2" in capsys.readouterr().err
    assert run(tmp_path / "old", tmp_path / "new", "--activation", "relu") == 0


def test_a_model_too_large_for_memory_is_refused_from_its_configuration(tmp_path, capsys):
    sizes = {"hidden_size": 2**16, "intermediate_size": 2**18, "num_hidden_layers": 40}
    transformers.LlamaConfig(**sizes).save_pretrained(tmp_path / "huge")
    assert run(tmp_path / "huge", tmp_path / "new") == 1
    assert "GB of memory" in capsys.readouterr().err


def test_a_short_text_is_refused(tmp_path, capsys):
    (tmp_path / "short.txt").write_text("a b c d e f", "utf-8")
    assert run(saved("gpt2", tmp_path), tmp_path / "new", "--text", tmp_path / "short.txt") == 1
    assert "needs 2,048" in capsys.readouterr().err


def test_nothing_is_overwritten(tmp_path, capsys):
    source = saved("gpt2", tmp_path)
    before = weights(source)
    for out in source, source / "model.safetensors":
        assert run(source, out) == 1
        assert "never overwritten" in capsys.readouterr().err
    assert weights(source) == before


@pytest.mark.parametrize("family", ["gpt2", "llama"])
def test_whatever_refuses_a_model_without_zeros_points_here(family, tmp_path, capsys):
    with pytest.raises(ValueError, match="squared-relu relufy"):
        sparsify(tiny(family))
    assert main(["profile", str(saved(family, tmp_path))]) == 0
    assert "squared-relu relufy" in capsys.readouterr().out


@pytest.mark.parametrize("tied", [False, True])
def test_the_output_matrix_is_kept_whatever_the_configuration_says(tied, tmp_path):
    source, out = saved("llama", tmp_path, tie_word_embeddings=tied), tmp_path / "new"
    expected = pretrained.load(source)[0].lm_head.weight
    config = json.loads((source / "config.json").read_text())
    (source / "config.json").write_text(json.dumps(config | {"tie_word_embeddings": True}))
    assert run(source, out) == 0
    new, _ = pretrained.load(out)
    assert torch.equal(new.lm_head.weight, expected)
    assert new.config.tie_word_embeddings == tied


def test_settings_that_transformers_will_not_save_are_kept(tmp_path):
    source, out = saved("gpt2", tmp_path), tmp_path / "a" / "new"
    settings = {"temperature": 0.7, "length_penalty": 2.0, "eos_token_id": [2, 3]}
    (source / "generation_config.json").write_text(json.dumps(settings))
    assert run(source, out) == 0
    assert settings.items() <= pretrained.load(out)[0].generation_config.to_dict().items()


@pytest.mark.parametrize("cause", ["disk is full", "no such kernel", "not finite", "a pair"])
def test_what_would_fail_later_fails_before_the_fit(cause, tmp_path, monkeypatch, capsys):
    def fail(*_, **__):
        raise RuntimeError(cause)

    source = saved("gpt2", tmp_path, vocab_size=4 if cause == "a pair" else 64)
    if cause == "disk is full":
        monkeypatch.setattr(transformers.PreTrainedModel, "save_pretrained", fail)
    elif cause == "no such kernel":
        monkeypatch.setattr(torch.linalg, "inv", fail)
    elif cause == "not finite":
        model, _ = pretrained.load(source)
        model.transformer.ln_f.bias.data[0] = torch.nan
        model.save_pretrained(source)
    assert run(source, tmp_path / "new") == 1
    assert cause in capsys.readouterr().err.splitlines()[-1]
    assert list(tmp_path.iterdir()) == [source]  # no sample was written, and no block fitted
