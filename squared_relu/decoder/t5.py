"""T5: an encoder and a decoder, with a bias for each offset in place of positions."""

from typing import Any

import torch

from .weights import Layer, Model, Stack, Store, norm


def read(model: Any, store: Store) -> Model:
    factor = model.model_dim**-0.5 if model.config.scale_decoder_outputs else 1
    decoder = _stack(model.decoder, store, factor)
    return Model(decoder, model.lm_head, encoder=_stack(model.encoder, store, 1))


def _stack(stack: Any, store: Store, factor: float) -> Stack:
    config, layers = stack.config, []
    shared: Any = {"heads": config.num_heads, "scaling": 1}
    first = stack.block[0].layer[0].SelfAttention
    span = first.relative_attention_max_distance + 1  # every offset past this has the same bias
    behind = first.compute_bias(span, 1)[0, :, 1:, 0]  # (heads, offsets from -1 down)
    ahead = first.compute_bias(1, span)[0, :, 0]  # (heads, offsets from 0 up)
    biases = torch.cat([behind.flip(1), ahead], dim=1)
    for block in stack.block:
        own, *crosses, last = block.layer
        a, f = own.SelfAttention, last.DenseReluDense
        parts = (f.wi_0, f.wo, f.wi_1) if config.is_gated_act else (f.wi, f.wo)
        layer = Layer(
            store.attention(own.layer_norm, (a.q, a.k, a.v), a.o, nearness=biases, **shared),
            store.block(last.layer_norm, config.dense_act_fn, *parts),
        )
        for cross in crosses:
            a = cross.EncDecAttention
            layer = layer._replace(
                cross=store.attention(cross.layer_norm, (a.q,), a.o, **shared),
                memory=store.matrices((a.k, a.v))[0],
            )
        layers.append(layer)
    last_norm = norm(stack.final_layer_norm, config.d_model, factor)
    embeddings = store.table(stack.embed_tokens.weight)
    return Stack(embeddings, layers, last_norm, config.num_heads, config.d_kv)
