"""Converting whole models: ours, and those of Hugging Face."""

import copy
import functools
from pathlib import Path
from unittest.mock import patch

import pytest
import torch
from torch import nn
from torch.testing import assert_close

from squared_relu import SparseFFN, SquaredReLUFFN, edits, pretrained, sparsify
from squared_relu.finding import RELUFY, find_blocks
from squared_relu.gpt import checkpoint
from squared_relu.kernels import cpu
from squared_relu.kernels.screen import make_screen
from tests.test_sparse import stack
from tests.tiny_models import CONVERTIBLE, RELU_MODELS, logits, shrunk, tiny

IDS = torch.tensor([[5, 9, 30, 7, 11, 42], [0, 0, 8, 61, 3, 17]])


def converted(model):
    return [module for module in model.modules() if isinstance(module, SparseFFN)]


@pytest.mark.parametrize("screen", [False, True])
def test_sparsify_our_gpt_with_no_second_copy(screen, tmp_path):
    dense = checkpoint.load_shipped()
    model = copy.deepcopy(dense)
    assert sparsify(model, screen=screen) is model
    assert_close(model.state_dict(), dense.state_dict(), rtol=0, atol=0)
    for block in model.blocks:
        assert block.ffn.down.weight.T.is_contiguous()
    assert model.generate("def ", 20, temperature=0) == dense.generate("def ", 20, temperature=0)
    checkpoint.save(model, tmp_path / "model.safetensors")
    assert_close(checkpoint.load(tmp_path / "model.safetensors").state_dict(), dense.state_dict())
    ffn = model.blocks[0].ffn
    ffn.down.weight.detach().numpy()[:] = 0  # PyTorch does not record this, so a copy would miss it
    assert not ffn(torch.randn(ffn.up.in_features)).any()


def test_sparsify_converts_only_what_it_can_and_can_be_repeated():
    model, x = stack("relu2", "gelu", "relu", "reglu"), torch.randn(3, 16)
    model.append(model[0])  # one block in two places
    expected = model(x)
    sparsify(sparsify(model), screen=True, backend="torch")
    assert [isinstance(block, SparseFFN) for block in model] == [True, False, True, True, True]
    assert model[2].screen_q.shape == (64, 16)
    assert model[2].backend == "torch"
    assert_close(model(x), expected)


@torch.no_grad()
def test_converting_again_shows_an_edit_that_pytorch_did_not_record():
    dense, x = stack("relu2"), torch.randn(16)
    model = sparsify(copy.deepcopy(dense), screen=True)
    for twin in dense, model:
        twin[0].up.weight.detach().numpy()[:] *= -1
    assert_close(sparsify(model, screen=True)(x), dense(x))


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (stack("gelu"), "activation is gelu"),
        (stack("swiglu"), "gated"),
        (stack("bilinear"), "gated"),
        (nn.Linear(4, 4), "no feed-forward block"),
        (SquaredReLUFFN(4), "use SparseFFN.from_dense"),
        (stack("relu2").append(SquaredReLUFFN(16).double()), "float64"),
    ],
)
def test_a_refused_model_is_unchanged(model, message):
    before = repr(model)
    with pytest.raises((ValueError, TypeError), match=message):
        sparsify(model)
    assert repr(model) == before
    assert all(p.is_contiguous() for p in model.parameters())


@pytest.mark.parametrize("again", [False, True])
@pytest.mark.parametrize("error", [MemoryError, KeyboardInterrupt])
@torch.no_grad()
def test_a_conversion_that_fails_part_way_is_undone(error, again, monkeypatch):
    def sequential():
        return nn.Sequential(nn.Linear(16, 64), nn.ReLU(), nn.Linear(64, 16))

    model, x = stack("relu2", "reglu").extend([sequential(), sequential()]), torch.randn(16)
    if again:
        sparsify(model, backend="torch")
    before = repr(model), [p.stride() for p in model.parameters()], model(x)
    made = []

    def three_screens(*args):
        made.append(make_screen(*args))
        if len(made) > 3:
            raise error
        return made[-1]

    monkeypatch.setattr(edits, "make_screen", three_screens)
    with pytest.raises(error):
        sparsify(model, screen=True)
    assert (repr(model), [p.stride() for p in model.parameters()]) == before[:2]
    assert torch.equal(model(x), before[2])


