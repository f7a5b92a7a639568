"""Compiling the loops, with a cache on disk that is optional, and never out of date.

With `cache=True`, Numba raises if no folder can be written, if the disk is full, or if a file in
the cache is damaged or unreadable. Nor does it notice a change in a file that a loop calls into.
"""

import hashlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from numba import njit
from numba.core.caching import FunctionCache

# The inner functions are called only from compiled code, and compile sooner without wrappers.
inner = njit(error_model="numpy", no_cpython_wrapper=True, no_cfunc_wrapper=True)
# For sums whose order does not matter, which can then be vectorised. NaN is still honoured.
in_any_order = njit(error_model="numpy", no_cpython_wrapper=True, fastmath={"reassoc"})
# For the innermost ones, which allocate nothing, and so need count no references.
inlined = njit(error_model="numpy", no_cpython_wrapper=True, forceinline=True, _nrt=False)


def entry(function: Callable[..., object]) -> Any:
    """For a function that Python calls."""
    dispatcher = njit(error_model="numpy", nogil=True, no_cfunc_wrapper=True)(function)
    with suppress(RuntimeError, OSError):  # there is no folder to use
        dispatcher._cache = _OptionalCache(function)
    return dispatcher


class _OptionalCache(FunctionCache):
    def __init__(self, function: Callable[..., object]) -> None:
        super().__init__(function)
        folders = {Path(__file__).parent, Path(function.__code__.co_filename).parent}
        paths = sorted(path for folder in folders for path in folder.glob("*.py"))
        self._digest = hashlib.sha256(b"".join(path.read_bytes() for path in paths)).hexdigest()

    def _index_key(self, sig: object, codegen: object) -> object:
        return super()._index_key(sig, codegen), self._digest

    def load_overload(self, sig: object, target_context: object) -> object:
        try:
            return super().load_overload(sig, target_context)
        except Exception:  # a damaged pickle can raise anything
            with suppress(OSError):
                self.flush()  # so that what is compiled now can take its place
            return None

    def save_overload(self, sig: object, data: object) -> None:
        with suppress(Exception):
            super().save_overload(sig, data)
