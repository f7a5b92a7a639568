"""The loop: one call's KV cache, and the tokens that it makes.

Padding never enters. Every real token is one row of the stream, and knows its own sequence.
"""

from typing import Self

import numpy as np
import torch
from numpy import float32, ndarray
from torch import Tensor

from ..kernels.cpu import threads
from ..kernels.cpu.loops import linear
from ..machine import check_memory, free_memory
from .layers import Positions, attend, feed, normalise
from .settings import Settings
from .vocabulary import Vocabulary
from .weights import Stack, widened

NO_ROPE = np.empty((0, 0, 0), float32)


class KVCache:
    """The keys and values of a stack's layers, for sequences of up to `length` tokens."""

    def __init__(self, stack: Stack, sequences: int, length: int) -> None:
        shape = len(stack.layers), sequences, 2, stack.kv_heads, length, stack.head_dim
        needed = 4 * np.prod(shape, dtype=float)
        if needed > 2**28:
            work = f"a cache for {sequences} × {length:,} tokens"
            check_memory(work, needed, free_memory(torch.device("cpu")))
        self.stack = stack
        self.kv = np.empty(shape, float32)
        self.rope = stack.rope.table(length) if stack.rope else NO_ROPE
        self.zeros = 0.0  # among the activations of the last call

    def forward(self, tokens: ndarray, at: Positions) -> ndarray:
        work = len(tokens) * self.stack.layers[0].block.up.values.size
        return threads.run(self.through_layers, work, tokens, at)

    def through_layers(self, shares: int, tokens: ndarray, at: Positions) -> ndarray:
        """The last norm's output for each token."""
        stack = self.stack
        x = widened(stack.embeddings[tokens])
        if stack.position_embeddings is not None:
            x += stack.position_embeddings[at.position]
        if stack.first_norm:
            x = normalise(x, stack.first_norm)
        if stack.layers[0].cross:
            across = at._replace(visible=self.source_lengths[at.sequence])
        fired = 0
        for number, layer in enumerate(stack.layers):
            attend(shares, x, layer.attention, self.kv[number], at, self.rope)
            if layer.cross:
                attend(shares, x, layer.cross, self.source_kv[number], across, NO_ROPE)
            fired += feed(shares, x, layer.block_norm, layer.block)
        self.zeros = 1 - fired / (len(x) * len(stack.layers) * len(layer.block.up.values))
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
        self.settings = settings
        self.zeros = self.logits = 0.0
        self._vocabulary = vocabulary
        self._steps = settings.steps
        self._generator = np.random.default_rng(settings.seed)
        starts = [np.array([settings.start])] * len(prompts) if encoder else prompts
        self._lengths = np.array([len(start) for start in starts])  # of each sequence so far
        self._cache = KVCache(decoder, len(prompts), self._lengths.max() + settings.steps)
        if encoder:
            self._cache.encode(encoder, prompts)
        self._tokens = np.concatenate(starts)
        self._at = positions_of(starts)

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Tensor:
        if not self._steps or not len(self._tokens):
            raise StopIteration
        at = self._at
        last = at.visible == self._lengths[at.sequence]  # marks each sequence's newest token
        x = self._cache.forward(self._tokens, at)[last]
        candidates = self._vocabulary.candidates(x, self.settings.top_k)

        new = [self.settings.pad] * len(self._lengths)
        going = []
        for sequence, (tokens, logits) in zip(at.sequence[last], candidates, strict=True):
            new[sequence] = int(tokens[self.settings.choose(logits, self._generator)])
            if new[sequence] not in self.settings.ends:
                going.append(sequence)

        self._tokens = np.array([new[sequence] for sequence in going])
        position = self._lengths[going]
        self._at = Positions(np.array(going), position, visible=position + 1)
        self._lengths += 1
        self._steps -= 1
        self.zeros = self._cache.zeros
        self.logits = sum(len(tokens) for tokens, _ in candidates) / len(candidates)
        return torch.tensor(new)

    def close(self) -> None:
        """Make no more tokens."""
        self._steps = 0