def test_it_says_what_became_of_each_block(capsys, caplog):
    capped = nn.Sequential(nn.Linear(16, 64), nn.ReLU6(), nn.Linear(64, 16))
    sparsify(stack("relu2"))
    assert (caplog.text, capsys.readouterr().out) == ("", "")
    model = sparsify(stack("relu2", "gelu", "gelu").append(capped))
    assert "4 blocks, 1 fused, 2 left dense, 1 down only" in caplog.text
    assert caplog.text.count("its activation is gelu") == 1
    sparsify(model, verbose=True)
    assert capsys.readouterr().out.splitlines()[:4] == [
        "0: fused",
        f"1: left dense, as its activation is gelu, which gives no exact zeros; {RELUFY}",
        f"2: left dense, as its activation is gelu, which gives no exact zeros; {RELUFY}",
        "3: down only, as the steps between its projections are not the kernels'",
    ]


@pytest.mark.parametrize("part", ["1", "1.up", "1.down"])
@pytest.mark.parametrize("when", ["before", "after"])
@pytest.mark.parametrize("change", ["hook", "pre-hook", "forward"])
@torch.no_grad()
def test_hooks_and_replaced_forwards_keep_their_effect(change, when, part):
    def alter(model):
        module = model.get_submodule(part)
        if change == "hook":
            module.register_forward_hook(lambda module, args, out: out + 1)
        elif change == "pre-hook":
            module.register_forward_pre_hook(lambda module, args: args[0] + 1)
        else:
            plain = module.forward
            module.forward = lambda x: plain(x) + 1
        return model

    dense, x = stack("relu2", "relu"), torch.randn(16)
    model = copy.deepcopy(dense)
    convert = functools.partial(sparsify, screen=True, backend="torch")
    model = convert(alter(model)) if when == "before" else alter(convert(model))
    assert_close(model(x), alter(dense)(x))
    with pytest.raises(ValueError, match=r"hook|forward"):
        SparseFFN.from_dense(dense[1])


@pytest.mark.parametrize("family", ["arcee", "opt", "gpt2-relu"])
@pytest.mark.parametrize("inference", [False, True])
@pytest.mark.filterwarnings("ignore:fan_in_fan_out")
def test_lora_can_be_added_and_merged_after_converting(family, inference):
    import peft

    def stages(model):
        torch.manual_seed(1)
        targets = r".*\.(up_proj|down_proj|fc1|fc2|c_fc|mlp.c_proj)"
        config = peft.LoraConfig(r=4, target_modules=targets, init_lora_weights=False)
        seen = [logits(model, IDS)]
        model = peft.get_peft_model(model, config).eval()
        return [*seen, logits(model, IDS), logits(model.merge_and_unload(), IDS)]

    dense = tiny(family)
    with torch.inference_mode(inference):
        model = sparsify(copy.deepcopy(dense), screen=True, backend="numba")
        assert_close(stages(model), stages(copy.deepcopy(dense)), atol=1e-4, rtol=1e-4)


def test_an_unmerged_adapter_is_refused_with_the_cure():
    import peft

    model = peft.get_peft_model(tiny("arcee"), peft.LoraConfig(target_modules=["down_proj"]))
    with pytest.raises(TypeError, match="merge any adapter before converting"):
        sparsify(model)


@pytest.mark.parametrize("family", ["arcee", "opt"])
def test_accelerate_can_offload_a_converted_model(family):
    from accelerate import cpu_offload
    from accelerate.hooks import remove_hook_from_module

    dense = tiny(family)
    model = cpu_offload(sparsify(copy.deepcopy(dense), screen=True, backend="numba"), "cpu")
    assert_close(logits(model, IDS), logits(dense, IDS), atol=1e-4, rtol=1e-4)
    with pytest.raises(ValueError, match="as accelerate does; convert before that"):
        sparsify(cpu_offload(dense, "cpu"))
    for unhooked in model, dense:
        remove_hook_from_module(unhooked, recurse=True)
    for each in model, sparsify(dense, backend="numba"):
        with patch.object(cpu.threads, "run", wraps=cpu.threads.run) as kernel:
            logits(each, IDS)
        assert kernel.called


def test_dropout_is_never_lost_in_silence():
    model = sparsify(tiny("t5")).train()
    with pytest.raises(RuntimeError, match="no dropout"):
        logits(model, IDS)


