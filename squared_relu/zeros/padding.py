"""Which tokens are real: what a model's own arguments say, and how that fits a block's input."""

import inspect
import threading
from collections.abc import Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

IGNORED = -100  # the label of a token that is no part of the loss
_LAYERS = nn.TransformerEncoderLayer, nn.TransformerDecoderLayer
_TIME_FIRST = ".modeling_fsmt", ".modeling_xlnet"  # unlike the rest of transformers
_INPUTS = {"input_ids", "pixel_values"}
_READ = _INPUTS | {
    "inputs_embeds",
    "labels",
    "attention_mask",
    "decoder_attention_mask",
    "src_key_padding_mask",
    "tgt_key_padding_mask",
    "encoder_hidden_states",
    "cache",
    "past_key_values",
}

Arguments = dict[str, Any]


class Call(NamedTuple):
    """A call, now in progress, to a module that is given tokens."""

    given: Arguments
    mask: Tensor | None = None  # true for real tokens; a scalar says only whether all are real
    overrides: bool = False  # whether the mask comes before the one that the user has set
    batch_first: bool | None = None  # None if we cannot know
    counted: bool = False  # whether its tokens have been counted already


class Calls(threading.local):
    """The calls in this thread, innermost last. `nn.DataParallel` runs the hooks in several."""

    def __init__(self) -> None:
        self.running: dict[nn.Module, Call] = {}

    def innermost(self) -> Call:
        calls = list(self.running.values())
        return calls[-1] if calls else Call({})

    def enter(
        self,
        names: list[str],
        outermost: bool,
        module: nn.Module,
        args: tuple[object, ...],
        kwargs: Arguments,
    ) -> None:
        """Read the mask from a module's arguments. `names` are those of its parameters."""
        self.leave(module)  # Ctrl-C leaves calls behind
        if outermost:
            self.running.clear()
        own: Arguments = dict(zip(names, args, strict=False)) | kwargs
        own = {name: own[name] for name in own if name in _READ and own[name] is not None}
        decodes = "encoder_hidden_states" in own or isinstance(module, nn.TransformerDecoderLayer)

        # A model does not hand its parts all that they need to find the padding.
        outer = self.innermost().given
        inherited = ["labels", "decoder_attention_mask", "config"]
        if "input_ids" in own and own["input_ids"] is outer.get("input_ids") and not decodes:
            inherited.append("attention_mask")
        config = getattr(module, "generation_config", None) or getattr(module, "config", None)
        given = {"config": config} | {key: outer[key] for key in inherited if key in outer} | own

        if isinstance(module, _LAYERS):  # whose masks mark the padding
            pads = given.get("src_key_padding_mask", given.get("tgt_key_padding_mask"))
            mask = None if pads is None else pads == 0
            batch_first = getattr(module.self_attn, "batch_first", None)
        else:
            try:
                mask = _real_tokens(given, decodes)
            except Exception:  # such as flex attention's mask, which is no tensor
                mask = torch.tensor(False)
            source = type(module).forward.__module__
            known = source.startswith("transformers.")
            batch_first = not source.endswith(_TIME_FIRST) if known else None
        self.running[module] = Call(given, mask, decodes and mask is not None, batch_first)

    def leave(self, module: nn.Module, *_: object) -> None:
        self.running.pop(module, None)


def parameters(module: nn.Module) -> list[str]:
    return list(inspect.signature(type(module).forward).parameters)[1:]


def is_given_tokens(module: nn.Module, outermost: bool) -> bool:
    """Whether it is a whole model, or a part such as an encoder, whose arguments may hold a mask.

    A needless hook would reorder a compiled graph's inputs, which checkpointing compares.
    """
    telling = {*_READ, "kwargs"} if outermost or isinstance(module, _LAYERS) else _INPUTS
    return not telling.isdisjoint(parameters(module))


