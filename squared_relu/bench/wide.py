"""A synthetic workload with the shape that published ReLU² models have.

It is six layers of AFM-4.5B's width, with a small vocabulary and random weights, which are shifted
to give 90% zeros. It writes nonsense, and is only for timing.
"""

import copy
from functools import partial

import torch
from torch import Tensor, nn
from transformers import ArceeConfig, ArceeForCausalLM, StaticCache

from ..convert import sparsify
from ..zeros import track_sparsity
from .suite import ARCEE
from .timing import race

ZEROS = 0.9
LAYERS = 6
VOCABULARY = 16384
HEAD = 128
STEPS = 64  # tokens that are decoded in one timed call
TOLERANCE = 0.05  # of the logits' norm; bfloat16 rounds at every step of every layer


@torch.no_grad()
def wide_model(device: str, shape: tuple[int, int] = ARCEE) -> ArceeForCausalLM:
    dim, hidden = shape
    config = ArceeConfig(
        vocab_size=VOCABULARY,
        hidden_size=dim,
        intermediate_size=hidden,
        num_hidden_layers=LAYERS,
        num_attention_heads=dim // HEAD,
        num_key_value_heads=max(dim // HEAD // 5, 1),
        bos_token_id=None,
        eos_token_id=None,
    )
    torch.manual_seed(0)
    with torch.device(device):
        model = ArceeForCausalLM(config).eval()
        sample = torch.randint(VOCABULARY, (1, STEPS))
    # The model has no biases. So every token carries one direction, which serves as a bias.
    model.model.embed_tokens.weight.normal_(mean=1, std=1)
    hooks = [layer.mlp.up_proj.register_forward_pre_hook(_shift) for layer in model.model.layers]
    model(sample)
    for hook in hooks:
        hook.remove()
    return model.bfloat16()


def _shift(up: nn.Linear, inputs: tuple[Tensor]) -> None:
    """Take as much of the common direction from every row as gives `ZEROS` on these inputs."""
    x = inputs[0]
    along = x.sum(dim=-1, keepdim=True)
    up.weight -= (x @ up.weight.T / along).quantile(ZEROS)


def _decode(model: nn.Module, cache: StaticCache, tokens: Tensor, _: int) -> Tensor:
    """Feed a model fixed tokens, one at a time, with a KV cache whose address never changes."""
    cache.reset()
    for token in tokens:
        torch.compiler.cudagraph_mark_step_begin()
        logits = model(token, None, None, cache).logits  # versions name it differently
    return logits.float()


@torch.no_grad()
def run(device: str, shape: tuple[int, int] = ARCEE) -> dict[str, object]:
    """Seconds for each token of the model and of its conversions, eager and in CUDA graphs."""
    dense = wide_model(device, shape)
    tokens = torch.randint(VOCABULARY, (STEPS, 1, 1), device=device)
    with track_sparsity(dense) as tracker:
        expected = dense(tokens.view(1, STEPS)).logits[:, -1:].float()
    models = {
        "dense": dense,
        "sparse": sparsify(copy.deepcopy(dense)),
        "screened": sparsify(copy.deepcopy(dense), screen=True),
    }
    results: dict[str, object] = {"shape": shape, "layers": LAYERS, "zeros": tracker.overall}
    for mode in ("eager", "graph"):
        contenders = {}
        for name, model in models.items():
            cache = StaticCache(dense.config, max_cache_len=STEPS)
            model(tokens[0], None, None, cache)  # allocates the cache, outside any graph
            if mode == "graph":
                model = torch.compile(model, mode="reduce-overhead", fullgraph=True)
            contenders[name] = partial(_decode, model, cache, tokens)
            error = (contenders[name](0) - expected).norm() / expected.norm()
            if not error <= TOLERANCE:
                raise ArithmeticError(f"the {name} model's logits are off by {error:.1%}")
        timings = race(contenders, device=device)
        results[mode] = {name: timing.per(STEPS).rounds for name, timing in timings.items()}
    return results
