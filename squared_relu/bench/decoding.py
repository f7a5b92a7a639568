"""Timing the decoder: its savings one at a time, and a race that credits the zeros alone."""

from __future__ import annotations

import time
from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple, TypedDict

import numpy as np

from ..decoder import Decoder, Savings

if TYPE_CHECKING:
    from transformers import PreTrainedModel, PreTrainedTokenizer

DENSE = Savings(zeros=False, screen=False)
# Each makes one more saving than the last. The zeros come late, so they get no other's credit.
STEPS = {
    "lean loop": replace(DENSE, narrow=False, vocabulary=False),
    "screened vocabulary": replace(DENSE, narrow=False),
    "16-bit storage": DENSE,
    "down rows skipped": Savings(screen=False),
    "screened blocks": Savings(),
}


class Turns(TypedDict):
    """What one engine did on each prompt, in the record `decoding`."""

    seconds: list[float]
    tokens: list[int]
    agree: list[int]  # its tokens before the first that differs from the exact engine's


class Speedup(NamedTuple):
    overall: float
    low: float  # among the prompts
    high: float

    def __str__(self) -> str:
        return f"{self.overall:.2f}× ({self.low:.2f}–{self.high:.2f})"


def ms_per_token(engine: Turns) -> float:
    return 1e3 * sum(engine["seconds"]) / sum(engine["tokens"])


def seconds_per_token(engine: Turns) -> list[float]:
    """On each prompt."""
    return np.divide(engine["seconds"], engine["tokens"]).tolist()


def speedup(engine: Turns, peer: Turns) -> Speedup:
    """In time for each token, since a lossy engine may write more tokens, or fewer."""
    ratios = np.divide(seconds_per_token(peer), seconds_per_token(engine))
    return Speedup(ms_per_token(peer) / ms_per_token(engine), min(ratios), max(ratios))


def agreement(engine: Turns, exact: Turns) -> str:
    """On how many prompts every token was the same."""
    counts = zip(engine["agree"], engine["tokens"], exact["tokens"], strict=True)
    return f"{sum(a == b == c for a, b, c in counts)} of {len(exact['tokens'])}"


class Lap(NamedTuple):
    """One token of a race."""

    text: str  # what it adds
    zeros: float
    dense: float  # seconds
    sparse: float
    same: bool  # whether both decoders chose it


class Race:
    """Two decoders of one model, which differ only in whether they skip the zeros."""

    def __init__(self, model: PreTrainedModel, tokenizer: PreTrainedTokenizer) -> None:
        self.decoders = Decoder.with_savings(model, DENSE), Decoder(model)
        self.tokenizer = tokenizer
        # A translation is greedy. A continuation is sampled, as a small model would repeat itself.
        greedy = model.config.is_encoder_decoder
        self.sampling: dict = {"do_sample": False} if greedy else {"top_k": 40, "seed": 0}
        list(self.laps("a", 2))  # to compile them

    def laps(self, prompt: str, tokens: int = 48) -> Iterator[Lap]:
        """The decoders take turns, so a drift in speed falls on both."""
        ids = self.tokenizer(prompt, return_tensors="pt").input_ids
        dense, sparse = (each.stream(ids, tokens, **self.sampling) for each in self.decoders)
        written = []
        shown = ""
        while True:
            start = time.perf_counter()
            theirs = next(dense, None)
            middle = time.perf_counter()
            ours = next(sparse, None)
            end = time.perf_counter()
            if theirs is None or ours is None:
                return
            written.append(int(ours))
            text = self.tokenizer.decode(written, skip_special_tokens=True).rstrip("\ufffd")
            added = text[len(shown) :]
            yield Lap(added, sparse.zeros, middle - start, end - middle, bool(ours == theirs))
            shown = text
