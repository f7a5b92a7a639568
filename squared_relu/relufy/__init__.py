"""Turning a GELU or SwiGLU language model into a ReLU² or ReLU one, a block at a time.

`swap` gives the model another activation, `texts` makes the tokens, `stack` runs them through one
layer, and `fit` gives that layer a new block. `saved` keeps what is finished, so that an
interrupted conversion can go on.
"""

from __future__ import annotations

import math
from dataclasses import asdict, dataclass, field
from functools import partial
from typing import TYPE_CHECKING

import torch
from torch import Tensor
from tqdm import tqdm

from ..files import InputError
from ..finding import FoundBlock, find_blocks
from ..gpt.corpus import standard_library
from ..layers import matrix
from ..machine import check_memory
from ..pretrained import skeleton
from . import texts
from .fit import Examples, Matrices, Projection, fit_block, try_device
from .saved import Saved
from .stack import Stack
from .swap import POWERS, new_config, unfitted

if TYPE_CHECKING:
    from transformers import PreTrainedConfig, PreTrainedModel, PreTrainedTokenizerBase

GLIMPSES = 8  # windows on which the cost of an error in each direction is measured


@dataclass(frozen=True)
class Recipe:
    activation: str = "relu2"
    zeros: float = 0.82  # the share to aim at
    tokens: int = 131_072  # to fit to
    steps: int = 1200  # for each block
    seed: int = 0
    # A finished block is saved under the recipe's repr, and is good whatever this is.
    bf16: bool = field(default=False, repr=False)  # mixed precision

    def __post_init__(self) -> None:
        if self.activation not in POWERS:
            raise InputError(f"unknown activation {self.activation!r}; choose relu2 or relu")
        if not 0.5 <= self.zeros <= 0.99:
            raise InputError(f"zeros is a share, from 0.5 to 0.99, not {self.zeros}")
        for name, least in {"tokens": texts.WINDOW, "steps": 1, "seed": 0}.items():
            if not least <= (value := getattr(self, name)) <= 10**7:
                raise InputError(f"{name} must be from {least:,} to {10**7:,}, not {value:,}")

    def mixed(self, device: torch.device) -> torch.autocast:
        return torch.autocast(device.type, torch.bfloat16, enabled=self.bf16)

    def flags(self) -> list[str]:
        """The command line's words for this recipe."""
        settings = asdict(self)
        switch = ["--bf16"] if settings.pop("bf16") else []
        return [f"--{name}={value}" for name, value in settings.items()] + switch


def check(config: PreTrainedConfig, recipe: Recipe, device: torch.device) -> None:
    """Refuse, from its configuration alone, a model that cannot be converted or will not fit."""
    model = skeleton(new_config(config, recipe.activation))
    blocks = find_blocks(model)
    dim, hidden = max(matrix(block.down).shape for block in blocks)
    sampling = texts.AT_ONCE * texts.PASSAGE * 3 * dim * len(blocks)
    glimpse = texts.WINDOW * (len(blocks) * (12 * dim + 4 * hidden) + 4 * config.vocab_size)
    fitting = recipe.tokens * 10 * dim + 8 * hidden**2 + 32_768 * hidden
    copies = 2 * model.num_parameters()
    floats = copies + max(sampling, glimpse, fitting)
    check_memory("converting it", 4 * floats, device, "cpu")
    try_device(device)


def samples(
    model: PreTrainedModel,
    tokenizer: PreTrainedTokenizerBase,
    recipe: Recipe,
    saved: Saved,
) -> Tensor:
    """Tokens to fit to. The model writes three quarters, and the rest are Python's own code.

    A small model seldom writes code, indentation, or anything that refers far back.
    """
    code = texts.code(standard_library().train, tokenizer, recipe.tokens // 4)
    written = recipe.tokens - len(code)
    total = math.ceil(written / min(texts.PASSAGE, texts.context(model.config)))
    passages: list[Tensor] = []
    for number in tqdm(range(math.ceil(total / texts.AT_ONCE)), "writing samples", unit="batch"):
        count = min(texts.AT_ONCE, total - len(passages))
        seed = recipe.seed * 10**6 + number
        write = partial(texts.sample, model, tokenizer, count, seed)
        with recipe.mixed(model.device):
            passages += saved.piece(write, "samples", count, seed)
    windows = torch.cat([torch.cat(passages)[:written], torch.tensor(code)]).split(texts.WINDOW)
    order = torch.randperm(len(windows), generator=torch.Generator().manual_seed(recipe.seed))
    return torch.cat([windows[number] for number in order])


@torch.no_grad()
def relufy(
    model: PreTrainedModel,
    tokenizer: PreTrainedTokenizerBase,
    ids: Tensor,
    recipe: Recipe,
    saved: Saved,
) -> PreTrainedModel:
    """A new model whose blocks have exact zeros, fitted to a float32 `model` on `ids`."""
    new = unfitted(model, recipe.activation)
    for each in model, new:
        each.eval().requires_grad_(False)

    mixed = recipe.mixed(model.device)
    batches = texts.batches(model, tokenizer, ids)
    teacher, student = Stack(model, batches), Stack(new, batches)
    metrics = saved.piece(partial(teacher.metrics, batches[:GLIMPSES]), "metrics", ids)
    wanted = reached = [teacher.enter(batch) for batch in batches]  # the two residual streams

    def fit(number: int) -> list[Tensor]:
        fitted = fit_block(
            _matrices(teacher.blocks[number]),
            _examples(teacher, number, reached, wanted, metrics[number], mixed),
            power=POWERS[recipe.activation],
            zeros=recipe.zeros,
            steps=recipe.steps,
            seed=recipe.seed,
            dtype=torch.bfloat16 if recipe.bf16 else torch.float32,
        )
        return fitted.block.tensors()

    for number, block in enumerate(tqdm(student.blocks, "fitting", unit="block")):
        with mixed:
            wanted = [teacher.run(number, stream).stream for stream in wanted]
        fitted = saved.piece(partial(fit, number), "block", number, ids, recipe)
        for weight, value in zip(_matrices(block).tensors(), fitted, strict=True):
            weight.copy_(value)
        with mixed:
            reached = [student.run(number, stream).stream for stream in reached]
        if not all(stream.isfinite().all() for stream in reached):
            raise InputError(f"block {number + 1} gives values that are not finite")

    return new


def _matrices(block: FoundBlock) -> Matrices:
    layers = [block.gate, block.down, block.up] if block.gate else [block.up, block.down]
    return Matrices(*(Projection(matrix(layer), layer._parameters["bias"]) for layer in layers))


def _examples(
    teacher: Stack,
    number: int,
    reached: list[Tensor],
    wanted: list[Tensor],
    metric: Tensor,
    mixed: torch.autocast,
) -> Examples:
    """What a block should answer, so that the stream which has `reached` it leaves as `wanted`.

    That is the old block's answer, plus whatever undoes the errors of the blocks before it.
    """
    corrects = teacher.adds(number, reached[0])
    parts = []
    for stream, goal in zip(reached, wanted, strict=True):
        with mixed:
            seen = teacher.run(number, stream)
        drift = (goal - seen.stream).flatten(0, 1) if corrects else 0
        # Each later layer normalises the stream, so an error counts in proportion to its size.
        importance = 1 / goal.square().sum(-1).flatten().clamp(min=1e-12)
        parts.append((seen.x.float(), seen.y.float() + drift, importance))
    x, y, importance = map(torch.cat, zip(*parts, strict=True))
    return Examples(x, y, importance, metric.to(x.device))