def fit(mask: Tensor, shape: torch.Size, batch_first: bool | None) -> tuple[Tensor, Tensor | bool]:
    """The flat mask for a block's tokens of this shape, and whether it is in doubt.

    In doubt, it keeps no token.
    """
    size = mask.numel()
    if mask.ndim == 2:
        flat = shape in ((size,), (1, size))
        orders = [each.flatten() for each in (mask, mask.T) if flat or shape == each.shape]
    else:
        orders = [mask.flatten()] if mask.shape in (shape, (shape.numel(),)) else []
    if not orders:  # which does not matter if all tokens are real
        doubt = ~mask.all()
        if batch_first and len(shape) == 2:
            doubt |= shape.numel() > size  # the model has added padding of its own
        return ~doubt.expand(shape.numel()), doubt
    if batch_first is not None:
        return orders[0 if batch_first else -1], False
    doubt = (orders[0] != orders[-1]).any()
    return orders[0] & ~doubt, doubt


def _real_tokens(given: Arguments, decodes: bool) -> Tensor | None:
    """The mask, (batch, time), that the arguments of a Hugging Face model imply."""
    ids, config = given.get("input_ids"), given["config"]
    cache = given.get("cache", given.get("past_key_values"))
    mask = given.get("attention_mask", given.get("decoder_attention_mask") if decodes else None)
    if isinstance(mask, Mapping):  # one for each kind of attention
        mask = next((each for each in mask.values() if each is not None), None)
    if mask is not None:
        mask = _attended(mask, given.get("inputs_embeds", ids), cache)
    if ids is None:
        return mask
    if mask is None:
        mask = _before_the_padding(ids, given.get("labels"), config, decodes)
    can_end = getattr(config, "eos_token_id", None) is not None
    if can_end and cache is not None and ids.shape[1] == 1:
        # `generate` goes on feeding a row that has ended, and does not mask it.
        ended = _is_token(ids, config, "pad", "eos") & (cache.get_seq_length() > 0)
        return ~ended if mask is None else mask & ~ended
    return mask


def _attended(mask: Tensor, tokens: Tensor | None, cache: Any) -> Tensor:
    """Of the tokens that are running, those that may attend to themselves."""
    additive = mask.ndim == 4 and mask.is_floating_point()
    allowed = mask > -1000 if additive else mask != 0
    allowed = allowed[:, None] if mask.ndim == 2 else allowed
    allowed = allowed[:, 0] if mask.ndim == 4 else allowed
    _, queries, keys = allowed.shape
    time = keys if queries == 1 else queries
    if tokens is not None:
        time = tokens.shape[1]
    if keys < time:
        raise ValueError("the mask is shorter than the tokens")
    start = torch.tensor(keys - time)
    if keys > time and cache is not None:  # a static KV cache has room after the newest tokens
        start = torch.as_tensor(cache.get_seq_length()).clamp(max=keys - time)
    rows = torch.arange(time, device=mask.device)
    return allowed.expand(-1, time, -1)[:, rows, start + rows]


def _before_the_padding(
    ids: Tensor, labels: object, config: object, decodes: bool
) -> Tensor | None:
    """With no mask, padding can be only at the end, where a causal model needs none."""
    if not isinstance(labels, Tensor) or labels.shape != ids.shape:
        if not decodes:
            return None
        labels = ids
    pads = labels == IGNORED
    if decodes:
        pads |= _is_token(labels, config, "pad") & ~_is_token(labels, config, "eos")
        pads[:, 0] &= labels is not ids  # T5 starts from its pad token
    else:  # a prompt is ignored too, and is real
        pads &= _is_token(ids, config, "pad", "eos")
    return (~pads).flip(1).cumsum(1).flip(1) > 0


def _is_token(ids: Tensor, config: object, *kinds: str) -> Tensor:
    found = torch.zeros_like(ids, dtype=torch.bool)
    for kind in kinds:
        special = getattr(config, f"{kind}_token_id", None)
        if special is not None:
            found |= torch.isin(ids, ids.new_tensor(special))
    return found
