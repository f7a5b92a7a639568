"""The two halves of a transformer layer, compiled. Each adds its output to the stream `x`."""

import math
from typing import NamedTuple

import numpy as np
from numpy import float32, intp, ndarray, uintp

from ..kernels.cpu.cache import entry, inner
from ..kernels.cpu.loops import Block, feed_forward, linear
from ..kernels.cpu.products import add_rows, aligned_empty, dot_rows
from ..kernels.cpu.shares import in_shares, share_of
from .weights import Attention, Norm


class Positions(NamedTuple):
    """For each token of the stream."""

    sequence: ndarray
    position: ndarray  # in that sequence
    visible: ndarray  # how many of the sequence's keys it may see


@entry
def feed(shares: int, x: ndarray, norm: Norm, block: Block) -> int:
    """The feed-forward block. Returns how many of its activations are not zero."""
    out = np.empty_like(x)
    fired = feed_forward(shares, normalise(x, norm), block, out)
    x += out
    return fired


@entry
def attend(
    shares: int, x: ndarray, attention: Attention, kv_cache: ndarray, at: Positions, rope: ndarray
) -> None:
    """Attention. `kv_cache` is (sequences, 2, KV heads, length, head_dim)."""
    _, _, kv_heads, _, head_dim = kv_cache.shape
    heads = attention.heads
    qkv = linear(shares, normalise(x, attention.norm), attention.qkv).reshape(len(x), -1, head_dim)
    for token in range(len(x)):
        sequence, position = at.sequence[token], at.position[token]
        for head in range(qkv.shape[1]):  # the queries' heads, the keys', and the values'
            if len(rope) and head < heads + kv_heads:
                apply_rope(qkv[token, head], rope[position], attention.qk_norm_eps)
            if head >= heads:
                k_or_v, kv_head = divmod(head - heads, kv_heads)
                for i in range(head_dim):
                    kv_cache[sequence, k_or_v, kv_head, position, i] = qkv[token, head, i]
    mixed = np.zeros((len(x), heads, head_dim), float32)
    attend_share(shares, qkv, attention, kv_cache, at, mixed)
    x += linear(shares, mixed.reshape(len(x), -1), attention.out)


@in_shares
def attend_share(
    share: int,
    shares: int,
    qkv: ndarray,
    attention: Attention,
    kv_cache: ndarray,
    at: Positions,
    out: ndarray,
) -> None:
    """For a share of the heads, the values that each token sees, weighed by a softmax."""
    _, _, kv_heads, length, _ = kv_cache.shape
    reach = attention.position_bias.shape[1] // 2
    scores = np.empty((attention.heads, length), float32)
    every = np.arange(length)
    for head in share_of(share, shares, attention.heads):
        kv_head = intp(head) * kv_heads // attention.heads
        for token in range(len(out)):
            kv = kv_cache[at.sequence[token]]
            count = at.visible[token]
            dot_rows(qkv[token], head, kv[0, kv_head], every[:count], scores)
            largest = float32(-np.inf)
            for t in range(count):
                scores[head, t] *= float32(attention.scaling)
                if reach:
                    offset = max(-reach, min(t - at.position[token], reach))
                    scores[head, t] += attention.position_bias[head, reach + offset]
                largest = max(largest, scores[head, t])
            total = float32(0)
            for t in range(count):  # smaller weights would be denormal, which is slow
                scores[head, t] = math.exp(max(scores[head, t] - largest, float32(-60)))
                total += scores[head, t]
            add_rows(scores, head, kv[1, kv_head], every[:count], out[token])
            for i in range(out.shape[2]):
                out[token, head, i] /= total


@inner
def apply_rope(head: ndarray, angles: ndarray, eps: float) -> None:
    """Turn each pair of features by its angle. Unless `eps` is negative, normalise them too."""
    half = len(head) // 2
    squares = 0.0
    for i in range(half):
        cos, sin = angles[0, i], angles[1, i]
        a, b = head[i], head[half + i]
        head[i] = a * cos - b * sin
        head[half + i] = b * cos + a * sin
        squares += head[i] ** 2 + head[half + i] ** 2
    if eps >= 0:
        for i in range(len(head)):
            head[i] /= math.sqrt(squares / len(head) + eps)


@entry
def normalise(x: ndarray, norm: Norm) -> ndarray:
    tokens, dim = x.shape
    out = aligned_empty(tokens, dim)
    for token in range(tokens):
        mean = squares = 0.0
        if norm.centred:
            for i in range(dim):
                mean += x[token, i] / dim
        for i in range(dim):
            squares += (x[token, i] - mean) ** 2
        factor = float32(1 / math.sqrt(squares / dim + norm.eps))
        for i in range(uintp(dim)):
            out[token, i] = (x[token, i] - float32(mean)) * factor * norm.weight[i] + norm.bias[i]
    return out
