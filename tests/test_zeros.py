import contextlib
import copy
import functools
import math
import pickle
import warnings

import pytest
import torch
from torch import nn
from torch.nn.functional import dropout, gelu, relu, silu
from torch.utils.checkpoint import (
    CheckpointPolicy,
    checkpoint,
    create_selective_checkpoint_contexts,
)

from squared_relu import SquaredReLUFFN, make_ffn, sparsify, sparsity, track_sparsity
from tests.tiny_models import CONFIGS, CONVERTIBLE, logits, shrunk, tiny, transformers

pytestmark = pytest.mark.filterwarnings("error:.*(track_sparsity|the penalty)")
PADDED = torch.tensor([[5, 9, 30, 7, 11, 42], [8, 61, 0, 0, 0, 0]])


def test_only_exact_zeros_count():
    assert sparsity(torch.tensor([0.0, -0.0, 1e-45, math.nan, 1.0])) == 0.4


@pytest.mark.parametrize("dtype", [torch.bool, torch.int64, torch.float32], ids=str)
def test_padding_is_left_out(dtype):
    h = torch.tensor([[[0.0, 1, 1, 1], [0, 0, 0, 0]], [[0, 0, 1, 1], [0, 0, 0, 1]]])
    assert sparsity(h, mask=torch.tensor([[1, 0], [1, 1]], dtype=dtype)) == 0.5


def test_counts_past_the_precision_of_float32_are_exact():
    h = torch.zeros(2**24 + 1, dtype=torch.bfloat16)
    h[0] = 1
    assert sparsity(h) == 2**24 / (2**24 + 1)


def test_mistakes_are_named():
    with pytest.raises(ValueError, match=r"should have shape \(2,\)"):
        sparsity(torch.ones(2, 3), mask=torch.ones(3))
    with pytest.raises(ValueError, match="keeps no token"):
        sparsity(torch.ones(2, 3), mask=torch.zeros(2))
    with pytest.raises(ValueError, match="no feed-forward block"), track_sparsity(nn.ReLU()):
        pass


def test_tracking_a_training_loop():
    model = nn.Sequential(make_ffn("relu2", 8), make_ffn("swiglu", 8))
    x = torch.randn(7, 8)
    expected = sparsity(model[0].activations(x))
    with track_sparsity(model) as tracker:
        assert math.isnan(tracker.overall)
        model(torch.zeros(3, 8))
        tracker.reset()
        for batch in x.split(5):
            model(batch).sum().backward()
    model(torch.zeros(3, 8))  # no longer watched
    assert tracker.zeros == {"0": expected, "1": 0}
    assert tracker.overall == pytest.approx(expected * 32 / (32 + 21))
    assert model[0].up.weight.grad.any()


def test_a_mask_of_ones_own():
    block, x = make_ffn("relu", 8), torch.randn(2, 3, 8)
    with track_sparsity(block) as tracker:
        tracker.mask = torch.tensor([[1, 1, 1], [0, 0, 0]])
        block(x)
        with pytest.warns(match="does not count FFN"):
            block(x[0])
        block(x.transpose(0, 1))  # time first
    assert (tracker.overall, tracker.tokens) == (sparsity(block.activations(x[0])), {"FFN": 6})


@pytest.mark.parametrize("batch_first", [False, True])
def test_as_many_sequences_as_tokens(batch_first):
    layer = nn.TransformerEncoderLayer(8, 2, 200, dropout=0, batch_first=batch_first)
    x = torch.randn(3, 3, 8)
    with track_sparsity(layer) as alone:
        layer(x[0])
    with track_sparsity(layer) as padded:
        padded.mask = torch.tensor([[1, 1, 1], [0, 0, 0], [0, 0, 0]])
        layer(x if batch_first else x.transpose(0, 1))
    assert padded.zeros == alone.zeros


