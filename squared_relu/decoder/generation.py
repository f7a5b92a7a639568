"""The loop: one call's KV cache, and the tokens that it makes.

Padding never enters. Every real token is one row of the stream, and knows its own sequence.
"""

from collections.abc import Generator, Iterator
from statistics import fmean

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

Texts = dict[int, list[int]]  # each sequence's tokens, by its row in the batch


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

    def encode(self, encoder: Stack, prompts: Texts) -> None:
        """Run the encoder, and keep the keys and values that our layers make of its output."""
        tokens, at, lengths = flatten(prompts)
        at = at._replace(visible=lengths)  # each token sees its whole prompt
        x = KVCache(encoder, len(prompts), lengths.max()).forward(tokens, at)
        self.source_lengths: ndarray = np.bincount(at.sequence)
        self.source_kv: ndarray = KVCache(self.stack, len(prompts), lengths.max()).kv
        for layer, kv in zip(self.stack.layers, self.source_kv, strict=True):
            made = threads.run(linear, x.size * x.shape[1], x, layer.cross_kv)
            kv[at.sequence, :, :, at.position] = made.reshape(len(x), 2, -1, self.stack.head_dim)


def flatten(texts: Texts, start: int = 0) -> tuple[ndarray, Positions, ndarray]:
    """The tokens of each `text[start:]`, where each one stands, and the length of its text."""
    rows = []
    for sequence, text in texts.items():
        for position in range(len(text))[start:]:
            rows.append((text[position], sequence, position, len(text)))
    tokens, sequences, positions, lengths = np.array(rows).T.copy()
    return tokens, Positions(sequences, positions, visible=positions + 1), lengths


def decode(
    cache: KVCache, vocabulary: Vocabulary, texts: Texts, settings: Settings
) -> Generator[tuple[Tensor, float, float], None, None]:
    """Each step's tokens, with the two figures that `Generation` reports."""
    generator = np.random.default_rng(settings.seed)
    _, batch, _, _, context, _ = cache.kv.shape
    for step in range(settings.steps):
        if step == 0 or max(map(len, texts.values())) > context:
            # Past the context every token moves, so the cache is of no use.
            texts = {sequence: text[-context:] for sequence, text in texts.items()}
            tokens, at, lengths = flatten(texts)
        else:
            tokens, at, lengths = flatten(texts, start=-1)
        newest = at.visible == lengths
        if len(tokens) - len(texts) >= prefill.TOKENS:
            x = cache.forward(tokens, at, wanted=newest)
        else:
            x = cache.forward(tokens, at)[newest]

        candidates = vocabulary.candidates(x, settings.top_k)
        new = [settings.pad] * batch
        for sequence, (choices, logits) in zip(list(texts), candidates, strict=True):
            token = int(choices[settings.choose(logits, generator)])
            new[sequence] = token
            texts[sequence].append(token)
            if token in settings.ends:
                del texts[sequence]
        yield torch.tensor(new), cache.zeros, fmean(len(choices) for choices, _ in candidates)
        if not texts:
            return


class Generation(Iterator[Tensor]):
    """Iterate over it for the new tokens: at each step, a tensor with one for each prompt.

    A prompt that has ended gets the padding token. After each step, `zeros` is the share of zeros
    among its activations, and `logits` is how many logits each prompt needed, on average.
    """

    def __init__(
        self, stack: Stack, vocabulary: Vocabulary, prompts: Texts, settings: Settings
    ) -> None:
        texts = prompts
        if stack.encoder:  # it reads the prompts, and the texts start anew
            texts = {sequence: [settings.start or 0] for sequence in prompts}
        cache = KVCache(stack, len(texts), max(map(len, texts.values())) + settings.steps)
        if stack.encoder:
            cache.encode(stack.encoder, prompts)
        self._steps = decode(cache, vocabulary, texts, settings)
        self.settings = settings
        self.zeros = self.logits = 0.0

    def __next__(self) -> Tensor:
        tokens, self.zeros, self.logits = next(self._steps)
        return tokens

    def close(self) -> None:
        """Make no more tokens."""
        self._steps.close()
