"""The book's own GPT, which needs no transformers. Its tokens are bytes."""

from typing import Any

from .weights import Attention, Layer, Stack, Store, floats

GATES = {"reglu": "relu", "geglu": "gelu", "swiglu": "silu"}  # each gated block's activation


def is_ours(model: object) -> bool:
    """By name, since the library imports nothing from the book's side of the package."""
    return (type(model).__module__, type(model).__name__) == ("squared_relu.gpt.model", "GPT")


def read(model: Any, store: Store) -> Stack:
    config = model.config
    if config.conv:
        raise ValueError("the decoder lacks Primer's convolution; use the model's own generate")
    head_dim = config.dim // config.heads
    layers = []
    for layer in model.blocks:
        qkv = store.matrix(layer.attention.qkv)
        out = store.matrix(layer.attention.out)
        norm = store.norm(layer.attention_norm)
        attention = Attention(norm, qkv, out, config.heads, scaling=head_dim**-0.5)
        ffn = layer.ffn
        if config.ffn in GATES:
            block = store.block(GATES[config.ffn], up=ffn.gate, down=ffn.down, value=ffn.up)
        else:
            block = store.block(config.ffn, up=ffn.up, down=ffn.down)
        layers.append(Layer(attention, store.norm(layer.ffn_norm), block))
    return Stack(
        embeddings=store.table(model.embedding.weight),
        layers=layers,
        norm=store.norm(model.norm),
        kv_heads=config.heads,
        head_dim=head_dim,
        position_embeddings=floats(model.position.weight),
        longest=config.context,
        slides=True,
    )
