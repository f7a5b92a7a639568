import itertools
import math

import pytest
import torch
import torch.nn.functional as F
from torch.nn.utils import parameters_to_vector

from squared_relu.ffn import KINDS
from squared_relu.files import InputError
from squared_relu.gpt import GPTConfig, TrainConfig, Trainer
from squared_relu.gpt.corpus import Corpus
from squared_relu.kernels import backward

CYCLE = torch.tensor(list(b"abcdefg" * 30), dtype=torch.uint8)
CORPUS = Corpus("a cycle", CYCLE, CYCLE[:33], "")


def trainer(kind="relu2", device="cpu", **settings):
    config = TrainConfig(**{"steps": 40, "batch": 4, "lr": 0.03, "warmup": 0} | settings)
    return Trainer(GPTConfig(kind, dim=12, context=8), config, CORPUS, device)


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_learns_and_only_relu_gives_zeros(kind):
    run = trainer(kind)
    assert [step.step for step in run] == list(range(1, 41))
    result = run.evaluate()
    assert result.loss < 0.2
    assert (min(result.zeros) > 0.2) == (kind in ("relu", "relu2", "reglu"))


@pytest.mark.gpu
def test_a_gpu_takes_the_same_steps():
    on_gpu, on_cpu = ([s.loss for s in trainer(device=d, steps=5)] for d in ("cuda", "cpu"))
    assert on_gpu == pytest.approx(on_cpu, rel=1e-2)


def test_pausing_and_measuring_change_nothing():
    paused = trainer(steps=8)
    list(itertools.islice(paused, 3))
    paused.evaluate()
    torch.rand(5)
    list(paused)
    assert paused.history == list(trainer(steps=8))


def test_the_fused_block_takes_the_same_steps_with_a_penalty(monkeypatch):
    calls, block = [], backward.block
    monkeypatch.setattr(backward, "block", lambda *args: calls.append(1) or block(*args))
    plain, fused, mixed = (
        [step.loss for step in trainer(steps=5, l1=0.3, **settings)]
        for settings in ({}, {"fused": True}, {"fused": True, "bf16": True})
    )
    assert len(calls) == 2 * (5 + 1) * 2  # runs, steps and the check of the last, and layers
    assert fused == pytest.approx(plain, rel=1e-4)
    assert mixed == pytest.approx(plain, rel=0.05) and mixed != fused


@pytest.mark.parametrize(("kind", "first"), [("relu2", "up"), ("reglu", "gate")])
@pytest.mark.parametrize(("revive", "waits"), [(0, True), (3, False), (31, True)])
def test_a_silent_neuron_is_revived_but_not_near_the_end(kind, first, revive, waits):
    run = trainer(kind, revive=revive)
    up = getattr(run.model.blocks[1].ffn, first).weight
    up.data[:12] = 0
    list(run)
    assert (up[:12] == 0).all(dim=1).tolist() == [waits] * 12
    assert run.evaluate().loss < 0.2


def test_evaluation_is_the_plain_loss_and_count():
    run = trainer()
    run.model.blocks[1].ffn.up.weight.data[:12] = 0
    result, text = run.evaluate(), CORPUS.validation.long()
    logits = run.model(text[:-1].view(4, 8))
    assert result.tokens == 32
    assert result.loss == pytest.approx(F.cross_entropy(logits.flatten(0, 1), text[1:]).item())
    assert not result.fired[1, :12].any()
    assert result.zeros[1] > result.dead[1] >= 0.25


@pytest.mark.parametrize("clip", [None, 0.01])
def test_an_sgd_step_is_the_rate_times_the_clipped_gradient(clip):
    run = trainer(optimiser="sgd", lr=2.0, warmup=4, clip=clip)
    before = parameters_to_vector(run.model.parameters())
    step = next(iter(run))
    moved = (parameters_to_vector(run.model.parameters()) - before).norm().item()
    assert step.grad_norm > 0.1
    assert moved == pytest.approx(0.5 * (clip or step.grad_norm), rel=1e-3)


def test_the_schedule():
    config = TrainConfig(steps=110, warmup=10, lr=1.0)
    assert [config.rate(s) for s in (1, 10, 60, 110)] == pytest.approx([0.1, 1, 0.55, 0.1])
    assert TrainConfig(lr=1.0, warmup=0, decay=False).rate(1000) == 1


def test_the_penalty_adds_zeros_and_stays_out_of_the_logged_loss():
    plain, penalised = list(trainer()), list(trainer(l1=10.0))
    assert plain[0].loss == penalised[0].loss
    assert sum(penalised[-1].zeros) > sum(plain[-1].zeros) + 0.3


@pytest.mark.parametrize("optimiser", ["sgd", "adamw"])
def test_divergence_ends_the_run(optimiser):
    run = trainer(optimiser=optimiser, lr=1e3, clip=None)
    assert len(list(run)) < 40
    assert run.diverged
    assert not run.evaluate().loss < 10


@pytest.mark.parametrize(
    "mistake",
    [{"steps": 0}, {"lr": math.nan}, {"clip": 0}, {"l1": -1}, {"seed": 2**70}, {"optimiser": "x"}],
)
def test_a_bad_setting_is_named(mistake):
    with pytest.raises(InputError, match=next(iter(mistake))):
        TrainConfig(**mistake)
