"""Blocks of one's own, which stay in their module: right whatever that module does."""

import copy
import pickle
from types import SimpleNamespace

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.utils import parametrizations, prune
from torch.testing import assert_close

from squared_relu import SparseFFN, sparsify
from squared_relu.convert import plan
from squared_relu.finding import find_blocks


class Mine(nn.Module):
    """A block under names that no family uses, whose steps are `STEPS[steps]`."""

    def __init__(self, steps):
        super().__init__()
        self.steps, self.calls, self.cache = steps, 0, SimpleNamespace(kept=[[]])
        self.c, self.a, self.b = nn.Linear(40, 16), nn.Linear(16, 40), nn.Linear(16, 40)

    def forward(self, x):
        return STEPS[self.steps](self, x)


def edits_its_input(m, x):
    x = x.clone()
    h = m.a(x).relu()
    return m.c(h) if x.mul_(2) is None else x + m.c(h)


def edits_between_projections(m, x):
    x = x.clone()
    gate = m.a(x).relu()
    return m.c(gate * m.b(x.mul_(2)))


@torch.inference_mode()
def squares_in_place(m, x):
    h = m.a(x)
    F.relu(h, inplace=True)
    h *= h
    return m.c(h)


def uses_it_twice(m, x):
    z = m.a(x)
    return m.c(z.relu()) + z[..., :16]


COMPILED = torch.compile(lambda z: F.relu(z) ** 2, backend="eager")
FUSED = {
    "a power": lambda m, x: m.c(torch.relu(m.a(x)) ** 2),
    "a product": lambda m, x: m.c((r := m.a(x).relu()) * r),
    "gated": lambda m, x: m.c(m.a(x).relu() * m.b(x)),
    "gated, the other way": lambda m, x: m.c(m.b(x) * m.a(x).relu().pow(2.0)),
    "idle dropout": lambda m, x: m.c(F.dropout(m.a(x).relu(), 0.5, m.training)),
    "compiled": lambda m, x: m.c(COMPILED(m.a(x))),
    "squares in place": squares_in_place,
}
DOWN_ONLY = {
    "a cube": lambda m, x: m.c(m.a(x).relu() ** 3),
    "a high cap": lambda m, x: m.c(m.a(x).relu().clamp(max=50)),
    "a norm": lambda m, x: m.c(F.rms_norm(m.a(x).relu(), (40,))),
    "a threshold": lambda m, x: m.c(F.threshold(m.a(x), 0.1, 0.0)),
    "two inputs": lambda m, x: m.c(m.a(x).relu() * m.b(x + 1)),
    "two gates": lambda m, x: m.c(m.a(x).relu() * m.b(x).relu()),
    "one projection twice": lambda m, x: m.c(m.a(x).relu() * m.a(x)),
    "uses it twice": uses_it_twice,
    "a factor": lambda m, x: 0.487 * m.c(F.relu(m.a(x)).square()),
    "a factor within": lambda m, x: m.c(1.001 * F.relu(m.a(x))),
    "a scaled input": lambda m, x: m.c(m.a(x * 2).relu()),
    "a residual": lambda m, x: x + m.c(torch.relu(m.a(x)) ** 2),
    "a second call": lambda m, x: (m.b(x), m.c(m.a(x).relu()))[1],
    "edits its input": edits_its_input,
    "edits between": edits_between_projections,
    "keeps them": lambda m, x: m.cache.kept[0].append(h := m.a(x).relu()) or m.c(h),
    "counts its calls": lambda m, x: setattr(m, "calls", m.calls + 1) or m.c(m.a(x).relu()),
    # What a probe on three small tokens sees is not what these always do.
    "by value": lambda m, x: m.c(m.a(x).relu() ** (1 if x.abs().max() > 20 else 2)),
    "by length": lambda m, x: m.c(m.a(x).relu() if x.shape[-2] == 3 else m.a(x).tanh()),
    "by gate": lambda m, x: m.c(m.a(x).relu() * m.b(x if x.shape[-2] == 3 else -x)),
}
STEPS = FUSED | DOWN_ONLY | {"square first": lambda m, x: m.c(m.a(x).square().relu())}


@pytest.mark.parametrize("backend", ["auto", "numba"])
@pytest.mark.parametrize("steps", [*FUSED, *DOWN_ONLY])
@torch.no_grad()
def test_outputs_and_keys_are_kept(steps, backend):
    dense = Mine(steps).eval()
    model = sparsify(copy.deepcopy(dense), screen=True, backend=backend)
    assert (model.calls, list(model.state_dict())) == (0, list(dense.state_dict()))
    assert plan(model)[0].how == ("down only" if steps in DOWN_ONLY else "fused")
    for x in torch.randn(1, 16), 30 * torch.randn(2, 3, 16), torch.randn(40, 16), torch.ones(0, 16):
        if len(x) or steps != "by value":
            want = dense(x)
            assert_close(model(x), want, rtol=0, atol=1e-5 * (1 + want.abs().sum() / 16))


