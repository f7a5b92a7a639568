"""A batch's activations with the zeros left out, and the products that can be made with them."""

from typing import NamedTuple

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor

from . import batch, threads
from .simd import as_array


class Packed(NamedTuple):
    """A matrix in compressed sparse row form, as `batch` describes it."""

    indptr: ndarray
    indices: ndarray
    values: ndarray

    def times(self, dense: Tensor, out: Tensor | None = None) -> Tensor:
        """`self @ dense`, in float32."""
        if out is None:
            out = dense.new_empty(len(self.indptr) - 1, dense.shape[1], dtype=torch.float32)
        work = dense.numel() + len(self.values) * dense.shape[1]
        threads.run(batch.product, work, self, as_array(dense), as_array(out))
        return out

    def sample(self, left: Tensor, right: Tensor) -> ndarray:
        """The values of `left @ right.T` where this matrix has its own."""
        out = self._replace(values=np.empty_like(self.values))
        work = right.numel() + len(self.values) * left.shape[1]
        threads.run(batch.sampled, work, out, as_array(left.contiguous()), as_array(right))
        return out.values

    def gather(self, dense: Tensor) -> ndarray:
        """The values of `dense` where this matrix has its own."""
        rows = np.arange(len(dense)).repeat(np.diff(self.indptr))
        return as_array(dense)[rows, self.indices]

    def transposed(self, columns: int) -> "Packed":
        from scipy.sparse import csr_array

        shape = len(self.indptr) - 1, columns
        turned = csr_array((self.values, self.indices, self.indptr), shape).tocsc()
        return Packed(turned.indptr.astype(np.intp), turned.indices.astype(np.uint32), turned.data)


def pack(h: Tensor, most: float) -> Packed | None:
    """The float32 matrix `h` without its zeros, or None if over the share `most` of it is left."""
    parts = threads.run(batch.pack, h.numel(), as_array(h.contiguous()), float(most * h.numel()))
    return Packed(*parts) if parts else None
