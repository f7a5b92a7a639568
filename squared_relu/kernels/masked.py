"""The Triton kernel that only masks its loads: the first step towards `gpu.packed_kernel`.

It reads the live rows and no others, but runs every instruction for the dead ones too. No back
end uses it. Chapter 7 teaches it, and the GPU benchmark times it beside the packed kernel.
"""

# Triton reads a kernel's annotations as its own types, so the kernels carry only those.
# mypy: allow-untyped-defs

import torch
from torch import Tensor

from .launch import launch
from .portable import tl, triton


@triton.autotune(
    [  # 32 weights for each thread; at 64, some shapes spill out of the registers
        triton.Config({"ROWS": 64, "COLUMNS": 128}, num_warps=8),
        triton.Config({"ROWS": 128, "COLUMNS": 64}, num_warps=8),
        triton.Config({"ROWS": 32, "COLUMNS": 128}, num_warps=4),
    ],
    key=["hidden", "width"],
    restore_value=["out_ptr"],  # tuning runs the kernel many times, and every run adds to out
)
@triton.jit
def down_kernel(
    h_ptr, rows_ptr, out_ptr, tokens, hidden, width, ROWS: tl.constexpr, COLUMNS: tl.constexpr
):
    """out += h @ rows. A program takes one token, and one tile of `rows`."""
    token = tl.program_id(0).to(tl.int64)
    column = tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS)
    row = tl.program_id(2).to(tl.int64) * ROWS + tl.arange(0, ROWS)
    h = tl.load(h_ptr + token * hidden + row, mask=row < hidden, other=0.0).to(tl.float32)

    # This mask is the whole saving: where it is false, nothing is fetched. A NaN keeps its row.
    wanted = (h != 0)[:, None] & (column < width)[None, :]
    w = tl.load(rows_ptr + row[:, None] * width + column[None, :], mask=wanted, other=0.0)
    total = tl.sum(h[:, None] * w.to(tl.float32), axis=0)
    tl.atomic_add(out_ptr + token * width + column, total, mask=column < width, sem="relaxed")


def down(h: Tensor, rows: Tensor) -> Tensor:
    """As `gpu.down`, in float32."""
    tokens, hidden = h.shape
    width = rows.shape[1]
    out = h.new_zeros((tokens, width), dtype=torch.float32)

    def grid(meta: dict[str, int]) -> tuple[int, int, int]:
        return tokens, triton.cdiv(width, meta["COLUMNS"]), triton.cdiv(hidden, meta["ROWS"])

    launch(
        down_kernel,
        grid,
        h_ptr=h, rows_ptr=rows, out_ptr=out, tokens=tokens, hidden=hidden, width=width,
    )  # fmt: skip
    return out
