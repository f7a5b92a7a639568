"""Turn a GELU or SwiGLU language model into a ReLU² or ReLU one, which has exact zeros.

Each block in turn is fitted to the original. The text is yours, or the model's own with some of
Python's code. The result is an ordinary transformers folder, and a somewhat worse model: the last
lines say by how much. After an interruption, the same command goes on from the last piece that it
finished.
"""

from __future__ import annotations

import argparse
import math
import shlex
import statistics
import sys
import tempfile
import time
from dataclasses import fields
from pathlib import Path
from typing import TYPE_CHECKING

from ..files import TEXT_LIMIT, InputError, check_writable, read_text, user_path

if TYPE_CHECKING:
    from transformers import PreTrainedModel

    from ..relufy.texts import Score


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", metavar="MODEL", help="a name on the Hugging Face Hub, or a folder")
    add("--out", metavar="DIR", type=user_path, required=True, help="a new folder for the result")
    add("--text", metavar="FILE", type=user_path, help="up to 200 MB of text to fit to")
    add("--activation", choices=("relu2", "relu"), help="relu2 (the default) or relu")
    add("--zeros", metavar="X", type=float, help="the share of zeros to aim at (0.82)")
    add("--tokens", metavar="N", type=int, help="tokens to fit to (131072)")
    add("--steps", metavar="N", type=int, help="steps for each block (1200)")
    add("--bf16", action="store_true", help="mixed precision, for hardware that has bf16")
    add("--seed", metavar="N", type=int, help="decides the samples and their order (0)")
    add("--device", metavar="D", help="cpu, cuda or mps (default: a GPU if there is one)")


def run(args: argparse.Namespace) -> None:
    out = args.out.resolve()
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise InputError(f"{out} exists, and is never overwritten; choose another --out")
    if out == Path.cwd():
        raise InputError("--out must name a new folder, not the one that you are in")
    pieces = out.with_name(f"{out.name}.partial")
    check_writable(pieces / "piece")
    text = read_text(args.text, limit=TEXT_LIMIT) if args.text else None

    from .. import machine, pretrained, records, relufy
    from ..relufy import texts

    given = {field.name: getattr(args, field.name) for field in fields(relufy.Recipe)}
    recipe = relufy.Recipe(**{name: value for name, value in given.items() if value is not None})
    device = args.device or machine.best_device()
    relufy.check(pretrained.configuration(args.model), recipe, machine.pick_device(device))
    model, tokenizer = pretrained.load(args.model, device)
    saved = relufy.Saved(pieces, model.config.to_json_string(), *model.state_dict().values())
    print(f"converting on {device}; finished pieces are kept in {pieces}", file=sys.stderr)
    unseen = texts.held_out(tokenizer)
    if text:
        ids, unseen["your text"] = texts.split(text, tokenizer, recipe.tokens)
    before = texts.scores(model, tokenizer, unseen)
    if not all(math.isfinite(score.loss) for score in before.values()):
        raise InputError(f"the loss of {args.model} is not finite, so its weights are damaged")

    words = ["squared-relu", "relufy", args.model, f"--out={args.out}", f"--device={device}"]
    command = shlex.join(words + recipe.flags() + ([f"--text={args.text}"] if text else []))
    results = {"model": args.model, "recipe": recipe, "before": before}
    record = records.make_record("relufy", command, results, device=device)

    def save(new: PreTrainedModel, *, keep: bool) -> None:
        """Write the whole folder under another name, and then call it `out`."""
        out.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=out.parent, prefix=".relufy-") as temporary:
            draft = Path(temporary, "model")
            # transformers loads settings that it will not save, such as a temperature without
            # sampling. So we write them ourselves.
            new.generation_config = type(model.generation_config)()
            new.save_pretrained(draft)
            model.generation_config.to_json_file(draft / "generation_config.json")
            tokenizer.save_pretrained(draft)
            records.write_record(draft / "relufy.json", record)
            if out.exists():
                out.rmdir()  # which fails if anything has been put there since we looked
            if keep:
                draft.rename(out)

    save(relufy.unfitted(model, recipe.activation), keep=False)  # fail now, and not after the fit
    if not text:
        ids = relufy.samples(model, tokenizer, recipe, saved)
    new = relufy.relufy(model, tokenizer, ids, recipe, saved)
    after = texts.scores(new, tokenizer, unseen)
    record["results"] |= {"fitted_to": len(ids), "after": after}
    record["results"] |= {"cpu_seconds": time.process_time(), "pieces_reused": saved.reused}
    save(new, keep=True)
    saved.clear()

    resumed = f", with {saved.reused} pieces from an earlier run" if saved.reused else ""
    print(f"saved in {out}{resumed}\n")
    _report(before, after)


def _report(before: dict[str, Score], after: dict[str, Score]) -> None:
    print("On text that it was not fitted to, with the loss in nats for each token:")
    print(f"{'':10}{'tokens':>7}{'zeros before':>14}{'after':>7}{'loss before':>13}{'after':>7}")
    for kind, old in before.items():
        new = after[kind]
        zeros = f"{statistics.fmean(old.zeros):14.1%}{statistics.fmean(new.zeros):7.1%}"
        losses = f"{old.loss:13.3f}{new.loss:7.3f} ({new.loss - old.loss:+.3f})"
        print(f"{kind:10}{old.tokens:7}{zeros}{losses}")
