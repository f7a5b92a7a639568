import functools
import json
import tracemalloc

import pytest
import torch

from squared_relu import pretrained, records
from squared_relu.bench import profile as profiling
from squared_relu.bench.profile import passages, profile
from squared_relu.bench.traffic import block_bytes
from squared_relu.cli import main
from tests.tiny_models import CONFIGS, letters, shrunk, tiny, transformers

TEXT = "a b c d e f g\nh i\n\n  j k l a\n"


@pytest.fixture(scope="module")
def tokenizer():
    return letters()


@pytest.fixture
def folder(tmp_path, tokenizer):
    tiny("arcee").save_pretrained(tmp_path / "mon modèle")
    tokenizer.save_pretrained(tmp_path / "mon modèle")
    return tmp_path / "mon modèle"


@pytest.mark.parametrize("family", ["t5", "opt", "persimmon", "gpt2", "llama", "flan-t5", "bert"])
def test_padding_changes_nothing(family, tokenizer, monkeypatch):
    model = tiny(family)
    padded = profile(model, tokenizer, TEXT)
    monkeypatch.setattr(profiling, "BATCH", 1)
    assert profile(model, tokenizer, TEXT) == padded
    assert (len(padded.layers), padded.tokens, padded.whole_text) == (2, 13, True)
    assert (padded.zeros > 0.3) == (family in ("t5", "opt", "persimmon"))


def test_a_translation_may_end_with_token_zero(tokenizer, monkeypatch):
    model, written = tiny("t5"), torch.tensor([[1, 5, 0, 1, 1, 1]])  # start, a word, end, padding
    model.generation_config.eos_token_id = 0
    monkeypatch.setattr(model, "generate", lambda **_: written)
    padded = profile(model, tokenizer, "a b c")
    written = written[:, :3]
    assert profile(model, tokenizer, "a b c").zeros == padded.zeros


def test_the_limits_follow_from_the_bytes(tokenizer):
    found = profile(tiny("arcee"), tokenizer, TEXT)
    assert found.block_limit == pytest.approx(2 / (2 - found.zeros))
    read = 2 * (4 * 32 * 32 + 2 * 32 * 80) + 64 * 32  # attention and blocks, then the vocabulary
    assert found.model_limit == pytest.approx(read / (read - 2 * 32 * 80 * found.zeros))


@pytest.mark.parametrize("family", ["t5", "m2m_100"])
def test_a_translated_token_reads_the_matrices_of_a_cached_step(family, tokenizer):
    model = tiny(family) if family == "t5" else shrunk(family)
    found = profile(model, tokenizer, TEXT)
    sizes = []
    model.register_forward_pre_hook(lambda *_: sizes.clear())  # so the last step's are left
    for module in model.modules():
        if isinstance(module, torch.nn.Linear):
            module.register_forward_pre_hook(lambda layer, _: sizes.append(layer.weight.numel()))
    model.generate(torch.tensor([[4, 5, 6]]), min_new_tokens=2, max_new_tokens=2, num_beams=1)
    skipped = sum(layer.skipped for layer in found.layers if "decoder" in layer.name)
    assert found.model_limit == pytest.approx(sum(sizes) / (sum(sizes) - skipped))


def test_a_gated_block_skips_two_matrices_and_its_screen_is_predicted(tokenizer):
    config = transformers.LlamaConfig(**CONFIGS["llama"][1], hidden_act="relu", mlp_bias=True)
    model = transformers.LlamaForCausalLM(config).eval()
    with torch.no_grad():
        for layer in model.model.layers:
            layer.mlp.gate_proj.bias[8:] = -100  # so the screen rules these out, and little else
            layer.mlp.gate_proj.bias[:8] = 100
    found = profile(model, tokenizer, TEXT)
    assert found.block_limit == pytest.approx(3 / (3 - 2 * 0.9))
    dense, screened = (block_bytes(32, 80, s, 4, p, gated=True) for s, p in ((0, None), (0.9, 0.1)))
    assert found.screened_block_limit == pytest.approx(dense / screened)
    assert found.model_limit < found.screened_model_limit < found.screened_block_limit


def test_a_token_reads_only_the_experts_that_it_is_sent_to(tokenizer):
    model = shrunk("nemotron_h")
    (experts,) = [x for x in profile(model, tokenizer, TEXT).layers if x.activation == "experts"]
    assert (experts.runs, experts.weights) == (model.config.num_experts_per_tok, 2 * 32 * 48)
    assert "stacked" in experts.obstacle


