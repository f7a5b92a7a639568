"""GPT-2: LayerNorm, biases, and a learned embedding for each position."""

from typing import Any

from .weights import Attention, Layer, Stack, Store, floats


def read(model: Any, store: Store) -> Stack:
    config, body = model.config, model.transformer
    head_dim = config.n_embd // config.n_head
    layers = []
    for number, layer in enumerate(body.h, start=1):
        scaling = head_dim**-0.5 if config.scale_attn_weights else 1.0
        if config.scale_attn_by_inverse_layer_idx:
            scaling /= number
        qkv = store.matrix(layer.attn.c_attn)
        out = store.matrix(layer.attn.c_proj)
        attention = Attention(store.norm(layer.ln_1), qkv, out, config.n_head, scaling)
        block = store.block(config.activation_function, up=layer.mlp.c_fc, down=layer.mlp.c_proj)
        layers.append(Layer(attention, store.norm(layer.ln_2), block))
    return Stack(
        embeddings=store.table(body.wte.weight),
        layers=layers,
        norm=store.norm(body.ln_f),
        kv_heads=config.n_head,
        head_dim=head_dim,
        position_embeddings=floats(body.wpe.weight),
        longest=len(body.wpe.weight),
    )
