"""Training the GPT one step at a time, and measuring it on held-out text."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from ..ffn import FFN, GATED, GatedFFN, SquaredReLUFFN, default_hidden
from ..files import InputError
from ..machine import check_memory, pick_device
from .corpus import Corpus, standard_library
from .model import BYTES, GPT, GPTConfig, tap

DIVERGED = 100.0  # a loss past this ends a run; guessing at random scores ln 256 = 5.5
REVIVING = 0.75  # the share of a run in which neurons are revived: new ones need time to learn
_MAX_WEIGHTS = 100_000_000  # so that every checkpoint is small enough to load


@dataclass(frozen=True)
class TrainConfig:
    steps: int = 1000
    batch: int = 16  # windows of text in each step
    lr: float = 0.008  # the peak learning rate
    optimiser: str = "adamw"  # or "sgd", with momentum 0.9 and no weight decay
    warmup: int = 100  # steps over which the rate climbs to its peak; 0 for none
    decay: bool = True  # whether it then falls along a cosine to a tenth
    clip: float | None = 1.0  # the largest gradient norm; None for no clipping
    l1: float = 0.0  # the weight in the loss of the activations' mean magnitude
    seed: int = 0  # decides the initial weights and the order of the text
    fused: bool = False  # whether ReLU² blocks skip their zeros while they train
    bf16: bool = False  # mixed precision: quicker only on a processor with bf16 instructions
    revive: int = 0  # steps without firing after which a neuron starts afresh; 0 for never

    def __post_init__(self) -> None:
        lowest = {"steps": 1, "batch": 1, "warmup": 0, "l1": 0, "seed": 0, "revive": 0}
        for name, least in lowest.items():
            if not least <= getattr(self, name) < 2**63:
                raise InputError(
                    f"{name} must be at least {least} and below 2**63, not {getattr(self, name)}"
                )
        for name, value in ("lr", self.lr), ("clip", self.clip):
            if value is not None and not 0 < value < 1e30:
                raise InputError(f"{name} must be above 0 and below 1e30, not {value}")
        if self.optimiser not in ("adamw", "sgd"):
            raise InputError(f"unknown optimiser {self.optimiser!r}; choose adamw or sgd")

    def rate(self, step: int) -> float:
        """The learning rate at `step`, counting from 1."""
        if step <= self.warmup:
            return self.lr * step / self.warmup
        progress = (step - self.warmup) / (self.steps - self.warmup) if self.decay else 0
        return self.lr * (0.55 + 0.45 * math.cos(math.pi * progress))


@dataclass(frozen=True)
class Step:
    """What one training batch showed. Losses are in nats per byte, without the L1 penalty."""

    step: int
    loss: float
    grad_norm: float  # before clipping
    zeros: tuple[float, ...]  # the share of exact zeros in each layer


@dataclass(frozen=True)
class Evaluation:
    """What held-out text showed."""

    loss: float
    tokens: int
    fired: Tensor  # (layers, hidden): on how many tokens each neuron fired

    @property
    def zeros(self) -> list[float]:
        """The share of exact zeros in each layer."""
        return (1 - self.fired.double().mean(1) / self.tokens).tolist()

    @property
    def dead(self) -> list[float]:
        """The share of each layer's neurons that never fired."""
        return (self.fired == 0).double().mean(1).tolist()


