"""Turning a GELU or SwiGLU language model into a ReLU² or ReLU one, a block at a time.

`texts` makes the tokens, `stack` runs them through one layer, and `fit` gives that layer a new
block. `saved` keeps what is finished, so that an interrupted conversion can go on.
"""

import math
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor
from tqdm import tqdm

from ..files import InputError
from ..finding import find_blocks
from ..layers import matrix
from ..machine import check_memory, free_memory
from . import texts
from .fit import Examples, fit_block, try_device
from .saved import Saved
from .stack import POWERS, Stack, install, matrices, new_config, skeleton

GLIMPSES = 8  # windows on which the cost of an error in each direction is measured


@dataclass(frozen=True)
class Recipe:
    activation: str = "relu2"
    zeros: float = 0.82  # the share to aim at, in every block
    tokens: int = 131_072  # to fit to
    steps: int = 1200  # for each block
    seed: int = 0

    def __post_init__(self) -> None:
        if self.activation not in POWERS:
            raise InputError(f"unknown activation {self.activation!r}; choose relu2 or relu")
        if not 0.5 <= self.zeros <= 0.99:
            raise InputError(f"zeros is a share, from 0.5 to 0.99, not {self.zeros}")
        for name, least in {"tokens": texts.WINDOW, "steps": 1, "seed": 0}.items():
            if not least <= (value := getattr(self, name)) <= 10**7:
                raise InputError(f"{name} must be from {least:,} to {10**7:,}, not {value:,}")


def check(config: Any, recipe: Recipe, device: torch.device) -> None:
    """Refuse, from its configuration alone, a model that cannot be converted or will not fit."""
    model = skeleton(new_config(config, recipe.activation))
    blocks = find_blocks(model)
    dim, hidden = max(matrix(block.down).shape for block in blocks)
    sampling = texts.AT_ONCE * texts.PASSAGE * 3 * dim * len(blocks)
    glimpse = texts.WINDOW * (len(blocks) * (12 * dim + 4 * hidden) + 4 * config.vocab_size)
    fitting = recipe.tokens * 10 * dim + 8 * hidden**2 + 32_768 * hidden
    needed = 4 * (2 * model.num_parameters() + max(sampling, glimpse, fitting))
    check_memory("converting it", needed, min(map(free_memory, (device, torch.device("cpu")))))
    try_device(device)


def unfitted(model: Any, activation: str) -> Any:
    """The model with another activation, and the same weights in the same memory."""
    config = new_config(model.config, activation)
    head, embedding = model.get_output_embeddings(), model.get_input_embeddings()
    if head is not None and not torch.equal(head.weight, embedding.weight):
        config.tie_word_embeddings = False  # whatever it said: merging an adapter can untie them
    new = type(model)(config)
    new.load_state_dict(model.state_dict(), assign=True)
    new.tie_weights()
    new.generation_config = model.generation_config
    return new.to(model.device)


def own_samples(model: Any, tokenizer: Any, recipe: Recipe, saved: Saved | None = None) -> Tensor:
    """Tokens to fit to, which the model writes itself."""
    saved, length = saved or Saved(), min(texts.PASSAGE, texts.context(model.config))
    counts = [len(n) for n in torch.arange(math.ceil(recipe.tokens / length)).split(texts.AT_ONCE)]
    parts = []
    for number, count in enumerate(_progress(counts, desc="writing samples", unit="batch")):
        seed = recipe.seed * 10**6 + number
        write = partial(texts.sample, model, tokenizer, count, seed)
        parts += saved.piece(write, "samples", count, seed)
    return torch.cat(parts)[: recipe.tokens]


@torch.no_grad()
def relufy(
    model: Any, tokenizer: Any, ids: Tensor, recipe: Recipe, saved: Saved | None = None
) -> Any:
    """A new model whose blocks have exact zeros, fitted to `model` on the tokens `ids`.

    `model` is a transformers model in float32. It is frozen, and shares with the new one every
    weight outside the blocks.
    """
    saved = saved or Saved()
    texts.check_known(ids, model)
    new = unfitted(model, recipe.activation)
    for each in model, new:
        each.eval().requires_grad_(False)

    batches = texts.batches(ids, texts.opening(tokenizer), texts.context(model.config))
    teacher, student = Stack(model, batches), Stack(new, batches)
    teacher.check(batches[0])
    metrics = saved.piece(partial(teacher.metrics, batches[:GLIMPSES]), "metrics", ids)
    wanted = reached = [teacher.enter(batch) for batch in batches]  # the two residual streams
    with _progress(desc="fitting blocks", total=len(metrics) * recipe.steps, unit="step") as bar:

        def fit(number: int) -> list[Tensor]:
            examples = _examples(teacher, number, reached, wanted, metrics[number])
            fitted = fit_block(
                matrices(teacher.blocks[number]),
                examples,
                power=POWERS[recipe.activation],
                zeros=recipe.zeros,
                steps=recipe.steps,
                seed=recipe.seed,
                on_step=bar.update,
            )
            return fitted.block.tensors()

        for number, block in enumerate(student.blocks):
            bar.set_postfix_str(f"block {number + 1} of {len(metrics)}")
            wanted = [teacher.run(number, stream).stream for stream in wanted]
            install(block, saved.piece(partial(fit, number), "block", number, ids, recipe))
            reached = [student.run(number, stream).stream for stream in reached]
            if not all(stream.isfinite().all() for stream in reached):
                raise InputError(f"block {number + 1} gives values that are not finite")
            bar.update((number + 1) * recipe.steps - bar.n)
    return new


def _examples(
    teacher: Stack, number: int, reached: list[Tensor], wanted: list[Tensor], metric: Tensor
) -> Examples:
    """What a block should answer, so that the stream which has `reached` it leaves as `wanted`.

    That is the old block's answer, plus whatever undoes the errors of the blocks before it.
    """
    corrects, parts = teacher.adds(number, reached[0]), []
    for stream, goal in zip(reached, wanted, strict=True):
        seen, goal = teacher.run(number, stream), goal.flatten(0, 1)
        drift = goal - seen.stream.flatten(0, 1) if corrects else 0
        # Each later layer normalises the stream, so an error counts in proportion to its size.
        parts.append((seen.x, seen.y + drift, 1 / goal.square().sum(1).clamp(min=1e-12)))
    x, y, importance = map(torch.cat, zip(*parts, strict=True))
    return Examples(x, y, importance, metric.to(x.device))


def _progress(items: Any = None, **options: Any) -> tqdm:
    return tqdm(items, mininterval=1, **options)
