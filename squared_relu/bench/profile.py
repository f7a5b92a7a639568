"""The zeros in each layer of a model, and the speedup that their bytes allow."""

from __future__ import annotations

import math
import re
import warnings
from contextlib import ExitStack
from dataclasses import dataclass
from typing import TYPE_CHECKING

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence
from tqdm import tqdm

from ..convert import DENSE, FUSED, Plan, plan
from ..files import InputError
from ..gpt import GPT
from ..kernels.screen import make_screen, upper_bound
from ..layers import matrix
from ..zeros import SparsityTracker, track_sparsity
from .traffic import SCREEN_BYTES_PER_NEURON

if TYPE_CHECKING:
    from transformers import PreTrainedModel, PreTrainedTokenizerBase

Call = dict[str, Tensor]  # the arguments of one forward pass
Samples = dict[nn.Module, list[Tensor]]  # some inputs of each projection that could have a screen

WINDOW = 128  # tokens; a longer line is cut into several passages
MAX_TOKENS = 8192  # of the text; enough to settle a layer's zeros to a few parts in a thousand
BATCH = 8  # passages
SCREEN_PASSAGES = 4  # the screen is tried on so many
SCREEN_TOKENS = 8  # at the end of each
# Cross-attention's keys and values are made once, from the prompt, and then come from the KV cache.
_CACHED = re.compile(r"(EncDec|encoder_at|cross_?at).*\.(k|v|key|value)(_proj)?$")


@dataclass(frozen=True)
class LayerProfile:
    name: str
    activation: str
    zeros: float
    weights: int  # in the block
    skipped: float  # those that one token does not need, without the screen
    obstacle: str | None  # why `sparsify` would leave it dense
    how: str  # what `sparsify` would do
    why: str | None  # and why no more
    screened: float  # the weights' worth of bytes that the screen would save besides
    runs: float  # how often it runs for each token: an expert is not always chosen


@dataclass(frozen=True)
class Profile:
    layers: list[LayerProfile]
    tokens: int
    whole_text: bool
    zeros: float
    block_limit: float  # modelled: the blocks' bytes, dense over sparse, without the screen
    model_limit: float  # the same for all the matrices that decoding one token reads
    screened_block_limit: float  # and both again, with the screen
    screened_model_limit: float


def passages(
    tokenizer: PreTrainedTokenizerBase, text: str, window: int = WINDOW
) -> tuple[list[list[int]], bool]:
    """The first lines of `text` as token ids, and whether they are all of it."""
    found = []
    room = MAX_TOKENS
    for match in re.finditer(r"\S.*", text):  # one line at a time, since most may go unread
        line = match[0].rstrip()
        head = line[: 20 * MAX_TOKENS]  # no need to tokenise all of one enormous line
        ids = tokenizer(head, verbose=False).input_ids
        kept = ids[:room]
        found += [kept[at : at + window] for at in range(0, len(kept), window)]
        if len(ids) > room or head != line:
            return found, False
        room -= len(ids)
    return found, True


@torch.no_grad()
def profile(model: PreTrainedModel, tokenizer: PreTrainedTokenizerBase, text: str) -> Profile:
    """Run the model over `text`. An encoder-decoder's decoder reads its own greedy output."""
    window = min(WINDOW, getattr(model.config, "max_position_embeddings", None) or WINDOW)
    ids, whole_text = passages(tokenizer, text, window)
    if not ids:
        raise InputError("the tokenizer finds no tokens in this text")
    if max(map(max, ids)) >= len(model.get_input_embeddings().weight):
        raise InputError("the tokenizer has tokens that the model lacks; are they a pair?")
    ids.sort(key=len)  # less padding
    batches = [ids[at : at + BATCH] for at in range(0, len(ids), BATCH)]
    calls = [_inputs(model, batch) for batch in tqdm(batches, "prepare")]
    alone = [_inputs(model, [passage]) for passage in ids[:: math.ceil(len(ids) / SCREEN_PASSAGES)]]
    return _measure(model, calls, alone, sum(map(len, ids)), whole_text)


@torch.no_grad()
def profile_gpt(model: GPT, text: str) -> Profile:
    """The same for the book's GPT, which reads the text's bytes in consecutive windows."""
    data = text[:MAX_TOKENS].encode()[:MAX_TOKENS]
    ids = torch.tensor([list(data)], device=model.head.weight.device)
    calls = [{"tokens": window} for window in ids.split(model.config.context, dim=1)]
    alone = calls[:: math.ceil(len(calls) / SCREEN_PASSAGES)]
    whole_text = data.decode(errors="ignore") == text
    return _measure(model, calls, alone, len(data), whole_text)


