"""Train the book's GPT, and report its loss and zeros, with a sample of its text.

It writes model.safetensors, and log.json with the loss, gradient norm and zeros per layer along
the way. Ctrl-C or SIGTERM saves the run as far as it got. An earlier run is never overwritten.
"""

from __future__ import annotations

import argparse
import contextlib
import math
import re
import shlex
import statistics
import sys
from pathlib import Path
from typing import TYPE_CHECKING

from ..files import InputError, check_writable, user_path

if TYPE_CHECKING:
    from ..gpt import Trainer
    from ..records import Record

_MODEL, _LOG = "model.safetensors", "log.json"
_SAMPLE = 160  # bytes
_LOGGED_STEPS = 10_000  # a longer run logs evenly spaced steps


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    text = "up to 200 MB of text (default: Python's standard library)"
    add("--text", metavar="FILE", type=user_path, help=text)
    kinds = "relu, gelu, silu, relu2 (default), glu, bilinear, reglu, geglu or swiglu"
    add("--ffn", metavar="KIND", default="relu2", help=kinds)
    add("--device", metavar="D", default="cpu", help="cpu (default), cuda or mps")
    add("--out", metavar="DIR", type=user_path, help="where to save (default: a new one in runs)")
    for name, default, about in (
        ("steps", 1000, "training steps"),
        ("seed", 0, "decides the first weights and the order of the text"),
        ("dim", 48, "model width"),
        ("layers", 2, "transformer layers"),
        ("heads", 2, "attention heads"),
        ("context", 32, "bytes that the model sees at once"),
        ("batch", 16, "windows of text in each step"),
    ):
        add(f"--{name}", metavar="N", type=int, default=default, help=f"{about} ({default})")
    add("--hidden", metavar="N", type=int, help="neurons in a block (4 × dim, or 8/3 with a gate)")
    add("--lr", metavar="X", type=float, help="peak learning rate (0.384 / dim)")
    add("--l1", metavar="X", type=float, default=0.0, help="penalty on the activations (0)")
    add("--revive", metavar="N", type=int, help="renew a neuron that is silent for N steps (never)")
    add("--bf16", action="store_true", help="mixed precision, for hardware that has bf16")
    add("--conv", action="store_true", help="add Primer's convolution after Q, K and V")


def run(args: argparse.Namespace) -> int:
    check_writable((args.out or Path("runs", "new")) / _LOG)
    if args.out and _holds_a_run(args.out):
        raise InputError(f"{args.out} holds an earlier run; move it, or choose another --out")

    from ..gpt import GPTConfig, TrainConfig, Trainer
    from ..gpt.corpus import text_file
    from ..records import write_record

    sizes = args.dim, args.layers, args.heads, args.context
    model = GPTConfig(args.ffn, *sizes, conv=args.conv, hidden=args.hidden)
    config = TrainConfig(
        steps=args.steps,
        batch=args.batch,
        lr=0.384 / args.dim if args.lr is None else args.lr,
        warmup=min(100, args.steps // 10),
        l1=args.l1,
        seed=args.seed,
        fused=True,
        bf16=args.bf16,
        revive=args.revive or 0,
    )
    corpus = None if args.text is None else text_file(args.text)
    trainer = Trainer(model, config, corpus, args.device)

    status = 0
    try:
        _train(trainer)
    except KeyboardInterrupt:
        if not trainer.history:
            raise
        print(f"interrupted after step {len(trainer.history)}; saving", file=sys.stderr)
        status = 130
    finally:  # even if a message fails: Ctrl-C also ends a `tee` that was reading them
        if trainer.history:
            trainer.check_last_update()
            folder, log = _save(trainer, args)
            print(f"saved in {folder}", flush=True)
    if trainer.diverged:
        print(f"diverged at step {len(trainer.history)}; try a lower --lr", file=sys.stderr)
        status = 1
    result = trainer.evaluate()  # after saving: it can take minutes, and be interrupted too
    log["results"] |= {"val_loss": result.loss, "zeros": result.zeros, "dead": result.dead}
    write_record(folder / _LOG, log)
    for layer, (zeros, dead) in enumerate(zip(result.zeros, result.dead, strict=True)):
        print(f"layer {layer + 1}: {zeros:.1%} zeros, {dead:.1%} of neurons never fired")
    if not trainer.diverged:
        _show(trainer, folder, args)
    zeros = statistics.fmean(result.zeros)
    print(f"steps={len(trainer.history)} val_loss={result.loss:.4f} zeros={zeros:.4f}")
    return status


def _train(trainer: Trainer) -> None:
    from tqdm import tqdm

    # A bar redraws itself on a terminal, but in a log file each drawing stays.
    pause = 0.1 if sys.stderr.isatty() else 5
    with tqdm(total=trainer.config.steps, unit="step", mininterval=pause) as bar:
        for step in trainer:
            zeros = "/".join(f"{share:.0%}" for share in step.zeros)
            news = f"loss {step.loss:.3f}, gradient {step.grad_norm:.2f}, zeros {zeros}"
            bar.set_postfix_str(news, refresh=False)
            bar.update()


def _show(trainer: Trainer, folder: Path, args: argparse.Namespace) -> None:
    """A sample of the model's text, and the commands that take its folder."""
    prompt = "The " if args.text else "def "
    print(f"\n{printable(trainer.model.generate(prompt, _SAMPLE))}\n")
    where = shlex.quote(folder.as_posix())
    text = f" --text {shlex.quote(args.text.as_posix())}" if args.text else ""
    print(f"next: squared-relu profile {where}{text}")
    if not args.conv and args.ffn not in ("glu", "bilinear"):  # which the decoder refuses
        print(f'      squared-relu generate {where} "{prompt}" --temperature 0.8')


def printable(text: str) -> str:
    """Without the control characters that a model may write, and a terminal would obey."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", "\ufffd", text)


def _save(trainer: Trainer, args: argparse.Namespace) -> tuple[Path, Record]:
    from ..experiments import runs
    from ..gpt import checkpoint
    from ..records import make_record, write_record

    folder = args.out
    if folder is None or _holds_a_run(folder):  # another run may have finished there meanwhile
        folder = _new_folder(folder or Path("runs"), args.ffn)
    if not trainer.diverged:
        checkpoint.save(trainer.model, folder / _MODEL)
    stride = math.ceil(len(trainer.history) / _LOGGED_STEPS)
    steps = trainer.history[::-stride][::-1]
    results = runs.settings(trainer.model.config, trainer.config) | {
        "diverged": trainer.diverged,
        "history": {name: [getattr(step, name) for step in steps] for name in vars(steps[0])},
    }
    corpus = {"name": trainer.corpus.name, "sha256": trainer.corpus.sha256}
    record = make_record("train", _command(args), results, device=args.device, corpus=corpus)
    write_record(folder / _LOG, record)
    return folder, record


def _command(args: argparse.Namespace) -> str:
    words = ["squared-relu", "train"]
    for name, value in vars(args).items():
        if name not in ("command", "run", "out") and value is not None and value is not False:
            words += [f"--{name}"] if value is True else [f"--{name}", str(value)]
    return shlex.join(words)


def _holds_a_run(folder: Path) -> bool:
    return (folder / _MODEL).exists() or (folder / _LOG).exists()


def _new_folder(parent: Path, kind: str) -> Path:
    number = 0
    while True:
        number += 1
        folder = parent / f"{kind}-{number}"
        with contextlib.suppress(FileExistsError):
            folder.mkdir(parents=True)
            return folder