class Trainer:
    """Iterate over it to train. Leave the loop at any step, and iterate again to go on.

    A run that diverges sets `diverged` and ends, with the bad step or update last in `history`.
    """

    def __init__(
        self,
        model: GPTConfig,
        config: TrainConfig,
        corpus: Corpus | None = None,
        device: str = "cpu",
    ) -> None:
        self.config = config
        self.corpus = corpus or standard_library()
        if len(self.corpus.validation) <= model.context:
            raise InputError(
                f"{self.corpus.name} is too short: a context of {model.context} needs at least "
                f"{10 * model.context + 1} bytes, since a tenth is held out"
            )
        self.device = pick_device(device)
        _check_size(model, config.batch, self.device)
        self.model = GPT(model, config.seed).to(self.device)
        for layer in self.model.blocks:
            if isinstance(layer.ffn, SquaredReLUFFN):
                layer.ffn.fused = config.fused
        self.history: list[Step] = []
        self.diverged = False
        self._order = torch.Generator().manual_seed(config.seed)
        self._optimiser = _make_optimiser(self.model, config.optimiser)
        self._silent = torch.tensor(0)  # steps since each neuron last fired

    def __iter__(self) -> Iterator[Step]:
        while len(self.history) < self.config.steps and not self.diverged:
            yield self._step()
        self.check_last_update()

    def check_last_update(self) -> None:
        """Set `diverged` if it ruined the weights, which otherwise only the next step would see."""
        self._backward(starts=torch.tensor([0]))

    def _step(self) -> Step:
        config = self.config
        windows = len(self.corpus.train) - self.model.config.context
        starts = torch.randint(windows, (config.batch,), generator=self._order)
        step, activations = self._backward(starts)
        self.history.append(step)
        if not self.diverged:
            for group in self._optimiser.param_groups:
                group["lr"] = config.rate(step.step)
            self._optimiser.step()
        if config.revive and step.step < REVIVING * config.steps:
            self._revive(activations)
        return step

    def _backward(self, starts: Tensor) -> tuple[Step, list[Tensor]]:
        """Find the clipped gradients on these windows, and whether the run has diverged."""
        config = self.config
        with torch.autocast(self.device.type, torch.bfloat16, enabled=config.bf16):
            loss, activations = _predict(self.model, self.corpus.train, starts)
        penalty = sum(h.abs().mean() for h in activations) / len(activations) if config.l1 else 0
        self._optimiser.zero_grad()
        (loss + config.l1 * penalty).backward()
        norm = torch.nn.utils.clip_grad_norm_(self.model.parameters(), config.clip or math.inf)

        zeros = tuple(1 - int(h.bool().count_nonzero()) / h.numel() for h in activations)
        step = Step(len(self.history) + 1, loss.item(), norm.item(), zeros)
        self.diverged |= not (step.loss < DIVERGED and math.isfinite(step.grad_norm))
        return step, activations

    @torch.no_grad()
    def _revive(self, activations: list[Tensor]) -> None:
        """A neuron that never fires gets no gradient, so give it new weights."""
        fired = torch.stack([h.bool().any((0, 1)) for h in activations])
        self._silent = torch.where(fired, 0, self._silent + 1)
        blocks = [module for module in self.model.modules() if isinstance(module, FFN)]
        for ffn, dead in zip(blocks, self._silent >= self.config.revive, strict=True):
            up = (ffn.gate if isinstance(ffn, GatedFFN) else ffn.up).weight  # what makes it fire
            fresh = torch.randn(up[dead].shape, generator=self._order) / math.sqrt(up.shape[1])
            up[dead] = fresh.to(up)
            ffn.down.weight[:, dead] = 0  # so the block's output does not jump

    def evaluate(self, tokens: int = 65_536) -> Evaluation:
        return evaluate(self.model, self.corpus, tokens)


@torch.no_grad()
def evaluate(model: GPT, corpus: Corpus, tokens: int = 65_536) -> Evaluation:
    """Measure `model` on about `tokens` bytes, in windows spread evenly over the held-out text."""
    text, context = corpus.validation, model.config.context
    count = max(1, min(tokens, len(text) - 1) // context)
    starts = torch.arange(count) * ((len(text) - 1) // count)
    total, fired = 0.0, torch.tensor(0)
    for batch in starts.split(max(1, 1024 // context)):
        loss, activations = _predict(model, text, batch)
        total += loss.item() * len(batch)
        fired = fired + torch.stack([h.bool().sum((0, 1)) for h in activations]).cpu()
    return Evaluation(total / count, count * context, fired)


def _make_optimiser(model: GPT, kind: str) -> torch.optim.Optimizer:
    if kind == "sgd":
        return torch.optim.SGD(model.parameters(), momentum=0.9)
    weights = dict(model.named_parameters())
    gains = [weights.pop(name) for name in list(weights) if "norm" in name or "taps" in name]
    optimiser = torch.optim.AdamW(weights.values(), betas=(0.9, 0.99), weight_decay=0.1, fused=True)
    optimiser.add_param_group({"params": gains, "weight_decay": 0.0})
    return optimiser


def _check_size(model: GPTConfig, batch: int, device: torch.device) -> None:
    """Refuse a run that cannot fit, from a rough count of its weights and activations."""
    hidden = model.hidden or default_hidden(model.ffn, model.dim)
    rows = hidden * (3 if model.ffn in GATED else 2)  # in one block's matrices
    weights = model.dim * ((4 * model.dim + rows) * model.layers + 2 * BYTES + model.context)
    if weights > _MAX_WEIGHTS:
        raise InputError(f"the model has {weights:,} weights, and the limit is {_MAX_WEIGHTS:,}")
    activations = batch * model.context * ((12 * model.dim + rows) * model.layers + 3 * BYTES)
    needed = 4 * (4 * weights + activations)  # each weight has a gradient and two Adam averages
    check_memory(f"a batch of {batch} with a context of {model.context}", needed, device)


def _predict(model: GPT, text: Tensor, starts: Tensor) -> tuple[Tensor, list[Tensor]]:
    """The loss on the windows at `starts`, and each layer's activations."""
    windows = text.unfold(0, model.config.context + 1, 1)[starts]
    windows = windows.long().to(model.head.weight.device)
    with tap(model, "down") as activations:
        logits = model(windows[:, :-1])
    return F.cross_entropy(logits.flatten(0, 1), windows[:, 1:].flatten()), activations
