"""A whole model's decoding loop, with as few bytes and as little Python as we could leave in it.

Read `generation` first, for the loop, then `layers`, which is compiled, and runs the same block as
`SparseFFN` does. A long prompt goes through `prefill` instead. `weights` holds the copies, and
`families` lists the files that say where each kind of model keeps its parts. `check` compares the
copy with the model.
"""

import warnings
from numbers import Integral
from types import SimpleNamespace
from typing import Any, Self

import torch
from numpy import ndarray
from torch import Tensor

from .check import check_copy
from .families import read_model, stock_model
from .generation import Generation, Texts
from .settings import Settings, check_number, read_settings
from .vocabulary import Vocabulary
from .weights import Savings, Store

__all__ = ["Decoder", "Generation", "Savings"]


class Decoder:
    """Generates on the CPU from the book's GPT, or from a T5, GPT-2, Arcee, NanoChat or Llama.

    It copies the weights, so the model stays as it was, and later changes to it go unseen. All
    arithmetic is in float32. With `weights="exact"`, the tokens are those of the model in float32,
    unless two logits tie within rounding. `weights="int8"` rounds the layers' matrices, which is
    quicker and changes some tokens. `screen=True` skips the rows of the up and output matrices
    that an int8 copy proves needless, and never changes a token.

    When it is built, a few tokens go through both the model and the copy, and a model whose logits
    differ is refused. Several threads may use one decoder, since each call has a cache of its own,
    and it can be pickled.

    Past its context, the book's GPT sees only the latest bytes, as in its own `generate`. They all
    move to new positions, so each token then costs as much as a prompt. Other models are refused.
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
        stock = stock_model(model)
        head = model.lm_head
        store = Store(savings, dim=head.weight.shape[1])
        self.stack = read_model(model, store)
        self.encoder = self.stack.encoder
        self.vocabulary = Vocabulary(head, store, self.stack.logit_cap)
        self.generation_config = getattr(model, "generation_config", SimpleNamespace())
        check_copy(model, stock, self.stack, self.vocabulary, savings.int8)

    def generate(
        self, input_ids: Tensor, max_new_tokens: int | None = None, **settings: Any
    ) -> Tensor:
        """What the model's own `generate` returns, for `input_ids` of shape (batch, length).

        `max_new_tokens` defaults to the length that the model's `generation_config` sets, or to 48.
        `attention_mask` marks the padding of a batch, and each row gets the logits that it would
        get alone. `eos_token_id` and `pad_token_id` work as usual.

        With `do_sample`, here or in that config, it samples as transformers does, so `top_k`
        defaults to 50. Giving `temperature`, `top_k`, `top_p` or `seed` alone samples too, with no
        default for `top_k`. A seed fixes the samples of a whole batch, so a row's depend on the
        others. Any other setting that would change the tokens raises an error that names it, and so
        do logits that are not finite.
        """
        ids = _ids(input_ids)
        generation = self.stream(ids, max_new_tokens, **settings)
        start = torch.full((len(ids), 1), generation.settings.start or 0) if self.encoder else ids
        return torch.column_stack([start.cpu(), *generation]).to(ids.device)

    def stream(
        self,
        input_ids: Tensor,
        max_new_tokens: int | None = None,
        *,
        attention_mask: Tensor | None = None,
        **settings: Any,
    ) -> Generation:
        """As `generate`, but it gives only the new tokens, each as soon as it is made."""
        ids = _ids(input_ids).cpu()
        if max_new_tokens is not None:
            settings["max_new_tokens"] = max_new_tokens
        length = 1 if self.encoder else ids.shape[1]
        chosen = read_settings(self.generation_config, settings, length)
        prompts = self._prompts(ids, attention_mask, chosen)
        longest = max(map(len, prompts.values()))
        most = self.stack.longest
        if most and not self.stack.slides and longest + chosen.steps - 1 > most:
            raise ValueError(
                f"a prompt of {longest:,} tokens and {chosen.steps:,} new ones pass the model's "
                f"{self.stack.limited_by}, {most:,}; shorten the prompt, or ask for fewer"
            )
        if self.encoder:
            check_number("decoder_start_token_id", chosen.start, Integral, 0, self._size - 1)
        return Generation(self.stack, self.vocabulary, prompts, chosen)

    @property
    def _size(self) -> int:
        return len(self.stack.embeddings)

    def _prompts(self, ids: Tensor, mask: Tensor | None, settings: Settings) -> Texts:
        """Each row without its padding."""
        if mask is None:  # then we do as transformers does
            padded = settings.pad is not None and settings.pad not in settings.ends
            mask = ids.ne(settings.pad or 0) if padded else torch.ones_like(ids)
            if self.encoder and not mask.all() and _encoders_read_padding():
                warnings.warn("without an attention_mask, padding is read as text", stacklevel=3)
                mask = torch.ones_like(ids)
        keep = torch.as_tensor(mask).cpu() != 0
        if keep.shape != ids.shape:
            raise ValueError(f"attention_mask is {tuple(keep.shape)}, not {tuple(ids.shape)}")
        if not keep.any(dim=1).all():
            raise ValueError("a prompt is empty, or nothing but padding")
        starts = keep.diff(prepend=torch.zeros_like(keep[:, :1])) & keep  # of each run of tokens
        if self.encoder and starts.sum(dim=1).max() > 1:
            raise ValueError("attention_mask may leave out tokens only at a prompt's ends")
        if not 0 <= ids[keep].min() <= ids[keep].max() < self._size:
            raise ValueError(f"input_ids must be from 0 to {self._size - 1:,}, as the model's are")
        return {sequence: row[keep[sequence]].tolist() for sequence, row in enumerate(ids)}


def _encoders_read_padding() -> bool:
    """Before 5.2, transformers worked out a missing mask for an encoder too."""
    import transformers

    return not transformers.__version__.startswith(("5.0.", "5.1."))


def _ids(input_ids: object) -> Tensor:
    if not isinstance(input_ids, Tensor | ndarray | list):
        raise TypeError(f"input_ids must be a tensor of tokens, not a {type(input_ids).__name__}")
    ids = torch.as_tensor(input_ids)
    if not ids.numel():
        raise ValueError("the prompt is empty")
    if ids.ndim != 2 or ids.is_floating_point():
        found = f"{ids.dtype} of {tuple(ids.shape)}"
        raise ValueError(f"input_ids must be integers of shape (batch, length), not {found}")
    return ids.long()
