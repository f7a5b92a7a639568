"""A whole model's decoding loop, with as few bytes and as little Python as we could leave in it.

Read `generation` first, for the loop, then `layers` and `products`, which are compiled. `weights`
holds the copies, and `t5`, `gpt2` and `llama` each say where a family keeps its parts.
"""

import warnings
from numbers import Integral
from typing import Any, Self

import torch
from numpy import ndarray
from torch import Tensor

from .generation import Generation
from .models import read_model
from .settings import Settings, check_number, read_settings
from .vocabulary import Vocabulary
from .weights import Savings, Store

__all__ = ["Decoder", "Generation", "Savings"]


class Decoder:
    """Generates from a transformers model on the CPU: T5, GPT-2, Arcee, NanoChat or Llama.

    It copies the weights, so the model stays as it was, and later changes to it go unseen. All
    arithmetic is in float32. With `weights="exact"`, the tokens are those of the model in float32,
    unless two logits tie within rounding. `weights="int8"` rounds the layers' matrices, which is
    quicker and changes some tokens. `screen=True` skips the rows of the up and output matrices
    that an int8 copy proves needless, and never changes a token.

    Several threads may use one decoder, since each call has a cache of its own.
    """

    def __init__(self, model: Any, *, screen: bool = True, weights: str = "exact") -> None:
        if weights not in ("exact", "int8"):
            raise ValueError(f"weights must be 'exact' or 'int8', not {weights!r}")
        self._read(model, Savings(vocabulary=screen, screen=screen, int8=weights == "int8"))

    @classmethod
    def with_savings(cls, model: Any, savings: Savings) -> Self:
        """A decoder that makes only some of the savings, to measure what each is worth."""
        decoder = cls.__new__(cls)
        decoder._read(model, savings)
        return decoder

    @torch.no_grad()
    def _read(self, model: Any, savings: Savings) -> None:
        store = Store(savings)
        found = read_model(model, store)
        self.stack, self.encoder = found.decoder, found.encoder
        self.vocabulary = Vocabulary(found.head, store, found.cap)
        self.generation_config = model.generation_config

    def generate(self, input_ids: Tensor, max_new_tokens: int = 48, **settings: Any) -> Tensor:
        """What the model's own `generate` returns, for `input_ids` of shape (batch, length).

        `attention_mask` marks the padding of a batch, and each row gets the logits that it would
        get alone. Decoding is greedy unless `do_sample`, `temperature`, `top_k`, `top_p` or `seed`
        is given, or the model's `generation_config` asks for sampling. A seed fixes the samples of
        a whole batch, so a row's depend on the others. There is no `top_k` unless one is set.
        `eos_token_id` and `pad_token_id` work as usual. Any other setting that would change the
        tokens, here or in that config, raises an error that names it.
        """
        generation, ids = self.stream(input_ids, max_new_tokens, **settings), _ids(input_ids)
        start = torch.full((len(ids), 1), generation.settings.start or 0) if self.encoder else ids
        return torch.column_stack([start.cpu(), *generation]).to(ids.device)

    def stream(
        self,
        input_ids: Tensor,
        max_new_tokens: int = 48,
        *,
        attention_mask: Tensor | None = None,
        **settings: Any,
    ) -> Generation:
        """As `generate`, but it gives only the new tokens, each as soon as it is made."""
        check_number("max_new_tokens", max_new_tokens, Integral, 1, 10**9)
        chosen = read_settings(self.generation_config, settings)
        prompts = self._prompts(_ids(input_ids).cpu(), attention_mask, chosen)
        longest, most = max(map(len, prompts)), self.stack.longest
        if most and longest + max_new_tokens - 1 > most:
            raise ValueError(
                f"a prompt of {longest:,} tokens and {max_new_tokens:,} new ones pass the model's "
                f"length, {most:,}; shorten the prompt, or ask for fewer"
            )
        if self.encoder:
            check_number("decoder_start_token_id", chosen.start, Integral, 0, self._size - 1)
        stacks = self.stack, self.encoder
        return Generation(stacks, self.vocabulary, prompts, max_new_tokens, chosen)

    @property
    def _size(self) -> int:
        return len(self.stack.embeddings)

    def _prompts(self, ids: Tensor, mask: Tensor | None, settings: Settings) -> list[ndarray]:
        """Each row without its padding."""
        if mask is None:  # then we do as transformers does
            padded = settings.pad is not None and settings.pad not in settings.ends
            mask = ids.ne(settings.pad or 0) if padded else torch.ones_like(ids)
            if self.encoder and not mask.all():
                warnings.warn("without an attention_mask, padding is read as text", stacklevel=3)
                mask = torch.ones_like(ids)
        keep = torch.as_tensor(mask).cpu() != 0
        if keep.shape != ids.shape:
            raise ValueError(f"attention_mask is {tuple(keep.shape)}, not {tuple(ids.shape)}")
        if not keep.any(dim=1).all():
            raise ValueError("a prompt is empty, or nothing but padding")
        if self.encoder and (keep.diff(prepend=keep[:, :1] & False) & keep).sum(dim=1).max() > 1:
            raise ValueError("attention_mask may leave out tokens only at a prompt's ends")
        if not 0 <= ids[keep].min() <= ids[keep].max() < self._size:
            raise ValueError(f"input_ids must be from 0 to {self._size - 1:,}, as the model's are")
        return [row[real].numpy() for row, real in zip(ids, keep, strict=True)]


def _ids(input_ids: Any) -> Tensor:
    if not isinstance(input_ids, Tensor | ndarray | list):
        raise TypeError(f"input_ids must be a tensor of tokens, not a {type(input_ids).__name__}")
    ids = torch.as_tensor(input_ids)
    if not ids.numel():
        raise ValueError("the prompt is empty")
    if ids.ndim != 2 or ids.is_floating_point():
        found = f"{ids.dtype} of {tuple(ids.shape)}"
        raise ValueError(f"input_ids must be integers of shape (batch, length), not {found}")
    return ids.long()