def test_a_square_batch_in_a_model_that_puts_time_first():
    model, ids = shrunk("fsmt").get_encoder(), torch.tensor([[5, 9, 30], [8, 4, 6], [7, 1, 1]])
    with track_sparsity(model) as alone:
        model(ids[:2]), model(ids[2:, :1])
    with track_sparsity(model) as padded:
        model(ids, attention_mask=ids != 1)
    assert padded.zeros == alone.zeros


@pytest.mark.parametrize("convert", [False, True])
@pytest.mark.parametrize("family", CONVERTIBLE)
def test_a_padded_batch_gives_the_unpadded_figure(family, convert):
    model, ids = tiny(family), PADDED
    with track_sparsity(model) as alone:
        logits(model, ids[:1])
        logits(model, ids[1:, :2])
    with track_sparsity(sparsify(model) if convert else model) as padded:
        logits(model, ids, ids != 0)
    assert len(alone.zeros) == 2
    assert padded.zeros == alone.zeros


@pytest.mark.parametrize("family", ["t5", "opt"])
def test_padding_is_left_out_while_generating(family):
    model, ids = tiny(family), torch.tensor([[0, 0, 0, 8, 61]])
    with track_sparsity(model) as alone:
        model.generate(ids[:, 3:], max_new_tokens=4)
    with track_sparsity(model) as padded:
        model.generate(ids, attention_mask=ids != 0, max_new_tokens=4)
    assert padded.zeros == alone.zeros


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize(
    ("kind", "blocks", "implementation"),
    [
        ("switch_transformers", "experts.expert_", None),
        ("nemotron_h", "mixer.experts", "eager"),
        ("nemotron_h", "mixer.experts", "grouped_mm"),
        ("nemotron_h", "mixer.experts", "batched_mm"),
        ("rwkv", "feed_forward", None),
    ],
)
def test_routed_experts_and_rwkv_are_counted_without_padding(kind, blocks, implementation):
    model, ids = shrunk(kind), PADDED
    if implementation:
        model.set_experts_implementation(implementation)
    with track_sparsity(model) as alone:
        logits(model, ids[:1])
        logits(model, ids[1:, :2])
    with track_sparsity(model) as padded:
        watched = logits(model, ids, ids != 0)
    assert any(blocks in name and 0.2 < zeros < 0.8 for name, zeros in alone.zeros.items())
    assert (padded.zeros, padded.tokens) == (alone.zeros, alone.tokens)
    assert torch.equal(watched, logits(model, ids, ids != 0))


class Meta(nn.Module):
    def __init__(self):
        super().__init__()
        self.w1, self.w2, self.w3 = nn.Linear(8, 20), nn.Linear(20, 8), nn.Linear(8, 20)

    def forward(self, x):
        return self.w2(input=silu(self.w1(x)) * self.w3(x))


@pytest.mark.parametrize("reentrant", [False, True])
def test_a_token_that_checkpointing_runs_again_counts_once(reentrant):
    model, x = nn.Sequential(make_ffn("relu2", 8), Meta()), torch.randn(5, 8, requires_grad=True)
    with track_sparsity(model) as tracker:
        model[1](checkpoint(model[0], x, use_reentrant=reentrant)).sum().backward()
    assert tracker.tokens == {"0": 5, "1": 5}
    assert tracker.zeros["1"] == 0


def test_tracking_does_not_change_a_training_step():
    ids = torch.tensor([[5, 9, 30, 7], [8, 61, 0, 0]])
    plain = shrunk("switch_transformers").train()
    watched, losses = copy.deepcopy(plain), []
    torch.manual_seed(0)
    losses.append(plain(ids, ids != 0, ids, labels=ids).loss)
    torch.manual_seed(0)
    with track_sparsity(watched):
        losses.append(watched(ids, ids != 0, ids, labels=ids).loss)
    assert losses[0] == losses[1]


