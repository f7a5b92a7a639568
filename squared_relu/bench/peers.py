"""What a user would otherwise write: the contenders that our kernels are timed against."""

import contextlib
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..ffn import UNGATED

Product = Callable[[Tensor, Tensor], Any]


def dense_down(dtype: torch.dtype, device: torch.device) -> dict[str, Product]:
    """Dense products of `h` and `rows`, in both layouts, since either may be the faster.

    The "linear" ones read the same memory as a Linear's (dim, hidden) weight. That is another
    matrix of the same size, which takes the same time as the transposed one would.
    """
    peers: dict[str, Product] = {"F.linear": lambda h, rows: F.linear(h, _as_weight(rows))}
    if dtype == torch.float32 or device.type != "cpu":  # on a CPU, 16-bit can be 25 times slower
        peers["h @ rows"] = torch.matmul
    if dtype == torch.float32 and device.type == "cpu":
        peers["NumPy linear"] = lambda h, rows: h.numpy() @ _as_weight(rows).numpy().T
        peers["NumPy rows"] = lambda h, rows: h.numpy() @ rows.numpy()
    return peers


def _as_weight(rows: Tensor) -> Tensor:
    return rows.view(rows.shape[::-1])


def gather(h: Tensor, rows: Tensor) -> Tensor:
    """Copy out the live rows, then multiply: the obvious sparse code."""
    live = h.any(dim=0).nonzero()[:, 0]
    return h[:, live] @ rows.index_select(0, live)


def torch_sparse(h: Tensor, rows: Tensor) -> Tensor:
    return torch.sparse.mm(h.to_sparse(), rows)


def embedding_bag(h: Tensor, rows: Tensor) -> Tensor:
    """Weighted sums of rows. A bag runs on one thread, so a lone token is cut into several."""
    tokens, live = h.nonzero(as_tuple=True)
    if len(h) == 1:
        bags = torch.get_num_threads()
        starts = torch.arange(bags, device=h.device) * len(live) // bags
    else:
        starts = torch.searchsorted(tokens.contiguous(), torch.arange(len(h), device=h.device))
    sums = F.embedding_bag(live, rows, starts, mode="sum", per_sample_weights=h[tokens, live])
    return sums.sum(dim=0, keepdim=True) if len(h) == 1 else sums


SPARSE_DOWN: dict[str, Product] = {
    "gather": gather,
    "torch.sparse": torch_sparse,
    "embedding_bag": embedding_bag,
}


def masked_down(h: Tensor, rows: Tensor) -> Tensor:
    """The Triton kernel that masks its loads, and does not pack."""
    from ..kernels import masked

    return masked.down(h, rows).to(rows.dtype)


def torch_block(
    x: Tensor, up: nn.Linear, down: nn.Linear, activation: str, gate: nn.Linear | None = None
) -> Tensor:
    h = UNGATED[activation]((gate or up)(x))
    return down(h * up(x) if gate else h)


def numpy_block(
    x: Tensor, up: nn.Linear, down: nn.Linear, activation: str, gate: nn.Linear | None = None
) -> np.ndarray:
    h = np.maximum(_numpy_linear(x.numpy(), gate or up), 0)
    h = h * h if activation == "relu2" else h
    return _numpy_linear(h * _numpy_linear(x.numpy(), up) if gate else h, down)


def _numpy_linear(x: np.ndarray, layer: nn.Linear) -> np.ndarray:
    out = x @ layer.weight.numpy(force=True).T
    return out if layer.bias is None else out + layer.bias.numpy(force=True)


def dense_block(
    x: Tensor,
    up: nn.Linear,
    down: nn.Linear,
    activation: str,
    compiled: bool,
    gate: nn.Linear | None = None,
) -> dict[str, Callable[..., Any]]:
    """The dense blocks that run on this example. `torch.compile` needs a C++ compiler."""
    peers: dict[str, Callable[..., Any]] = {"PyTorch": torch_block}
    if x.dtype == torch.float32 and x.is_cpu:
        peers["NumPy"] = numpy_block
    if compiled:
        with contextlib.suppress(Exception):
            (function := torch.compile(torch_block, dynamic=False))(x, up, down, activation, gate)
            peers["torch.compile"] = function
    return peers
