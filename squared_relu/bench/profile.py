"""The zeros in each layer of a Hugging Face model, and the speedup that their bytes allow."""

import math
import re
import warnings
from collections.abc import Iterable
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn
from torch.nn.utils.rnn import pad_sequence
from tqdm import tqdm

from ..convert import DENSE, FUSED, Plan, plan
from ..files import InputError
from ..kernels.screen import make_screen, upper_bound
from ..layers import matrix
from ..zeros import SparsityTracker, track_sparsity
from .traffic import SCREEN_BYTES_PER_NEURON

WINDOW = 128  # tokens; a longer line is cut into several passages
MAX_TOKENS = 8192  # of the text; enough to settle a layer's zeros to a few parts in a thousand
BATCH = 8
SCREEN_PASSAGES, SCREEN_TOKENS = 4, 8  # the screen is tried on so many tokens of so many passages


@dataclass(frozen=True)
class LayerProfile:
    name: str
    activation: str
    zeros: float
    weights: int  # in the block
    skipped: float  # those that one token does not need, without the screen
    obstacle: str | None  # why `sparsify` would leave it dense
    how: str = DENSE  # what `sparsify` would do
    why: str | None = None  # and why no more
    screened: float = 0  # the weights' worth of bytes that the screen would save besides
    runs: float = 1  # how often it runs for each token: an expert is not always chosen


@dataclass(frozen=True)
class Profile:
    layers: list[LayerProfile]
    tokens: int
    whole_text: bool
    zeros: float
    block_limit: float  # modelled: the blocks' bytes, dense over sparse, without the screen
    model_limit: float  # the same for all the matrices that decoding one token reads
    screened_block_limit: float = 1  # and both again, with the screen
    screened_model_limit: float = 1


