"""Squared-ReLU blocks, and kernels that skip their zeros.

The names in `__init__.pyi` load on first use, so `squared-relu --help` does not wait for torch.
"""

import lazy_loader

__version__ = "0.2.0"
__getattr__, __dir__, _ = lazy_loader.attach_stub(__name__, __file__)

# `Decoder` loads Numba, and so is left out of `import *`.
__all__ = [
    "SparseFFN",
    "SquaredReLUFFN",
    "make_ffn",
    "sparse_down",
    "sparsify",
    "sparsity",
    "track_sparsity",
]
