"""Which tokens are real: what a model's own arguments say, and how that fits a block's input."""

import inspect
import threading
from collections.abc import Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

IGNORED = -100  # the label of a token that is no part of the loss
_LAYERS = nn.TransformerEncoderLayer, nn.TransformerDecoderLayer
_INPUTS = {"input_ids", "pixel_values"}
_READ = {*_INPUTS, "inputs_embeds", "encoder_hidden_states", "cache", "past_key_values"}
_READ |= {"attention_mask", "decoder_attention_mask", "labels"}
_READ |= {"src_key_padding_mask", "tgt_key_padding_mask"}
_TIME_FIRST = ".modeling_fsmt", ".modeling_xlnet"  # unlike the rest of transformers

Arguments = dict[str, Any]


class Place(NamedTuple):
    """Where a block is."""

    stack: nn.Module  # the innermost module around it that is given tokens
    batch_first: bool | None


class Call(NamedTuple):
    """A call, now in progress, to a module that is given tokens."""

    given: Arguments
    mask: Tensor | None  # (batch, time), true for real tokens
    decodes: bool  # whether it attends to an encoder, whose tokens are not its own


class Calls(threading.local):
    """The calls in this thread. `nn.DataParallel` runs the same hooks in several."""

    def __init__(self) -> None:
        self.running: dict[nn.Module, Call] = {}
        self.routing: str | None = None  # whether experts run on "real" tokens, or "padded" ones
        self.empty_slots: Tensor | None = None  # whether they were given any row of zeros

    def enter(
        self,
        stack: nn.Module,
        caller: nn.Module | None,
        names: list[str],
        _: nn.Module,
        args: tuple[Any, ...],
        kwargs: Arguments,
    ) -> None:
        outer = self.running[caller].given if caller in self.running else {}
        handed = ["labels", "decoder_attention_mask", "settings"]
        given = dict(zip(names, args, strict=False)) | kwargs
        given = {name: given[name] for name in given if name in _READ and given[name] is not None}
        decodes = "encoder_hidden_states" in given or isinstance(stack, nn.TransformerDecoderLayer)
        if "input_ids" in given and given["input_ids"] is outer.get("input_ids") and not decodes:
            handed.append("attention_mask")
        settings = getattr(stack, "generation_config", None) or getattr(stack, "config", None)
        given = {"settings": settings} | {k: outer[k] for k in handed if k in outer} | given
        try:
            mask = _unmasked(given) if isinstance(stack, _LAYERS) else _real_tokens(given, decodes)
        except Exception:  # such as flex attention's mask, which is no tensor
            mask = torch.zeros(1, 1, 1, dtype=torch.bool)  # this fits no block
        self.running[stack] = Call(given, mask, decodes)

    def leave(self, stack: nn.Module, *_: object) -> None:
        self.running.pop(stack, None)


def stacks(model: nn.Module) -> dict[str, nn.Module]:
    """The model, and each part that is given tokens, such as an encoder or a decoder."""
    return {
        name: part
        for name, part in model.named_modules()
        if part is model or isinstance(part, _LAYERS) or _INPUTS & {*parameters(part)}
    }


def may_be_told(stack: nn.Module) -> bool:
    """A needless hook would reorder a compiled graph's inputs, which checkpointing compares."""
    return bool({*_READ, "kwargs"} & {*parameters(stack)})


def parameters(module: nn.Module) -> list[str]:
    return list(inspect.signature(type(module).forward).parameters)[1:]


def batch_first(stack: nn.Module) -> bool | None:
    """Whether the batch is the first axis in a stack's blocks, or None if we cannot know."""
    if isinstance(stack, _LAYERS):
        return getattr(stack.self_attn, "batch_first", None)
    source = type(stack).forward.__module__
    return not source.endswith(_TIME_FIRST) if source.startswith("transformers.") else None


def fit(
    mask: Tensor, tokens: torch.Size, place: Place, routed: bool
) -> tuple[Tensor, Tensor | bool]:
    """Which of a block's tokens count, and whether that is in doubt. If so, none does."""
    found = [] if routed else orders(mask, tokens, place.batch_first)
    if len(found) == 1:
        return found[0], False
    if found:
        doubt = (found[0] != found[1]).any()
        return found[0] & ~doubt, doubt
    doubt = ~mask.all()
    if place.batch_first and not routed and len(tokens) == 2:
        doubt |= tokens.numel() > mask.numel()  # the model has added padding of its own
    return ~doubt.expand(tokens.numel()), doubt


