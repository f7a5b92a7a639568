"""Write the lab notebooks into a folder.

A file that is already there is never overwritten.
"""

import argparse
from functools import partial

from ..files import InputError, check_writable, user_path, write_atomically


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "folder", metavar="DIR", type=user_path, help="where to write the notebooks"
    )
    parser.add_argument("--solutions", action="store_true", help="fill in the answers")
    parser.add_argument(
        "--seed", type=seed, default=0, metavar="N", help="picks the questions' numbers (default 0)"
    )
    parser.add_argument("--only", default="", metavar="LIST", help="such as 2.1,2.5,3.1-3.5")
    parser.add_argument(
        "--checks", type=user_path, metavar="FILE", help="your own exercises, to add"
    )


def whole_number(text: str, least: int = 1, most: int = 10**6) -> int:
    if not text.isdecimal() or not least <= int(text) <= most:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from {least} to {most}")
    return int(text)


seed = partial(whole_number, least=0, most=2**32 - 1)


def run(args: argparse.Namespace) -> None:
    from ..classroom.labs.copies import copies

    kept = []
    for name, text in copies(args.seed, args.only, args.checks, solutions=args.solutions).items():
        path = args.folder / name
        check_writable(path)
        if not path.exists():
            write_atomically(path, text)
            print(f"wrote {path}")
        elif path.read_bytes() == text.encode():
            print(f"{path} is already there")
        else:
            kept.append(name)
    if kept:
        raise InputError(
            f"did not overwrite {', '.join(kept)} in {args.folder}, which may hold work; "
            "choose another folder"
        )
