import copy
import gc
import pickle
import subprocess
import sys
import weakref
from unittest.mock import Mock

import pytest
import torch
from torch import nn
from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import make_fx
from torch.nn.utils import parametrizations, prune, vector_to_parameters
from torch.testing import assert_close

from squared_relu import SparseFFN, SquaredReLUFFN, edits, make_ffn, sparse_down, sparsify
from squared_relu.ffn import FFN
from squared_relu.kernels.cpu import threads

screens = pytest.mark.parametrize("screen", [False, True])


def stack(*kinds):
    return nn.Sequential(*(make_ffn(kind, 16) for kind in kinds))


@screens
@pytest.mark.parametrize("kind", ["relu", "relu2"])
def test_from_dense_keeps_outputs_and_keys_and_copies_nothing_but_the_screen(kind, screen):
    dense, x = make_ffn(kind, 24), torch.randn(2, 1, 24)
    sparse = SparseFFN.from_dense(dense, screen=screen)
    assert_close(sparse(x), dense(x))
    assert_close(sparse.state_dict(), dense.state_dict())
    assert sparse.down.weight is dense.down.weight and dense.down.weight.T.is_contiguous()
    assert sum(buffer.nbytes for buffer in sparse.buffers()) == screen * 96 * (24 + 12)


def fewer_neurons(block):
    block.up.weight.data = block.up.weight.data[:50]
    block.up.bias.data = block.up.bias.data[:50]
    block.down.weight.data = block.down.weight.data[:, :50]


def with_bias():
    block = SquaredReLUFFN(24)
    block.up = nn.Linear(24, 96)
    return block


CHANGES = {
    "up in place": lambda m: m.up.weight.neg_(),
    "down in place": lambda m: m.down.weight.mul_(3),
    "loaded": lambda m: m.load_state_dict(with_bias().state_dict()),
    "assigned": lambda m: m.load_state_dict(with_bias().state_dict(), assign=True),
    "new parameter": lambda m: setattr(m.up, "weight", nn.Parameter(torch.randn(96, 24) / 5)),
    "new bias": lambda m: setattr(m.up, "bias", nn.Parameter(torch.ones(96))),
    "new Linear": lambda m: setattr(m, "up", nn.Linear(24, 96)),
    "cast and back": lambda m: m.bfloat16().float(),
    "up through .data": lambda m: m.up.weight.data.neg_(),
    "down through .data": lambda m: m.down.weight.data[:, ::2].mul_(3),
    "new data": lambda m: setattr(m.up.weight, "data", -m.up.weight.data),
    "added to .data": lambda m: setattr(m.up.weight, "data", m.up.weight.data.add_(0.1)),
    "a row through .data": lambda m: m.up.weight.data[1].fill_(9),
    "a bias through .data": lambda m: m.up.bias.data[1].fill_(99),
    "a bias through NumPy": lambda m: m.up.bias.detach().numpy().fill(1),
    "up through NumPy": lambda m: m.up.weight.detach().numpy().__imul__(-1),
    "a row of down through NumPy": lambda m: m.down.weight.detach().numpy()[3].fill(1),
    "from a vector": lambda m: vector_to_parameters(torch.randn(9999) / 5, m.parameters()),
    "fewer neurons": fewer_neurons,
}


@screens
@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("through", ["dense", "sparse"])
@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_changed_weights_are_seen(change, through, screen, mode):
    with mode():
        dense, x = with_bias(), torch.rand(24)
        dense.up.weight[1] = -1  # the screen rules this neuron out
        sparse = SparseFFN.from_dense(dense, screen=screen, backend="numba")
        before = sparse(x)
        CHANGES[change](dense if through == "dense" else sparse)
        dense.up = sparse.up = (dense if through == "dense" else sparse).up  # they share it again
        assert_close(sparse(x), dense(x), atol=1e-5, rtol=1e-4)
        assert not torch.equal(sparse(x), before)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("tokens", [1, 30])