def orders(mask: Tensor, tokens: torch.Size, batch_first: bool | None) -> list[Tensor]:
    """The mask, flat, in each order that a block's tokens of this shape may be in."""
    flat = tokens in ((mask.numel(),), (1, mask.numel()))
    if mask.ndim != 2:
        fits = tokens == mask.shape or (mask.ndim == 1 and tokens.numel() == len(mask))
        return [mask.flatten()] if fits else []
    found = [each.flatten() for each in (mask, mask.T) if flat or tokens == each.shape]
    if len(found) == 2 and batch_first is not None:
        return found[:1] if batch_first else found[1:]
    return found


def _unmasked(given: Arguments) -> Tensor | None:
    """The masks of PyTorch's own layers mark the padding."""
    pads = given.get("src_key_padding_mask", given.get("tgt_key_padding_mask"))
    return None if pads is None else pads == 0


def _real_tokens(given: Arguments, decodes: bool) -> Tensor | None:
    mask = given.get("attention_mask", given.get("decoder_attention_mask") if decodes else None)
    if isinstance(mask, Mapping):  # one for each kind of attention
        mask = next((each for each in mask.values() if each is not None), None)
    ids, cache = given.get("input_ids"), given.get("cache", given.get("past_key_values"))
    tokens = given.get("inputs_embeds", ids)
    if mask is not None:
        mask = _attended(mask, None if tokens is None else tokens.shape[1], cache)
    elif ids is not None:
        mask = _before_the_padding(ids, given, decodes)
    can_end = getattr(given["settings"], "eos_token_id", None) is not None
    if can_end and cache is not None and ids is not None and ids.shape[1] == 1:
        # `generate` goes on feeding a row that has ended, and does not mask it.
        ended = _is_among(ids, given, "pad_token_id", "eos_token_id") & (cache.get_seq_length() > 0)
        return ~ended if mask is None else mask & ~ended
    return mask


def _attended(mask: Tensor, time: int | None, cache: Any) -> Tensor:
    """Of the `time` tokens that are running, those that may attend to themselves."""
    additive = mask.ndim == 4 and mask.is_floating_point()
    allowed = mask > -1000 if additive else mask != 0
    allowed = allowed.reshape(len(mask), -1, mask.shape[-1]) if mask.ndim < 4 else allowed[:, 0]
    _, queries, keys = allowed.shape
    time = time or (keys if queries == 1 else queries)
    if keys < time:
        raise ValueError("the mask is shorter than the tokens")
    start = torch.tensor(keys - time)
    if keys > time and cache is not None:  # a static cache has room after the newest tokens
        start = torch.as_tensor(cache.get_seq_length()).clamp(max=keys - time)
    rows = torch.arange(time, device=mask.device)
    return allowed.expand(-1, time, -1)[:, rows, start + rows]


def _before_the_padding(ids: Tensor, given: Arguments, decodes: bool) -> Tensor | None:
    """With no mask, padding can be only at the end, where a causal model needs none."""
    labelled = getattr(given.get("labels"), "shape", None) == ids.shape
    if not labelled and not decodes:
        return None
    words = given["labels"] if labelled else ids
    if not decodes:  # a prompt is ignored too, and is real
        pads = (words == IGNORED) & _is_among(ids, given, "pad_token_id", "eos_token_id")
    else:
        pads = _is_among(words, given, "pad_token_id") & ~_is_among(words, given, "eos_token_id")
        pads |= words == IGNORED
        pads[:, 0] &= labelled  # T5 starts from its pad token
    return (~pads).flip(1).cumsum(1).flip(1) > 0


def _is_among(ids: Tensor, given: Arguments, *names: str) -> Tensor:
    found = torch.zeros_like(ids, dtype=torch.bool)
    for name in names:
        if (special := getattr(given["settings"], name, None)) is not None:
            found |= torch.isin(ids, ids.new_tensor(special))
    return found
