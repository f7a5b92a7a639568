"""Llama, and its ReLU² relatives Arcee and NanoChat: RMSNorm and RoPE."""

from typing import Any

from .weights import Attention, Layer, Rope, Stack, Store, floats

PROJECTIONS = {  # by model_type: what `Store.block` takes as `up`, `down` and any `value`
    "llama": ("gate_proj", "down_proj", "up_proj"),
    "arcee": ("up_proj", "down_proj"),
    "nanochat": ("fc1", "fc2"),
}


def read(model: Any, store: Store) -> Stack:
    config, body = model.config, model.model
    nanochat = config.model_type == "nanochat"
    rotary = body.rotary_emb
    if "dynamic" in rotary.rope_type or rotary.rope_type == "longrope":
        raise ValueError(f"rope_type {rotary.rope_type!r} changes with the length: not supported")
    inv_freq = floats(-rotary.inv_freq if nanochat else rotary.inv_freq)  # NanoChat turns backwards
    length = config.max_position_embeddings
    original = config.rope_parameters.get("original_max_position_embeddings") or length
    stretched = int(original * (config.rope_parameters.get("factor") or 1))  # as by YaRN

    layers = []
    for layer in body.layers[: config.num_hidden_layers]:
        attn = layer.self_attn
        attention = Attention(
            norm=store.norm(layer.input_layernorm),
            qkv=store.matrix(attn.q_proj, attn.k_proj, attn.v_proj),
            out=store.matrix(attn.o_proj),
            heads=config.num_attention_heads,
            scaling=float(attn.scaling),
            qk_norm_eps=float(config.rms_norm_eps if nanochat else -1),
        )
        projections = map(layer.mlp.get_submodule, PROJECTIONS[config.model_type])
        block = store.block(config.hidden_act, *projections)
        layers.append(Layer(attention, store.norm(layer.post_attention_layernorm), block))
    return Stack(
        embeddings=store.table(body.embed_tokens.weight),
        layers=layers,
        norm=store.norm(body.norm),
        kv_heads=config.num_key_value_heads,
        head_dim=attn.head_dim,
        first_norm=store.norm(body.norm) if nanochat else None,
        rope=Rope(inv_freq, rotary.attention_scaling),
        longest=max(length, stretched),
        logit_cap=config.final_logit_softcapping if nanochat else None,
    )
