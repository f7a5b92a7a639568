"""What a simulated kernel computes with: blocks of numbers, with Triton's rules for their types.

Values known at compile time stay plain Python numbers. Everything else is a `Block`.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from types import SimpleNamespace
from typing import Self

import numpy as np
from numpy import ndarray
from numpy.lib.mixins import NDArrayOperatorsMixin

from .program import KernelError, running

MAX_ELEMENTS = 2**20  # Triton's limit for one block
BOOL, INT, FLOAT, POINTER = range(4)
DEFINED = np.array(0)  # the `causes` of a block in which nothing is undefined
DTYPES: dict[str, DType] = {}  # by their names in Triton, NumPy, torch and Python

_KINDS = {  # for each of NumPy's: ours, and the tests such as `is_int()` that it passes
    "b": (BOOL, "bool int int_unsigned"),
    "u": (INT, "int int_unsigned"),
    "i": (INT, "int int_signed"),
    "f": (FLOAT, "floating standard_floating"),
}


class DType:
    """A type of number. `name` is as Triton prints it, and `numpy` is the type that holds it."""

    def __init__(self, name: str, alias: str = "", held_in: str = "") -> None:
        self.name = name
        self.numpy = np.dtype(held_in or alias or name)
        self.primitive_bitwidth = int(name.lstrip("uintbfp"))
        self.kind, traits = _KINDS[self.numpy.kind]
        self.traits = f"{name} {traits}"
        self.signed = self.numpy.kind in "if"
        self.rank = self.kind, self.primitive_bitwidth, name  # a sum has the type of higher rank
        self.element_ty = self.scalar = self
        DTYPES[name] = DTYPES[alias or name] = self

    def __getattr__(self, name: str) -> Callable[[], bool]:
        if not name.startswith("is_"):
            raise AttributeError(f"a type such as {self} has no .{name}")
        return lambda: name[3:] in self.traits.split()

    def __repr__(self) -> str:
        return self.name


int1 = DType("int1", "bool")
int8 = DType("int8")
int16 = DType("int16")
int32 = DType("int32", "int", held_in="int32")
int64 = DType("int64")
uint8 = DType("uint8")
uint16 = DType("uint16")
uint32 = DType("uint32")
uint64 = DType("uint64")
bfloat16 = DType("bf16", "bfloat16", held_in="float32")
float16 = DType("fp16", "float16")
float32 = DTYPES["float"] = DType("fp32", "float32")
float64 = DType("fp64", "float64")


def find_type(foreign: object) -> DType | None:
    """Our twin of a type of NumPy, torch, Python or the real Triton, or of its name."""
    name = getattr(foreign, "__name__", str(foreign))
    return DTYPES.get(name.rpartition(".")[2])


def as_block(value: object, dtype: DType | None = None) -> Block:
    """A block of this type, or of its own. NumPy refuses an integer that is out of range."""
    if isinstance(value, Block):
        return value if dtype is None else cast(value, dtype)
    if not isinstance(value, int | float):
        raise KernelError(f"expected a number or a block of numbers, not {value!r}")
    return _constant(value, dtype)


@functools.lru_cache(4096, typed=True)
def _constant(number: float, dtype: DType | None) -> Block:
    if dtype is bfloat16:  # the compiler keeps six decimals of it, and turns any -0.0 into 0.0
        return Block(round(number or 0, 6), dtype)
    return Block(number or 0, dtype or _type_of(number))


def _type_of(number: float) -> DType:
    if isinstance(number, bool):
        return int1
    if isinstance(number, float):
        return float64 if 0 < abs(number) < 2**-126 or 2**128 <= abs(number) < np.inf else float32
    if -(2**31) <= number < 2**32:
        return int32 if number < 2**31 else uint32
    return int64 if number < 2**63 else uint64


def as_mask(value: object) -> Block:
    mask = as_block(True if value is None else value)  # no mask leaves every lane on
    if mask.dtype is not int1:
        raise KernelError(
            "a mask must be true or false, as from a comparison, and so must what and, or, not "
            f"and while test. This is {mask.dtype}; add != 0"
        )
    return mask


def cast(
    input: object, dtype: DType, fp_downcast_rounding: str | None = None, bitcast: bool = False
) -> Block:
    x = as_block(input)
    if dtype is x.dtype:
        return x
    if type(x.dtype) is not DType or type(dtype) is not DType:
        raise KernelError(
            f"a cast from {x.dtype} to {dtype} is outside the simulator, which takes numbers to "
            "a type such as tl.float32; is a tl.load or an .element_ty missing?"
        )
    if fp_downcast_rounding not in (None, "rtne"):
        raise KernelError(f"rounding by {fp_downcast_rounding!r} is outside the simulator")
    if bitcast:
        if x.dtype.primitive_bitwidth != dtype.primitive_bitwidth:
            raise KernelError(f"cannot bitcast {x.dtype} to {dtype}, whose size is different")
        return Block(from_bits(to_bits(x.array, x.dtype), dtype), dtype, x.causes)
    if x.dtype.kind == FLOAT and dtype.kind == INT:
        saturated = _saturated(x.array, dtype)
        whole = Block(saturated, dtype, x.causes)
        return whole.undefine(whole.array != saturated, f"a float was out of range for {dtype}")
    return Block(x.array, dtype, x.causes)


def _saturated(array: ndarray, dtype: DType) -> ndarray:
    """Floats as integers, by NVIDIA's rules, which have nothing narrower than 16 bits."""
    limits = np.iinfo(np.promote_types(dtype.numpy, "i2" if dtype.signed else "u2"))
    top_bit = float(limits.min or 2 ** (limits.bits - 1))  # what NaN gives, to or from 64 bits
    wide = array.itemsize == 8 or limits.bits == 64
    array = np.nan_to_num(array.astype(float), nan=top_bit if wide else 0)
    inside = array.clip(limits.min).astype(limits.dtype)
    return np.where(array >= limits.max, limits.max, inside)