@pytest.mark.parametrize("steps", [*FUSED, "a cube", "a norm"])
@torch.no_grad()
def test_dead_rows_are_not_read(steps):
    dense, x = Mine(steps).eval(), torch.randn(1, 16)
    model = sparsify(copy.deepcopy(dense), backend="numba")
    dead = dense.a(x)[0] <= 0
    model.c.weight[:, dead] = model.b.weight[dead] = torch.nan
    assert_close(model(x), dense(x))


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_an_edit_between_the_gate_and_the_value_is_seen(mode, device):
    dense, x = Mine("edits between").to(device).eval(), torch.randn(1, 16, device=device)
    model = sparsify(copy.deepcopy(dense), backend="numba" if x.is_cpu else "triton")
    with mode():
        assert_close(model(x), dense(x))


def test_a_square_before_the_relu_is_no_relu2():
    with pytest.raises(ValueError, match="no exact zeros"):
        sparsify(Mine("square first"))


def quantise(model):
    return torch.ao.quantization.quantize_dynamic(model, {nn.Linear}, inplace=True)


@pytest.mark.filterwarnings("ignore:.*quantiz")
@torch.no_grad()
def test_a_block_whose_up_projection_is_quantised_is_converted_down_only():
    dense = nn.Sequential(nn.Linear(16, 40), nn.ReLU(), nn.Linear(40, 16))
    torch.ao.quantization.quantize_dynamic(dense, {"0"}, inplace=True)
    model, x = sparsify(copy.deepcopy(dense), backend="torch"), torch.randn(2, 16)
    assert plan(model)[0].how == "down only"
    assert_close(model(x), dense(x))


LATER = {
    "wrapped up": lambda m, up, down: setattr(m, up, nn.Sequential(getattr(m, up), nn.Tanh())),
    "wrapped down": lambda m, up, down: setattr(
        m, down, nn.Sequential(nn.Tanh(), getattr(m, down))
    ),
    "pruned": lambda m, up, down: prune.l1_unstructured(getattr(m, up), "weight", 0.5),
    "normed": lambda m, up, down: parametrizations.weight_norm(getattr(m, up)),
    "quantised": lambda m, up, down: quantise(m),
    "edited": lambda m, up, down: getattr(m, up).weight.data.neg_(),
}


@pytest.mark.filterwarnings("ignore:.*quantiz")
@pytest.mark.parametrize("replaced", [False, True])
@pytest.mark.parametrize("change", LATER)
@torch.no_grad()
def test_a_layer_can_be_changed_after_converting(change, replaced):
    dense = nn.Sequential(nn.Linear(16, 40), nn.ReLU(), nn.Linear(40, 16))
    convert, x = SparseFFN.from_dense if replaced else sparsify, torch.randn(2, 16)
    model = convert(copy.deepcopy(dense), screen=True, backend="numba")
    model(x)
    for twin in dense, model:
        LATER[change](twin, "0", "2")
    assert_close(model(x), dense(x))


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda m: pickle.loads(pickle.dumps(m))])
@pytest.mark.parametrize("steps", ["gated", "a cube"])
@torch.no_grad()
def test_a_copy_uses_its_own_weights(steps, clone):
    dense, x = Mine(steps), torch.randn(1, 16)
    model = sparsify(copy.deepcopy(dense), screen=True, backend="numba")
    twin = clone(model)
    model.a.weight.neg_()
    model.c.weight.neg_()
    assert_close(twin(x), dense(x))
    assert_close(twin.double()(x.double()), dense.double()(x.double()))


@pytest.mark.parametrize("steps", ["gated", "a cube"])
def test_training_is_a_clear_error(steps):
    with pytest.raises(RuntimeError, match="train the dense model"):
        sparsify(Mine(steps), backend="numba")(torch.ones(1, 16)).sum().backward()


@torch.no_grad()
def test_under_autocast_the_dtype_is_the_dense_one():
    dense, x = Mine("a factor"), torch.randn(1, 16).expand(500, 16)
    model = sparsify(copy.deepcopy(dense))
    with torch.autocast("cpu"):
        assert_close(model(x), dense(x), atol=0.01, rtol=0.02)


@torch.no_grad()
def test_a_deep_perceptron_is_several_blocks():
    sizes = [(16, 40), (40, 40), (40, 3)]
    dense = nn.Sequential(*(m for size in sizes for m in (nn.Linear(*size), nn.ReLU())))
    model, x = sparsify(copy.deepcopy(dense), screen=True, backend="numba"), torch.randn(16)
    assert [(each.name, each.how) for each in plan(model)] == [
        ("2", "down only"),
        ("4", "down only"),
    ]
    assert_close(model(x), dense(x))


