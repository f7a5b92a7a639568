"""Vectors of 32 floats for Numba: the CPU's counterpart of `tl.load`, `tl.store` and `tl.sum`.

Numba has no 16-bit floats and no prefetch, so these few operations are written in LLVM's own
terms. LLVM maps them to whatever the processor has: AVX-512, AVX2 or NEON. Nothing here checks
bounds.
"""

from typing import Any

import numpy as np
import torch
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.registry import cpu_target
from numba.extending import intrinsic, models, register_model

LANES = 32
CACHE_LINE = 64

_TRIPLE, _PROCESSOR, _FEATURES = cpu_target.target_context.codegen().magic_tuple()
# Four dot products of 32 lanes would take every register of AVX2 or NEON, and spill to memory.
SUM_LANES = LANES if "+avx512f" in _FEATURES else LANES // 2
# How far ahead four streams prefetch, and into which level of cache: about the best that we
# measured on Zen 3 to 5 and a Xeon. Zen 4 reads about a tenth faster by way of its second level.
# Half of each distance must be a whole number of float32 vectors.
if _PROCESSOR == "znver4":
    AHEAD_BYTES, CACHE_LEVEL = 2560, 2
else:
    AHEAD_BYTES, CACHE_LEVEL = 768 if _PROCESSOR.startswith("znver") else 1536, 1

# A value of the NumPy type that stands for each torch dtype. The 16-bit floats travel as bits.
STAND_INS = {
    torch.float32: np.float32(0),
    torch.bfloat16: np.uint16(0),
    torch.float16: np.int16(0),
}

_I32, _F32 = ir.IntType(32), ir.FloatType()
_FLOATS = ir.VectorType(_F32, LANES)


class _Vector(types.Type):
    def __init__(self, lanes: int, whole: bool = False) -> None:
        self.lanes, self.whole = lanes, whole
        super().__init__(f"{'integers' if whole else 'vector'}{lanes}")


