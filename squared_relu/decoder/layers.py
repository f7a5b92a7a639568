"""The two halves of a transformer layer, compiled. Each adds its answer to the stream `x`."""

import math
from typing import Any

import numpy as np
from numpy import float32, intp, ndarray, uintp

from ..kernels.cpu import loops
from ..kernels.cpu.cache import entry, inner
from ..kernels.cpu.shares import in_shares
from .products import bounds, every, linear, live_rows, product
from .weights import GELU, RELU, RELU2, SILU, Attention, Block, Norm


@entry
def feed(shares: int, x: ndarray, block: Block) -> int:
    """The feed-forward block. Returns how many of its activations are not zero."""
    normed = normalise(x, block.norm)
    wanted = every(x, block.first.values)
    if len(block.screen[0]):
        keep_above_zero(wanted, bounds(shares, normed, block.screen))
    h = product(shares, normed, block.first, wanted)
    activate(h, block.activation)
    if len(block.value.values):
        if block.skips:
            keep_above_zero(wanted, h)
        multiply(h, product(shares, normed, block.value, wanted))
    add(x, live_rows(shares, h, block.down) if block.skips else linear(shares, h, block.down))
    return count_live(h)


@entry
def attend(
    shares: int, x: ndarray, attention: Attention, cache: ndarray, places: ndarray, rope: ndarray
) -> None:
    """Attention. `cache` is (sequences, 2, key heads, length, head_dim), for keys and values.

    `places` gives each token's sequence, its position there, and how many keys it may see.
    """
    qkv = linear(shares, normalise(x, attention.norm), attention.qkv)
    (_, _, key_heads, _, size), heads = cache.shape, attention.heads
    for token in range(len(x)):
        sequence, position = places[token, 0], places[token, 1]
        for number in range(qkv.shape[1] // size):  # the queries' heads, the keys', the values'
            head = qkv[token, number * size : (number + 1) * size]
            if len(rope) and number < heads + key_heads:
                rotate(head, rope[position], attention.head_eps)
            if number >= heads:
                kind, key_head = divmod(number - heads, key_heads)
                for i in range(uintp(size)):
                    cache[sequence, kind, key_head, position, i] = head[i]
    mixed = np.zeros((len(x), heads * size), float32)
    mix(shares, (qkv, cache, places, attention.nearness, mixed), float32(attention.scaling))
    add(x, linear(shares, mixed, attention.out))


@in_shares
def mix(share: int, shares: int, arrays: Any, scaling: Any) -> None:
    """For a share of the heads, the values that each token sees, weighed by a softmax."""
    qkv, cache, places, nearness, out = arrays
    (_, _, key_heads, length, size), far, first = cache.shape, nearness.shape[1] // 2, intp(0)
    heads, weights, seen = out.shape[1] // size, np.empty((1, length), float32), np.arange(length)
    for head in range(heads * share // shares, heads * (share + 1) // shares):
        part, key_head = slice(head * size, (head + 1) * size), head * key_heads // heads
        for token in range(len(out)):
            sequence, position, count = places[token, 0], places[token, 1], places[token, 2]
            keys, values = cache[sequence, 0, key_head], cache[sequence, 1, key_head]
            loops.dot_rows(qkv[token, part].reshape(1, size), keys, seen[:count], weights, first)
            largest, total = float32(-np.inf), float32(0)
            for t in range(count):
                weights[0, t] *= scaling
                if far:
                    weights[0, t] += nearness[head, far + max(-far, min(t - position, far))]
                largest = max(largest, weights[0, t])
            for t in range(count):  # smaller weights would be denormal, which is slow
                weights[0, t] = math.exp(max(weights[0, t] - largest, float32(-60)))
                total += weights[0, t]
            answer = out[token, part].reshape(1, size)
            loops.add_rows(weights, values, seen[:count], answer, first, first + 1)
            for i in range(size):
                answer[0, i] /= total


@inner
def rotate(head: ndarray, angles: ndarray, eps: float) -> None:
    """Turn each pair of features by its angle. Unless `eps` is negative, normalise them too."""
    half, squares = len(head) // 2, 0.0
    for i in range(half):
        a, b, cos, sin = head[i], head[half + i], angles[0, i], angles[1, i]
        head[i], head[half + i] = a * cos - b * sin, b * cos + a * sin
        squares += head[i] ** 2 + head[half + i] ** 2
    if eps >= 0:
        for i in range(len(head)):
            head[i] /= math.sqrt(squares / len(head) + eps)


@entry
def normalise(x: ndarray, norm: Norm) -> ndarray:
    out, dim = np.empty_like(x), x.shape[1]
    for token in range(len(x)):
        mean = squares = 0.0
        for i in range(dim if norm.centred else 0):
            mean += x[token, i] / dim
        for i in range(dim):
            squares += (x[token, i] - mean) ** 2
        shift, factor = float32(mean), float32(1 / math.sqrt(squares / dim + norm.eps))
        for i in range(uintp(dim)):
            out[token, i] = (x[token, i] - shift) * factor * norm.weight[i] + norm.bias[i]
    return out


@inner
def activate(h: ndarray, kind: int) -> None:
    flat, one = h.ravel(), float32(1)
    for i in range(uintp(len(flat))):
        z = flat[i]
        if kind in (RELU, RELU2):
            z = float32(0) if z <= 0 else z  # a NaN stays
            flat[i] = z * z if kind == RELU2 else z
        elif kind == GELU:
            flat[i] = z * (one + math.erf(z * float32(0.5**0.5))) / 2
        else:  # (1 + tanh(u)) / 2 is the sigmoid of 2u
            u = (
                z
                if kind == SILU
                else float32((8 / math.pi) ** 0.5) * (z + float32(0.044715) * z**3)
            )
            flat[i] = z / (one + math.exp(-u))


@inner
def keep_above_zero(wanted: ndarray, z: ndarray) -> None:
    for token in range(len(z)):
        for j in range(uintp(z.shape[1])):
            wanted[token, j] = not z[token, j] <= 0  # a NaN is kept


@inner
def add(x: ndarray, y: ndarray) -> None:
    for token in range(len(x)):
        for i in range(uintp(x.shape[1])):
            x[token, i] += y[token, i]


@inner
def multiply(h: ndarray, v: ndarray) -> None:
    for token in range(len(h)):
        for j in range(uintp(h.shape[1])):
            h[token, j] *= v[token, j]


@inner
def count_live(h: ndarray) -> int:
    flat, count = h.ravel(), 0
    for i in range(uintp(len(flat))):
        count += flat[i] != 0
    return count
