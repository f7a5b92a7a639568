"""How many instructions the down kernels run on a GPU, counted with no GPU.

The count is of *warp instructions*, each of which 32 threads run together. It comes from the
machine code: a loop's instructions count once for each trip that random zeros make it take, on
average. A branch may skip a few of the rest, so the count errs on the high side.
"""

import math
import re
from dataclasses import dataclass
from typing import NamedTuple

import torch

from ..kernels import gpu, launch, masked, toolchain, triton
from ..kernels.portable import Kernel
from . import traffic

KERNELS = {"masked": masked.down_kernel, "packed": gpu.packed_kernel}
ZEROS = (0, 0.5, 0.9, 0.97)


class Card(NamedTuple):
    name: str
    rate: float  # warp instructions a second: processors × 4 schedulers × clock
    bandwidth: float  # bytes a second


CARDS = {
    "sm_80": Card("A100", 108 * 4 * 1.41e9, 2039e9),
    "sm_90": Card("H100", 132 * 4 * 1.98e9, 3350e9),
}


@dataclass(frozen=True)
class Count:
    """One token in float16, with the kernel's first configuration."""

    kernel: str
    target: str
    zeros: float
    instructions: float  # counted
    atomic_adds: int  # counted, one for each float
    stored_sums: int  # counted: the floats that are stored in their place, for `gpu.sum_kernel`
    instruction_seconds: float  # modelled: the least that the instructions take
    byte_seconds: float  # modelled: the least that reading the live rows takes


def count(kernel: str, target: str, dim: int = 4096, hidden: int = 16384) -> list[Count]:
    """The counts for one of `KERNELS` on one of `CARDS`, at each of `ZEROS`."""
    half = torch.empty(16, dtype=torch.float16)  # only the types of these two matter
    sums = torch.empty(16)
    rows = KERNELS[kernel].configs[0].kwargs["ROWS"]
    chunk = gpu.CHUNK if kernel == "packed" else rows
    chunks = triton.cdiv(hidden, chunk)
    arguments = [half, half, sums, 1, hidden, dim]
    if kernel == "packed":  # it stores each chunk's sums, and a second kernel adds them up
        arguments.append(chunk)
        atomic_adds, stored_sums = 0, chunks * dim
        once, looped = _for_a_chunk(target, gpu.sum_kernel, dim, [sums, None, half, chunks, 1, dim])
        summing = once + looped * triton.cdiv(chunks, gpu.sum_kernel.configs[0].kwargs["ROWS"])
    else:
        atomic_adds, stored_sums = chunks * dim, 0
        summing = 0
    once, looped = _for_a_chunk(target, KERNELS[kernel], dim, arguments)
    counts = []
    for zeros in ZEROS:
        total = chunks * (once + looped * expected_trips(min(chunk, hidden), rows, zeros)) + summing
        issuing = total / CARDS[target].rate
        reading = traffic.down_bytes(dim, hidden, zeros, half.itemsize) / CARDS[target].bandwidth
        counts.append(
            Count(kernel, target, zeros, total, atomic_adds, stored_sums, issuing, reading)
        )
    return counts


def _for_a_chunk(target: str, kernel: Kernel, dim: int, arguments: list[object]) -> list[int]:
    """`split_at_loop`, over all the warps that it takes to cover `dim` columns."""
    options = launch.options(kernel, *toolchain.TARGETS[target][:2])
    code = toolchain.compile_for(target, kernel, *arguments, **options).machine_code
    config = kernel.configs[0]
    warps = triton.cdiv(dim, config.kwargs["COLUMNS"]) * config.num_warps
    return [warps * count for count in split_at_loop(code)]


def split_at_loop(machine_code: str) -> tuple[int, int]:
    """How many instructions stand outside the code's one loop, and how many inside it."""
    addresses, loops = [], []
    for address, text in re.findall(r"/\*([0-9a-f]+)\*/\s+([^;]+?)\s*;", machine_code):
        addresses.append(int(address, 16))
        jump = re.search(r"BRA.*0x([0-9a-f]+)", text)
        if jump and int(jump[1], 16) < addresses[-1]:
            loops.append(len(addresses) - addresses.index(int(jump[1], 16)))
        if text == "EXIT":  # what follows is only for a warp whose threads part
            break
    if len(loops) > 1:
        raise ValueError(f"the compiled code has {len(loops)} loops, whose trips are not known")
    return len(addresses) - sum(loops), sum(loops)


def expected_trips(chunk: int, rows: int, zeros: float) -> float:
    """The mean number of trips that take a chunk's live rows, `rows` at a time."""
    mean = 0.0
    for live in range(chunk + 1):
        chance = math.comb(chunk, live) * (1 - zeros) ** live * zeros ** (chunk - live)
        mean += chance * math.ceil(live / rows)
    return mean


def summary(count: Count) -> dict[str, str]:
    """One row of the table, as text."""
    return {
        "GPU": f"{CARDS[count.target].name} ({count.target})",
        "kernel": count.kernel,
        "zeros": f"{count.zeros:.0%}",
        "instructions": f"{count.instructions:,.0f}",
        "atomic adds": f"{count.atomic_adds:,}",
        "stored sums": f"{count.stored_sums:,}",
        "µs by instructions": f"{count.instruction_seconds * 1e6:.1f}",
        "µs by bytes": f"{count.byte_seconds * 1e6:.1f}",
    }
