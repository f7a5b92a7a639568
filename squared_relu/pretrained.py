"""Loading a Hugging Face model without running its code or unpickling its weights."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from copy import deepcopy
from pathlib import Path
from typing import TYPE_CHECKING, Any
from unittest.mock import patch

import torch

from .files import InputError, our_text
from .machine import check_memory, pick_device

if TYPE_CHECKING:
    from transformers import PreTrainedConfig, PreTrainedModel, PreTrainedTokenizerBase

SAMPLE = our_text("sentences")  # of varied subject and length, for when no text is given


def configuration(name: str | Path) -> PreTrainedConfig:
    """A model's configuration, from the Hub or a folder. No weight is read."""
    import transformers

    path = Path(name).expanduser()
    if path.is_file():
        raise InputError(f"{name} is a file; give the model's folder, which holds config.json")
    if path.is_dir() and not (path / "config.json").exists():
        raise InputError(f"{name} has no config.json, so it is not a Hugging Face model's folder")
    if not path.exists() and (path.is_absolute() or str(name).startswith(".")):
        raise InputError(f"there is no folder {name}")
    with _loading("the configuration of", name) as source:
        return transformers.AutoConfig.from_pretrained(source, trust_remote_code=False)


def auto_class(config: PreTrainedConfig) -> Any:
    """The class of transformers that loads this model with its language head."""
    import transformers

    if config.is_encoder_decoder:
        return transformers.AutoModelForSeq2SeqLM
    if type(config) in transformers.MODEL_FOR_MASKED_LM_MAPPING:
        return transformers.AutoModelForMaskedLM
    return transformers.AutoModelForCausalLM


def skeleton(config: PreTrainedConfig) -> PreTrainedModel:
    """The model without its weights."""
    with torch.device("meta"):
        return auto_class(config).from_config(deepcopy(config), trust_remote_code=False)


def load(name: str | Path, device: str = "cpu") -> tuple[PreTrainedModel, PreTrainedTokenizerBase]:
    """A model in float32, ready for inference, and its tokenizer, from the Hub or a folder."""
    target = pick_device(device)
    config = configuration(name)
    import transformers

    with _loading("the model", name):  # before its weights are downloaded
        check_memory("in float32, it", 4 * skeleton(config).num_parameters(), target, "cpu")
    with _loading("the tokenizer of", name) as source:
        tokenizer = transformers.AutoTokenizer.from_pretrained(source, trust_remote_code=False)
    # Or, for a model with no safetensors, transformers asks the Hub to open a pull request.
    quiet = patch.dict(os.environ, DISABLE_SAFETENSORS_CONVERSION="1")
    with _loading("the weights of", name) as source, quiet:
        model, report = auto_class(config).from_pretrained(
            source,
            dtype=torch.float32,
            use_safetensors=True,
            trust_remote_code=False,
            output_loading_info=True,
        )
    if missing := sorted(report["missing_keys"]):
        raise InputError(f"{name} lacks {len(missing)} of its weights, such as {missing[0]}")
    if len(tokenizer) <= len(tokenizer.all_special_ids) + 1:  # transformers makes an empty one
        raise InputError(f"{name} has no tokenizer files; save the tokenizer in the same folder")
    return model.to(target).eval(), tokenizer


@contextmanager
def _loading(part: str, name: str | Path) -> Iterator[str]:
    """Gives the name as transformers wants it, and turns any failure into one line."""
    path = Path(name).expanduser()
    try:
        yield str(path if path.exists() else name)
    except Exception as error:  # transformers, the Hub and safetensors each have their own kinds
        cause = next(iter(str(error).strip().splitlines()), type(error).__name__)
        raise InputError(f"cannot load {part} {name}: {cause}") from error
