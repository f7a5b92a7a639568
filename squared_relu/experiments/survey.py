"""The exact zeros in four pretrained models, and the price of forcing zeros on those with none."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import ExitStack
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from .. import pretrained
from ..files import our_text
from ..finding import find_blocks
from ..zeros import track_sparsity
from .runner import Job, Results

if TYPE_CHECKING:
    from transformers import PreTrainedModel, PreTrainedTokenizer

MODELS = {
    "google-t5/t5-small": ("T5-small", "relu"),
    "google-t5/t5-base": ("T5-base", "relu"),
    "openai-community/gpt2": ("GPT-2", "gelu"),
    "HuggingFaceTB/SmolLM2-135M": ("SmolLM2-135M", "swiglu"),
}
SHARES = (0, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95)
PROMPT = "The best way to learn a new language is"
PASSAGE = our_text("passage")


@torch.no_grad()
def count_zeros(
    model: PreTrainedModel, tokenizer: PreTrainedTokenizer, text: str = PASSAGE
) -> dict[str, float]:
    """The share of exact zeros in each layer, as the model does the task it was trained on."""
    tokens = tokenizer(text).input_ids
    inputs = {"input_ids": tokens}
    if model.config.is_encoder_decoder:
        inputs = _blanks(tokens, tokenizer)
    with track_sparsity(model) as tracker:
        model(**{name: torch.tensor([ids], device=model.device) for name, ids in inputs.items()})
    return tracker.zeros


def _blanks(tokens: list[int], tokenizer: PreTrainedTokenizer) -> dict[str, list[int]]:
    """T5's task: three tokens in every twenty are blanked out, and the decoder fills them in."""
    *tokens, end = tokens
    kept = []
    answers = []
    for start in range(0, len(tokens), 20):
        span = tokens[start : start + 20]
        blank = tokenizer.convert_tokens_to_ids(f"<extra_id_{start // 20}>")
        kept += [*span[:17], blank]
        answers += [blank, *span[17:]]
    return {"input_ids": [*kept, end], "labels": [*answers, end]}


def continuation(model: PreTrainedModel, tokenizer: PreTrainedTokenizer, length: int) -> str:
    """What the model writes after `PROMPT`, greedily."""
    prompt = tokenizer(PROMPT, return_tensors="pt").to(model.device)
    [tokens] = model.generate(**prompt, max_new_tokens=length, do_sample=False, pad_token_id=0)
    return tokenizer.decode(tokens[prompt.input_ids.shape[1] :])


def _rewriting(model: PreTrainedModel, change: Callable[[int, Tensor], Tensor]) -> ExitStack:
    """Gives each down projection `change(layer, h)` in place of its activations `h`."""
    hooks = ExitStack()
    for layer, block in enumerate(find_blocks(model)):
        hook = block.down.register_forward_pre_hook(lambda _, h, layer=layer: change(layer, h[0]))
        hooks.enter_context(hook)
    return hooks


@torch.no_grad()
def price_thresholds(model: PreTrainedModel, tokenizer: PreTrainedTokenizer) -> Results:
    """Drop each share of the smallest activations, and measure the model on `PASSAGE`.

    Each layer has one threshold, which is chosen on another text.
    """
    sizes = []  # of each layer's activations, in order

    def note(layer: int, h: Tensor) -> Tensor:
        sizes.append(h.abs().flatten().sort().values.cpu())
        return h

    with _rewriting(model, note):
        model(tokenizer.encode(pretrained.SAMPLE, return_tensors="pt").to(model.device))
    middle = len(sizes) // 2
    tokens = tokenizer.encode(PASSAGE, return_tensors="pt").to(model.device)
    untouched = model(tokens).logits.argmax(-1)

    def cut(share: float) -> Results:
        limits = [float(size[int(share * len(size))]) if share else 0.0 for size in sizes]
        with _rewriting(model, lambda layer, h: h * (h.abs() >= limits[layer])):
            with track_sparsity(model) as tracker:
                output = model(tokens, labels=tokens)
            return {
                "threshold": limits[middle],
                "zeros": tracker.overall,
                "loss": output.loss.item(),
                "agreement": (output.logits.argmax(-1) == untouched).float().mean().item(),
                "continuation": continuation(model, tokenizer, 16),
            }

    edges = torch.logspace(-4, 1, 41)
    shares = torch.searchsorted(sizes[middle], edges).diff() / len(sizes[middle])
    return {
        "cuts": [cut(share) for share in SHARES],
        "histogram": {"edges": edges.tolist(), "shares": shares.tolist()},
    }


def run(job: Job) -> Results:
    def survey(name: str) -> Results:
        model, tokenizer = pretrained.load(name, job.device)
        label, kind = MODELS[name]
        found = {
            "label": label,
            "kind": kind,
            "tokens": len(tokenizer.encode(PASSAGE)),
            "zeros": count_zeros(model, tokenizer),
        }
        return found if kind == "relu" else found | price_thresholds(model, tokenizer)

    return {"shares": SHARES, "prompt": PROMPT, "models": job.grid(survey, MODELS)}
