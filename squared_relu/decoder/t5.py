"""T5: an encoder and a decoder, with a relative position bias."""

from typing import Any

import torch

from .weights import Attention, Layer, Stack, Store, floats


def read(model: Any, store: Store) -> Stack:
    factor = model.model_dim**-0.5 if model.config.scale_decoder_outputs else 1
    return _stack(model.decoder, store, factor, encoder=_stack(model.encoder, store))


def _stack(stack: Any, store: Store, factor: float = 1, encoder: Stack | None = None) -> Stack:
    config = stack.config
    heads = config.num_heads
    first = stack.block[0].layer[0].SelfAttention
    span = first.relative_attention_max_distance + 1  # every offset past this has the same bias
    behind = first.compute_bias(span, 1)[0, :, 1:, 0]  # (heads, offsets from -1 down)
    ahead = first.compute_bias(1, span)[0, :, 0]  # (heads, offsets from 0 up)
    position_bias = floats(torch.cat([behind.flip(1), ahead], dim=1))

    layers = []
    for parts in stack.block:
        own, *crosses, last = parts.layer
        attn, mlp = own.SelfAttention, last.DenseReluDense
        attention = Attention(
            norm=store.norm(own.layer_norm),
            qkv=store.matrix(attn.q, attn.k, attn.v),
            out=store.matrix(attn.o),
            heads=heads,
            scaling=1.0,
            position_bias=position_bias,
        )
        projections = (mlp.wi_0, mlp.wo, mlp.wi_1) if config.is_gated_act else (mlp.wi, mlp.wo)
        block = store.block(config.dense_act_fn, *projections)
        layer = Layer(attention, store.norm(last.layer_norm), block)
        for cross in crosses:
            attn = cross.EncDecAttention
            q, out = store.matrix(attn.q), store.matrix(attn.o)
            attention = Attention(store.norm(cross.layer_norm), q, out, heads, scaling=1.0)
            layer = layer._replace(cross=attention, cross_kv=store.matrix(attn.k, attn.v))
        layers.append(layer)
    return Stack(
        embeddings=store.table(stack.embed_tokens.weight),
        layers=layers,
        norm=store.norm(stack.final_layer_norm, factor),
        kv_heads=heads,
        head_dim=config.d_kv,
        encoder=encoder,
    )