def test_attention_is_no_block_and_a_layer_need_not_run_whole():
    class Attention(nn.Module):
        def __init__(self):
            super().__init__()
            self.q, self.k, self.v, self.o = (nn.Linear(16, 16) for _ in range(4))

        def forward(self, x, rotation):
            return self.o(F.scaled_dot_product_attention(self.q(x), self.k(x), self.v(x).relu()))

    class Layer(nn.Module):
        def __init__(self):
            super().__init__()
            self.attention, self.a, self.b = Attention(), nn.Linear(16, 40), nn.Linear(40, 16)

        def forward(self, x, rotation):
            x = x + self.attention(x, rotation)
            return x + self.b(self.a(x).relu())

    assert [(block.name, block.activation) for block in find_blocks(Layer())] == [("", "relu")]


def test_a_block_is_found_beside_its_like_that_is_no_block():
    class Floored(nn.Module):
        def __init__(self, floor):
            super().__init__()
            self.a, self.b, self.floor = nn.Linear(16, 40), nn.Linear(40, 16), floor

        def forward(self, x):
            return self.b(self.a(x).clamp(min=self.floor))

    model = nn.Sequential(Floored(0.0), Floored(-1e9))
    assert [block.name for block in find_blocks(model)] == ["0"]


def test_finding_leaves_the_random_numbers_alone():
    model, state = Mine("gated"), torch.get_rng_state()
    assert len(find_blocks(model)) == 1
    assert torch.equal(torch.get_rng_state(), state)


def test_a_block_that_cannot_be_run_is_named_with_the_cause():
    class Picky(nn.Module):
        def __init__(self):
            super().__init__()
            self.a, self.act_fn, self.b = nn.Linear(4, 9), nn.GELU(), nn.Linear(9, 4)

        def forward(self, x):
            raise NotImplementedError("CUDA only")

    with pytest.raises(ValueError, match=r"does not run .* \(CUDA only\)"):
        sparsify(Picky())


@torch.no_grad()
def test_activations_that_the_owner_keeps_are_still_kept():
    dense, x = Mine("keeps them"), torch.randn(1, 16)
    model = sparsify(copy.deepcopy(dense), backend="numba")
    assert model.cache.kept == [[]]
    dense(x), model(x)
    assert_close(model.cache.kept, dense.cache.kept)


@pytest.mark.parametrize("compiled", [False, True])
@torch.no_grad()
def test_a_small_block_that_is_reported_fused_runs_the_screened_kernel(compiled, capsys):
    torch.compiler.reset()
    dense, x = Mine("a power"), torch.rand(1, 16)
    dense.a.weight[1] = -1
    model = sparsify(copy.deepcopy(dense), screen=True, verbose=True).double().float()
    assert capsys.readouterr().out.startswith("the model: fused")
    assert type(model) is Mine and model.steps == "a power"
    model.a.weight.detach().numpy()[1, 1] = torch.nan  # only the screen keeps this out
    call = torch.compile(model, fullgraph=True, backend="aot_eager") if compiled else model
    assert_close(call(x), dense(x))


@torch.no_grad()
def test_a_fused_module_runs_its_own_code_for_dropout_and_for_keywords():
    dense, x = Mine("idle dropout").eval(), torch.randn(1, 16)
    model = sparsify(copy.deepcopy(dense))
    assert_close(model(x=x), dense(x))
    outputs = []
    for twin in dense.train(), model.train():
        torch.manual_seed(0)
        outputs.append(twin(x))
    assert_close(*outputs)


@torch.no_grad()
def test_a_fused_module_follows_a_change_to_its_settings():
    dense, x = Mine("a power"), torch.randn(1, 16)
    model = sparsify(copy.deepcopy(dense))
    dense.steps = model.steps = "a cube"
    assert_close(model(x), dense(x))


@torch.no_grad()
def test_converting_again_fuses_a_block_whose_hook_has_gone():
    dense, x = Mine("gated"), torch.randn(1, 16)
    model = copy.deepcopy(dense)
    with model.a.register_forward_hook(lambda *_: None):
        sparsify(model)
    sparsify(model)
    model.b.weight[dense.a(x)[0] <= 0] = torch.nan
    assert_close(model(x), dense(x))


@torch.no_grad()
def test_a_hook_on_the_activation_is_called():
    model = sparsify(
        nn.Sequential(nn.Linear(16, 40), nn.ReLU(), nn.Linear(40, 16)), backend="torch"
    )
    seen = []
    model[1].register_forward_hook(lambda module, args, out: seen.append(type(out)))
    model(torch.randn(16))
    assert seen == [torch.Tensor]


def test_a_block_is_not_hidden_by_one_like_it_that_has_no_zeros():
    kinds = nn.ReLU(), nn.Softplus()
    model = nn.Sequential(*(nn.Sequential(nn.Linear(4, 9), f, nn.Linear(9, 4)) for f in kinds))
    assert plan(model)[0][:2] == ("0", "fused")
