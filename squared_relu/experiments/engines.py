"""Timing whole models as they write, in transformers, in the decoder and in CTranslate2."""

from __future__ import annotations

import tempfile
from collections.abc import Callable
from copy import deepcopy
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

import torch

from .. import pretrained
from ..bench.timing import race
from ..decoder import Decoder
from .runner import Results

if TYPE_CHECKING:
    from transformers import PreTrainedModel, PreTrainedTokenizer

MAX_TOKENS = 48

Engine = Callable[[str], list[int]]  # from a prompt to the new tokens, chosen greedily


def load(name: str | Path) -> tuple[PreTrainedModel, PreTrainedTokenizer]:
    """A copy in ordinary memory: weights left mapped from their file would slow the dense side."""
    model, tokenizer = pretrained.load(name)
    return deepcopy(model), tokenizer


@torch.inference_mode()
def write(
    generator: PreTrainedModel | Decoder, tokenizer: PreTrainedTokenizer, prompt: str
) -> list[int]:
    """What follows the prompt, or all of a translation."""
    inputs = tokenizer(prompt, return_tensors="pt")
    [tokens] = generator.generate(**inputs, max_new_tokens=MAX_TOKENS, pad_token_id=0)
    start = 1 if getattr(generator, "encoder", None) else inputs.input_ids.shape[1]
    return tokens[start:].tolist()


def engines_of(generators: dict[str, object], tokenizer: PreTrainedTokenizer) -> dict[str, Engine]:
    return {name: partial(write, generator, tokenizer) for name, generator in generators.items()}


def ctranslate2_engines(
    model: PreTrainedModel, tokenizer: PreTrainedTokenizer, *precisions: str
) -> dict[str, Engine]:
    """The model in CTranslate2, if that is installed."""
    if not find_spec("ctranslate2"):
        return {}
    from ctranslate2 import Generator, Translator, converters

    def translate(engine: Translator, prompt: str) -> list[int]:
        source = tokenizer.convert_ids_to_tokens(tokenizer.encode(prompt))
        [result] = engine.translate_batch(
            [source], beam_size=1, max_decoding_length=MAX_TOKENS, return_end_token=True
        )
        return tokenizer.convert_tokens_to_ids(result.hypotheses[0])

    def go_on(engine: Generator, prompt: str) -> list[int]:
        [result] = engine.generate_batch(
            [tokenizer.tokenize(prompt)],
            max_length=MAX_TOKENS,
            include_prompt_in_result=False,
            return_end_token=True,
        )
        return result.sequences_ids[0]

    kind, write = (Translator, translate) if model.config.is_encoder_decoder else (Generator, go_on)
    engines: dict[str, Engine] = {}
    with tempfile.TemporaryDirectory() as folder:
        converters.TransformersConverter(model.name_or_path).convert(folder, force=True)
        for precision in precisions:
            engine = kind(folder, compute_type=precision, intra_threads=torch.get_num_threads())
            engines[f"CTranslate2 {precision}"] = partial(write, engine)
    return engines


def take_turns(engines: dict[str, Engine], prompts: list[str]) -> Results:
    """Each engine's seconds for a token on each prompt, and on how many it agreed with the first.

    A lossy engine may write more tokens, or fewer, so a whole text's time would not compare.
    """
    seconds: dict[str, list[float]] = {name: [] for name in engines}
    same = dict.fromkeys(engines, 0)
    written = {}

    def turn(name: str, prompt: str, _: int = 0) -> None:
        written[name] = engines[name](prompt)

    for name in engines:
        for prompt in prompts[:4]:  # to compile and warm up
            turn(name, prompt)
    for prompt in prompts:
        turns = {name: partial(turn, name, prompt) for name in engines}
        timings = race(turns, rounds=1, seconds=0, warm_up=False)
        reference, *_ = written.values()
        for name, tokens in written.items():
            seconds[name] += timings[name].per(len(tokens)).to_json()
            same[name] += tokens == reference
    return {"seconds_per_token": seconds, "same": same}
