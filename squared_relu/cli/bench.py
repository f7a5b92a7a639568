"""Check the kernels, then time them beside their peers.

Weights are kept out of cache, and every speedup is against the fastest dense peer in the same
run. Close other programs first. The default run takes under two minutes and 4 GB. A GPU's record
is added to those of other cards in the same file.
"""

import argparse
import os
import re

from ..files import check_writable, user_path

SHAPE = 4096, 16384
LEGEND = """
measured  ms and GB/s are our kernel's. speedup is against the fastest dense peer: the median of
          the rounds, with their range. "over any peer" includes the sparse peers.
modelled  limit is the speedup that the bytes allow, and reached is the share of it."""


def _shape(text: str) -> tuple[int, int]:
    match = re.fullmatch(r"([1-9]\d{0,8}) ?[xX×] ?([1-9]\d{0,8})", text)
    if not match:
        raise argparse.ArgumentTypeError(f"expected DIMxHIDDEN, such as 768x3072, not {text!r}")
    return int(match[1]), int(match[2])


def add_shape(parser: argparse.ArgumentParser) -> None:
    about = "the main shape (default: 4096x16384)"
    parser.add_argument("--shape", type=_shape, default=SHAPE, metavar="DIMxHIDDEN", help=about)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--device", choices=("cpu", "cuda"), default="cpu")
    parser.add_argument("--json", type=user_path, metavar="FILE", help="write a record of the run")
    add_shape(parser)
    parser.add_argument(
        "--full",
        action="store_true",
        help="on a CPU, add shapes, dtypes and batches (some minutes); on a GPU, a whole model",
    )


def run(args: argparse.Namespace) -> None:
    for setting in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):  # they would handicap NumPy
        os.environ.pop(setting, None)
    if args.json:
        check_writable(args.json)

    from .. import machine, records
    from ..bench import cuda

    machine.pick_device(args.device)
    earlier = []  # read first, so that a file which cannot be added to costs no run
    if args.device == "cuda" and args.json and args.json.exists() and args.json.stat().st_size:
        earlier = cuda.cards(records.read_record(args.json), args.json)
    measure = _on_cuda if args.device == "cuda" else _on_cpu
    results = measure(args.shape, args.full)
    print(LEGEND)
    if args.json:
        command = "squared-relu bench --device {} --shape {}x{}".format(args.device, *args.shape)
        if args.full:
            command += " --full"
        record = records.make_record(f"bench-{args.device}", command, results, device=args.device)
        records.write_record(args.json, cuda.beside(record, earlier))


def _on_cuda(shape: tuple[int, int], full: bool) -> object:
    from ..bench import cuda

    if full:  # first, since it needs the hf extra
        from ..bench import wide

    results = cuda.run(shape)
    if full:
        results["model"] = wide.run("cuda")
    print(cuda.report(results))
    return results


def _on_cpu(shape: tuple[int, int], full: bool) -> object:
    import torch
    from tqdm import tqdm

    from ..bench import suite
    from ..machine import check_memory

    dim, hidden = shape
    check_memory(f"timing {dim} × {hidden}", 32 * dim * hidden, "cpu")  # the largest case
    cases = suite.kernel_cases(shape) + suite.auto_cases() if full else suite.default_cases(shape)
    results = list(map(suite.Runner().measure, tqdm(cases, desc="bench", unit="case")))
    first = results[0]
    print(f"The Numba kernels on {first.device}, {torch.get_num_threads()} threads.")
    print("Each result was checked against a float64 product before it was timed.\n")
    print(suite.table(map(suite.summary, results)))
    print(f"\nEvery contender in the first row, which is {first.label}:")
    for name, timing in first.timings.items():
        print(f"  {name:14} {timing.median * 1e3:8.3f} ms")
    return [result.to_json() for result in results]