def test_pytorchs_own_encoder_with_padding():
    layer = nn.TransformerEncoderLayer(8, 2, 20, batch_first=True)
    model, x = nn.TransformerEncoder(layer, 1).eval(), torch.randn(2, 3, 8)
    padding = torch.tensor([[False, False, False], [False, True, True]])
    with (
        torch.no_grad(),
        track_sparsity(model) as tracker,
        warnings.catch_warnings(action="ignore"),
    ):
        model(x, src_key_padding_mask=padding)
    assert tracker.tokens == {"layers.0": 4}


def test_it_warns_when_it_saw_nothing():
    with pytest.warns(match="saw no block of Meta run"), track_sparsity(Meta()):
        pass


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda m: pickle.loads(pickle.dumps(m))])
def test_a_model_saved_while_it_is_tracked_sheds_the_hooks(clone):
    model, ids = shrunk("nemotron_h"), torch.tensor([[5, 9, 30]])
    with track_sparsity(model) as tracker:
        expected, seen = logits(model, ids), tracker.tokens
        twin = clone(model)
        assert torch.equal(logits(twin, ids), expected)
    assert tracker.tokens == seen
    assert not any(part._forward_pre_hooks or part._forward_hooks for part in twin.modules())


@torch.no_grad()
def test_a_converted_block_follows_a_new_weight_after_it_was_tracked():
    dense, x = nn.Sequential(SquaredReLUFFN(8)), torch.randn(8)
    model = sparsify(copy.deepcopy(dense), backend="torch")
    with track_sparsity(model):
        model(x)
    for twin in dense, model:
        twin[0].down.weight = nn.Parameter(-twin[0].down.weight)
    torch.testing.assert_close(model(x), dense(x))


def test_a_norm_that_is_compiled_alone_is_no_projection():
    model = nn.Sequential(torch.compile(nn.LayerNorm(8), backend="eager"), make_ffn("relu", 8))
    with track_sparsity(model) as tracker:
        model(torch.randn(5, 8))
    assert tracker.tokens == {"1": 5}


def test_many_layers_that_are_compiled_one_by_one():
    model, x = nn.Sequential(*(make_ffn("relu", 8) for _ in range(10))), torch.randn(5, 8)
    expected = sparsity(model[0].activations(x))
    for layer in model:
        layer.compile(fullgraph=True, backend="eager")
    with track_sparsity(model) as tracker:
        for _ in range(3):
            model(x).sum().backward()
    assert (tracker.zeros["0"], set(tracker.tokens.values())) == (expected, {15})


def test_routed_experts_under_selective_checkpointing():
    model, ids = shrunk("nemotron_h").train(), torch.tensor([[5, 9, 30, 7], [8, 61, 0, 0]])
    model.set_experts_implementation("eager")
    saving = functools.partial(create_selective_checkpoint_contexts, [torch.ops.aten.mm.default])
    model.gradient_checkpointing_enable({"use_reentrant": False, "context_fn": saving})
    with track_sparsity(model) as tracker:
        model(ids, attention_mask=ids != 0, labels=ids).loss.backward()
    assert set(tracker.tokens.values()) == {6, 6 * model.config.num_experts_per_tok}


def test_the_penalty_is_the_mean_size_of_each_blocks_unpadded_activations():
    model, x = nn.Sequential(make_ffn("relu2", 8), make_ffn("swiglu", 8)), torch.randn(2, 3, 8)
    mask, weights = torch.tensor([[1, 1, 1], [1, 0, 0]]), [block.up.weight for block in model]
    each = model[0].activations(x), model[1].activations(model[0](x))
    expected = sum(h[mask == 1].abs().mean() for h in each) / 2
    slopes = torch.autograd.grad(expected, weights)
    with track_sparsity(model, penalty=True) as tracker:
        tracker.mask = mask
        for _ in range(2):  # the second step must not reach into the first one's graph
            with torch.no_grad():
                model.eval()(5 * x)
            checkpoint(model.train(), x, use_reentrant=False)
            penalty = tracker.penalty()
            torch.testing.assert_close(penalty, expected)
            torch.testing.assert_close(torch.autograd.grad(penalty, weights), slopes)