def test_the_hub_is_never_asked_to_convert_a_model(tokenizer, monkeypatch):
    asked, config = [], tiny("arcee").config
    monkeypatch.delenv("DISABLE_SAFETENSORS_CONVERSION", raising=False)
    monkeypatch.setattr(transformers.AutoConfig, "from_pretrained", lambda *a, **k: config)
    monkeypatch.setattr(transformers.AutoTokenizer, "from_pretrained", lambda *a, **k: tokenizer)
    for name, fake in {
        "cached_file": lambda *a, **k: None,
        "is_offline_mode": lambda: False,
        "auto_conversion": lambda *a, **k: asked.append(a) or (None, "main", False),
        "maybe_load_adapters": lambda path, _, **k: (None, path, k),
    }.items():
        monkeypatch.setattr(f"transformers.modeling_utils.{name}", fake)
    model = transformers.ArceeForCausalLM
    load = functools.partial(model.from_pretrained, config=config)
    monkeypatch.setattr(transformers.AutoModelForCausalLM, "from_pretrained", load)
    with pytest.raises(ValueError, match=r"model\.safetensors"):
        pretrained.load("some/pickled-model")
    assert not asked
    with pytest.raises(OSError):
        load("some/pickled-model", use_safetensors=True)
    assert asked


def test_long_lines_are_cut_and_long_texts_stop(tokenizer):
    found, whole = passages(tokenizer, "a b " * 500_000)
    assert ({len(ids) for ids in found}, len(found), whole) == ({128}, 64, False)


def test_lines_that_go_unread_take_no_memory(tokenizer):
    text = "a b c d e f g h\n" * 500_000
    tracemalloc.start()
    passages(tokenizer, text)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < len(text) / 2


def test_the_command_on_a_folder_and_a_text_saved_on_windows(folder, tmp_path, tokenizer, capsys):
    (tmp_path / "text").write_bytes(TEXT.replace("\n", "\r\n").encode("utf-16"))
    assert (
        main(
            [
                "profile",
                str(folder),
                "--text",
                str(tmp_path / "text"),
                "--json",
                str(tmp_path / "out"),
            ]
        )
        == 0
    )
    expected = profile(pretrained.load(folder)[0], tokenizer, TEXT)
    assert records.read_record(tmp_path / "out")["results"]["zeros"] == expected.zeros
    assert f"{expected.zeros:.2%} exact zeros, on 13 tokens" in capsys.readouterr().out


def edit_config(folder, **changes):
    path = folder / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def pickled(folder):
    torch.save(tiny("arcee").state_dict(), folder / "pytorch_model.bin")
    (folder / "model.safetensors").unlink()


def with_its_own_code(folder):
    (folder / "own.py").write_text("raise SystemExit('the code ran')")
    edit_config(folder, model_type="own", auto_map={"AutoConfig": "own.Config"})


DAMAGE = {
    "no config.json": lambda folder: (folder / "config.json").unlink(),
    "not a valid JSON": lambda folder: (folder / "config.json").write_text("{"),
    "header": lambda folder: (folder / "model.safetensors").write_bytes(b"cut short"),
    "model.safetensors": pickled,
    "custom code": with_its_own_code,
    "lacks 8 of its weights": lambda folder: edit_config(folder, num_hidden_layers=3),
    "in float32, it needs": lambda folder: edit_config(folder, intermediate_size=10**11),
    "tokenizer": lambda folder: [path.unlink() for path in folder.glob("tokenizer*")],
}


@pytest.mark.parametrize("cause", DAMAGE)
def test_a_damaged_or_unsafe_model_is_refused_with_the_cause(cause, folder, capsys):
    DAMAGE[cause](folder)
    assert main(["profile", str(folder)]) == 1
    assert cause in capsys.readouterr().err.splitlines()[-1].replace(str(folder), "")


@pytest.mark.pretrained
def test_t5_small_is_mostly_zeros(t5_small):
    found = profile(*t5_small, "The ferry left an hour late.\nHow long does it take?")
    assert len(found.layers) == 12
    assert 0.85 < found.zeros < 0.99


def test_a_model_with_a_block_that_cannot_be_counted_is_refused(tokenizer):
    config = transformers.LongformerConfig(**CONFIGS["bert"][1], attention_window=8)
    with pytest.raises(ValueError, match=r"cannot profile it: .* padding$"):
        profile(transformers.LongformerForMaskedLM(config).eval(), tokenizer, TEXT)