def _measure(
    model: PreTrainedModel | GPT,
    calls: list[Call],
    alone: list[Call],  # a few without padding, on which the screen is tried
    tokens: int,
    whole_text: bool,
) -> Profile:
    plans = plan(model)
    if not plans:
        raise InputError(f"{type(model).__name__} has no feed-forward block")
    tracker = _count(model, calls)
    samples = _sample_inputs(model, plans, alone)

    in_decoder = set(model.modules())  # what runs for each new token
    decoded = tokens  # how many tokens that part was given
    if not isinstance(model, GPT) and model.config.is_encoder_decoder:
        in_decoder = {*model.get_decoder().modules(), model.get_output_embeddings()}
        in_decoder -= {module for name, module in model.named_modules() if _CACHED.search(name)}
        decoded = sum(int(call["decoder_attention_mask"].sum()) for call in calls)

    zeros = tracker.zeros
    others = {module for module in in_decoder if not isinstance(module, nn.Embedding)}
    others -= {layer for each in plans if each.block for layer in each.block.layers}
    layers, decoding = [], []
    for each in plans:
        if each.name in zeros:
            owner = model.get_submodule(each.name)
            runs = tracker.tokens[each.name] / (decoded if owner in in_decoder else tokens)
            layers.append(_layer(each, owner, zeros[each.name], runs, samples))
            if owner in in_decoder:
                decoding.append(layers[-1])
    other_weights = sum(map(_weights, others))
    return Profile(
        layers,
        tokens,
        whole_text,
        tracker.overall,
        block_limit=_limit(layers, 0, screen=False),
        model_limit=_limit(decoding, other_weights, screen=False),
        screened_block_limit=_limit(layers, 0, screen=True),
        screened_model_limit=_limit(decoding, other_weights, screen=True),
    )


def _limit(layers: list[LayerProfile], others: int, screen: bool) -> float:
    """The bytes that a token reads in these blocks and `others` weights, dense over sparse."""
    read = others + sum(layer.runs * layer.weights for layer in layers)
    saved = sum(layer.runs * layer.skipped for layer in layers)
    if screen:
        saved += sum(layer.runs * layer.screened for layer in layers)
    return read / (read - saved) if read > saved else math.inf


def _inputs(model: PreTrainedModel, batch: list[list[int]]) -> Call:
    """Padded on the right, with a mask. The padding's token does not matter."""
    rows = [torch.tensor(row, device=model.device) for row in batch]
    ids = pad_sequence(rows, batch_first=True, padding_value=-1)
    inputs = {"input_ids": ids.clamp(min=0), "attention_mask": (ids >= 0).long()}
    if model.config.is_encoder_decoder:
        output = model.generate(**inputs, max_new_tokens=16, num_beams=1, do_sample=False)[:, :-1]
        ends = model.generation_config.eos_token_id
        ended = torch.isin(output, output.new_tensor([] if ends is None else ends))
        ended[:, 0] = False  # some models also start with their end token
        inputs["decoder_input_ids"] = output
        inputs["decoder_attention_mask"] = (ended.cumsum(1) == 0).long()
    return inputs


def _count(model: nn.Module, calls: list[Call]) -> SparsityTracker:
    """The limits need every block's zeros, so one that cannot be counted is an error."""
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("error", "track_sparsity")
            with track_sparsity(model) as tracker:
                for inputs in tqdm(calls, "profile"):
                    model(**inputs)
    except UserWarning as warning:
        raise InputError(f"cannot profile it: {str(warning).partition('. ')[0]}") from None
    return tracker


def _sample_inputs(model: nn.Module, plans: list[Plan], calls: list[Call]) -> Samples:
    """The last tokens of each call, which must have no padding. Only a fused block has a screen."""
    fused = [each.block for each in plans if each.block and each.how == FUSED]
    samples: Samples = {block.gate or block.up: [] for block in fused}

    def keep(first: nn.Module, args: tuple[Tensor]) -> None:
        samples[first] += args[0].flatten(end_dim=-2)[-SCREEN_TOKENS:].clone()

    with ExitStack() as hooks:
        for first in samples:
            hooks.enter_context(first.register_forward_pre_hook(keep))
        for inputs in calls if fused else []:
            model(**inputs)
    return samples


def _weights(module: nn.Module) -> int:
    """The size of a module's own matrix, or 0."""
    weight = getattr(module, "weight", None)
    return weight.numel() if isinstance(weight, Tensor) and weight.ndim == 2 else 0


def _layer(
    plan: Plan, owner: nn.Module, zeros: float, runs: float, samples: Samples
) -> LayerProfile:
    block = plan.block
    screened = 0.0
    if block:
        weights = sum(map(_weights, set(block.layers)))  # up and gate may be one projection
        skippable = _weights(block.down)
        if block.gate and plan.how == FUSED:
            skippable += _weights(block.up)
        first = block.gate or block.up
        if samples.get(first):
            screened = _screened(first, torch.stack(samples[first]), zeros)
    else:  # stacked experts: take one of them
        stacks = [p[0].numel() for p in owner.parameters(recurse=False) if p.ndim == 3]
        weights = sum(stacks)
        skippable = min(stacks)
    return LayerProfile(
        plan.name,
        block.activation if block else "experts",
        zeros,
        weights,
        skipped=zeros * skippable,
        obstacle=plan.why if plan.how == DENSE else None,
        how=plan.how,
        why=plan.why,
        screened=screened,
        runs=runs,
    )


def _screened(first: nn.Module, x: Tensor, zeros: float) -> float:
    """The weights' worth of bytes that a screen on `first` saves, judged on the inputs `x`."""
    weight = matrix(first)
    passed = ~(upper_bound(x, make_screen(weight, getattr(first, "bias", None))) <= 0)
    needless = float((passed & (first(x) <= 0)).float().mean())
    cost = (weight.numel() + len(weight) * SCREEN_BYTES_PER_NEURON) / 4  # beside float32 weights
    return max((zeros - needless) * weight.numel() - cost, 0)  # or "auto" leaves it off
