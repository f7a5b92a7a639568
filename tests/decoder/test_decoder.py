"""The decoder gives transformers' tokens, or says why it cannot."""

import copy
import pickle
import re
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from torch import nn

from squared_relu import Decoder, sparsify, track_sparsity
from squared_relu.bench.decoding import STEPS
from squared_relu.cli import main
from squared_relu.decoder.weights import Savings, Store
from squared_relu.kernels.cpu.simd import as_tensor
from tests.tiny_models import letters, tiny, transformers

IDS = torch.randint(3, 64, (3, 9), generator=torch.Generator().manual_seed(1))
YARN = {"rope_type": "yarn", "factor": 4.0, "rope_theta": 1e4}
WIDE = {"hidden_size": 200, "intermediate_size": 700, "vocab_size": 700}  # enough for two threads
EAGER = {"attn_implementation": "eager"}  # before transformers 5.4, no other has GPT-2's scalings
MODELS = {
    "t5": ("t5", {"num_layers": 2, "relative_attention_max_distance": 20, "d_kv": 40}),
    "untied gated t5": ("flan-t5", {"tie_word_embeddings": False}),
    "gpt2": ("gpt2", EAGER | {"scale_attn_by_inverse_layer_idx": True}),
    "exact gelu": ("gpt2", EAGER | {"activation_function": "gelu", "scale_attn_weights": False}),
    "relu2 gpt2": ("gpt2", {"activation_function": "relu2"}),
    "arcee": ("arcee", WIDE | {"num_attention_heads": 4, "mlp_bias": True, "attention_bias": True}),
    "yarn": ("arcee", {"rope_parameters": YARN}),
    "nanochat": ("nanochat", {"final_logit_softcapping": 3.0}),
    "swiglu": ("llama", {"num_key_value_heads": 1}),
    "gated relu2": ("llama", {"hidden_act": "relu2"}),
}


def model_of(name):
    family, changes = MODELS[name]
    return tiny(family, **changes)


def step_logits(decoder, ids, steps, monkeypatch):
    """Every logit of each step, which a sample with no top-k needs."""
    seen, real = [], decoder.vocabulary.candidates

    def watched(x, k):
        seen.append(np.stack([logits for _, logits in real(x, 0)]))
        return real(x, k)

    monkeypatch.setattr(decoder.vocabulary, "candidates", watched)
    return decoder.generate(ids, steps, eos_token_id=None), torch.tensor(np.stack(seen))


@pytest.mark.parametrize("name", MODELS)
def test_tokens_and_logits_are_transformers(name, monkeypatch):
    model, ids = model_of(name), IDS.repeat(1, 3)  # past T5's last bucket
    before = copy.deepcopy(model.state_dict())
    tokens, logits = step_logits(Decoder(model), ids, 25, monkeypatch)
    options = {"output_logits": True, "return_dict_in_generate": True, "eos_token_id": None}
    theirs = model.generate(ids, max_new_tokens=25, **options)
    assert torch.equal(tokens, theirs.sequences)
    torch.testing.assert_close(logits, torch.stack(theirs.logits), atol=2e-3, rtol=1e-4)
    torch.testing.assert_close(model.state_dict(), before, atol=0, rtol=0)


@pytest.mark.parametrize("name", MODELS)
def test_a_decoder_can_be_pickled(name):
    decoder = Decoder(model_of(name))
    twin = pickle.loads(pickle.dumps(decoder))
    assert torch.equal(twin.generate(IDS, 5), decoder.generate(IDS, 5))


@pytest.mark.parametrize("screen", [True, False])
@pytest.mark.parametrize("name", ["t5", "gpt2", "nanochat"])
def test_the_output_layers_bias_is_added(name, screen):
    model = model_of(name)
    model.lm_head.bias = nn.Parameter(torch.randn(64))
    model.lm_head.bias.data[3:40] = -1e9 if name == "t5" else -torch.inf
    tokens = Decoder(model, screen=screen).generate(IDS, 9)
    assert torch.equal(tokens, model.generate(IDS, max_new_tokens=9))


