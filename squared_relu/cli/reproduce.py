"""Run the book's recorded experiments again.

In a checkout this rewrites the records that the chapters read. From an installed package it
writes to runs/recorded. After an interruption, the same command goes on from where it stopped,
unless the code, a setting, the text, the libraries or the hardware has changed since.
"""

import argparse
import shutil
import sys
from pathlib import Path

from ..files import InputError, user_path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("name", metavar="NAME", nargs="?", help="one experiment (default: all, for over an hour)")
    add("--list", action="store_true", help="describe the experiments, and run none")
    add("--out", metavar="DIR", type=user_path, help="write the records here instead")
    add("--text", metavar="FILE", type=user_path, help="the text, for an experiment that needs one")
    add("--device", metavar="D", default="cpu", help="cpu (default); some can use cuda or mps")
    add("--restart", action="store_true", help="discard what an interrupted run had finished")


def run(args: argparse.Namespace) -> None:
    from ..experiments.registry import EXPERIMENTS
    from ..experiments.runner import progress_folder, run_experiment
    from ..machine import pick_device
    from ..records import SHIPPED

    if args.list:
        for each in EXPERIMENTS:
            needs = " (needs --text)" * bool(each.text) + " (downloads models)" * each.downloads
            print(f"{each.name:16}  {each.about}{needs}")
        print(f"{'speed':16}  all of these:", *(each.name for each in EXPERIMENTS if each.timed))
        return
    chosen = [each for each in EXPERIMENTS if args.name in (None, each.name)]
    if args.name == "speed":
        chosen = [each for each in EXPERIMENTS if each.timed]
    if not chosen:
        known = ", ".join(each.name for each in EXPERIMENTS)
        raise InputError(f"no experiment is called {args.name!r}; choose from {known}, speed")
    if args.name and args.text and not chosen[0].text:
        raise InputError(f"{args.name} takes no --text; `squared-relu train` trains on any text")
    pick_device(args.device)
    in_checkout = (SHIPPED.parents[1] / "_toc.yml").exists()
    out = args.out or (SHIPPED if in_checkout else Path("runs/recorded"))

    def forget_progress() -> None:
        for each in chosen:
            shutil.rmtree(progress_folder(out, each.name), ignore_errors=True)

    if args.restart:
        forget_progress()
    for each in chosen:
        if each.text and not (args.text or args.name):
            print(f"skipping {each.name}: --text must be {each.text}", file=sys.stderr)
            continue
        if args.device != "cpu" and not each.any_device:
            print(f"{each.name} runs on the CPU, and its record says so", file=sys.stderr)
        print(f"wrote {run_experiment(each, out, device=args.device, text=args.text)}")
    forget_progress()  # only now, so that an interrupted batch repeats no finished experiment
