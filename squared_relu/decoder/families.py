"""Which models the decoder can read, and refusing one that does more than its class says.

To add a family:

1. Give it a row in `FAMILIES`. One that is built like Llama, as Mistral and Qwen2 are, takes
   `llama.read` and a row in `llama.PROJECTIONS`. Another needs a `read` of its own. `gpt2.read` is
   the shortest, and `weights` has the parts that it may use.
2. Give it a row in `CONFIGS` in `tests/tiny_models.py`, and one in `MODELS` in
   `tests/decoder/test_decoder.py`, which then compares its tokens and logits with transformers'.
3. Name it where the families are listed: in the docstrings of `Decoder` and `cli/generate.py`, and
   in `book/use.md` and `book/install.md`.
"""

import copy
import math
from dataclasses import replace
from typing import Any

import torch

from ..ffn import FFN, GATED, UNGATED
from ..layers import DTYPES, PLAIN, is_replaced
from ..sparse import SparseFFN
from . import gpt, gpt2, llama, t5
from .weights import Stack, Store

FAMILIES = {  # by model_type: the class in transformers, and what copies its weights
    "t5": ("T5ForConditionalGeneration", t5.read),
    "gpt2": ("GPT2LMHeadModel", gpt2.read),
    "arcee": ("ArceeForCausalLM", llama.read),
    "nanochat": ("NanoChatForCausalLM", llama.read),
    "llama": ("LlamaForCausalLM", llama.read),
}


def read_model(model: Any, store: Store) -> Stack:
    """The family's copy of the model. A sliding window becomes a limit on the length."""
    if gpt.is_ours(model):
        return gpt.read(model, store)

    from transformers.cache_utils import DynamicCache, DynamicLayer, DynamicSlidingWindowLayer

    _, read = FAMILIES[model.config.model_type]
    stack = read(model, store)
    # A few tokens would not show a window, so see what cache transformers makes of the config.
    for layer in DynamicCache(config=model.config).layers:
        if type(layer) not in (DynamicLayer, DynamicSlidingWindowLayer):
            raise ValueError(f"the config asks for a {type(layer).__name__} in the cache")
        if layer.is_sliding and layer.sliding_window < (stack.longest or math.inf):
            stack = replace(stack, longest=layer.sliding_window, limited_by="sliding_window")
    return stack


def stock_model(model: Any) -> Any:
    """The model as its configuration describes it, with no weights. Refuses one with other code."""
    kind = type(model)
    classes = [name for name, _ in FAMILIES.values()]
    theirs = kind.__name__ in classes and kind.__module__.startswith("transformers.")
    if not (theirs or gpt.is_ours(model)):
        raise TypeError(
            f"the decoder takes the book's GPT and transformers' {', '.join(classes)}, and not a "
            f"{kind.__name__} from {kind.__module__}; merge any adapter first, or use `sparsify` "
            "with the model's own generate"
        )
    if getattr(model.config, "is_causal", True) is not True:
        raise ValueError("a token here sees only those before it, but the config sets is_causal")
    config = copy.deepcopy(model.config)
    if theirs and any(kernel in str(config._attn_implementation) for kernel in ("flash", "flex")):
        config._attn_implementation = "eager"  # the same attention, but it runs on any CPU
    with torch.device("meta"):
        stock = kind(config)
    for name, expected in stock.named_modules():
        if change := _change(model, name, expected):
            raise ValueError(
                f"the decoder copies the weights and runs none of the model's code, and "
                f"{name or 'the model'} {change}; undo that, or merge it into the weights"
            )
    return stock


def _change(model: Any, name: str, expected: Any) -> str | None:
    """How this part differs from the one that the configuration describes, `sparsify` apart."""
    path, _, last = name.rpartition(".")
    parent = model.get_submodule(path)
    module = parent._modules.get(last) if name else model
    if module is None:
        return None if isinstance(parent, SparseFFN) else "is missing"
    if isinstance(module, SparseFFN):
        probe = torch.tensor([-1.0, 3.0])
        weightless = [part for part in expected.children() if not list(part.parameters())]
        activations = [part for part in weightless if not hasattr(part, "p")]  # not the dropouts
        if isinstance(expected, FFN):  # ours names its activation, and holds no module for it
            activations = [(UNGATED | GATED)[expected.kind]]
        gives = [0, 3] if module.activation == "relu" else [0, 9]
        if not any(activation(probe).tolist() == gives for activation in activations):
            return f"computes {module.activation}, unlike its configuration"
    elif type(module) is not type(expected):
        return f"is a {type(module).__name__}, not a {type(expected).__name__}"
    if is_replaced(module):
        return "has a forward of its own"
    for hook in (*module._forward_hooks.values(), *module._forward_pre_hooks.values()):
        ours = hasattr(hook, "only_looks") or "output_capturing" in getattr(hook, "__module__", "")
        if not ours:
            return "has a hook"
    if isinstance(module, torch.nn.ModuleList) and len(module) != len(expected):
        return f"has {len(module)} layers, not {len(expected)}"
    for weight in module.parameters(recurse=False):
        if type(weight) not in PLAIN or weight.is_meta or weight.dtype not in DTYPES:
            return "has weights that are not loaded as float32, float16 or bfloat16"
    in_attention = type(parent).__name__.endswith("Attention") and hasattr(expected, "weight")
    if in_attention and module.weight.shape != expected.weight.shape:
        return "has pruned or added heads"
    return None
