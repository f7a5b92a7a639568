"""The tokens that a conversion is fitted to, and the texts that it is judged on."""

from __future__ import annotations

import math
from dataclasses import dataclass
from pydoc_data.topics import topics
from typing import TYPE_CHECKING

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ..files import InputError, our_text
from ..gpt.corpus import standard_library
from ..zeros import track_sparsity

if TYPE_CHECKING:
    from transformers import PreTrainedConfig, PreTrainedModel, PreTrainedTokenizerBase

PASSAGE = 128  # tokens in one sample
AT_ONCE = 128  # samples
WINDOW = 1024  # the most tokens that a fit or a judgement sees together
FEWEST = 20 * WINDOW  # in a text to fit to
JUDGED = 6500  # tokens of Python's manual to judge on, and as many of its code
_CACHES = ("cache", "past_key_values")  # its name in newer and in older transformers


def context(config: PreTrainedConfig) -> int:
    return min(getattr(config, "max_position_embeddings", None) or WINDOW, WINDOW)


def opening(tokenizer: PreTrainedTokenizerBase) -> list[int]:
    """What the tokenizer puts before every text."""
    return [i for i in tokenizer("a")["input_ids"][:1] if i == tokenizer.bos_token_id]


@torch.no_grad()
def sample(
    model: PreTrainedModel, tokenizer: PreTrainedTokenizerBase, count: int, seed: int
) -> list[Tensor]:
    """Passages that the model writes. Each starts at a random token, for variety.

    A chat model begins every other batch as a user's turn, so that the fit sees its format.
    """
    generator = torch.Generator().manual_seed(seed)
    start = opening(tokenizer)
    if tokenizer.chat_template and seed % 2:
        chat = tokenizer.apply_chat_template([{"role": "user", "content": "\0"}], tokenize=False)
        start = encode(chat.partition("\0")[0], tokenizer)[: PASSAGE // 2]
    words = min(len(tokenizer), model.config.vocab_size)
    firsts = torch.randint(words, (count,), generator=generator)
    passages = torch.tensor([[*start, first] for first in firsts.tolist()])
    kv_cache: dict[str, object] = {}
    for step in range(min(PASSAGE, context(model.config)) - passages.shape[1]):
        unread = passages[:, -1:] if kv_cache else passages  # some models return no cache
        out = model(unread.to(model.device), use_cache=True, **kv_cache)
        kv_cache = {name: kept for name, kept in out.items() if name in _CACHES}
        logits = out.logits[:, -1].float()
        if step >= 2:  # a small model can get stuck on one token, such as a line's end
            stuck = passages[:, -1] == passages[:, -2]
            logits[stuck, passages[stuck, -1]] = -math.inf
        passages = torch.cat([passages, draw(logits, generator).cpu()], dim=1)
    return [passage.clone() for passage in passages]


def draw(logits: Tensor, generator: torch.Generator) -> Tensor:
    """One token for each row, far more quickly than `multinomial` draws it."""
    sums = logits.softmax(-1).cumsum_(-1)
    luck = torch.rand(len(sums), 1, generator=generator).to(sums.device) * sums[:, -1:]
    return torch.searchsorted(sums, luck).clamp_(max=sums.shape[1] - 1)


def excerpts(
    text: str, tokenizer: PreTrainedTokenizerBase, most: int, length: int = 2048
) -> list[int]:
    """Up to `most` tokens from all over a text, `length` characters at a time."""
    generator = torch.Generator().manual_seed(0)
    starts = length * torch.randperm(math.ceil(len(text) / length), generator=generator)
    ids: list[int] = []
    for start in starts.tolist():
        if len(ids) < most:
            ids += encode(text[start : start + length], tokenizer)
    return ids[:most]


def code(source: Tensor, tokenizer: PreTrainedTokenizerBase, most: int) -> list[int]:
    """Excerpts from one side of `standard_library()`."""
    return excerpts(source.numpy().tobytes().decode(errors="replace"), tokenizer, most)


def split(text: str, tokenizer: PreTrainedTokenizerBase, most: int) -> tuple[Tensor, list[int]]:
    """Up to `most` tokens from all over a user's text, and some from its last tenth to judge on."""
    text = text.rstrip() + "\n"
    cut = len(text) * 9 // 10
    ids = excerpts(text[:cut], tokenizer, most, length=8 * WINDOW)
    if len(ids) < min(FEWEST, most):
        raise InputError(
            f"the text has {len(ids):,} tokens to fit to, and needs {min(FEWEST, most):,}; "
            "without --text the model writes its own"
        )
    return torch.tensor(ids), encode(text[cut:].lstrip("\n")[: 16 * WINDOW], tokenizer)


def encode(text: str, tokenizer: PreTrainedTokenizerBase) -> list[int]:
    return tokenizer.encode(text, add_special_tokens=False, verbose=False)


def _check_known(ids: Tensor, model: PreTrainedModel) -> None:
    if ids.max() >= len(model.get_input_embeddings().weight):
        raise InputError("the tokenizer has tokens that the model lacks; are they a pair?")


def batches(
    model: PreTrainedModel, tokenizer: PreTrainedTokenizerBase, ids: Tensor
) -> list[Tensor]:
    """Windows of three lengths: long ones reach late positions, short ones have first tokens."""
    _check_known(ids, model)
    start = ids.new_tensor(opening(tokenizer))
    longest = context(model.config)
    found = []
    for number, part in enumerate(ids[: len(ids) // longest * longest].split(longest)):
        length = math.gcd(longest, (longest, PASSAGE, longest, PASSAGE // 4)[number % 4])
        batch = part.view(-1, length if length > 3 else longest).clone()
        batch[:, : len(start)] = start
        found.append(batch.to(model.device))
    return found


def held_out(tokenizer: PreTrainedTokenizerBase) -> dict[str, list[int]]:
    """About 20,000 tokens that no fit sees. A language model wrote the first two kinds for this
    book, and the others come with Python, so they vary a little with its version.
    """
    return {
        "articles": encode(our_text("articles"), tokenizer),
        "stories": encode(our_text("stories"), tokenizer),
        "manual": excerpts("".join(topics.values()), tokenizer, JUDGED),
        "code": code(standard_library().validation, tokenizer, JUDGED),
    }


@dataclass(frozen=True)
class Score:
    tokens: int
    loss: float  # in nats for each token
    zeros: list[float]  # in each block


@torch.no_grad()
def score(model: PreTrainedModel, ids: list[int], start: list[int]) -> Score:
    if len(ids) < 2:
        raise InputError("a text to judge on, such as the last tenth of --text, has too few tokens")
    _check_known(torch.tensor(ids), model)
    step = context(model.config) - len(start)
    total, count = 0.0, 0
    with track_sparsity(model) as tracker:
        for first in range(0, len(ids), step):
            window = torch.tensor(start + ids[first : first + step], device=model.device)
            logits = model(window[None], use_cache=False).logits[0, :-1]
            total += float(F.cross_entropy(logits, window[1:], reduction="sum"))
            count += len(logits)
    return Score(count, total / count, list(tracker.zeros.values()))


def scores(
    model: PreTrainedModel, tokenizer: PreTrainedTokenizerBase, texts: dict[str, list[int]]
) -> dict[str, Score]:
    """The score of each text, and under "all" that of all of them together."""
    found = {kind: score(model, ids, opening(tokenizer)) for kind, ids in texts.items()}
    tokens = [each.tokens for each in found.values()]
    loss = np.average([each.loss for each in found.values()], weights=tokens)
    zeros = np.average([each.zeros for each in found.values()], weights=tokens, axis=0)
    return found | {"all": Score(sum(tokens), float(loss), zeros.tolist())}