@pytest.mark.parametrize("kind", RELU_MODELS)
@pytest.mark.filterwarnings("ignore")
def test_every_relu_model_of_transformers_converts(kind):
    dense = shrunk(kind)
    model = sparsify(copy.deepcopy(dense), screen=True, backend="numba")
    assert_close(model.state_dict(), dense.state_dict(), rtol=0, atol=0)
    with patch.object(cpu.threads, "run", wraps=cpu.threads.run) as kernels:
        for ids in (IDS // 2 + 3, IDS[:1, :1]):
            assert_close(logits(model, ids), logits(dense, ids), atol=2e-4, rtol=2e-4)
    assert kernels.called


def test_the_guide_gives_the_count():
    text = " ".join((Path(__file__).parents[1] / "book/use.md").read_text("utf-8").split())
    assert f"all {len(RELU_MODELS)} text models" in text


@pytest.mark.parametrize("screen", [False, True])
@pytest.mark.parametrize("family", CONVERTIBLE)
def test_a_converted_model_stays_whole(family, screen, tmp_path):
    dense = tiny(family)
    model = sparsify(copy.deepcopy(dense), screen=screen)
    assert len(converted(model)) == (0 if family == "opt" else 2)  # its layer does more
    assert_close(model.state_dict(), dense.state_dict(), rtol=0, atol=0)
    for ids in (IDS, IDS[:1, :1]):  # a prefill, and a step of decoding
        assert_close(logits(model, ids), logits(dense, ids), atol=1e-4, rtol=1e-4)

    options = {"max_new_tokens": 4, "output_logits": True, "return_dict_in_generate": True}
    for beams in (1, 3):
        ours, theirs = (
            m.generate(IDS, attention_mask=IDS != 0, num_beams=beams, **options)
            for m in (model, dense)
        )
        assert_close(ours.logits, theirs.logits, atol=1e-4, rtol=1e-4)

    model.save_pretrained(tmp_path)
    assert_close(logits(type(dense).from_pretrained(tmp_path), IDS), logits(dense, IDS))
    twin = sparsify(copy.deepcopy(model), screen=not screen).bfloat16()
    assert len(converted(twin)) == len(converted(model))
    assert_close(logits(twin, IDS).float(), logits(dense, IDS), atol=0.4, rtol=0.1)


@pytest.mark.parametrize("family", [family for family in CONVERTIBLE if family != "opt"])
def test_from_dense_takes_one_block(family):
    block, x = find_blocks(tiny(family))[0].owner, torch.randn(1, 1, 32)
    fast = SparseFFN.from_dense(block, screen=True)
    assert_close(fast(x), block(x))
    assert list(fast.state_dict()) == list(block.state_dict())


def test_from_dense_refuses_a_layer_that_holds_more_than_a_block():
    with pytest.raises(ValueError, match="from_linears"):
        SparseFFN.from_dense(find_blocks(tiny("opt"))[0].owner)


@pytest.mark.parametrize(
    ("family", "message"), [("gpt2", "gelu"), ("llama", r"gated \(silu\)"), ("flan-t5", "gated")]
)
def test_other_models_are_refused_with_the_reason(family, message):
    model = tiny(family)
    with pytest.raises(ValueError, match=message):
        sparsify(model)
    assert not converted(model)


@pytest.mark.parametrize("backend", ["auto", "numba", "triton"])
def test_t5_in_float16_keeps_its_float32_down_weight(backend, tmp_path):
    model = tiny("t5")
    model.save_pretrained(tmp_path)
    dense = type(model).from_pretrained(tmp_path, dtype=torch.float16)
    model = sparsify(copy.deepcopy(dense), screen=True, backend=backend)
    block = converted(model)[0]
    assert (block.wi.weight.dtype, block.wo.weight.dtype) == (torch.float16, torch.float32)
    assert block(torch.ones(1, 32).half()).dtype == torch.float32
    for ids in (IDS, IDS[:1, :1]):
        assert_close(logits(model, ids), logits(dense, ids), atol=0.02, rtol=0.01)


@pytest.mark.pretrained
def test_t5_small_translates_with_the_same_tokens(t5_small):
    dense, tokenizer = t5_small
    model = sparsify(copy.deepcopy(dense), screen=True)
    lines = [f"translate English to German: {line}" for line in pretrained.SAMPLE.split("\n")[:2]]
    for batch, beams in ((lines[:1], 1), (lines, 2)):
        inputs = tokenizer(batch, return_tensors="pt", padding=True)
        ours, theirs = (
            m.generate(**inputs, max_new_tokens=24, num_beams=beams) for m in (model, dense)
        )
        assert torch.equal(ours, theirs)
        assert "Nebel" in tokenizer.decode(ours[0])