def test_a_penalty_that_could_not_work_says_why():
    block, x = make_ffn("relu2", 8), torch.randn(5, 8, requires_grad=True)
    with track_sparsity(block) as tracker:
        block(x)
        with pytest.raises(RuntimeError, match="penalty=True"):
            tracker.penalty()
    with track_sparsity(block, penalty=True) as tracker:
        checkpoint(block, x, use_reentrant=True)
        with pytest.warns(match="use_reentrant=False"):
            assert tracker.penalty() == 0


def test_a_neuron_is_dead_until_it_fires_on_a_real_token():
    block = make_ffn("relu2", 2, hidden=4)
    block.up.weight.data = torch.tensor([[1.0, 0], [0, 1], [-1, 0], [0, 0]])
    with track_sparsity(block) as tracker:
        tracker.mask = torch.tensor([[1, 0]])
        for token, dead in ([1.0, 0], 0.75), ([0.0, 1], 0.5):
            block(torch.tensor([[token, [-1, 0]]]))
            assert tracker.dead == {"SquaredReLUFFN": dead}
        tracker.reset()
        block(torch.zeros(1, 2, 2))
        assert tracker.dead == {"SquaredReLUFFN": 1}


# Dropout


class Block(nn.Module):
    def __init__(self, steps):
        super().__init__()
        self.up, self.down, self.steps = nn.Linear(8, 40), nn.Linear(40, 8), steps

    def forward(self, x):
        return dropout(self.down(self.steps(self.up(x), self.training)), 0.5, self.training)


DROPOUTS = {
    "after GELU": lambda z, on: dropout(gelu(z), 0.5, on),
    "after ReLU": lambda z, on: dropout(relu(z), 0.5, on),
    "in place": lambda z, on: dropout(gelu(z), 0.5, on, inplace=True),
    "only in training": lambda z, on: dropout(relu(z)) if on else relu(z),
    "before a copy": lambda z, on: dropout(relu(z).mT.contiguous().mT, 0.5, on).contiguous(),
}


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize("kind", DROPOUTS)
def test_dropout_changes_no_figure(kind, compiled):
    torch.compiler.reset()
    block, x = Block(DROPOUTS[kind]), torch.randn(5, 8)
    run = torch.compile(block, backend="eager", fullgraph=True) if compiled else block
    h = block.steps(block.up(x), False)
    with track_sparsity(block, penalty=True) as tracker, track_sparsity(block) as second:
        run(x)
        torch.testing.assert_close(tracker.penalty(), h.abs().mean())
    assert tracker.overall == second.overall == sparsity(h)
    assert tracker.dead == {"Block": sparsity(h.any(0))}


@pytest.mark.parametrize("kind", ["t5", "m2m_100"])
def test_dropout_changes_no_figure_in_transformers(kind):
    model = shrunk(kind).get_encoder()
    for name, part in model.named_modules():
        if name.endswith("DenseReluDense.dropout") or hasattr(part, "activation_dropout"):
            part.training, part.activation_dropout, part.dropout = True, 0.5, 0.0
    with track_sparsity(model) as training:
        dropped = model(PADDED)[0]
    with track_sparsity(model.eval()) as resting:
        assert not torch.equal(model(PADDED)[0], dropped)
    assert next(iter(training.zeros.items())) == next(iter(resting.zeros.items()))


def test_dropout_that_cannot_be_undone_gives_no_figure():
    block = Block(lambda z, on: gelu(dropout(z, 0.5, on)))
    with track_sparsity(block) as tracker:
        with pytest.warns(match="dropout is not its last step"):
            block(torch.randn(5, 8))
        assert tracker.zeros == {}
        block.eval()(torch.randn(5, 8))
    assert tracker.zeros == {"Block": 0}


