"""Llama, and its ReLU² relatives Arcee and NanoChat: RMSNorm, and positions that rotate."""

from typing import Any

from .weights import Layer, Model, Rope, Stack, Store, floats, norm

_BLOCKS = {
    "llama": ("gate_proj", "down_proj", "up_proj"),
    "arcee": ("up_proj", "down_proj"),
    "nanochat": ("fc1", "fc2"),
}


def read(model: Any, store: Store) -> Model:
    config, body, layers = model.config, model.model, []
    nanochat, rotary = config.model_type == "nanochat", body.rotary_emb
    if "dynamic" in rotary.rope_type or rotary.rope_type == "longrope":
        raise ValueError(f"rope_type {rotary.rope_type!r} changes with the length: not supported")
    inv_freq = floats(-rotary.inv_freq if nanochat else rotary.inv_freq)  # it turns backwards
    scaling, length = config.rope_parameters, config.max_position_embeddings
    original = scaling.get("original_max_position_embeddings") or length
    stretched = int(original * (scaling.get("factor") or 1))

    for layer in body.layers[: config.num_hidden_layers]:
        a, parts = layer.self_attn, map(layer.mlp.get_submodule, _BLOCKS[config.model_type])
        attention = store.attention(
            layer.input_layernorm,
            (a.q_proj, a.k_proj, a.v_proj),
            a.o_proj,
            heads=config.num_attention_heads,
            scaling=a.scaling,
            head_eps=config.rms_norm_eps if nanochat else -1,
        )
        block = store.block(layer.post_attention_layernorm, config.hidden_act, *parts)
        layers.append(Layer(attention, block))
    last_norm = norm(body.norm, config.hidden_size)
    stack = Stack(
        store.table(body.embed_tokens.weight),
        layers,
        last_norm,
        config.num_key_value_heads,
        a.head_dim,
        first_norm=last_norm if nanochat else None,
        rope=Rope(inv_freq, float(rotary.attention_scaling)),
        longest=max(length, stretched),
    )
    cap = config.final_logit_softcapping if nanochat else None
    return Model(stack, model.lm_head, cap=cap)
