"""What a user would otherwise write: the contenders that our kernels are timed against."""

import contextlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

Peers = dict[str, Callable[..., object]]  # by name, each a function of an input and its weights
Array = TypeVar("Array", Tensor, np.ndarray)


def dense_down(dtype: torch.dtype, device: torch.device) -> Peers:
    """Dense products of `h` and `rows`, in both layouts, since either may be the faster.

    The "linear" ones read the same memory as a Linear's (dim, hidden) weight. That is another
    matrix of the same size, which takes the same time as the transposed one would.
    """
    peers: Peers = {"F.linear": lambda h, rows: F.linear(h, _as_weight(rows))}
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


SPARSE_DOWN: Peers = {
    "gather": gather,
    "torch.sparse": torch_sparse,
    "embedding_bag": embedding_bag,
}


def masked_down(h: Tensor, rows: Tensor) -> Tensor:
    """The Triton kernel that masks its loads, and does not pack."""
    from ..kernels import masked  # late, since importing Triton takes a while

    return masked.down(h, rows).to(rows.dtype)


@dataclass(frozen=True)
class Block:
    """A dense block that any library can run."""

    up: nn.Linear
    down: nn.Linear
    gate: nn.Linear | None
    activation: str  # "relu2" or "relu"

    @property
    def first(self) -> nn.Linear:
        """The projection that finds the zeros."""
        return self.gate or self.up

    def forward(self, x: Array, linear: Callable[[nn.Linear, Array], Array]) -> Array:
        h = linear(self.first, x).clip(min=0)
        if self.activation == "relu2":
            h = h * h
        if self.gate:
            h = h * linear(self.up, x)
        return linear(self.down, h)


def _torch_linear(layer: nn.Linear, x: Tensor) -> Tensor:
    return layer(x)


def _numpy_linear(layer: nn.Linear, x: np.ndarray) -> np.ndarray:
    out = x @ layer.weight.numpy(force=True).T
    return out if layer.bias is None else out + layer.bias.numpy(force=True)


def dense_blocks(blocks: list[Block], example: Tensor, compiled: bool) -> Peers:
    """Each way to run the block of some number on an input like `example`."""
    peers: Peers = {"PyTorch": lambda x, number: blocks[number].forward(x, _torch_linear)}
    if example.dtype == torch.float32 and example.is_cpu:
        peers["NumPy"] = lambda x, number: blocks[number].forward(x.numpy(), _numpy_linear)
    if compiled:
        with contextlib.suppress(Exception):  # it needs a C++ compiler
            forward = torch.compile(Block.forward, dynamic=False)
            forward(blocks[0], example, _torch_linear)
            peers["torch.compile"] = lambda x, number: forward(blocks[number], x, _torch_linear)
    return peers