@pytest.mark.parametrize("error", [ValueError, KeyboardInterrupt])
def test_an_error_inside_a_block_leaves_nothing_watching(error):
    def fail(*_):
        raise error

    block = Block(DROPOUTS["after ReLU"])
    with pytest.raises(error), track_sparsity(block):
        block.steps = fail
        block(torch.randn(5, 8))
    assert not torch.overrides.has_torch_function([torch.ones(1)])


# Padding


@pytest.mark.parametrize("pad", [-100, 0])
@pytest.mark.parametrize("kind", ["t5", "m2m_100"])
def test_padded_labels_give_the_unpadded_figure(kind, pad):
    model, source = tiny(kind) if kind == "t5" else shrunk(kind), PADDED[:1]
    with track_sparsity(model) as alone:
        model(source, labels=PADDED[:1]), model(source, labels=PADDED[1:, :2])
    with track_sparsity(model) as padded:
        model(source.expand(2, -1), labels=PADDED.where(PADDED != 0, pad))
    assert (padded.zeros, padded.tokens) == (alone.zeros, alone.tokens)


@pytest.mark.parametrize("family", ["arcee", "opt"])
def test_an_ignored_prompt_is_real_and_ignored_padding_is_not(family):
    model, labels = tiny(family), PADDED.where(PADDED != 0, -100)
    labels[:, 0] = labels[0, -1] = -100
    with track_sparsity(model) as tracker:
        model(PADDED, labels=labels)
    assert set(tracker.tokens.values()) == {8}


def test_an_encoders_mask_is_not_its_decoders():
    model = tiny("t5")
    with track_sparsity(model) as tracker:
        tracker.mask = PADDED != 0
        model(PADDED, PADDED != 0, labels=PADDED + 2)
    assert list(tracker.tokens.values()) == [8, 12]


@pytest.mark.parametrize("attention", ["sdpa", "eager"])
@pytest.mark.parametrize("window", [None, 3])
def test_a_static_cache_gives_the_unpadded_figure(window, attention):
    model = tiny("arcee", sliding_window=window, attn_implementation=attention)
    ids = torch.tensor([[5, 9, 30, 7], [0, 0, 8, 61]])
    options = {"max_new_tokens": 4, "min_new_tokens": 4, "cache_implementation": "static"}
    with track_sparsity(model) as alone:
        model.generate(ids[:1], **options), model.generate(ids[1:, 2:], **options)
    with track_sparsity(model) as padded:
        model.generate(ids, attention_mask=ids != 0, **options)
    assert (padded.zeros, padded.tokens) == (alone.zeros, alone.tokens)


@pytest.mark.parametrize("family", ["t5", "arcee"])
def test_a_row_that_has_ended_is_not_counted(family):
    model, ids = tiny(family), torch.tensor([[5, 9, 30], [8, 61, 7]])
    options = {"max_new_tokens": 6, "suppress_tokens": [0]}
    written = model.generate(ids, **options)[:, -6:].tolist()
    model.generation_config.eos_token_id = next(t for t in written[0][:3] if t not in written[1])
    with track_sparsity(model) as alone:
        model.generate(ids[:1], **options), model.generate(ids[1:], **options)
    with track_sparsity(model) as together:
        model.generate(ids, **options)
    assert (together.zeros, together.tokens) == (alone.zeros, alone.tokens)


def test_a_mask_that_is_longer_than_the_cache_is_full():
    model, mask = tiny("arcee"), torch.tensor([[0, 1, 1, 0, 0, 0, 0, 0]])
    with torch.no_grad(), track_sparsity(model) as tracker:
        model(PADDED[:1, :3], mask, None, transformers.StaticCache(model.config, 8))
    assert set(tracker.tokens.values()) == {2}


