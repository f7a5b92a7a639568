"""The race: one model writes a text twice, dense and skipping its zeros, on the reader's device."""

import functools
import time
from collections.abc import Iterator
from typing import NamedTuple

import torch

from .. import pretrained
from ..bench.decoding import DENSE
from ..decoder import Decoder
from ..gpt import checkpoint
from ..machine import Load
from ..records import SHIPPED
from . import browser_gpt
from .kit.live import LiveFigure, Reply, building

PROMPT = "def __init__(self"
TOKENS = 48  # that Decoder writes
ROUNDS = 3


def race_figure(model: str = "", *, python: bool = True) -> LiveFigure:
    """Races the shipped model in the browser. With `python`, it can race `Decoder` on `model`."""
    shipped = checkpoint.load_shipped()
    _, h = checkpoint.block_activity(shipped, PROMPT)
    weights = sum(weight.numel() for weight in shipped.parameters())
    assets = browser_gpt.assets()
    python = python and not building()
    return LiveFigure(
        "race",
        title="Race a model against itself",
        caption="The book's ReLU² model writes a byte for each token. It always picks the "
        "likeliest, so it often repeats itself. Both sides run the same WebAssembly SIMD loops on "
        "one core, but one reads only the down matrix's rows for the neurons that fire. A token "
        "is too quick for a browser's clock, so each dot times the last eight, rerun in "
        "alternating turns, and the best turn counts. The limit is the ratio of the two sides' "
        "multiply-adds. Shaded text came after the other side had finished.",
        alt="Two copies of one text grow side by side, and the side that skips zeros finishes "
        "first. A grid for each layer shows the few neurons that fire. Two charts give each "
        "token's share of zeros, and its speedup beside the limit that the work sets.",
        data={
            "gpt": browser_gpt.data(shipped),
            "prompt": PROMPT,
            "fired": [browser_gpt.fired(layer[-1]) for layer in h],
            "weights": weights,
            "bytes": len(assets["checkpoint"]),
            "python": python,
            "model": model,
        },
        assets=assets,
        answer=_race if python else None,
    )


class Step(NamedTuple):
    ms: float
    token: int
    zeros: float


def _as_text(tokens: list[int]) -> str:
    return bytes(tokens).decode(errors="replace")


def _write(decoder: Decoder, prompt: list[int]) -> Iterator[Step]:
    stream = decoder.stream(torch.tensor([prompt]), TOKENS, do_sample=False)
    start = time.perf_counter()
    for token in stream:
        yield Step(1e3 * (time.perf_counter() - start), int(token), stream.zeros)
        start = time.perf_counter()


def _best(runs: list[list[Step]]) -> list[Step]:
    """For each token, the step that took the least time."""
    return [min(steps) for steps in zip(*runs, strict=False)]


def _race(model: str, prompt: str) -> Reply:
    """The decoders take turns to write the whole text, and each token's best time counts."""
    name = model.strip() or SHIPPED / checkpoint.SHIPPED_NAME
    racer: torch.nn.Module
    if checkpoint.is_ours(name):
        racer = checkpoint.load(name)
        ids = list(prompt.encode())
        decode = _as_text
    else:
        racer, tokenizer = pretrained.load(name)
        ids = tokenizer.encode(prompt)
        decode = functools.partial(tokenizer.decode, skip_special_tokens=True)
    decoders = Decoder.with_savings(racer, DENSE), Decoder(racer)
    load = Load()
    runs = [list(_write(decoder, ids)) for decoder in ROUNDS * decoders]
    sides = _best(runs[0::2]), _best(runs[1::2])
    laps = [
        {
            "written": [decode([step.token for step in side[:count]]) for side in sides],
            "ms": [dense.ms, sparse.ms],
            "zeros": sparse.zeros,
        }
        for count, (dense, sparse) in enumerate(zip(*sides, strict=False), start=1)
    ]
    return {"laps": laps, "finished": True, "busy": load.busy()}
