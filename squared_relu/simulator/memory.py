"""A kernel's tensor arguments as memory, and the pointers into them."""

import sys
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy import ndarray
from numpy.lib.array_utils import byte_bounds
from numpy.lib.stride_tricks import as_strided

from . import values
from .program import KernelError, OutOfBounds, Shape
from .values import Block, DType, Operand, as_block


@dataclass(frozen=True)
class Access:
    """One `tl.load`, `tl.store` or atomic operation of one program."""

    program: Shape
    line: int  # in the file or cell that holds the kernel
    kind: str  # "load", "store", "atomic_add" and so on
    argument: str
    offsets: ndarray  # in elements from the argument's start, where the mask was true
    itemsize: int
    size: int  # the pointers in the block, whether their mask was true or not

    @property
    def bytes(self) -> int:
        """An address that appears twice in one access is fetched, and counted, once."""
        return len(np.unique(self.offsets)) * self.itemsize


def is_tensor(value: object) -> bool:
    return isinstance(value, getattr(sys.modules.get("torch"), "Tensor", ()))


@dataclass(unsafe_hash=True)
class Memory(DType):
    """An argument as a kernel sees it: a flat run of elements. It is its pointers' type, too."""

    element_ty: DType  # all that a kernel sees when it compares two pointers' types
    kind = values.POINTER
    traits = "ptr"
    numpy = values.int64.numpy

    def __init__(self, name: str, argument: Any) -> None:
        dtype = values.find_type(argument.dtype)
        if dtype is None:
            raise KernelError(f"the type {argument.dtype} is outside the simulator")
        array = argument
        if is_tensor(argument):
            if not argument.is_cpu:
                raise KernelError(f"the simulator takes tensors on the CPU, not {argument.device}")
            if dtype is values.bfloat16:  # which NumPy lacks
                array = argument.view(sys.modules["torch"].int16)
            array = array.detach().numpy()
        if any(stride < 0 or stride % array.itemsize for stride in array.strides):
            raise KernelError(f"{name} must step forwards by whole elements; pass a copy of it")
        self.name = name
        self.argument = argument
        self.element_ty = dtype
        self.accesses: list[Access] = []
        self.array = array
        self.strides = tuple(stride // array.itemsize for stride in array.strides)
        start, end = byte_bounds(array)
        self.flat = as_strided(array, [(end - start) // array.itemsize], [array.itemsize])
        self.gaps = None
        if not array.flags.forc:
            self.gaps = np.ones(len(self.flat), bool)
            self.shaped(self.gaps).fill(False)

    def shaped(self, flat: ndarray) -> ndarray:
        """A view of an array as long as `self.flat`, with the argument's shape and strides."""
        return as_strided(flat, self.array.shape, [step * flat.itemsize for step in self.strides])

    def bounds_error(self, kind: str, offsets: ndarray) -> OutOfBounds | None:
        outside = offsets.view(np.uint64) >= len(self.flat)  # a negative offset is huge, unsigned
        if self.gaps is not None and not outside.any():
            outside = self.gaps[offsets]
        if not outside.any():
            return None
        view = f", as a view with shape {self.array.shape} and strides {self.strides}"
        return OutOfBounds(
            f"tl.{kind} is out of bounds: {self.name} has {self.array.size} elements"
            f"{'' if self.gaps is None else view}, and offset {offsets[outside][0]} is outside it "
            f"({outside.sum()} of {len(offsets)} offsets are).\n"
            "Check the offsets, and mask those past the edge"
        )

    def read(self, offsets: ndarray) -> ndarray:
        return values.from_bits(self.flat[offsets], self.element_ty)

    def write(self, offsets: ndarray, numbers: ndarray) -> None:
        self.flat[offsets] = values.to_bits(numbers, self.element_ty)

    def __repr__(self) -> str:
        return f"pointers to {self.element_ty}"


class Pointer(Block):
    """An address in one argument, or a block of them, held as offsets from its first element."""

    dtype: Memory

    def __array_ufunc__(self, ufunc: np.ufunc, _: str, *operands: Operand, **out: object) -> Block:
        step = as_block(operands[-1] if self is operands[0] else operands[0])
        if ufunc is np.subtract and self is operands[0]:
            step = -step
        elif ufunc is not np.add:
            raise KernelError("a pointer is an address, not a value; read it with tl.load")
        if step.dtype.kind >= values.FLOAT:
            raise KernelError("a pointer moves by integers, not floats or pointers; divide with //")
        offsets = self.array + step.array.astype(np.int64)
        return Pointer(offsets, self.dtype, values.causes_of(self, step))