@register_model(_Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        lane = _I32 if numba_type.whole else _F32
        super().__init__(manager, numba_type, ir.VectorType(lane, numba_type.lanes))


_vector = _Vector(LANES)


def _element(context: Any, builder: Any, kind: Any, args: Any) -> Any:
    """A pointer to `matrix[row, column]`, which are the first three arguments."""
    matrix = context.make_array(kind)(context, builder, args[0])
    return cgutils.get_item_pointer(context, builder, kind, matrix, args[1:3])


def _stored(context: Any, builder: Any, kind: Any, args: Any) -> Any:
    """The vector that starts there, as it is stored."""
    vector = ir.VectorType(context.get_data_type(kind.dtype), LANES)
    at = builder.bitcast(_element(context, builder, kind, args), vector.as_pointer())
    return builder.load(at, align=1)


def _lanes(builder: Any, vector: Any, lanes: range) -> Any:
    return builder.shuffle_vector(vector, vector, ir.VectorType(_I32, len(lanes))(list(lanes)))


def _widen(builder: Any, value: Any, stored: Any) -> Any:
    """Convert one stored number, or a vector of them, to float32."""

    def shaped(scalar: Any) -> Any:
        return ir.VectorType(scalar, LANES) if isinstance(value.type, ir.VectorType) else scalar

    ints, floats = shaped(_I32), shaped(_F32)
    if stored == types.float32:
        return value
    if stored == types.int8:
        return builder.sitofp(value, floats)
    if stored == types.uint16:  # a bfloat16 is the top half of a float32
        return builder.bitcast(builder.shl(builder.zext(value, ints), ints(16)), floats)
    if not _TRIPLE.startswith("x86") or "+f16c" in _FEATURES:
        return builder.fpext(builder.bitcast(value, shaped(ir.HalfType())), floats)
    # Some virtual machines cannot convert float16, and LLVM would abort. Move the sign, exponent
    # and fraction into place; fill the exponent of an infinity or NaN; correct the others' bias.
    bits = builder.and_(builder.shl(builder.sext(value, ints), ints(13)), ints(0x8FFFE000))
    special = builder.icmp_unsigned("==", builder.and_(bits, ints(0x0F800000)), ints(0x0F800000))
    bits = builder.select(special, builder.or_(bits, ints(0x70000000)), bits)
    return builder.fmul(builder.bitcast(bits, floats), floats(2.0**112))


@intrinsic
def pointer(_: Any, address: Any, like: Any) -> Any:
    """A tensor's `data_ptr()` as a pointer to numbers of the type of `like`."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.inttoptr(args[0], context.get_value_type(signature.return_type))

    return types.CPointer(like)(address, like), emit


@intrinsic
def load(_: Any, matrix: Any, row: Any, column: Any) -> Any:
    """`matrix[row, column : column + LANES]` in float32."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _widen(builder, _stored(context, builder, matrix, args), matrix.dtype)

    return _vector(matrix, types.intp, types.intp), emit


@intrinsic
def load_one(_: Any, matrix: Any, row: Any, column: Any) -> Any:
    """`matrix[row, column]` in float32."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        value = builder.load(_element(context, builder, matrix, args))
        return _widen(builder, value, matrix.dtype)

    return types.float32(matrix, types.intp, types.intp), emit


@intrinsic
def nonzero_bits(_: Any, matrix: Any, row: Any, column: Any) -> Any:
    """A bit for each lane that `load` would read, which is set unless that is zero. NaN sets it."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        values = _widen(builder, _stored(context, builder, matrix, args), matrix.dtype)
        bits = builder.bitcast(builder.fcmp_unordered("!=", values, _FLOATS(None)), _I32)
        return builder.zext(bits, context.get_value_type(types.int64))

    return types.int64(matrix, types.intp, types.intp), emit


@intrinsic
def store(_: Any, matrix: Any, row: Any, column: Any, vector: Any) -> Any:
    """Write a vector to a float32 matrix."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        at = builder.bitcast(_element(context, builder, matrix, args), _FLOATS.as_pointer())
        builder.store(args[3], at, align=1)

    return types.void(matrix, types.intp, types.intp, _vector), emit


@intrinsic
def prefetch(_: Any, matrix: Any, row: Any, column: Any) -> Any:
    """Ask for what `load` would read to be brought into cache, without waiting."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        at = builder.bitcast(_element(context, builder, matrix, args), cgutils.voidptr_t)
        hints = _I32(0), _I32(4 - CACHE_LEVEL), _I32(1)  # to read, how near, and data
        for offset in range(0, LANES * matrix.dtype.bitwidth // 8, CACHE_LINE):
            line = builder.gep(at, [_I32(offset)])
            _call(builder, "llvm.prefetch.p0", ir.VoidType(), line, *hints)

    return types.void(matrix, types.intp, types.intp), emit


@intrinsic
def splat(_: Any, value: Any) -> Any:
    """A vector with `value` in every lane."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        first = builder.insert_element(_FLOATS(ir.Undefined), args[0], _I32(0))
        return builder.shuffle_vector(first, first, ir.VectorType(_I32, LANES)(0))

    return _vector(types.float32), emit


@intrinsic
def fma(_: Any, a: Any, b: Any, c: Any) -> Any:
    """`a * b + c`, lane by lane."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _call(builder, f"llvm.fmuladd.v{LANES}f32", _FLOATS, *args)

    return _vector(_vector, _vector, _vector), emit


@intrinsic
def zero_sums(_: Any, x: Any) -> Any:
    """Zeros in which `dot` gathers the products of `x`, with as many lanes as suit them."""
    sums = _Vector(SUM_LANES) if x.dtype == types.float32 else _Vector(LANES // 2, whole=True)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return context.get_value_type(sums)(None)

    return sums(x), emit


@intrinsic
def dot(_: Any, x: Any, token: Any, matrix: Any, row: Any, column: Any, sums: Any) -> Any:
    """`sums` plus the products of `x[token]` and `matrix[row]`, in `LANES` columns from `column`.

    `x` is float32, or else int16 beside an int8 matrix.
    """

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        a = _stored(context, builder, x, (args[0], args[1], args[4]))
        b, found = _stored(context, builder, matrix, args[2:5]), args[5]
        if sums.whole:  # multiplying and adding neighbours is one instruction on x86
            products = builder.mul(*(builder.sext(v, ir.VectorType(_I32, LANES)) for v in (a, b)))
            even, odd = (_lanes(builder, products, range(first, LANES, 2)) for first in (0, 1))
            return builder.add(found, builder.add(even, odd))
        b = _widen(builder, b, matrix.dtype)
        for first in range(0, LANES, sums.lanes):
            parts = (_lanes(builder, v, range(first, first + sums.lanes)) for v in (a, b))
            found = _call(builder, f"llvm.fmuladd.v{sums.lanes}f32", found.type, *parts, found)
        return found

    return sums(x, types.intp, matrix, types.intp, types.intp, sums), emit


@intrinsic
def total(_: Any, vector: Any) -> Any:
    """The sum of the lanes, in any order."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        floats = ir.VectorType(_F32, vector.lanes)
        lanes = builder.sitofp(args[0], floats) if vector.whole else args[0]
        name = f"llvm.vector.reduce.fadd.v{vector.lanes}f32"
        return _call(builder, name, _F32, _F32(0), lanes, fastmath=("reassoc",))

    return types.float32(vector), emit


def _call(builder: Any, name: str, returns: Any, *args: Any, fastmath: tuple[str, ...] = ()) -> Any:
    kind = ir.FunctionType(returns, [arg.type for arg in args])
    function = cgutils.get_or_insert_function(builder.module, kind, name)
    return builder.call(function, args, fastmath=fastmath)
