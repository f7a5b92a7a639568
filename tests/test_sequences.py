"""A converted model answers as its dense twin does, whatever is done to both, in any order."""

import copy
import pickle
import random

import pytest
import torch
from torch import nn

from squared_relu import make_ffn, sparsify, track_sparsity

DIM, HIDDEN = 8, 24


class Own(nn.Module):
    def __init__(self):
        super().__init__()
        self.up, self.down = nn.Linear(DIM, HIDDEN), nn.Linear(HIDDEN, DIM)

    def forward(self, x):
        return self.down(self.up(x).relu())


class Residual(Own):
    def forward(self, x):
        return x + super().forward(x)


def to_a_layer(edit):
    """Edits the up, down or gate projection of every block."""

    @torch.no_grad()
    def act(model, which):
        for name, layer in model.named_modules():
            if name.endswith(which):
                edit(layer)

    act.__name__ = edit.__name__
    return act


@to_a_layer
def edit_in_place(layer):
    layer.weight[::2] *= -1


@to_a_layer
def edit_through_data(layer):
    layer.weight.data[1] *= -1


@to_a_layer
def rewrite_through_numpy(layer):
    layer.weight.detach().numpy()[...] *= -1


@to_a_layer
def give_other_data(layer):
    layer.weight.data = -layer.weight.data


@to_a_layer
def give_a_new_weight(layer):
    layer.weight = nn.Parameter(-layer.weight)


@to_a_layer
def give_or_take_a_bias(layer):
    bias = torch.linspace(-1, 1, layer.out_features)
    layer.bias = nn.Parameter(bias) if layer.bias is None else None


@to_a_layer
def hook_and_unhook(layer):
    layer.register_forward_hook(lambda *_: None).remove()


def replace_a_layer(model, which):
    for name, part in list(model.named_modules()):
        if name.endswith(which):
            new = copy.deepcopy(part)
            new.weight.data.neg_()
            model.set_submodule(name, new)


def take_a_step(model, _):
    for weight in model.parameters():
        weight.grad = torch.zeros_like(weight)
        weight.grad[1] = 1
    torch.optim.SGD(model.parameters(), lr=0.5, fused=True).step()
    model.zero_grad()


def load(model, _):
    model.load_state_dict({key: value.flip(0) for key, value in model.state_dict().items()})


def load_by_assigning(model, _):
    model.load_state_dict({key: -value for key, value in model.state_dict().items()}, assign=True)


def round_trip_in_bfloat16(model, _):
    model.bfloat16().float()


def share_memory(model, _):
    model.share_memory()


def track(model, _):
    with track_sparsity(model):
        model(torch.ones(DIM))


def deepcopy(model, _):
    return copy.deepcopy(model)


def pickle_and_load(model, _):
    return pickle.loads(pickle.dumps(model))


ACTIONS = [
    edit_in_place,
    edit_through_data,
    rewrite_through_numpy,
    give_other_data,
    give_a_new_weight,
    give_or_take_a_bias,
    hook_and_unhook,
    replace_a_layer,
    take_a_step,
    load,
    load_by_assigning,
    round_trip_in_bfloat16,
    share_memory,
    track,
    deepcopy,
    pickle_and_load,
]


@pytest.mark.parametrize("seed", range(30))
def test_any_sequence_of_actions(seed):
    luck = random.Random(seed)
    torch.manual_seed(seed)
    dense = nn.Sequential(make_ffn("relu2", DIM), Own(), Residual(), make_ffn("reglu", DIM)).eval()
    model = sparsify(copy.deepcopy(dense), screen=True)
    done = []
    for _ in range(15):
        for action in luck.choices(ACTIONS, k=luck.randint(1, 2)):
            which = luck.choice(["up", "down", "gate"])
            done.append((action.__name__, which))
            dense = action(dense, which) or dense
            model = action(model, which) or model
        if luck.random() < 0.2:
            done.append("sparsify")
            sparsify(model, screen=luck.random() < 0.8)
        x = torch.randn(luck.choice([1, 3]), DIM)
        with luck.choice([torch.no_grad, torch.inference_mode, torch.enable_grad])():
            for block, twin in zip(model, dense, strict=True):
                assert torch.allclose(block(x), twin(x), atol=1e-4, rtol=1e-4), (block, done)
