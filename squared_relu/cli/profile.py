"""Count the zeros in each layer of a model, and the speedup that they allow.

The model is loaded in float32, from safetensors only, and none of its own code is run. The first
8,192 tokens of the text are used. For a Hugging Face model, each line is one passage.
"""

import argparse
import shlex
from collections import Counter
from dataclasses import asdict
from pathlib import Path

from ..files import TEXT_LIMIT, InputError, check_writable, read_text, user_path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "model", metavar="MODEL", help="a folder from `train`, or a Hugging Face name or folder"
    )
    parser.add_argument(
        "--text",
        type=user_path,
        metavar="FILE",
        help="up to 200 MB (default: a sample of English or Python)",
    )
    parser.add_argument("--device", default="cpu", help="cpu (the default), cuda or mps")
    parser.add_argument("--json", type=user_path, metavar="FILE", help="write a record of the run")


def run(args: argparse.Namespace) -> None:
    text = read_text(args.text, limit=TEXT_LIMIT) if args.text else None
    if args.json:
        check_writable(args.json)
        _check_spares_inputs(args.json, args.text, user_path(args.model))

    from tabulate import tabulate

    from .. import pretrained, records
    from ..bench.profile import profile, profile_gpt
    from ..gpt import checkpoint
    from ..machine import pick_device

    if checkpoint.is_ours(args.model):
        ours = checkpoint.load(args.model).to(pick_device(args.device))
        found = profile_gpt(ours, text or checkpoint.SAMPLE)
    else:
        model, tokenizer = pretrained.load(args.model, args.device)
        found = profile(model, tokenizer, text or pretrained.SAMPLE)

    rows = [(layer.name, layer.activation, layer.zeros, layer.how) for layer in found.layers]
    headers = "layer", "activation", "zeros", "sparsify"
    print(tabulate(rows, headers, tablefmt="plain", floatfmt=".2%"))
    extent = "the whole text" if found.whole_text else "the start of the text"
    print(f"\nmeasured  {found.zeros:.2%} exact zeros, on {found.tokens} tokens ({extent})")
    print(
        f"modelled  skipping their rows allows {found.block_limit:.2f}× on the blocks and "
        f"{found.model_limit:.2f}× on decoding a token, without the screen\n"
        f"modelled  with the screen, {found.screened_block_limit:.2f}× on the blocks and "
        f"{found.screened_model_limit:.2f}× on decoding a token"
    )
    converted = sum(not layer.obstacle for layer in found.layers)
    print(f"sparsify  converts {converted} of {len(found.layers)} blocks")
    for (how, why), count in Counter((layer.how, layer.why) for layer in found.layers).items():
        print(f"          {count} {how}" + (f": {why}" if why else ""))
    if args.json:
        command = f"squared-relu profile {shlex.quote(args.model)} --device {args.device}"
        if args.text:
            command += f" --text {shlex.quote(str(args.text))}"
        results = {"model": args.model, **asdict(found)}
        record = records.make_record("profile", command, results, device=args.device)
        records.write_record(args.json, record)


def _check_spares_inputs(out: Path, text: Path | None, model: Path) -> None:
    """The record may replace an earlier one, but not the text or a file of the model's."""
    if not out.is_file():
        return
    with out.open("rb") as file:
        is_earlier = b'"name": "profile"' in file.read(200)
    of_model = [] if is_earlier else [model, *model.glob("*")]
    for path in filter(None, [text, *of_model]):
        if path.exists() and out.samefile(path):
            raise InputError(f"--json would overwrite {path}; choose another name")
