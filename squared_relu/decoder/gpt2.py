"""GPT-2: LayerNorm, biases, and a learned embedding for each position."""

from typing import Any

from .weights import Layer, Model, Stack, Store, floats, norm


def read(model: Any, store: Store) -> Model:
    config, body, layers = model.config, model.transformer, []
    heads, head_dim = config.n_head, config.n_embd // config.n_head
    for number, layer in enumerate(body.h):
        a, f = layer.attn, layer.mlp
        scaling = head_dim**-0.5 if config.scale_attn_weights else 1
        scaling /= number + 1 if config.scale_attn_by_inverse_layer_idx else 1
        attention = store.attention(layer.ln_1, (a.c_attn,), a.c_proj, heads=heads, scaling=scaling)
        block = store.block(layer.ln_2, config.activation_function, f.c_fc, f.c_proj)
        layers.append(Layer(attention, block))
    embeddings, positions = store.table(body.wte.weight), floats(body.wpe.weight)
    parts = embeddings, layers, norm(body.ln_f, config.n_embd), heads, head_dim
    return Model(Stack(*parts, positions=positions, longest=len(positions)), model.lm_head)
