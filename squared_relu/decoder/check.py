"""Checking the decoder's copy: a few tokens go through it and through the model's own code."""

from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ..layers import is_conv1d, matrix
from .generation import KVCache, flatten
from .gpt import is_ours
from .vocabulary import Vocabulary
from .weights import Stack, quantise

TOKENS = 8
SPREAD = 20  # a logit this far below the best one is never chosen
# What rounding may add to a logit, as a share of their size. int8 rounds the activations too.
TOLERANCE, INT8_TOLERANCE = 1e-4, 2e-2


def check_copy(model: Any, stock: Any, copy: Stack, vocabulary: Vocabulary, int8: bool) -> None:
    """Refuse a copy whose logits are not the model's. `stock` is as in `stock_model`."""
    count = min(TOKENS, copy.longest or TOKENS)
    texts = {0: [n * len(copy.embeddings) // count for n in range(count)]}
    tokens, at, _ = flatten(texts)
    _lend_weights(model, stock, int8)
    ids = torch.from_numpy(tokens)[None]
    inputs = {"input_ids": ids, "attention_mask": torch.ones_like(ids)}
    if copy.encoder:
        inputs["decoder_input_ids"] = ids
    try:
        if is_ours(model):
            output = stock(ids)
        else:
            output = stock(**inputs, use_cache=False, return_dict=True).logits
    except (RuntimeError, IndexError) as error:
        raise ValueError(f"the model's own forward fails: {error}") from error
    logits = output[0].numpy()
    best = logits.max(axis=1)
    if not np.isfinite(best).all():
        raise ValueError("the model's logits are not finite; look for NaN in its weights")

    cache = KVCache(copy, 1, count)
    if copy.encoder:
        cache.encode(copy.encoder, texts)
    found = vocabulary.logits(cache.forward(tokens, at))

    # A bias may ban any number of tokens, and must not loosen the test of the others.
    size = abs(best).max() + np.abs(logits - best[:, None]).clip(max=SPREAD).mean()
    tolerance = INT8_TOLERANCE if int8 else TOLERANCE
    if not np.allclose(found, logits, rtol=tolerance, atol=tolerance * size):
        raise ValueError(
            "the decoder's copy does not give this model's logits, so the model does something "
            f"that a plain {type(model).__name__} does not; use the model's own generate"
        )


def _lend_weights(model: Any, stock: Any, int8: bool) -> None:
    """Make `stock` compute what the model does, with no second copy of any matrix.

    The model itself may be training, tracked, in 16 bits or on a GPU, and must stay as it is.
    `stock` runs in float64, which neither autocast nor a lower matmul precision touches.
    """
    parts = dict(model.named_modules(remove_duplicate=False))
    for name, twin in stock.double().named_modules():
        if (part := parts.get(name)) is None:  # an activation that `sparsify` fused
            continue
        for key in vars(twin).keys() & vars(part).keys() - {"config"}:
            if not key.startswith("_"):
                setattr(twin, key, getattr(part, key))
        if isinstance(part, nn.Embedding):
            twin.forward = partial(_embed, part)
        elif isinstance(part, nn.Linear) or is_conv1d(part):
            twin.forward = partial(_project, part, int8 and part is not model.lm_head)
        else:
            twin._parameters = {key: _wide(value) for key, value in part._parameters.items()}
            twin._buffers = {key: _wide(value) for key, value in part._buffers.items()}
    stock.eval()


def _embed(table: nn.Embedding, ids: Tensor) -> Tensor:
    return table.forward(ids.to(table.weight.device)).cpu().double()


def _project(layer: nn.Linear, int8: bool, x: Tensor) -> Tensor:
    outputs = []
    for rows in matrix(layer).split(256):
        if int8:
            whole, scale = quantise(rows)
            rows = whole * scale[:, None]
        outputs.append(x @ rows.cpu().double().T)
    out = torch.cat(outputs, dim=-1)
    return out if layer.bias is None else out + layer.bias.cpu()


def _wide(tensor: Tensor | None) -> Tensor | None:
    return tensor.cpu().double() if tensor is not None and tensor.is_floating_point() else tensor