@pytest.mark.parametrize("weights", ["exact", "int8"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize(
    ("name", "part", "key", "value"),
    [
        ("nanochat", "model.layers.1.self_attn.k_norm", "_norm", None),
        ("swiglu", "model.layers.0.self_attn", "is_causal", False),
        ("swiglu", "model.embed_tokens", "max_norm", 0.1),
        ("swiglu", "model.norm", "bias", torch.ones(32)),  # which RMSNorm would not add
    ],
)
def test_a_model_that_gives_other_logits_than_its_copy_is_refused(
    name, part, key, value, dtype, weights, monkeypatch
):
    model = model_of(name).to(dtype)
    Decoder(model, weights=weights)
    module = model.get_submodule(part)
    if value is None:  # as a library that patches transformers does
        monkeypatch.setattr(type(module), key, lambda _, x: x)
    else:
        setattr(module, key, value)
    with pytest.raises(ValueError, match="does not give this model's logits"):
        Decoder(model, weights=weights)


@pytest.mark.filterwarnings("ignore:track_sparsity")
@pytest.mark.parametrize("name", ["t5", "gpt2"])
def test_the_check_neither_disturbs_a_model_in_use_nor_is_misled_by_it(name):
    model = model_of(name).bfloat16()
    expected = copy.deepcopy(model).float().generate(IDS, max_new_tokens=5)
    state = torch.get_rng_state()
    with track_sparsity(model.train()) as tracker, torch.autocast("cpu"):
        decoder = Decoder(model)
    assert not any(tracker.tokens.values()) and torch.equal(torch.get_rng_state(), state)
    assert all(part.training for part in model.modules())
    assert {weight.dtype for weight in model.parameters()} == {torch.bfloat16}
    assert torch.equal(decoder.generate(IDS, 5), expected)


def test_pruned_neurons_are_read_and_pruned_heads_are_refused():
    prune, kept = transformers.pytorch_utils.prune_linear_layer, torch.arange(16)
    model = model_of("swiglu")
    mlp, attention = model.model.layers[1].mlp, model.model.layers[1].self_attn
    mlp.up_proj, mlp.gate_proj = prune(mlp.up_proj, kept), prune(mlp.gate_proj, kept)
    mlp.down_proj = prune(mlp.down_proj, kept, dim=1)
    assert torch.equal(Decoder(model).generate(IDS, 5), model.generate(IDS, max_new_tokens=5))
    attention.q_proj = prune(attention.q_proj, kept)
    attention.o_proj, attention.num_key_value_groups = prune(attention.o_proj, kept, dim=1), 1
    with pytest.raises(ValueError, match=r"layers\.1\.self_attn.*pruned"):
        Decoder(model)


@pytest.mark.parametrize("key", ["sliding_window", "attention_chunk_size"])
@pytest.mark.parametrize("family", ["arcee", "gpt2"])
def test_a_text_may_fill_a_window_but_not_pass_it(family, key):
    model = tiny(family, **{key: 12}, a_key_that_nothing_reads=12)
    decoder = Decoder(model)
    assert torch.equal(decoder.generate(IDS, 4), model.generate(IDS, max_new_tokens=4))
    with pytest.raises(ValueError, match="sliding_window, 12"):
        decoder.generate(IDS, 5)


@pytest.mark.parametrize("kind", ["linear", "yarn"])
def test_rope_scaling_allows_a_longer_text(kind):
    rope = {"rope_type": kind, "factor": 4.0, "rope_theta": 1e4}
    model = tiny("llama", max_position_embeddings=8, rope_parameters=rope)
    decoder, expected = Decoder(model), model.generate(IDS, max_new_tokens=24)
    assert torch.equal(decoder.generate(IDS, 24), expected)
    with pytest.raises(ValueError, match="length, 32"):
        decoder.generate(IDS, 25)


@pytest.mark.parametrize("options", [{}, {"screen": False}, {"weights": "int8"}])
def test_nan_is_never_decoded(options):
    model = model_of("gpt2")
    model.transformer.wpe.weight.data[10, 0] = torch.nan  # past the tokens that are checked
    decoder = Decoder(model, **options)
    for settings in {}, {"top_k": 3}:
        with pytest.raises(ValueError, match="not finite"):
            decoder.generate(IDS, 4, **settings)
    model.transformer.h[0].attn.c_attn.weight.data[0, 0] = torch.nan
    with pytest.raises(ValueError, match="not finite"):
        Decoder(model, **options)


@pytest.mark.parametrize("name", ["t5", "gated relu2"])
def test_no_saving_changes_a_token(name):
    model = model_of(name).bfloat16().float()
    expected = model.generate(IDS, max_new_tokens=12)
    for savings in STEPS.values():
        decoder = Decoder.with_savings(model, savings)
        assert decoder.stack.layers[0].block.up.values.itemsize == (2 if savings.narrow else 4)
        assert torch.equal(decoder.generate(IDS, 12), expected)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_16_bits_are_used_only_where_they_lose_nothing(dtype):
    model = model_of("arcee").to(dtype).float()
    ups = [layer.mlp.up_proj.weight.data for layer in model.model.layers]
    ups[1][-1, -1] = 1 + 2**-20
    stored = [Store(Savings(), dim=200).exact(up) for up in ups]
    assert [values.itemsize for values in stored] == [2, 4]
    assert all(np.array_equal(as_tensor(a).float(), b) for a, b in zip(stored, ups, strict=True))


def test_dead_rows_are_never_read_and_the_zeros_are_the_trackers():
    model = model_of("relu2 gpt2")
    model.transformer.h[0].mlp.c_fc.bias.data[:5] = -99
    decoder = Decoder(model)
    block = decoder.stack.layers[0].block
    block.up.values[:5] = block.down.values[:5] = np.nan
    assert torch.equal(decoder.generate(IDS, 6), model.generate(IDS, max_new_tokens=6))
    next(generation := decoder.stream(IDS))
    with track_sparsity(model) as tracker:
        model(IDS)
    assert generation.zeros == pytest.approx(tracker.overall, abs=1e-3)
    assert generation.logits < 4


@pytest.mark.parametrize("name", ["t5", "arcee", "swiglu"])
def test_int8_is_near_and_a_quarter_of_the_size(name, monkeypatch):
    model = tiny(MODELS[name][0], **MODELS[name][1]).apply(
        lambda layer: isinstance(layer, nn.Linear) and layer.weight.data.mul_(0.3)
    )
    decoders = Decoder(model), Decoder(model, weights="int8")
    exact, lossy = (step_logits(decoder, IDS, 1, monkeypatch)[1] for decoder in decoders)
    assert 0 < (lossy - exact).norm() < 0.05 * exact.norm()
    assert decoders[1].stack.layers[0].attention.qkv.values.itemsize == 1


@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.parametrize("name", ["t5", "gpt2", "nanochat"])
def test_each_row_of_a_padded_batch_is_that_prompt_alone(name, side):
    model, lengths = model_of(name), torch.tensor([[9], [2], [5]])
    mask = torch.arange(9) < lengths if side == "right" else torch.arange(9) >= 9 - lengths
    decoder, skip = Decoder(model), 1 if name == "t5" else None
    end = int(decoder.generate(IDS[1:2, mask[1]], 3, eos_token_id=None)[0, -1])
    batch = decoder.generate(IDS * mask, 10, attention_mask=mask, eos_token_id=end)
    for row, ids, real in zip(batch[:, skip or 9 :], IDS, mask, strict=True):
        alone = model.generate(ids[None, real], max_new_tokens=10, eos_token_id=end)[0]
        alone = alone[skip or real.sum() :].tolist()
        assert row.tolist() == alone + [0] * (len(row) - len(alone))
    if side == "left" and name != "t5":  # transformers finds this padding by itself
        assert torch.equal(decoder.generate(IDS * mask, 10, eos_token_id=end), batch)


def test_t5_without_a_mask_is_as_in_transformers_and_warns_if_it_reads_padding(recwarn):
    model, ids = model_of("t5"), IDS * (torch.arange(9) < 7)
    decoder = Decoder(model)
    tokens = decoder.generate(ids, 5)
    warned = any("padding is read as text" in str(warning.message) for warning in recwarn)
    assert torch.equal(tokens, model.generate(ids, max_new_tokens=5))
    assert warned != torch.equal(tokens, decoder.generate(ids, 5, attention_mask=ids != 0))


@pytest.mark.parametrize("settings", [{}, {"top_k": 4}, {"top_p": 0.6}, {"top_k": 9, "top_p": 0.8}])
def test_samples_follow_transformers_distribution_with_or_without_the_screen(settings):
    model, ids = model_of("nanochat"), IDS[:1, :2].expand(4000, -1)
    options = {"temperature": 0.7, **settings}
    screened, plain = (
        Decoder(model, screen=screen).generate(ids, 1, seed=5, **options)
        for screen in (True, False)
    )
    assert torch.equal(screened, plain)
    asked = {"do_sample": True, "top_k": 0, "output_scores": True, "return_dict_in_generate": True}
    expected = model.generate(ids[:1], max_new_tokens=1, **asked | options).scores[0][0].softmax(0)
    found = screened[:, -1].bincount(minlength=64) / len(ids)
    assert ((found - expected).abs() <= 4.5 * (expected / len(ids)).sqrt()).all()


def test_do_sample_has_transformers_default_top_k():
    model, ids = tiny("llama", vocab_size=700), IDS[:1].expand(1000, -1)
    decoder = Decoder(model)
    likeliest = set(model(IDS[:1]).logits[0, -1].topk(50).indices.tolist())

    def sampled(**settings):
        return set(decoder.generate(ids, 1, **settings)[:, -1].tolist())

    assert sampled(do_sample=True) == likeliest
    model.generation_config.do_sample = True
    assert sampled() == sampled(temperature=2.0) == likeliest
    assert len(sampled(top_k=None)) > 300 and len(sampled(top_k=0)) > 300


@pytest.mark.parametrize(("name", "start"), [("t5", 1), ("swiglu", 9)])
def test_the_models_own_length_holds_unless_one_is_given(name, start):
    model = model_of(name)
    decoder, config = Decoder(model), model.generation_config
    config.eos_token_id = None
    assert decoder.generate(IDS).shape == (3, start + 48)
    config.max_length = 15
    assert decoder.generate(IDS).shape == (3, 15)
    config.max_length = start
    with pytest.raises(ValueError, match="max_length"):
        decoder.generate(IDS)
    config.max_new_tokens = 3
    assert torch.equal(decoder.generate(IDS), model.generate(IDS))
    assert decoder.generate(IDS, 20).shape == (3, start + 20)


@pytest.mark.parametrize(
    "settings",
    [
        {"suppress_tokens": [], "begin_suppress_tokens": [], "no_repeat_ngram_size": 0},
        {"min_p": 0.5, "typical_p": 0.5, "top_k": -1},  # which only a sample would use
        {"min_length": 9},
        {"min_new_tokens": 3, "eos_token_id": None},
        {"renormalize_logits": True, "remove_invalid_values": True, "num_assistant_tokens": 3},
        {"output_scores": True, "return_dict_in_generate": True, "cache_implementation": "static"},
    ],
)
def test_a_setting_that_changes_no_token_is_accepted(settings):
    model = model_of("swiglu")
    vars(model.generation_config).update(settings)
    expected = model.generate(IDS, max_new_tokens=5, return_dict_in_generate=False)
    assert torch.equal(Decoder(model).generate(IDS, 5), expected)


def test_a_seed_decides_a_sample():
    model = model_of("gpt2")
    decoder = Decoder(model)
    assert torch.equal(decoder.generate(IDS, seed=1), decoder.generate(IDS, seed=1))
    assert not torch.equal(decoder.generate(IDS, 5, seed=1), decoder.generate(IDS, 5, seed=2))
    greedy, model.generation_config.do_sample = decoder.generate(IDS, 5), True
    assert not torch.equal(decoder.generate(IDS, 5), greedy)
    for told in {"do_sample": False}, {"temperature": 0}, {"top_k": 1}:
        assert torch.equal(decoder.generate(IDS, 5, **told), greedy)


def test_threads_and_dropped_streams_leave_nothing_behind():
    decoder = Decoder(model_of("arcee"))
    expected = [decoder.generate(row[None], 8) for row in IDS]
    next(dropped := decoder.stream(IDS[:1]))
    with ThreadPoolExecutor(3) as pool:
        assert all(
            map(torch.equal, pool.map(lambda r: decoder.generate(r[None], 8), IDS), expected)
        )
    assert next(dropped) == expected[0][0, 10]


@pytest.mark.parametrize(
    ("ids", "settings", "cause"),
    [
        (IDS[:, :0], {}, "empty"),
        (IDS * 0, {}, "nothing but padding"),
        (IDS[0], {}, r"shape \(batch, length\)"),
        (IDS - 70, {}, "from 0 to 63"),
        (IDS + 60, {}, "from 0 to 63"),
        (IDS.repeat(1, 120), {}, "model's length, 1,024"),
        (IDS, {"max_new_tokens": 1017}, "model's length, 1,024"),
        (IDS, {"max_new_tokens": 0}, "max_new_tokens"),
        (IDS, {"attention_mask": IDS[:1]}, "attention_mask"),
        (IDS, {"num_beams": 4}, "num_beams=4"),
        (IDS, {"forced_eos_token_id": 0}, "forced_eos_token_id=0"),
        (IDS, {"min_new_tokens": 3}, "min_new_tokens"),
        (IDS, {"min_length": 10}, "min_length"),
        (IDS, {"suppress_tokens": [0]}, "suppress_tokens"),
        (IDS, {"min_p": 0.5, "do_sample": True}, "min_p"),
        (IDS, {"cache_implementation": "quantized"}, "quantized"),
        (IDS, {"return_dict_in_generate": True}, "return_dict_in_generate"),
        (IDS, {"max_length": 30}, "no setting max_length"),
        (IDS, {"temprature": 1}, "no setting temprature"),
        (IDS, {"temperature": float("nan")}, "temperature"),
        (IDS, {"top_k": 2.5}, "top_k"),
    ],
)
def test_a_bad_call_is_refused_at_once(ids, settings, cause):
    with pytest.raises(ValueError, match=cause):
        Decoder(tiny("gpt2")).stream(ids, **settings)


def test_the_last_position_can_be_used_and_an_endless_cache_cannot():
    model = tiny("gpt2", max_position_embeddings=12)
    assert torch.equal(Decoder(model).generate(IDS, 4), model.generate(IDS, max_new_tokens=4))
    with pytest.raises(ValueError, match="GB of memory"):
        Decoder(tiny("t5")).stream(IDS, 10**9)


def test_a_setting_of_the_model_is_never_dropped_in_silence():
    model = tiny("gpt2")
    decoder, expected = Decoder(model), model.generate(IDS, max_new_tokens=3)
    model.generation_config.repetition_penalty = 1.3
    with pytest.raises(ValueError, match=r"repetition_penalty=1\.3, which the model's"):
        decoder.generate(IDS)
    assert torch.equal(decoder.generate(IDS, 3, repetition_penalty=None), expected)


CHANGES = {
    "has a hook": lambda mlp: mlp.register_forward_hook(lambda _, __, y: 2 * y),
    "forward of its own": lambda mlp: setattr(mlp.up_proj, "forward", lambda x: x),
    "is a Tanh": lambda mlp: setattr(mlp, "act_fn", nn.Tanh()),
    "is a Sequential": lambda mlp: setattr(mlp, "up_proj", nn.Sequential(mlp.up_proj)),
    "not loaded": lambda mlp: mlp.to("meta"),
}


@pytest.mark.parametrize("cause", CHANGES)
def test_a_model_that_does_more_than_its_weights_say_is_refused(cause):
    model = tiny("arcee")
    CHANGES[cause](model.model.layers[1].mlp)
    with pytest.raises(ValueError, match=rf"layers\.1\.mlp.*{cause}"):
        Decoder(model)


def test_other_models_are_refused():
    with pytest.raises(TypeError, match="not a OPTForCausalLM"):
        Decoder(tiny("opt"))
    with pytest.raises(ValueError, match="but not mish"):
        Decoder(tiny("gpt2", activation_function="mish"))
    with pytest.raises(ValueError, match="rope_type 'dynamic'"):
        Decoder(tiny("arcee", rope_parameters=YARN | {"rope_type": "dynamic"}))
    with pytest.raises(ValueError, match="is_causal"):
        Decoder(tiny("llama", is_causal=False))
    with pytest.raises(ValueError, match="'exact' or 'int8'"):
        Decoder(tiny("gpt2"), weights="int4")


@pytest.mark.parametrize("name", ["t5", "relu2 gpt2", "gated relu2"])
def test_a_converted_or_inspected_model_is_read_as_it_was(name):
    model = model_of(name)
    expected = model.generate(IDS, max_new_tokens=5)
    model.generate(IDS, max_new_tokens=1, output_hidden_states=True, return_dict_in_generate=True)
    decoder = Decoder(sparsify(model, backend="torch"))
    for weight in model.parameters():
        weight.data.zero_()
    assert torch.equal(decoder.generate(IDS, 5), expected)


def test_the_command_streams_text_and_then_its_figures(tmp_path, capsys):
    model, tokenizer, folder = tiny("arcee", vocab_size=16), letters(), str(tmp_path)
    text = tokenizer.decode(model.generate(torch.tensor([[4, 5]]), max_new_tokens=7)[0], True)
    model.generation_config.num_beams = 3
    for part in model, tokenizer:
        part.save_pretrained(folder)
    for more, cause in ([], "num_beams=3.*--plain"), (["--chat"], "no chat template"):
        assert main(["generate", folder, "a b", *more]) == 1
        assert re.search(cause, capsys.readouterr().err)
    assert main(["generate", folder, "a b", "--plain", "--max-new-tokens", "7"]) == 0
    first, _, speed, zeros = capsys.readouterr().out.splitlines()
    assert first == text and "tokens a second" in speed and "% zeros" in zeros
    transformers.OPTConfig().save_pretrained(folder)
    assert main(["generate", folder, "a"]) == main(["generate", folder, " "]) == 1
    errors = capsys.readouterr().err
    assert "the decoder has t5" in errors and "empty" in errors


@pytest.mark.parametrize("told_by", ["eos_token", "template", "model"])
def test_a_chat_ends_with_the_turn(told_by, tmp_path, capsys):
    model, tokenizer = tiny("arcee", vocab_size=16, eos_token_id=None), letters()
    tokens = model.generate(torch.tensor([[4, 5]]), max_new_tokens=20)[0, 2:].tolist()
    last = [token for token in dict.fromkeys(tokens) if token > 5][1]
    marker, turn = tokenizer.decode(last), tokens[: tokens.index(last)]
    closing = "{% if m.role == 'assistant' %} " + marker + " {% endif %}"
    body = "{{ m.content }}" + (closing if told_by == "template" else "")
    tokenizer.chat_template = "{% for m in messages %}" + body + "{% endfor %}"
    tokenizer.add_special_tokens({"eos_token": marker if told_by == "eos_token" else "<end>"})
    tokenizer.add_tokens([marker], special_tokens=True)
    model.generation_config.update(eos_token_id=last if told_by == "model" else None)
    for part in model, tokenizer:
        part.save_pretrained(tmp_path)
    assert main(["generate", str(tmp_path), "a b", "--chat"]) == 0
    text, _, speed, _ = capsys.readouterr().out.splitlines()
    assert text == tokenizer.decode(turn, True) and f"over {len(turn) + 1}," in speed


@pytest.mark.pretrained
def test_t5_small_translates_as_in_transformers(t5_small):
    model, tokenizer = t5_small
    lines = ["translate English to German: The ferry is late.", "summarize: Bees fly home by sun."]
    inputs = tokenizer(lines, return_tensors="pt", padding=True)
    assert torch.equal(
        Decoder(model).generate(**inputs), model.generate(**inputs, max_new_tokens=48)
    )
