"""The loop: one call's KV cache, and the tokens that it makes.

Padding never enters. Every real token is one row of the stream, and knows its own sequence.
"""

from collections import deque
from collections.abc import Generator, Sequence
from statistics import fmean
from typing import Self

import numpy as np
import torch
from numpy import float32, ndarray
from torch import Tensor

from ..kernels.cpu import threads
from ..kernels.cpu.loops import linear
from ..kernels.cpu.simd import as_tensor
from ..machine import check_memory
from . import layers, prefill
from .layers import Positions, normalise
from .settings import Settings
from .vocabulary import Vocabulary
from .weights import Stack

NO_ROPE = np.empty((0, 0, 0), float32)


class KVCache:
    """The keys and values of a stack's layers, for sequences of up to `length` tokens."""

    def __init__(self, stack: Stack, sequences: int, length: int) -> None:
        length = min(length, stack.longest or length)
        shape = len(stack.layers), sequences, 2, stack.kv_heads, length, stack.head_dim
        needed = 4 * np.prod(shape, dtype=float)
        if needed > 2**28:
            work = f"a cache for {sequences} × {length:,} tokens"
            check_memory(work, needed, "cpu")
        self.stack = stack
        self.kv = np.empty(shape, float32)
        self.rope = stack.rope.table(length) if stack.rope else NO_ROPE
        self.zeros = 0.0  # among the activations of the last call

    def forward(self, tokens: ndarray, at: Positions, wanted: ndarray | None = None) -> ndarray:
        """The last norm's output for each token, or for those that the mask `wanted` marks."""
        work = len(tokens) * self.stack.layers[0].block.up.values.size
        with torch._C._DisableAutocast():
            return threads.run(self.through_layers, work, tokens, at, wanted)

    def through_layers(
        self, shares: int, tokens: ndarray, at: Positions, wanted: ndarray | None
    ) -> ndarray:
        stack = self.stack
        x = as_tensor(stack.embeddings[tokens]).float().numpy()
        if stack.position_embeddings is not None:
            x += stack.position_embeddings[at.position]
        if stack.first_norm:
            x = normalise(x, stack.first_norm)
        if stack.layers[0].cross:
            across = at._replace(visible=self.source_lengths[at.sequence])
        fired = neurons = 0
        for number, layer in enumerate(stack.layers):
            kv = self.kv[number]
            if wanted is not None and layer is stack.layers[-1]:
                # Of the other tokens, the last layer need only keep the keys and values.
                prefill.remember(x, layer.attention, kv, at, self.rope)
                x, at = x[wanted], at.of(wanted)
            halves = prefill if len(x) >= prefill.TOKENS else layers
            halves.attend(shares, x, layer.attention, kv, at, self.rope)
            if layer.cross:
                halves.attend(shares, x, layer.cross, self.source_kv[number], across, NO_ROPE)
            fired += halves.feed(shares, x, layer.block_norm, layer.block)
            neurons += len(x) * len(layer.block.up.values)
        self.zeros = 1 - fired / neurons
        return normalise(x, stack.norm)

    def encode(self, encoder: Stack, prompts: list[ndarray]) -> None:
        """Run the encoder, and keep the keys and values that our layers make of its output."""
        lengths = np.array([len(prompt) for prompt in prompts])
        at = positions_of(prompts)
        at = at._replace(visible=lengths[at.sequence])  # each token sees its whole prompt
        x = KVCache(encoder, len(prompts), lengths.max()).forward(np.concatenate(prompts), at)
        self.source_lengths: ndarray = lengths
        self.source_kv: ndarray = KVCache(self.stack, len(prompts), lengths.max()).kv
        for layer, kv in zip(self.stack.layers, self.source_kv, strict=True):
            made = threads.run(linear, x.size * x.shape[1], x, layer.cross_kv)
            kv[at.sequence, :, :, at.position] = made.reshape(len(x), 2, -1, self.stack.head_dim)


def positions_of(prompts: list[ndarray]) -> Positions:
    sequence = np.arange(len(prompts)).repeat([len(prompt) for prompt in prompts])
    position = np.concatenate([np.arange(len(prompt)) for prompt in prompts])
    return Positions(sequence, position, visible=position + 1)


def decode(
    cache: KVCache, vocabulary: Vocabulary, prompts: list[ndarray], settings: Settings
) -> Generator[tuple[Tensor, float, float], None, None]:
    """Each step's tokens, with the two figures that `Generation` reports."""
    generator = np.random.default_rng(settings.seed)
    context = cache.kv.shape[-2]
    texts = [deque(prompt, maxlen=context) for prompt in prompts]  # what each sequence can see
    inputs, at, lengths = _from_the_start(texts, range(len(texts)))
    for _ in range(settings.steps):
        last = at.visible == lengths[at.sequence]  # marks each sequence's newest token
        if len(inputs) - last.sum() >= prefill.TOKENS:
            x = cache.forward(inputs, at, wanted=last)
        else:
            x = cache.forward(inputs, at)[last]
        candidates = vocabulary.candidates(x, settings.top_k)
        new = [settings.pad] * len(prompts)
        for sequence, (tokens, logits) in zip(at.sequence[last], candidates, strict=True):
            new[sequence] = int(tokens[settings.choose(logits, generator)])
        yield torch.tensor(new), cache.zeros, fmean(len(tokens) for tokens, _ in candidates)

        going = [sequence for sequence in at.sequence[last] if new[sequence] not in settings.ends]
        if not going:
            return
        for sequence in going:
            texts[sequence].append(new[sequence])
        if lengths[going].max() == context:  # every token moves, so the cache is of no use
            inputs, at, lengths = _from_the_start(texts, going)
        else:
            inputs = np.array([new[sequence] for sequence in going])
            at = Positions(np.array(going), position=lengths[going], visible=lengths[going] + 1)
            lengths += 1


def _from_the_start(texts: list[deque], going: Sequence[int]) -> tuple[ndarray, Positions, ndarray]:
    """The tokens of the texts that are still going, their positions, and every text's length."""
    prompts = [np.array(texts[sequence]) for sequence in going]
    at = positions_of(prompts)
    at = at._replace(sequence=np.array(going)[at.sequence])
    return np.concatenate(prompts), at, np.array([len(text) for text in texts])


class Generation:
    """Iterate over it for the new tokens: at each step, a tensor with one for each prompt.

    A prompt that has ended gets the padding token. After each step, `zeros` is the share of zeros
    among its activations, and `logits` is how many logits each prompt needed, on average.
    """

    def __init__(
        self,
        decoder: Stack,
        encoder: Stack | None,
        vocabulary: Vocabulary,
        prompts: list[ndarray],
        settings: Settings,
    ) -> None:
        starts = [np.array([settings.start])] * len(prompts) if encoder else prompts
        cache = KVCache(decoder, len(prompts), max(map(len, starts)) + settings.steps)
        if encoder:
            cache.encode(encoder, prompts)
        self._steps = decode(cache, vocabulary, starts, settings)
        self.settings = settings
        self.zeros = self.logits = 0.0

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Tensor:
        tokens, self.zeros, self.logits = next(self._steps)
        return tokens

    def close(self) -> None:
        """Make no more tokens."""
        self._steps.close()
