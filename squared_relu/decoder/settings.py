"""How to choose each token: the caller's settings, over those of the model's generation_config."""

import math
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

import numpy as np
import torch
from numpy import ndarray

Named = dict[str, Any]  # settings, under transformers' names

NEW_TOKENS = 48  # unless the caller or the model says how many
TOP_K = 50  # transformers' own default
TOKENS = ("eos_token_id", "pad_token_id", "bos_token_id", "decoder_start_token_id")
_SAMPLING = ("temperature", "top_k", "top_p", "seed")
_HONOURED = {*TOKENS, *_SAMPLING, "do_sample", "max_new_tokens", "max_length"}
# These change no token: they tune the speed, the extra outputs, or a search that is not asked for.
_IDLE = {
    "cache_config",
    "compile_config",
    "continuous_batching_config",
    "disable_compile",
    "diversity_penalty",
    "early_stopping",
    "length_penalty",
    "low_memory",
    "max_cache_len",
    "max_matching_ngram_size",
    "num_beam_groups",
    "prefill_chunk_size",
    "prompt_lookup_num_tokens",
    "remove_invalid_values",
    "renormalize_logits",
    "target_lookbehind",
    "transformers_version",
    "use_cache",
}
_IDLE_PREFIXES = ("_", "output_", "assistant_", "num_assistant_")
_ONLY_SAMPLING = {"min_p", "top_h", "typical_p", "epsilon_cutoff", "eta_cutoff"}
_OFF_AT_ONE = {
    "encoder_repetition_penalty",
    "guidance_scale",
    "num_beams",
    "num_return_sequences",
    "repetition_penalty",
    "typical_p",
}


@dataclass(frozen=True)
class Settings:
    steps: int
    temperature: float  # 0 for the likeliest token
    top_k: int  # 0 for all
    top_p: float
    seed: int
    ends: frozenset[int]
    pad: int | None
    start: int | None  # an encoder-decoder's first token

    def choose(self, logits: ndarray, generator: np.random.Generator) -> int:
        """The place of one of these logits, which include the `top_k` largest."""
        best = int(logits.argmax())  # or the first NaN
        if not math.isfinite(logits[best]):
            raise ValueError("the model's logits are not finite; look for NaN in its weights")
        if not self.temperature:
            return best
        weights = np.exp((logits.astype(np.float64) - logits[best]) / self.temperature)
        if 0 < self.top_k < len(logits):
            weights[logits < np.partition(logits, -self.top_k)[-self.top_k]] = 0
        if self.top_p < 1:
            order = np.argsort(-weights, kind="stable")
            reached = weights[order].cumsum() >= self.top_p * weights.sum()
            weights[order[1:][reached[:-1]]] = 0
        sums = weights.cumsum()
        return int(sums.searchsorted(generator.random() * sums[-1], side="right"))


class UnsupportedDefault(ValueError):
    """The model's generation_config asks for something that the decoder cannot do."""


def read_settings(config: Any, given: Named, length: int) -> Settings:
    """For outputs that start with `length` tokens. Refuses, by name, what it would not honour."""
    known = vars(type(config)()).keys()  # none, for the book's GPT
    for name in given:
        if name == "max_length" or name not in {*known, *_HONOURED, "min_length"}:
            raise ValueError(f"the decoder has no setting {name}")
    own = {name: value for name, value in vars(config).items() if name in known}
    values = {name: value for name, value in (own | given).items() if value is not None}

    if values.get("do_sample") and "top_k" not in given:
        values.setdefault("top_k", TOP_K)
    asked = any(given.get(name) is not None for name in _SAMPLING)
    sample = values.get("do_sample") or (asked and given.get("do_sample") is None)
    temperature = values.get("temperature", 1) if sample else 0
    check_number("temperature", temperature, Real, 0, 1e30)
    top_k = values.get("top_k", 0) if temperature else 1
    top_p = values.get("top_p", 1) if temperature else 1
    seed = 0
    if temperature:  # without a seed, `torch.manual_seed` decides
        seed = values["seed"] if "seed" in values else int(torch.randint(2**62, ()))
    check_number("top_k", top_k, Integral, 0, 2**62)
    check_number("top_p", top_p, Real, 0, 1)
    check_number("seed", seed, Integral, 0, 2**64 - 1)
    ends = np.ravel(values.get("eos_token_id", [])).tolist()
    _refuse_others(values, given, length, samples=temperature > 0, can_end=bool(ends))

    pad = values.get("pad_token_id", next(iter(ends), None))
    start = values.get("decoder_start_token_id", values.get("bos_token_id"))
    steps = _steps(values, length)
    return Settings(steps, temperature, top_k, top_p, seed, frozenset(ends), pad, start)


def _refuse_others(values: Named, given: Named, length: int, samples: bool, can_end: bool) -> None:
    """Raise for any setting that would change the tokens, and that `Settings` has no place for."""
    idle = _HONOURED | _IDLE
    if not samples:
        idle |= _ONLY_SAMPLING
    if not can_end:
        idle |= {"min_length", "min_new_tokens"}
    if "return_dict_in_generate" not in given:  # a caller who asks would look for the dict
        idle |= {"return_dict_in_generate"}
    for name, value in values.items():
        if name in idle or name.startswith(_IDLE_PREFIXES) or _is_off(name, value, length):
            continue
        problem = f"the decoder does not support {name}={value!r}"
        if name in given:
            raise ValueError(f"{problem}; use the model's own generate")
        raise UnsupportedDefault(
            f"{problem}, which the model's generation_config sets; "
            f"pass {name}=None to go without it, or use the model's own generate"
        )


def _is_off(name: str, value: Any, length: int) -> bool:
    if name == "cache_implementation":
        return value != "quantized"
    if name == "min_length":
        return value <= length
    if name in _OFF_AT_ONE:
        return value == 1
    return not name.endswith("token_id") and value in (0, [], (), {})


def _steps(values: Named, length: int) -> int:
    most = values.get("max_length", length + NEW_TOKENS)
    if "max_new_tokens" not in values and most <= length:
        raise UnsupportedDefault(
            f"the prompt leaves no room within max_length={most}, which the model's "
            "generation_config sets; pass max_new_tokens"
        )
    steps = values.get("max_new_tokens", most - length)
    check_number("max_new_tokens", steps, Integral, 1, 10**9)
    return steps


def check_number(name: str, value: Any, kind: Any, least: float, most: float) -> None:
    if not isinstance(value, kind) or not least <= value <= most:
        what = "a whole number" if kind is Integral else "a number"
        raise ValueError(f"{name} must be {what} from {least} to {most:g}, not {value!r}")