def test_pytorchs_own_transformer_has_a_mask_on_each_side():
    model, x = nn.Transformer(8, 2, 1, 1, 20, batch_first=True), torch.randn(2, 6, 8)
    with track_sparsity(model) as tracker:
        model(x, x, src_key_padding_mask=PADDED == 0, tgt_key_padding_mask=PADDED > 60)
    assert list(tracker.tokens.values()) == [8, 11]


@pytest.mark.parametrize("shape", [(3, 3), (9,), (1, 9)], ids=str)
def test_axes_that_could_be_either_way_give_no_figure_until_the_mask_is_flat(shape):
    block, x = make_ffn("relu", 8), torch.randn(*shape, 8)
    mask = torch.tensor([[1, 1, 1], [1, 0, 0], [0, 0, 0]])
    with track_sparsity(block) as tracker:
        tracker.mask = mask
        with pytest.warns(match="flat mask"):
            block(x)
        assert tracker.zeros == {} and math.isnan(tracker.overall)
        tracker.mask = mask.flatten()
        block(x)
    assert tracker.overall == sparsity(block.activations(x), mask=mask.view(shape))


class Mixture(nn.Module):
    def __init__(self):
        super().__init__()
        self.experts = nn.ModuleList([make_ffn("relu", 8), make_ffn("relu", 8)])

    def forward(self, x):
        chosen = x[..., 0] > 0
        return self.experts[0](x[chosen]).sum() + self.experts[1](x[~chosen]).sum()


def test_experts_of_ones_own_give_a_figure_only_without_padding():
    model, x = Mixture(), torch.randn(2, 6, 8)
    with track_sparsity(model) as tracker:
        tracker.mask = PADDED != 0
        with pytest.warns(match="does not count experts"):
            model(x)
        assert tracker.zeros == {}
        tracker.mask = torch.ones(2, 6)
        model(x)
    assert sum(tracker.tokens.values()) == 12


def test_experts_that_are_given_their_routes_by_name_give_no_figure_with_padding():
    def by_name(_, args, __):
        return args[:1], {"top_k_index": args[1], "top_k_weights": args[2]}

    model = shrunk("nemotron_h")
    for name, part in model.named_modules():
        if name.endswith(".experts"):
            part.register_forward_pre_hook(by_name, with_kwargs=True)
    with pytest.warns(match="does not count .*experts"), track_sparsity(model) as tracker:
        model(PADDED, attention_mask=PADDED != 0)
    assert set(tracker.tokens.values()) == {8}


def test_an_interrupted_call_leaves_no_mask_behind():
    def interrupt(*_):
        raise KeyboardInterrupt

    model = tiny("t5")
    with track_sparsity(model) as tracker:
        last = model.decoder.final_layer_norm
        with pytest.raises(KeyboardInterrupt), last.register_forward_hook(interrupt):
            model(PADDED, PADDED != 0, labels=PADDED.where(PADDED != 0, -100))
        tracker.reset()
        model(PADDED + 2, decoder_input_ids=PADDED + 2)
    assert list(tracker.tokens.values()) == [12, 12]


def test_the_penalty_leaves_padding_out_of_routed_experts():
    model, penalties = shrunk("nemotron_h"), []
    with track_sparsity(model, penalty=True) as tracker:
        model(PADDED[:1]), model(PADDED[1:, :2])
        penalties.append(tracker.penalty())
        model(PADDED, attention_mask=PADDED != 0)
        penalties.append(tracker.penalty())
    weights = [p for name, p in model.named_parameters() if name.endswith("experts.up_proj")]
    torch.testing.assert_close(*((p, torch.autograd.grad(p, weights)) for p in penalties))


# Checkpointing and compiling

BLOCKS = {
    "fused": lambda: SquaredReLUFFN(8, fused=True),
    "relu2": lambda: make_ffn("relu2", 8),
    "swiglu": lambda: make_ffn("swiglu", 8),
    "dropout": lambda: Block(DROPOUTS["after GELU"]),
}
SAVE_ALL = functools.partial(
    create_selective_checkpoint_contexts, lambda *_, **__: CheckpointPolicy.PREFER_SAVE
)


