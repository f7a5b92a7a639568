"""The loop: one call's cache, and the tokens that it makes.

Padding never enters. Every real token is one row of the stream, and knows its own sequence.
"""

from typing import Self

import numpy as np
import torch
from numpy import float32, ndarray
from torch import Tensor

from ..kernels.cpu import threads
from ..machine import check_memory, free_memory
from .layers import attend, feed, normalise
from .products import linear
from .settings import Settings
from .vocabulary import Vocabulary
from .weights import Stack, widened

NO_ROPE = np.empty((0, 0, 0), float32)


class Cache:
    """The keys and values of a stack's layers, for sequences of up to `length` tokens."""

    def __init__(self, stack: Stack, sequences: int, length: int) -> None:
        shape = len(stack.layers), sequences, 2, stack.key_heads, length, stack.head_dim
        if (needed := 4 * np.prod(shape, dtype=float)) > 2**28:
            work = f"a cache for {sequences} × {length:,} tokens"
            check_memory(work, needed, free_memory(torch.device("cpu")))
        self.stack, self.layers = stack, np.empty(shape, float32)
        self.rope = stack.rope.table(length) if stack.rope else NO_ROPE
        self.source: tuple[Cache, ndarray] | None = None  # the encoder's answer, and its lengths
        self.zeros = 0.0  # among the activations of the last call

    def forward(self, tokens: ndarray, places: ndarray) -> ndarray:
        work = len(tokens) * self.stack.layers[0].block.first.values.size
        return threads.run(self.through_layers, work, tokens, places)

    def through_layers(self, shares: int, tokens: ndarray, places: ndarray) -> ndarray:
        """The last norm's output for each token. `places` is as in `attend`."""
        stack, live = self.stack, 0
        x = widened(stack.embeddings[tokens])
        if stack.positions is not None:
            x += stack.positions[places[:, 1]]
        if stack.first_norm:
            x = normalise(x, stack.first_norm)
        if self.source:
            source, lengths = self.source
            across = np.column_stack([places[:, :2], lengths[places[:, 0]]])
        for number, layer in enumerate(stack.layers):
            attend(shares, x, layer.attention, self.layers[number], places, self.rope)
            if layer.cross:
                attend(shares, x, layer.cross, source.layers[number], across, NO_ROPE)
            live += feed(shares, x, layer.block)
        self.zeros = 1 - live / (len(x) * len(stack.layers) * len(layer.block.first.values))
        return normalise(x, stack.norm)

    def encode(self, encoder: Stack, prompts: list[ndarray]) -> None:
        """Run the encoder, and keep the keys and values that our layers make of its answer."""
        lengths, places = np.array([len(prompt) for prompt in prompts]), places_of(prompts)
        places[:, 2] = lengths[places[:, 0]]  # each token sees its whole prompt
        x = Cache(encoder, len(prompts), lengths.max()).forward(np.concatenate(prompts), places)
        source = Cache(self.stack, len(prompts), lengths.max())
        for layer, kept in zip(self.stack.layers, source.layers, strict=True):
            made = threads.run(linear, x.size * x.shape[1], x, layer.memory)
            kept[places[:, 0], :, :, places[:, 1]] = made.reshape(len(x), 2, -1, kept.shape[-1])
        self.source = source, lengths


def places_of(prompts: list[ndarray]) -> ndarray:
    rows = [(i, at, at + 1) for i, prompt in enumerate(prompts) for at in range(len(prompt))]
    return np.array(rows, np.intp)


class Generation:
    """Iterate over it for the new tokens: at each step, a tensor with one for each prompt.

    A prompt that has ended gets the padding token. After each step, `zeros` is the share of zeros
    among its activations, and `logits` is how many logits each prompt needed, on average.
    """

    def __init__(
        self,
        stacks: tuple[Stack, Stack | None],
        vocabulary: Vocabulary,
        prompts: list[ndarray],
        settings: Settings,
    ) -> None:
        (decoder, encoder), self.settings = stacks, settings
        self._vocabulary, self._steps = vocabulary, settings.steps
        self._generator = np.random.default_rng(settings.seed)
        starts = [np.array([settings.start])] * len(prompts) if encoder else prompts
        self._cache = Cache(decoder, len(prompts), max(map(len, starts)) + settings.steps)
        if encoder:
            self._cache.encode(encoder, prompts)
        self._tokens, self._places = np.concatenate(starts), places_of(starts)
        self._lasts = np.cumsum([len(start) for start in starts]) - 1  # each prompt's last row
        self._batch, self.zeros, self.logits = len(prompts), 0.0, 0.0

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Tensor:
        if not self._steps or not len(self._tokens):
            raise StopIteration
        x = self._cache.forward(self._tokens, self._places)[self._lasts]
        candidates = self._vocabulary.candidates(x, self.settings.top_k)
        new, going = [self.settings.pad] * self._batch, []
        for (sequence, at, _), (tokens, logits) in zip(
            self._places[self._lasts].tolist(), candidates, strict=True
        ):
            new[sequence] = token = int(tokens[self.settings.choose(logits, self._generator)])
            if token not in self.settings.ends:
                going.append((token, sequence, at + 1, at + 2))
        rows = np.array(going, np.intp).reshape(-1, 4)
        self._tokens, self._places, self._lasts = rows[:, 0], rows[:, 1:].copy(), slice(None)
        self._steps, self.zeros = self._steps - 1, self._cache.zeros
        self.logits = sum(len(tokens) for tokens, _ in candidates) / len(candidates)
        return torch.tensor(new)

    def close(self) -> None:
        """Make no more tokens."""
        self._steps = 0
