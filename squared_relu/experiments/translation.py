"""T5 translating and GPT-2 writing: the same tokens, and how much sooner.

The record `translation` times a model after `sparsify`, and `decoding` times the book's decoder.
"""

from __future__ import annotations

import re
import warnings
from copy import deepcopy
from pathlib import Path
from statistics import fmean
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, nn
from torch.ao import quantization

from .. import pretrained, records
from ..bench.benches import measure_blocks
from ..bench.decoding import STEPS
from ..bench.peers import Block
from ..bench.timing import race
from ..convert import sparsify
from ..decoder import Decoder
from ..files import our_text
from ..finding import find_blocks
from ..gpt.model import tap
from ..kernels.screen import make_screen, upper_bound
from ..zeros import sparsity
from . import conversion
from .engines import MAX_TOKENS, ctranslate2_engines, engines_of, load, take_turns, write
from .runner import Job, Results

if TYPE_CHECKING:
    from transformers import PreTrainedModel, PreTrainedTokenizer

T5 = "google-t5/t5-base"
SMALL_T5 = "google-t5/t5-small"
LLAMA = "HuggingFaceTB/SmolLM2-135M-Instruct"
CONVERTED = Path("runs/distilgpt2-relu2")

_TEXT = pretrained.SAMPLE + our_text("passage") + re.sub(r"[A-Z]+: ", "", our_text("dialogue"))
SENTENCES = [s for s in re.split(r"(?<=[.?!])\s+", _TEXT) if len(s.split()) > 2][:32]
TASKS = [f"translate English to German: {sentence}" for sentence in SENTENCES]
PROMPTS = TASKS[:16]
BATCHES = (1, 2, 4, 8, 12)
ROUNDS = 15
BATCH = 32
LONG_TEXT = 2 * _TEXT
LONG_PROMPT = 900  # tokens of it


def _blocks(t5: PreTrainedModel) -> list[tuple[nn.Linear, nn.Linear]]:
    """The up and down projections through which each new token goes."""
    return [(block.up, block.down) for block in find_blocks(t5.decoder)]


def block_inputs(t5: PreTrainedModel, tokenizer: PreTrainedTokenizer, prompt: str) -> Tensor:
    """What the blocks are given for each new token: (layers, tokens, dim)."""
    with tap(t5.decoder, "wi") as seen:
        write(t5, tokenizer, prompt)
    last = torch.stack([x[0, -1] for x in seen])
    return torch.stack(last.split(len(t5.decoder.block)), dim=1)


@torch.no_grad()
def screen_statistics(name: str, prompts: list[str]) -> dict[str, Any]:
    """The shares of neurons that fire, that pass each screen, and that a whole batch leaves out."""
    t5, tokenizer = load(name)
    ups = torch.stack([up.weight for up, _ in _blocks(t5)])
    inputs = [block_inputs(t5, tokenizer, prompt) for prompt in prompts]
    sentences = [x.double() @ ups.double().mT > 0 for x in inputs]  # each (layers, tokens, hidden)
    fires = torch.cat(sentences, dim=1)
    passed = {}
    dropped = 0
    for bits in range(2, 9):
        screens = [make_screen(up, bits=bits) for up in ups]
        passes = torch.stack(list(map(upper_bound, torch.cat(inputs, dim=1), screens))) > 0
        passed[str(bits)] = 1 - sparsity(passes)
        dropped += int((fires & ~passes).sum())
    most = BATCHES[-1]
    starts = torch.stack([each[:, :most] for each in sentences if each.shape[1] >= most])
    return {
        "firing": [1 - sparsity(layer) for layer in fires],
        "passed": passed,
        "dropped": dropped,
        "batches": BATCHES,
        # By a batch of several sentences, at one step.
        "unused": {"different sentences": [sparsity(starts[:n].any(dim=0)) for n in BATCHES]},
    }


@torch.no_grad()
def time_blocks(screen: bool) -> Results:
    """T5's decoder blocks on their real inputs, in four copies so that none stays in cache."""
    t5, tokenizer = load(T5)
    inputs = torch.cat([block_inputs(t5, tokenizer, prompt) for prompt in PROMPTS], dim=1)
    samples = list(inputs[:, :, None])  # for each layer, (samples, one token, dim)
    blocks = [block for _ in range(4) for block in deepcopy(_blocks(t5))]
    others = {}
    found = {}
    if screen:
        exact = [nn.Sequential(up, nn.ReLU(), down) for up, down in blocks]
        config = {nn.Linear: quantization.per_channel_dynamic_qconfig}
        with warnings.catch_warnings(action="ignore"):  # deprecated, but PyTorch's fast int8
            lossy = [quantization.quantize_dynamic(block, config) for block in exact]
        others["int8 dense (lossy)"] = lambda x, number: lossy[number](x)
        errors = []
        for layer, x in enumerate(samples):
            y = exact[layer](x)
            rounded = torch.stack([lossy[layer](token) for token in x])
            errors.append((rounded - y).norm() / y.norm())
        found["int8_error"] = fmean(errors)
    comparison = measure_blocks(
        [Block(up, down, None, "relu") for up, down in blocks],
        samples * 4,
        screen=screen,
        backend="auto",
        others=others,
        rounds=ROUNDS,
    )
    return comparison.to_json() | found