def slopes(block, x, run, *, opens, closes):
    """Of a loss with a penalty, where the tracker is open only in some part of the step."""
    torch.manual_seed(1)
    with contextlib.ExitStack() as stack:
        if opens == "before forward":
            tracker = stack.enter_context(track_sparsity(block, penalty=True))
            loss = run(x).sum() + 9 * tracker.penalty()
        else:
            loss = run(x).sum()
            stack.enter_context(warnings.catch_warnings(action="ignore"))
            stack.enter_context(track_sparsity(block, penalty=True))
        if closes == "before backward":
            stack.close()
        return torch.autograd.grad(loss, [x, *block.parameters()])


@pytest.mark.parametrize(
    ("opens", "closes"),
    [("before forward", "before backward"), ("before forward", "last"), ("after forward", "last")],
)
@pytest.mark.parametrize("kind", BLOCKS)
def test_checkpointing_gives_the_same_gradients_whenever_the_tracker_is_open(kind, opens, closes):
    block, x = BLOCKS[kind](), torch.randn(5, 8, requires_grad=True)
    expected = slopes(block, x, block, opens=opens, closes="last")
    for options in [{}] if kind == "dropout" else [{}, {"context_fn": SAVE_ALL}]:
        run = functools.partial(checkpoint, block, use_reentrant=False, **options)
        torch.testing.assert_close(slopes(block, x, run, opens=opens, closes=closes), expected)


@pytest.mark.parametrize("closes", ["before backward", "last"])
@pytest.mark.parametrize("order", ["compiled", "compiled, then checkpointed", "the reverse"])
def test_a_model_that_was_compiled_before_it_was_tracked(order, closes):
    torch.compiler.reset()
    model = nn.Sequential(make_ffn("relu2", 8), make_ffn("swiglu", 8))
    x, again = (
        torch.randn(5, 8, requires_grad=True),
        functools.partial(checkpoint, use_reentrant=False),
    )
    expected = slopes(model, x, model, opens="before forward", closes="last")
    compiled = functools.partial(torch.compile, backend="aot_eager")
    run = {
        "compiled": compiled(model, fullgraph=True),
        "compiled, then checkpointed": functools.partial(again, compiled(model)),
        "the reverse": compiled(lambda x: again(model, x)),
    }[order]
    run(x).sum().backward()
    found = slopes(model, x, run, opens="before forward", closes=closes)
    torch.testing.assert_close(found, expected)
    with track_sparsity(model) as tracker:
        run(x).sum().backward()
    assert tracker.tokens == {"0": 5, "1": 5}
    assert tracker.zeros["0"] == sparsity(model[0].activations(x))


def test_a_compiled_call_that_is_left_out_is_named():
    block = make_ffn("relu", 8)
    with pytest.warns(match="compiled calls to FFN"), track_sparsity(block) as tracker:
        tracker.mask = PADDED != 0
        torch.compile(block, backend="eager", fullgraph=True)(torch.randn(7, 8))
        assert tracker.zeros == {}


def test_the_empty_slots_of_experts_are_not_zeros():
    sizes = CONFIGS["llama"][1] | {"intermediate_size_mlp": 80, "head_dim": 16}
    model = transformers.Llama4ForCausalLM(transformers.Llama4TextConfig(**sizes))
    with pytest.warns(match="rows of zeros"), track_sparsity(model) as tracker:
        model(PADDED[:1])
    assert tracker.overall == 0


def test_padding_that_a_model_adds_for_itself_gives_no_figure():
    config = transformers.LongformerConfig(**CONFIGS["bert"][1], attention_window=8)
    model = transformers.LongformerModel(config)
    with pytest.warns(match="does not count"), track_sparsity(model) as tracker:
        model(PADDED[:1], attention_mask=torch.ones(1, 6))
    assert tracker.zeros == {}