def to_bits(array: ndarray, dtype: DType) -> ndarray:
    """Numbers as they lie in memory, where a bfloat16 is the top half of a float32."""
    return (array.view(np.int32) >> 16).astype(np.int16) if dtype is bfloat16 else array


def from_bits(array: ndarray, dtype: DType) -> ndarray:
    if dtype is bfloat16:
        array = array.view(np.int16).astype(np.int32) << 16
    return array.view(dtype.numpy)


def promote(a: Operand, b: Operand, dividing: bool = False) -> tuple[Block, Block]:
    """Both operands in their common type. A Python number yields to a block of its own kind."""
    first, second = as_block(a), as_block(b)
    x, y = first.dtype, second.dtype
    if POINTER in (x.kind, y.kind):
        raise KernelError("a pointer is an address, not a value; read it with tl.load")
    if x is y and not dividing:  # the usual case
        return first, second
    dtype = x if x.rank > y.rank else y
    of_blocks = [operand.dtype for operand in (a, b) if isinstance(operand, Block)]
    if len(of_blocks) == 1 and of_blocks[0].kind == dtype.kind:
        dtype = of_blocks[0]
    elif dtype is bfloat16 and x is not y:
        dtype = float32
    elif dividing and dtype.kind != FLOAT and x.signed != y.signed:
        raise KernelError(f"cannot divide {x} by {y}: cast both to signed, or both to unsigned")
    if dividing and dtype in (float16, bfloat16):
        dtype = float32
    return as_block(a, dtype), as_block(b, dtype)


def causes_of(*operands: Block) -> ndarray:
    """The `causes` of a result that is undefined wherever one of its operands is."""
    causes = DEFINED
    for x in operands:
        if x.causes is not DEFINED:
            causes = np.maximum(causes, x.causes)
    return causes


_COMPARISONS = "less", "less_equal", "greater", "greater_equal", "equal", "not_equal"
_FOR_FLOATS = "add", "subtract", "multiply", "divide", "remainder"
# An integer operand with this value settles the result, even where the other is undefined.
_SETTLES = {"multiply": 0, "bitwise_and": 0, "bitwise_or": -1}