def _time_generate() -> Results:
    dense, tokenizer = load(T5)
    screened = sparsify(deepcopy(dense), screen=True)
    models = {"dense": dense, "sparse": sparsify(deepcopy(dense)), "screened": screened}
    peers = ctranslate2_engines(dense, tokenizer, "float32", "int8")
    return take_turns(engines_of(models, tokenizer) | peers, 3 * PROMPTS[:4])


def sparsified(job: Job) -> Results:
    return {
        "model": T5,
        "small": job.piece(screen_statistics, SMALL_T5, PROMPTS[:1]),  # quick to repeat
        "screen": job.piece(screen_statistics, T5, PROMPTS),
        "blocks": job.piece(time_blocks, False),
        "screened_blocks": job.piece(time_blocks, True),
        "generate": job.piece(_time_generate),
    }


def mean_zeros(name: str | Path, prompts: list[str]) -> float:
    """The share of zeros in the decoder, over all the new tokens."""
    model, tokenizer = load(name)
    decoder = Decoder(model)
    zeros = []
    for prompt in prompts:
        stream = decoder.stream(tokenizer.encode(prompt, return_tensors="pt"), MAX_TOKENS)
        zeros += [stream.zeros for _ in stream]
    return fmean(zeros)


def _time_decoder(name: str | Path, prompts: list[str]) -> Results:
    """The decoder, a saving at a time, beside its peers."""
    zeros = mean_zeros(name, prompts[:8])
    model, tokenizer = load(name)
    generators = {"transformers": model}
    for step, savings in STEPS.items():
        generators[step] = Decoder.with_savings(model, savings)
    generators["int8"] = Decoder(model, weights="int8")
    engines = engines_of(generators, tokenizer)
    if name == T5:
        engines |= ctranslate2_engines(model, tokenizer, "float32", "int8")
    else:  # CTranslate2 has no ReLU²
        original, _ = load(conversion.GPT2)
        peers = engines_of({"transformers": original, "decoder": Decoder(original)}, tokenizer)
        peers |= ctranslate2_engines(original, tokenizer, "float32")
        engines |= {f"GELU, {peer}": engine for peer, engine in peers.items()}
    return take_turns(engines, prompts) | {"zeros": zeros}


def _time_many(name: str, texts: list[str], steps: int) -> Results:
    """One call on many tokens, in the decoder and in transformers, both in float32."""
    model, tokenizer = load(name)
    decoder = Decoder(model)
    inputs = tokenizer(texts, padding=len(texts) > 1, return_tensors="pt")
    inputs = {key: inputs[key][:, :LONG_PROMPT] for key in ("input_ids", "attention_mask")}
    contenders = {
        "transformers": lambda _: model.generate(**inputs, max_new_tokens=steps),
        "decoder": lambda _: decoder.generate(**inputs, max_new_tokens=steps),
    }
    same = torch.equal(*(generate(0) for generate in contenders.values()))  # which warms them up
    seconds = race(contenders, rounds=5, seconds=0, warm_up=False)
    return {"shape": inputs["input_ids"].shape, "same": same, "seconds": seconds}


def decoding(job: Job) -> Results:
    if not (CONVERTED / "relufy.json").exists():
        conversion.convert(conversion.WHOLE, CONVERTED, "cpu")
    converted = records.read_record(CONVERTED / "relufy.json")["results"]
    job.stamp += repr(converted)
    return {
        "long prompt": job.piece(_time_many, LLAMA, [LONG_TEXT], 1),
        "batch": job.piece(_time_many, SMALL_T5, TASKS[:BATCH], MAX_TOKENS),
        "t5": job.piece(_time_decoder, T5, TASKS),
        "gpt2": job.piece(_time_decoder, CONVERTED, SENTENCES[::4]),
        "recipe": converted["recipe"],
        "small": job.piece(mean_zeros, SMALL_T5, TASKS[:1]),  # quick to repeat
    }