@torch.no_grad()
def test_without_the_screen_any_one_weight_can_be_changed_unseen(tokens, dtype):
    layers = [nn.Linear(*sizes).to(dtype) for sizes in ((8, 8), (8, 8), (8, 8))]
    up, down, gate = layers
    gate.bias.fill_(9)
    weights = copy.deepcopy(nn.ModuleList(layers).state_dict())
    sparse, x = SparseFFN.from_linears(up, down, gate=gate), torch.rand(tokens, 8).to(dtype)
    for parameter in sparse.parameters():
        nn.ModuleList(layers).load_state_dict(weights)
        before = sparse(x)
        parameter.untyped_storage()[: dtype.itemsize].fill_(0x42)  # some tens
        assert not torch.equal(sparse(x), before)
        anew = SparseFFN.from_linears(*copy.deepcopy(layers[:2]), gate=copy.deepcopy(gate))
        assert torch.equal(sparse(x), anew(x))


@torch.no_grad()
def test_weights_that_are_views_of_a_vector_go_on_following_it():
    dense, x, vector = SquaredReLUFFN(24), torch.randn(24), torch.randn(2 * 24 * 96) / 5
    twin, sparse = copy.deepcopy(dense), SparseFFN.from_dense(dense, screen=True)
    for model in twin, sparse:
        vector_to_parameters(vector, model.parameters())
    for _ in range(2):
        assert_close(sparse(x), twin(x))
        vector[::7] *= -1


@torch.no_grad()
def test_the_screen_is_made_again_only_after_an_edit_and_in_place(monkeypatch):
    sparse, x = SparseFFN.from_dense(with_bias(), screen=True), torch.randn(24)
    q, made = sparse.screen_q, Mock(wraps=edits.make_screen)
    monkeypatch.setattr(edits, "make_screen", made)
    earlier = sparse.up.weight.data
    assert earlier.shape == (96, 24) and sparse.up.weight.grad is None
    sparse.state_dict(), sparse.down.weight.neg_(), sparse(x)
    assert made.call_count == 0
    earlier[5, 5] = 9
    sparse(x), sparse(x)
    assert made.call_count == 1
    assert sparse.screen_q is q and q[5, 5] == 127


def test_the_first_token_finds_a_gated_blocks_screen_made():
    dense = make_ffn("reglu", 16)
    dense._modules = {"gate": dense.gate, "up": dense.up, "down": dense.down}  # as in Llama
    sparse = SparseFFN.from_dense(dense, screen=True)
    q = sparse.screen_q
    sparse(torch.randn(16))
    assert sparse.screen_q is q


@screens
@pytest.mark.parametrize("clone", [copy.deepcopy, lambda m: pickle.loads(pickle.dumps(m))])
@torch.no_grad()
def test_copies_are_independent_and_can_be_cast(clone, screen):
    model, x = sparsify(stack("relu2"), screen=screen), torch.randn(16)
    before, twin = model(x), clone(model).half()
    twin[0].down.weight.mul_(2)
    assert_close(twin(x.half()), 2 * before.half(), atol=3e-3, rtol=0)
    assert twin[0].down.weight.T.is_contiguous()
    assert torch.equal(model(x), before)


@pytest.mark.parametrize("sent", ["parameters", "buffers"])
@pytest.mark.parametrize("compiled", [False, True])
@torch.no_grad()
def test_a_block_lets_go_of_memory_that_moves_for_another_process(sent, compiled):
    torch.compiler.reset()
    dense, x = SquaredReLUFFN(64), torch.randn(1, 64)
    sparse = SparseFFN.from_dense(copy.deepcopy(dense), screen=True, backend="numba")
    run = torch.compile(sparse, fullgraph=True, backend="aot_eager") if compiled else sparse
    run(x)
    kept = sparse._prepared.kept
    addresses = [part.data_ptr() for part in kept.screen]
    if sent == "parameters":
        kept.refresh = Mock(side_effect=AssertionError("freed memory would be read"))
    for tensor in getattr(sparse, sent)():
        tensor.share_memory_()  # as a multiprocessing queue does
    assert [part.data_ptr() for part in kept.screen] == addresses
    assert_close(run(x), dense(x))
    for block in sparse, dense:
        block.up.weight.neg_()
    assert_close(run(x), dense(x))