class Block(NDArrayOperatorsMixin):
    """A value known only at run time: one number, or an array whose sides are powers of two.

    Where an element is undefined, `causes` holds the place of the cause in the program's list,
    counted from 1. Elsewhere it holds 0. It broadcasts to the block's shape.
    """

    def __init__(self, numbers: ndarray | float, dtype: DType, causes: ndarray = DEFINED) -> None:
        array = np.asarray(numbers, dtype.numpy)
        if array.size > MAX_ELEMENTS:
            raise KernelError(f"a block of shape {array.shape} exceeds {MAX_ELEMENTS} elements")
        if dtype is bfloat16:  # NumPy has none, so round a float32 to its top half, ties to even
            bits = array.view(np.uint32)
            rounded = (bits + 0x7FFF + (bits >> 16 & 1)) & 0xFFFF0000
            array = np.where(np.isnan(array), np.nan, rounded.view(np.float32))
        self.array = array
        self.dtype = dtype
        self.shape = array.shape
        self.numel = array.size
        self.causes = causes

    to = cast

    @property
    def type(self) -> object:
        whole = SimpleNamespace(scalar=self.dtype, element_ty=self.dtype, shape=self.shape)
        return whole if self.shape else self.dtype

    def moved(self, move: Callable, *args: object) -> Self:
        """The block that `move(array, *args)` makes by moving elements without changing them."""
        causes = self.causes
        if causes is not DEFINED:
            causes = move(np.broadcast_to(causes, self.shape), *args)
        return type(self)(move(self.array, *args), self.dtype, causes)

    def undefine(self, where: ndarray, reason: str) -> Block:
        if not where.any():
            return self
        program = running()
        program.causes.append(f"On line {program.line} of {program.fn.__name__}, {reason}")
        causes = np.where(where & (self.causes == 0), len(program.causes), self.causes)
        return Block(self.array, self.dtype, causes)

    def rely_on(self, use: str, where: ndarray | bool = True) -> None:
        """Warn if the elements that are put to this use are not all defined."""
        if self.causes is not DEFINED and (cause := np.max(self.causes * where)):
            running().warn(f"{use} depends on an undefined value. {running().causes[cause - 1]}.")

    def __array_ufunc__(self, ufunc: np.ufunc, _: str, *operands: Operand, **out: object) -> Block:
        """Every operator comes here, as NumPy's function for it. Even `+=` makes a new block."""
        name = ufunc.__name__
        if name in ("power", "positive"):
            raise KernelError("Triton has no ** or leading + for run-time values; write x * x")
        left, right = operands
        if name in _COMPARISONS:
            a, b = promote(as_block(left), as_block(right))
            return Block(ufunc(a.array, b.array), int1, causes_of(a, b))

        a, b = promote(left, right, dividing=name in ("divide", "floor_divide", "remainder"))
        if a.dtype.kind != FLOAT:
            return _of_integers(ufunc, a, b, signed_shift=self.dtype.signed)
        if name not in _FOR_FLOATS:
            raise KernelError(f"//, &, |, ^ and shifts need integers or masks, not {a.dtype}")
        operate = _remainder if name == "remainder" else ufunc
        return Block(operate(a.array, b.array), a.dtype, causes_of(a, b))

    def __neg__(self) -> Block:
        return Block(0, self.dtype) - self

    def __invert__(self) -> Block:
        return self ^ Block(np.array(-1), self.dtype)

    def __bool__(self) -> bool:
        if self.numel > 1:
            raise KernelError(
                f"a block of shape {self.shape} is neither true nor false; combine masks with "
                "&, | and ~, and choose between values with tl.where (an if in a combine_fn is "
                "outside the simulator)"
            )
        self.rely_on("This condition")
        return self.dtype.kind == POINTER or bool(self.array)

    def __getitem__(self, index: object) -> Self:
        shape = list(self.shape)
        for axis, part in enumerate(as_tuple(index)):
            if part is None:
                shape.insert(axis, 1)
            elif not (isinstance(part, slice) and part == slice(None)):
                raise KernelError(
                    "a block can be indexed only with : and None, as in x[:, None]; "
                    "to read memory, write tl.load(pointer + offsets)"
                )
        return self.moved(ndarray.reshape, shape)

    def __repr__(self) -> str:
        return f"{self.array} ({self.dtype})"


Operand = Block | float  # which takes in int and bool


def _of_integers(ufunc: np.ufunc, a: Block, b: Block, signed_shift: bool) -> Block:
    """An operator's result for two blocks of one integer type."""
    name = ufunc.__name__
    x, y = a.array, b.array
    causes = causes_of(a, b)
    if causes is not DEFINED and name in _SETTLES:
        settling = cast(_SETTLES[name], a.dtype).array
        for z in a, b:
            causes = np.where((z.array == settling) & (z.causes == 0), 0, causes)
    match name:
        case "divide":
            return a.to(float32) / b.to(float32)
        case "floor_divide" | "remainder":  # towards 0, as in C
            rest = np.fmod(x, y)
            result = Block(rest if name == "remainder" else (x - rest) // y, a.dtype, causes)
            return result.undefine(y == 0, "an integer was divided by zero")
        case "left_shift" | "right_shift":  # promotion does not change the kind of shift
            x = x.astype(f"{'i' if signed_shift else 'u'}{x.itemsize}")
            y = y.astype(np.uint32)  # a GPU reads only 32 bits of the count
        case "add" | "subtract" if a.dtype is int1:  # in one bit, true + true is 0
            ufunc = np.bitwise_xor
    return Block(ufunc(x, y), a.dtype, causes)


def _remainder(a: ndarray, b: ndarray) -> ndarray:
    return np.where(np.isinf(b), a, a - np.trunc(a / b).astype(float) * b)  # NVIDIA's formula


def as_tuple(value: object) -> tuple:
    return value if isinstance(value, tuple) else (value,)