def passages(tokenizer: Any, text: str, window: int = WINDOW) -> tuple[list[list[int]], bool]:
    """The first lines of `text` as token ids, and whether they are all of it."""
    found: list[list[int]] = []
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
def profile(model: Any, tokenizer: Any, text: str, *, progress: bool = False) -> Profile:
    """Run the model over `text`. An encoder-decoder's decoder reads its own greedy output."""
    if not (plans := plan(model)):
        raise InputError(f"{type(model).__name__} has no feed-forward block")
    window = min(WINDOW, getattr(model.config, "max_position_embeddings", None) or WINDOW)
    ids, whole = passages(tokenizer, text, window)
    if not ids:
        raise InputError("the tokenizer finds no tokens in this text")
    if max(map(max, ids)) >= len(model.get_input_embeddings().weight):
        raise InputError("the tokenizer has tokens that the model lacks; are they a pair?")
    ids.sort(key=len)  # less padding
    batches = [ids[at : at + BATCH] for at in range(0, len(ids), BATCH)]
    decodes = progress and model.config.is_encoder_decoder
    inputs = [_inputs(model, batch) for batch in tqdm(batches, "decode", disable=not decodes)]
    tracker = _count(model, tqdm(inputs, "profile", disable=not progress))
    zeros, counted = tracker.zeros, tracker.tokens
    blocks = [each.block for each in plans if each.block]
    plans = [each for each in plans if each.name in zeros]
    needless = _pass_needlessly(model, plans, ids[:: -(-len(ids) // SCREEN_PASSAGES)])

    decoder = model.get_decoder() if model.config.is_encoder_decoder else model
    parts = {*decoder.modules(), model.get_output_embeddings()}
    masks = "attention_mask", "decoder_attention_mask"
    tokens = [sum(int(b.get(mask, b[masks[0]]).sum()) for b in inputs) for mask in masks]
    layers, decoding = [], []
    for each in plans:
        in_decoder = (owner := model.get_submodule(each.name)) in parts
        runs = counted[each.name] / tokens[in_decoder]
        layers.append(_layer(each, owner, zeros[each.name], runs, needless.get(each.name)))
        decoding += layers[-1:] * in_decoder
    parts -= {block.owner.get_submodule(path) for block in blocks for path in block.layout if path}
    others = sum(_weights(part) for part in parts if not isinstance(part, nn.Embedding))
    plain, screened = ((_limit(layers, 0, s), _limit(decoding, others, s)) for s in (False, True))
    return Profile(layers, tokens[0], whole, tracker.overall, *plain, *screened)


def _count(model: Any, batches: Iterable[dict[str, torch.Tensor]]) -> SparsityTracker:
    """The limits need every block's zeros, so one that cannot be counted is an error."""
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "track_sparsity")
        try:
            with track_sparsity(model) as tracker:
                for batch in batches:
                    model(**batch)
        except UserWarning as warning:
            raise InputError(f"cannot profile it: {str(warning).partition('. ')[0]}") from None
    return tracker


def _limit(layers: list[LayerProfile], others: int, screen: bool) -> float:
    """The bytes that a token reads in these blocks and `others` weights, dense over sparse."""
    read = others + sum(layer.runs * layer.weights for layer in layers)
    saved = sum(layer.runs * (layer.skipped + screen * layer.screened) for layer in layers)
    return read / (read - saved) if read > saved else math.inf


def _pass_needlessly(model: Any, plans: list[Plan], ids: list[list[int]]) -> dict[str, float]:
    """For each block that can be fused, the share of neurons that pass the screen and are zero."""
    firsts: Any = {p.name: p.block.gate or p.block.up for p in plans if p.block and p.how == FUSED}
    seen: dict[nn.Module, list[torch.Tensor]] = {layer: [] for layer in firsts.values()}
    inputs = [_inputs(model, [passage]) for passage in ids if firsts]

    def keep(layer: nn.Module, args: Any) -> None:
        seen[layer].append(args[0].flatten(end_dim=-2)[-SCREEN_TOKENS:].clone())

    with ExitStack() as hooks:
        for layer in seen:
            hooks.enter_context(layer.register_forward_pre_hook(keep))
        for batch in inputs:
            model(**batch)
    shares = {}
    for name, layer in firsts.items():
        if seen[layer] and len(x := torch.cat(seen[layer])):
            passed = ~(upper_bound(x, make_screen(matrix(layer), layer.bias)) <= 0)
            shares[name] = float((passed & (layer(x) <= 0)).float().mean())
    return shares


def _inputs(model: Any, batch: list[list[int]]) -> dict[str, torch.Tensor]:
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


def _weights(module: Any) -> int:
    """The size of a module's own matrix, or 0."""
    weight = getattr(module, "weight", None)
    return weight.numel() if isinstance(weight, torch.Tensor) and weight.ndim == 2 else 0


def _layer(
    plan: Plan, owner: nn.Module, zeros: float, runs: float, needless: float | None
) -> LayerProfile:
    if block := plan.block:
        weights = sum(_weights(block.owner.get_submodule(p)) for p in set(block.layout) if p)
        activation, down = block.activation, _weights(block.down)
    else:  # stacked experts: take one of them
        stacks = [p[0].numel() for p in owner.parameters(recurse=False) if p.ndim == 3]
        weights, activation, down = sum(stacks), "experts", min(stacks)
    skipped, screened = zeros * down, 0.0
    if block and plan.how == FUSED:
        first = _weights(block.up)
        skipped += zeros * first * bool(block.gate)
        if needless is not None:  # in float32, an int8 row and its three numbers cost a quarter
            cost = (first + len(matrix(block.up)) * SCREEN_BYTES_PER_NEURON) / 4
            screened = max((zeros - needless) * first - cost, 0)  # or "auto" leaves it off
    obstacle = plan.why if plan.how == DENSE else None
    rest = plan.how, plan.why, screened, runs
    return LayerProfile(plan.name, activation, zeros, weights, skipped, obstacle, *rest)
