"""Stream a model's text through the book's decoder, and say how fast it came.

The model is one that `train` wrote, or a T5, GPT-2, Arcee, NanoChat or Llama, and runs on the CPU.
The first run with each kind of weights compiles the decoder, which takes about ten seconds.
"""

from __future__ import annotations

import argparse
import codecs
import statistics
import time
from typing import TYPE_CHECKING, Any

from ..files import InputError
from .train import printable

if TYPE_CHECKING:
    from torch import Tensor


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", metavar="MODEL", help="a folder from `train`, or a Hugging Face name or folder")
    add("prompt", metavar="PROMPT", help="the text to continue, or for T5 the task")
    add(
        "--max-new-tokens", metavar="N", type=int, help="the most to write (the model's own, or 48)"
    )
    add("--temperature", metavar="X", type=float, help="sample, at this temperature")
    add("--top-k", metavar="N", type=int, help="sample, among this many likeliest tokens")
    add("--seed", metavar="N", type=int, help="sample, with this seed")
    add("--weights", choices=("exact", "int8"), default="exact", help="int8 changes some tokens")
    add("--chat", action="store_true", help="put the prompt in the model's chat template")
    add("--plain", action="store_true", help="ignore the model's own settings, such as beams")


def run(args: argparse.Namespace) -> None:
    if not args.prompt.strip():
        raise InputError("the prompt is empty")
    if any("\ud800" <= letter <= "\udfff" for letter in args.prompt):
        raise InputError("the prompt is not text in this terminal's encoding")

    import torch

    from ..decoder import Decoder
    from ..decoder.settings import UnsupportedDefault
    from ..gpt import checkpoint

    if not checkpoint.is_ours(args.model):
        model, ids, printer = _pretrained(args)
    elif args.chat:
        raise InputError(f"{args.model} has no chat template; leave out --chat")
    else:
        model = checkpoint.load(args.model)
        ids = torch.tensor([list(args.prompt.encode())])
        printer = BytePrinter()

    given = {"temperature": args.temperature, "top_k": args.top_k, "seed": args.seed}
    settings = {name: value for name, value in given.items() if value is not None}
    mask = ids.new_ones(ids.shape)
    zeros = []
    try:
        decoder = Decoder(model, weights=args.weights)
        del model
        decoder.generate(ids[:, :1], 1, attention_mask=mask[:, :1], min_length=None, **settings)
        start = time.perf_counter()  # now that it is compiled
        generation = decoder.stream(ids, args.max_new_tokens, attention_mask=mask, **settings)
        if not (decoder.encoder or args.chat):
            printer.put(ids)
        for token in generation:
            zeros.append(generation.zeros)
            if not (args.chat and int(token) in generation.settings.ends):
                printer.put(token)
    except UnsupportedDefault as error:
        cause = str(error).rpartition(";")[0]  # without the advice for Python
        raise InputError(f"{cause}; --plain goes without it") from None
    except ValueError as error:
        raise InputError(str(error)) from None
    speed = len(zeros) / (time.perf_counter() - start)
    printer.end()
    print(f"\nmeasured  {speed:.1f} tokens a second over {len(zeros)}, the prompt's time included")
    context = decoder.stack.longest
    if decoder.stack.slides and context and ids.shape[1] + len(zeros) - 1 > context:
        print(f"          past the context of {context} bytes, each token reread {context}")
    print(f"measured  {statistics.fmean(zeros):.1%} zeros among the blocks' activations")


class BytePrinter:
    """As transformers' `TextStreamer`, for tokens that are bytes."""

    def __init__(self) -> None:
        self._utf8 = codecs.getincrementaldecoder("utf-8")(errors="replace")

    def put(self, tokens: Tensor) -> None:
        print(printable(self._utf8.decode(bytes(tokens.flatten().tolist()))), end="", flush=True)

    def end(self) -> None:
        print(self._utf8.decode(b"", final=True))


def _pretrained(args: argparse.Namespace) -> tuple[Any, Tensor, Any]:
    """A Hugging Face model, set up as the flags ask, the prompt's tokens, and their printer."""
    import numpy as np

    from .. import pretrained
    from ..decoder.families import FAMILIES
    from ..decoder.settings import TOKENS

    family = pretrained.configuration(args.model).model_type
    if family not in FAMILIES:
        raise InputError(f"{args.model} is a {family} model; the decoder has {', '.join(FAMILIES)}")

    import transformers

    model, tokenizer = pretrained.load(args.model)
    if args.plain:
        kept = {name: getattr(model.generation_config, name) for name in TOKENS}
        model.generation_config = transformers.GenerationConfig(**kept)
    prompt = args.prompt
    if args.chat:
        if not tokenizer.chat_template:
            raise InputError(f"{args.model} has no chat template; leave out --chat")
        prompt, turn_ends = _chat(tokenizer, prompt)
        own = model.generation_config.eos_token_id
        model.generation_config.eos_token_id = [*turn_ends, *np.ravel([] if own is None else own)]
    inputs = tokenizer(prompt, return_tensors="pt", add_special_tokens=not args.chat, verbose=False)
    return model, inputs.input_ids, transformers.TextStreamer(tokenizer, skip_special_tokens=True)


def _chat(tokenizer: Any, prompt: str) -> tuple[str, set[int]]:
    """The prompt in the chat template, and the tokens that end the model's turn."""
    question = {"role": "user", "content": prompt}
    answer = {"role": "assistant", "content": "ANSWER"}
    render = tokenizer.apply_chat_template
    try:
        asked = render([question], tokenize=False, add_generation_prompt=True)
        answered = render([question, answer], tokenize=False)
    except Exception as error:  # a template is a program, and can raise anything
        raise InputError(f"the model's chat template fails: {error}") from None
    closing = answered.rpartition("ANSWER")[2].lstrip() if "ANSWER" in answered else ""
    markers = tokenizer.get_added_vocab()
    ends = {token for text, token in markers.items() if closing.startswith(text)}
    return asked, ends | ({tokenizer.eos_token_id} - {None})