@screens
def test_inference_mode(screen):
    x = torch.randn(16)
    with torch.inference_mode():
        model, other = stack("relu2"), stack("relu2")
        expected = model(x)
        sparsify(model, screen=screen, backend="numba")
        assert_close(model(x), expected)
        model.load_state_dict(other.state_dict())
        assert_close(model(x), other(x))
        assert_close(sparsify(copy.deepcopy(other))(x), other(x))
    with torch.no_grad():
        assert_close(sparsify(other, screen=screen)(x), model(x))


@pytest.mark.parametrize("tokens", [1, 50])
def test_autocast(tokens):
    dense, x = SquaredReLUFFN(24), torch.randn(tokens, 24)
    with torch.autocast("cpu"):
        got = SparseFFN.from_dense(dense, screen=True)(x.bfloat16())
    assert_close(got, dense(x), atol=0.02, rtol=0)


def test_training_is_a_clear_error():
    with pytest.raises(RuntimeError, match="train the dense model"):
        sparsify(stack("relu2"))(torch.ones(16)).sum().backward()


@pytest.mark.parametrize(
    ("up", "options", "message"),
    [
        (nn.Linear(4, 9), {}, "up has 9 outputs and down has 8 inputs"),
        (nn.Linear(4, 8), {"activation": "gelu"}, "'relu' or 'relu2'"),
        (nn.Linear(4, 8), {"backend": "fast"}, "unknown backend"),
        (nn.Linear(4, 8, device="meta"), {}, "on one device"),
        (nn.Conv1d(4, 8, 1), {}, "plain nn.Linear"),
        (torch.ones(8, 4), {}, "plain nn.Linear"),
        (parametrizations.weight_norm(nn.Linear(4, 8)), {}, "plain nn.Linear"),
        (prune.identity(nn.Linear(4, 8), "weight"), {}, "plain nn.Linear"),
    ],
)
def test_from_linears_names_mistakes(up, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        SparseFFN.from_linears(up, nn.Linear(8, 4), **options)


def test_from_dense_and_forward_name_mistakes():
    with pytest.raises(ValueError, match="activation is silu"):
        SparseFFN.from_dense(FFN("silu", 4, 8))
    with pytest.raises(ValueError, match="use sparsify for a whole model"):
        SparseFFN.from_dense(stack("relu2"))
    sparse = SparseFFN.from_dense(SquaredReLUFFN(4))
    with pytest.raises(ValueError, match="last axis of x should be 4"):
        sparse(torch.ones(5))
    with pytest.raises(ValueError, match="last axis of x should be 4"):
        sparse(torch.ones(()))
    with pytest.raises(TypeError, match="dtype mismatch"):
        sparse(torch.ones(4).half())
    with pytest.raises(ValueError, match="device mismatch"):
        sparse(torch.ones(4, device="meta"))


@pytest.mark.parametrize("grad", [False, True])
@pytest.mark.parametrize("tokens", [1, 3, 30])
def test_an_input_with_any_strides(tokens, grad):
    dense, x = SquaredReLUFFN(24), torch.randn(48, tokens, 1).permute(2, 1, 0)[..., ::2]
    with torch.set_grad_enabled(grad):
        assert_close(SparseFFN.from_dense(dense)(x), dense(x))


@pytest.mark.parametrize("optimiser", [torch.optim.AdamW, torch.optim.SGD])
@torch.no_grad()
def test_a_fused_optimisers_steps_are_seen(optimiser):
    dense, x = SquaredReLUFFN(24), torch.rand(24)
    dense.up.weight[1] = -1  # the screen rules this neuron out, and only it will be trained
    stepper = optimiser(dense.parameters(), lr=2, weight_decay=0, fused=True)
    sparse = SparseFFN.from_dense(dense, screen=True)
    dense.up.weight.grad = torch.zeros(96, 24).index_fill_(0, torch.tensor(1), -1)
    before = sparse(x)
    stepper.step()
    stepper.zero_grad()
    assert_close(sparse(x), dense(x))
    assert not torch.equal(sparse(x), before)


def test_a_dropped_block_is_freed_at_once():
    sparse = SparseFFN.from_dense(SquaredReLUFFN(24), screen=True)
    weight = weakref.ref(sparse.down.weight)
    gc.disable()
    try:
        del sparse
        assert weight() is None
    finally:
        gc.enable()


def test_counting_imports_no_kernel_and_converting_patches_nothing():
    script = """if True:
    import sys, torch
    from squared_relu import make_ffn, track_sparsity
    with track_sparsity(block := make_ffn("relu2", 4)):
        block(torch.ones(4))
    print(any(name.startswith("squared_relu.kernels") for name in sys.modules))
    from squared_relu import *
    import squared_relu.bench.suite
    print({"numba", "triton", "transformers", "matplotlib", "IPython"} & set(sys.modules))
    from torch.optim.optimizer import _global_optimizer_post_hooks as hooks
    SparseFFN.from_dense(block, screen=True, backend="torch")
    print(len(hooks), "data" in vars(torch.nn.Parameter))
    """
    printed = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert printed.split() == ["False", "set()", "0", "False"]


@pytest.mark.parametrize("grad", [False, True])
def test_a_converted_model_compiles_whole_and_keeps_its_kernels(grad, monkeypatch):
    torch.compiler.reset()
    dense = Everything()
    model = sparsify(copy.deepcopy(dense), screen=True, backend="numba").double().float()
    run = Mock(wraps=threads.run)
    compiled = torch.compile(model, fullgraph=True, backend="aot_eager")
    for tokens in (1, 3, 1):
        x = torch.randn(tokens, 16)
        expected = dense(x)
        with torch.set_grad_enabled(grad), monkeypatch.context() as patch:
            patch.setattr(threads, "run", run)
            out = compiled(x)
        assert_close(out, expected)
        for twin in dense, model:
            twin.ours.gate.weight.data[tokens].neg_()
    assert run.call_count == 9
    if grad:
        with pytest.raises(RuntimeError, match="train the dense model"):
            out.sum().backward()


@torch.no_grad()
def test_a_compiled_block_uses_its_screen_only_for_the_weights_that_it_is_of():
    torch.compiler.reset()
    dense, x = SquaredReLUFFN(16), torch.rand(16)
    dense.up.weight[1] = -1
    expected, sparse = dense(x), copy.deepcopy(SparseFFN.from_dense(dense, screen=True))
    compiled = torch.compile(sparse, fullgraph=True, backend="aot_eager")
    sparse.up.weight.detach().numpy()[1, 1] = torch.nan  # only the screen keeps this out
    assert_close(compiled(x), expected)
    sparse.up.weight = dense.up.weight = nn.Parameter(-dense.up.weight)
    assert_close(compiled(x), dense(x))


@pytest.mark.gpu
@pytest.mark.parametrize("edit", ["counted", "data", "unseen", "bias"])
@torch.no_grad()
def test_cuda_graphs_follow_rewritten_weights(edit):
    torch.compiler.reset()
    dense, x = with_bias().cuda(), torch.randn(1, 24, device="cuda")
    sparse = SparseFFN.from_dense(dense, screen=True, backend="triton")
    compiled = torch.compile(sparse, fullgraph=True, mode="reduce-overhead")
    for _ in range(4):
        assert_close(compiled(x), dense(x))
    changed = dense.up.bias if edit == "bias" else dense.up.weight
    ways = {"counted": changed, "data": changed.data}
    ways.get(edit, torch.from_dlpack(changed.detach())).mul_(-3)
    for call in compiled, sparse, compiled:
        assert_close(call(x), dense(x))


TRACERS = {
    "jit": lambda f, x: torch.jit.trace(f, x),
    "make_fx": lambda f, x: make_fx(f)(x),
    "pre-dispatch": lambda f, x: make_fx(f, pre_dispatch=True)(x),
    "fx": lambda f, x: torch.fx.symbolic_trace(f),
    "export": lambda f, x: torch.export.export(f, (x,)).module(),
    "strict export": lambda f, x: torch.export.export(f, (x,), strict=True).module(),
    "vmap": lambda f, x: torch.vmap(f),
    "compile": lambda f, x: torch.compile(f, backend="aot_eager"),
}


class Everything(nn.Module):
    """A block that is replaced, one that stays in place, and `sparse_down`."""

    def __init__(self):
        super().__init__()
        self.ours, self.rows = make_ffn("reglu", 16), nn.Parameter(torch.randn(16, 4))
        self.own = nn.Sequential(nn.Linear(16, 40), nn.ReLU(), nn.Linear(40, 16))

    def forward(self, x):
        return sparse_down(self.own(self.ours(x)).relu(), self.rows, backend="numba")


@pytest.mark.filterwarnings("ignore:.*torch.jit")
@pytest.mark.parametrize("tracer", TRACERS)
@torch.no_grad()
def test_a_trace_is_right_for_other_inputs(tracer):
    dense, (x, other) = Everything(), torch.randn(2, 3, 16)
    model = sparsify(copy.deepcopy(dense), screen=True, backend="numba")
    assert_close(TRACERS[tracer](model, x)(other), dense(other))
    assert_close(model(other), dense(other))


@torch.no_grad()
def test_forward_derivatives_are_not_dropped():
    dense, (x, direction) = Everything(), torch.randn(2, 3, 16)
    model = sparsify(copy.deepcopy(dense), backend="numba")
    with forward_ad.dual_level():
        dual = forward_ad.make_dual(x, direction)
        got, want = (forward_ad.unpack_dual(m(dual)).tangent for m in (model, dense))
    assert want.any()
    assert_close(got, want)


def test_the_dense_block_still_compiles_trains_and_exports():
    dense, x = SquaredReLUFFN(16), torch.randn(3, 16)
    sparse = SparseFFN.from_dense(dense, screen=True)
    torch.compile(dense, fullgraph=True, backend="aot_eager")(x).sum().backward()
    torch.optim.AdamW(dense.parameters(), lr=0.1).step()
    assert_close(sparse(x), torch.export.export(dense, (x,)).module()(x))
    assert_close(make_fx(dense)(x)(x), sparse(x))
    halved = torch.compile(
        lambda x: x @ dense.up.weight.data.T / 2, fullgraph=True, backend="eager"
    )
    assert_close(halved(x), dense.up(x) / 2)


def test_shared_weights_can_be_clipped_in_training_and_saved(tmp_path):
    dense, x = SquaredReLUFFN(16), torch.randn(3, 16)
    sparse, loss = SparseFFN.from_dense(dense), dense(x).sum()
    dense.down.weight.data.clamp_(-0.1, 0.1)
    loss.backward()
    assert_close(sparse(x), dense(x))
    torch.save(dict(sparse.named_parameters()), tmp_path / "weights")
    assert_close(torch.load(tmp_path / "weights"), dense.state_dict())


def test_from_linears_can_keep_a_blocks_keys():
    up, down = nn.Linear(4, 8), nn.Linear(8, 4)
    sparse = SparseFFN.from_linears(up, down, names=("w_in", "w_out"))
    assert list(sparse.state_dict()) == list(
        nn.ModuleDict({"w_in": up, "w_out": down}).state_dict()
    )
    with pytest.raises(ValueError, match="names must differ"):
        SparseFFN.from_linears(up, down, gate=up, names=("w_in", "w_out"))


def test_weights_of_a_tensor_subclass_are_refused():
    class Quantised(torch.Tensor):
        pass

    dense = SquaredReLUFFN(4)
    dense.up.weight = nn.Parameter(torch.ones(16, 4).as_subclass(Quantised))
    with pytest.raises(TypeError, match="Quantised"):
        SparseFFN.from_dense(dense)
