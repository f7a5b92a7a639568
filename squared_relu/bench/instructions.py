"""How many instructions the down kernels run on a GPU, counted with no GPU.

The count is of *warp instructions*, each of which 32 threads run together. It comes from the
machine code: a loop's instructions count once for each trip that random zeros make it take, on
average. A branch may skip a few of the rest, so the count errs on the high side.
"""

import math
import re
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch

from ..kernels import gpu, launch, masked, toolchain, triton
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
    card, config = CARDS[target], KERNELS[kernel].configs[0].kwargs
    half, sums = torch.empty(16, dtype=torch.float16), torch.empty(16)  # only their types matter
    arguments, rows, summing = [half, half, sums, 1, hidden, dim], config["ROWS"], 0
    chunk = gpu.CHUNK if (packed := kernel == "packed") else rows
    chunks = triton.cdiv(hidden, chunk)
    if packed:
        arguments += [chunk]
        once, looped = _for_a_chunk(target, gpu.sum_kernel, dim, sums, None, half, chunks, 1, dim)
        summing = once + looped * triton.cdiv(chunks, gpu.sum_kernel.configs[0].kwargs["ROWS"])
    once, looped = _for_a_chunk(target, KERNELS[kernel], dim, *arguments)
    added, stored, counts = chunks * dim * (not packed), chunks * dim * packed, []
    for zeros in ZEROS:
        total = chunks * (once + looped * expected_trips(min(chunk, hidden), rows, zeros)) + summing
        reading = traffic.down_bytes(dim, hidden, zeros, half.itemsize) / card.bandwidth
        issuing = total / card.rate
        counts.append(Count(kernel, target, zeros, total, added, stored, issuing, reading))
    return counts


def _for_a_chunk(target: str, kernel: Any, dim: int, *arguments: Any) -> list[int]:
    """`split_at_loop`, over all the warps that it takes to cover `dim` columns."""
    options, config = launch.options(kernel, *toolchain.TARGETS[target][:2]), kernel.configs[0]
    code = toolchain.compile_for(target, kernel, *arguments, **options).machine_code
    warps = triton.cdiv(dim, config.kwargs["COLUMNS"]) * config.num_warps
    return [warps * count for count in split_at_loop(code)]


def split_at_loop(machine_code: str) -> tuple[int, int]:
    """How many instructions stand outside the code's one loop, and how many inside it."""
    listing = re.findall(r"/\*([0-9a-f]+)\*/\s+([^;]+);", machine_code)
    addresses, texts = [int(at, 16) for at, _ in listing], [text.strip() for _, text in listing]
    texts = texts[: texts.index("EXIT") + 1]  # what follows is only for a warp whose threads part
    loops = [
        place + 1 - addresses.index(int(jump[1], 16))
        for place, text in enumerate(texts)
        if (jump := re.search(r"BRA.*0x([0-9a-f]+)", text)) and int(jump[1], 16) < addresses[place]
    ]
    if len(loops) > 1:
        raise ValueError(f"the compiled code has {len(loops)} loops, whose trips are not known")
    return len(texts) - sum(loops), sum(loops)


def expected_trips(chunk: int, rows: int, zeros: float) -> float:
    """The mean number of trips that take a chunk's live rows, `rows` at a time."""
    return sum(
        math.comb(chunk, live) * (1 - zeros) ** live * zeros ** (chunk - live) * -(-live // rows)
        for live in range(chunk + 1)
    )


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
