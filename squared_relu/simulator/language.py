"""The simulator's `tl`: the part of `triton.language` that it covers, under the same names."""

import builtins
import operator
from collections.abc import Callable, Iterator
from functools import partial, partialmethod
from math import erf as _erf
from types import SimpleNamespace
from typing import Any

import numpy as np

from .memory import Access, Pointer
from .program import RUNNING, KernelError, Shape, running
from .tracing import TRACE
from .values import (  # noqa: F401 (kernels name every type)
    DEFINED,
    FLOAT,
    MAX_ELEMENTS,
    Block,
    DType,
    Operand,
    as_block,
    as_mask,
    as_tuple,
    bfloat16,
    cast,
    causes_of,
    float16,
    float32,
    float64,
    int1,
    int8,
    int16,
    int32,
    int64,
    promote,
    uint8,
    uint16,
    uint32,
    uint64,
)

tensor = Block
float8e4nv = float8e5 = "float8, which is outside the simulator"  # for comparing types only
PropagateNan = SimpleNamespace(NONE="NONE", ALL="ALL")


class constexpr:
    """Marks a parameter, or wraps a global, whose value is fixed when the kernel is compiled."""

    value: object

    def __new__(cls, value: object) -> Any:
        if RUNNING.get(None):
            return value
        wrapper = super().__new__(cls)
        wrapper.value = value
        return wrapper


def _fixed(what: str, *numbers: object) -> None:
    if not all(isinstance(number, int) for number in numbers):
        raise KernelError(
            f"{what} must be known at compile time: use integer literals, or names annotated "
            "with `: tl.constexpr` (a plain assignment makes a run-time value)"
        )


def _shape(sides: tuple, what: str = "each side of a block") -> tuple:
    shape = sides[0] if sides and isinstance(sides[0], tuple) else sides
    _fixed(what, *shape)
    for side in shape:
        if side < 1 or side & (side - 1):
            raise KernelError(f"{what} must be a power of 2, not {side}; round up, and mask")
    return shape


# Programs, loops and checks


def _along(axis: int, numbers: Shape) -> Block:
    _fixed("the axis", axis)
    if axis not in (0, 1, 2):
        raise KernelError(f"the axis must be 0, 1 or 2, not {axis}")
    return Block(numbers[axis], int32)


def program_id(axis: int) -> Block:
    return _along(axis, (*running().index, 0, 0))


def num_programs(axis: int) -> Block:
    return _along(axis, (*running().grid, 1, 1))


def range(
    arg1: Operand, arg2: Operand | None = None, step: Operand | None = None,
    num_stages: object = None, loop_unroll_factor: object = None,
    disallow_acc_multi_buffer: bool = False, flatten: bool = False, warp_specialize: bool = False,
    disable_licm: bool = False,
) -> Iterator[Block]:  # fmt: skip
    bounds = list(map(as_block, _bounds(arg1, arg2, step)))
    for bound in bounds:
        if bound.shape or bound.dtype.kind >= FLOAT:
            raise KernelError("the bounds of a loop must be single integers")
        bound.rely_on("This loop")
    if isinstance(step, Block) and step.array < 0:
        raise KernelError("a GPU counts down only if the step is known at compile time")
    dtype = builtins.max(bounds, key=lambda bound: bound.dtype.rank).dtype
    for i in builtins.range(*(int(bound.to(dtype).array) for bound in bounds)):
        yield Block(i, dtype)


def static_range(arg1: int, arg2: int | None = None, step: int | None = None) -> builtins.range:
    return builtins.range(*_bounds(arg1, arg2, step))


def _bounds(arg1: object, arg2: object, step: object) -> tuple:
    step = 1 if step is None else step
    return (0, arg1, step) if arg2 is None else (arg1, arg2, step)


def static_assert(cond: bool, msg: str = "") -> None:
    _fixed("the condition of tl.static_assert", cond)
    device_assert(cond, msg)


def device_assert(cond: Operand, msg: str = "", mask: object = None) -> None:
    if not where(True if mask is None else mask, cond, True).array.all():
        raise KernelError(f"assertion failed. {msg}")


def assume(cond: Operand) -> None:
    device_assert(cond, "The compiler relies on tl.assume, so a GPU could do anything")


def static_print(*values: object, **options: Any) -> None:
    if not any(running().index):  # it prints as the kernel is compiled, and not for each program
        print(*values, **options)


def device_print(prefix: str, *args: object) -> None:
    if not isinstance(prefix, str):
        raise KernelError('in a kernel, print takes a string first, as in print("x", x)')
    print(f"program {running().index} {prefix}", *args)


def debug_barrier() -> None:
    """Threads are always in step here, and each launch ends before the next begins."""


def multiple_of(input: Operand, values: object) -> Operand:
    return input  # a hint to the compiler, as are the next two


max_contiguous = max_constancy = multiple_of


# Memory

_NO_OTHER = "a load with a mask and no `other` left it undefined; give it one, such as other=0"


def _access(
    kind: str, pointer: Pointer, mask: Block, value: object
) -> tuple[np.ndarray, np.ndarray, Block]:
    """Check and record an access. Returns its active offsets, its mask and a copy of its value."""
    if not isinstance(pointer, Pointer):
        raise KernelError(f"tl.{kind} needs a pointer: a tensor argument plus offsets")
    memory = pointer.dtype
    dtype = memory.element_ty
    if value is None and kind == "load":  # NaN makes an undefined value hard to miss
        value = np.nan if dtype.kind == FLOAT else 0
    value = cast(value, int8 if dtype is int1 else dtype).to(dtype)  # a bool is a byte
    shape = np.broadcast(pointer.array, mask.array, value.array).shape
    if shape != pointer.shape and (kind != "load" or not pointer.shape):
        raise KernelError(
            f"tl.{kind} has pointers of shape {pointer.shape}, but a value or mask of shape {shape}"
        )
    on = np.full(shape, mask.array)
    offsets = np.full(shape, pointer.array)[on]
    error = memory.bounds_error(kind, offsets)
    if kind != "load" or error:  # a load passes the doubt on to its result
        mask.rely_on(f"The mask of this tl.{kind}")
        pointer.rely_on(f"The address of this tl.{kind}", on)
    if error:
        raise error
    if kind != "load":
        value.rely_on(f"What this tl.{kind} writes", on)
    if trace := TRACE.get():
        program = running()
        itemsize = memory.flat.itemsize
        access = Access(program.index, program.line, kind, memory.name, offsets, itemsize, on.size)
        memory.accesses.append(access)
        trace.launches[-1].accesses.append(access)
    return offsets, on, Block(np.full(shape, value.array), dtype, value.causes)


def load(
    pointer: Pointer, mask: object = None, other: object = None, *,
    cache_modifier: str = "", eviction_policy: str = "", volatile: bool = False,
) -> Block:  # fmt: skip
    if mask is None and other is not None:
        raise KernelError("tl.load takes `other` only together with `mask`")
    mask = as_mask(mask)
    offsets, on, result = _access("load", pointer, mask, other)
    result.array[on] = pointer.dtype.read(offsets)
    if causes_of(pointer, mask, result) is not DEFINED:
        result = _select(mask, Block(result.array, result.dtype, pointer.causes), result)
    return result.undefine(~on, _NO_OTHER) if other is None else result


def store(
    pointer: Pointer, value: Operand, mask: object = None, *,
    cache_modifier: str = "", eviction_policy: str = "",
) -> None:  # fmt: skip
    offsets, on, new = _access("store", pointer, as_mask(mask), value)
    pointer.dtype.write(offsets, new.array[on])


# Making and shaping blocks


def arange(start: int, end: int) -> Block:
    _fixed("the bounds of tl.arange", start, end)
    _shape((end - start,), "the length of tl.arange")
    if start < 0:
        raise KernelError("tl.arange cannot start below 0; start at 0, and subtract")
    return Block(np.arange(start, builtins.min(end, start + 2 * MAX_ELEMENTS)), int32)


def full(shape: Shape, value: Operand, dtype: DType) -> Block:
    if not isinstance(shape, tuple):
        raise KernelError("a shape is a tuple or a list, as in (BLOCK,)")
    number = as_block(value, dtype) if dtype.kind == FLOAT else cast(value, dtype)  # which wraps
    return broadcast_to(reshape(number), shape)


def zeros(shape: Shape, dtype: DType) -> Block:
    return full(shape, 0, dtype)


def zeros_like(input: Block) -> Block:
    return zeros(input.shape, input.dtype)


def broadcast_to(input: Block, *shape: object) -> Block:
    return input.moved(np.broadcast_to, _shape(shape))


def reshape(input: Block, *shape: object, can_reorder: bool = False) -> Block:
    return input.moved(np.reshape, _shape(shape))


def expand_dims(input: Operand, axis: object) -> Block:
    return as_block(input).moved(np.expand_dims, axis)


def permute(input: Block, *dims: object) -> Block:
    return input.moved(np.ndarray.transpose, *dims) if dims else input.moved(np.matrix_transpose)


trans = permute


def flip(x: Block, dim: int | None = None) -> Block:
    return x.moved(np.flip, -1 if dim is None else dim)


def join(a: Block, b: Block) -> Block:
    return _select(arange(0, 2) == 0, expand_dims(a, -1), expand_dims(b, -1))


def split(a: Block) -> tuple[Block, Block]:
    if a.shape[-1] != 2:
        raise KernelError(f"tl.split needs a last side of 2, not the shape {a.shape}")
    return a.moved(np.take, 0, -1), a.moved(np.take, 1, -1)


def gather(src: Block, index: Block, axis: int) -> Block:
    inside = index.array.clip(0, src.shape[axis] - 1).astype(np.intp, casting="same_kind")
    found = src.moved(np.take_along_axis, inside, axis)
    found.causes = causes_of(found, index)
    return found.undefine(inside != index.array, "an index of tl.gather was out of range")


# Element by element


def _select(test: Block, a: Block, b: Block) -> Block:
    if a.dtype is not b.dtype:
        raise KernelError("mixing types, or pointers into two arguments, is outside the simulator")
    causes = causes_of(test, a, b)
    if causes is not DEFINED:
        causes = np.maximum(test.causes, np.where(test.array, a.causes, b.causes))
    return type(a)(np.where(test.array, a.array, b.array), a.dtype, causes)


def where(condition: object, x: Operand, y: Operand) -> Block:
    a, b = (x, as_block(y)) if isinstance(x, Pointer) else promote(x, y)
    return _select(as_block(condition), a, b)


def _no_bfloat16(x: Operand) -> Block:
    x = as_block(x)
    return x.to(float32) if x.dtype is bfloat16 else x


def _pick(
    swallowing: np.ufunc, propagating: np.ufunc, x: Operand, y: Operand, propagate_nan: str = "NONE"
) -> Block:
    a, b = promote(_no_bfloat16(x), _no_bfloat16(y))
    pick = {"NONE": swallowing, "ALL": propagating}[str(propagate_nan).rpartition(".")[2]]
    best = pick(a.array, b.array)
    if a.dtype.kind == FLOAT:  # a GPU ranks -0 below 0, and NumPy only their reciprocals
        best = np.where(best == 0, np.copysign(0, pick(1 / a.array, 1 / b.array)), best)
    return Block(best, a.dtype, causes_of(a, b))


maximum = partial(_pick, np.fmax, np.maximum)
minimum = partial(_pick, np.fmin, np.minimum)


def clamp(x: Operand, min: Operand, max: Operand, propagate_nan: str = "NONE") -> Block:
    result = minimum(maximum(x, min, propagate_nan), max, propagate_nan)
    if result.dtype.kind != FLOAT:
        raise KernelError("tl.clamp needs floats; for integers, use tl.minimum and tl.maximum")
    return result


def _exact(function: Callable, x: Operand) -> Block:
    x = as_block(x)
    if x.dtype not in (float32, float64):
        raise KernelError(f"this function needs float32, not {x.dtype}; use .to(tl.float32)")
    return Block(function(x.array), x.dtype, x.causes)


def _flushed(x: Block) -> Block:
    """A GPU's atomic addition, and most of its functions, take a float32 below 2⁻¹²⁶ for zero."""
    return x * (abs(x) >= 2**-126) if x.dtype is float32 else x


def _quick(function: Callable, x: Operand) -> Block:
    return _flushed(_exact(function, _flushed(as_block(x))))


exp = partial(_exact, np.exp)
log = partial(_exact, np.log)
log2 = partial(_exact, np.log2)
sqrt_rn = partial(_exact, np.sqrt)
exp2 = partial(_quick, np.exp2)
sin = partial(_quick, np.sin)
cos = partial(_quick, np.cos)
floor = partial(_quick, np.floor)
ceil = partial(_quick, np.ceil)
erf = partial(_quick, np.vectorize(_erf, "d"))
sqrt = partial(_quick, np.sqrt)
rsqrt = partial(_quick, lambda x: 1 / np.sqrt(x))


def sigmoid(x: Operand) -> Block:
    return 1 / (1 + exp(-x))


def abs(x: Operand) -> Block:
    x = as_block(x)
    return Block(np.abs(x.array), x.dtype, x.causes)


def fma(x: Operand, y: Operand, z: Operand) -> Block:
    dtype = (as_block(x) * as_block(y) + as_block(z)).dtype
    return (cast(x, float64) * cast(y, float64) + cast(z, float64)).to(dtype)


def cdiv(x: Operand, div: Operand) -> Operand:
    return (x + (div - 1)) // div


# Atomic operations


def _atomic(
    kind: str, combine: Callable, pointer: Pointer, val: Operand, mask: object = None,
    sem: str = "", scope: str = "",
) -> Block:  # fmt: skip
    offsets, on, value = _access(kind, pointer, as_mask(mask), val)
    memory = pointer.dtype
    if memory.flat.itemsize < 4 and (kind, value.dtype.kind) != ("atomic_add", FLOAT):
        raise KernelError(f"tl.{kind} does not support {value.dtype}")
    numbers = value.array[on]
    distinct = np.all(np.diff(offsets) > 0)  # or else the lanes take turns
    for lanes in [...] if distinct else np.ndindex(offsets.shape):
        old = Block(memory.read(offsets[lanes]), value.dtype)
        memory.write(offsets[lanes], combine(old, Block(numbers[lanes], value.dtype)).array)
        numbers[lanes] = old.array
    value.array[on] = numbers
    value.causes = DEFINED
    return value.undefine(~on, f"tl.{kind} returned it where its mask was false")


atomic_add = partial(_atomic, "atomic_add", lambda a, b: _flushed(_flushed(a) + _flushed(b)))
# A GPU ranks floats by their bits, and the NaN that it computes lies past infinity.
atomic_max = partial(_atomic, "atomic_max", partial(maximum, propagate_nan=PropagateNan.ALL))
atomic_min = partial(_atomic, "atomic_min", minimum)
atomic_and = partial(_atomic, "atomic_and", operator.and_)
atomic_or = partial(_atomic, "atomic_or", operator.or_)
atomic_xor = partial(_atomic, "atomic_xor", operator.xor)
atomic_xchg = partial(_atomic, "atomic_xchg", lambda a, b: b)


def atomic_cas(
    pointer: Pointer, cmp: Operand, val: Operand, sem: str = "", scope: str = ""
) -> Block:
    if pointer.shape or as_block(cmp).dtype.kind == FLOAT:
        raise KernelError("tl.atomic_cas on anything but one integer is outside the simulator")
    expected = cast(cmp, pointer.dtype.element_ty)
    return _atomic("atomic_cas", lambda a, b: where(a == expected, b, a), pointer, val)


# Reductions and scans. Like a GPU's, they work in rounds, and round each step to the block's type.
# Their input is a block, or a tuple of blocks, and their result is the same.


def reduce(input: object, axis: int | None, combine_fn: Callable, keep_dims: bool = False) -> Any:
    """Each round joins neighbours in pairs."""
    blocks = as_tuple(input)
    if not blocks[0].shape:
        raise KernelError("a single number cannot be reduced; it has no axes")
    shape = blocks[0].array.any(axis, keepdims=keep_dims).shape
    to_front = (np.ravel,) if axis is None else (np.rollaxis, axis)
    blocks = tuple(x.moved(*to_front) for x in blocks)
    while blocks[0].shape[0] > 1:
        evens = [x.moved(lambda array: array[::2]) for x in blocks]
        odds = [x.moved(lambda array: array[1::2]) for x in blocks]
        blocks = as_tuple(combine_fn(*evens, *odds))
    blocks = tuple(reshape(x, shape) for x in blocks)
    return blocks if isinstance(input, tuple) else blocks[0]


def associative_scan(input: object, axis: int, combine_fn: Callable, reverse: bool = False) -> Any:
    """Each round joins every element with one further back."""
    blocks = as_tuple(input)
    place = np.indices(blocks[0].shape, sparse=True)[axis]
    step = 1
    while step < place.size:
        behind = [x.moved(np.roll, -step if reverse else step, axis) for x in blocks]
        joined = as_tuple(combine_fn(*behind, *blocks))
        reached = Block((np.flip(place) if reverse else place) >= step, int1)
        blocks = tuple(map(partial(where, reached), joined, blocks))
        step *= 2
    return blocks if isinstance(input, tuple) else blocks[0]


def _summable(x: Block, dtype: DType | None) -> Block:
    if dtype is None and x.dtype.kind != FLOAT and x.dtype.primitive_bitwidth < 32:
        return x.to(int32 if x.dtype.signed else uint32)
    return as_block(x, dtype)  # float16 stays float16


def sum(
    input: Block, axis: int | None = None, keep_dims: bool = False, dtype: DType | None = None
) -> Block:
    x = _summable(input, dtype)
    if x.shape and x.causes is DEFINED and x.dtype.primitive_bitwidth >= 32:  # the usual case
        return Block(x.array.sum(axis, keepdims=keep_dims, initial=-0.0), x.dtype)
    return reduce(x, axis, operator.add, keep_dims)


def cumsum(input: Block, axis: int = 0, reverse: bool = False, dtype: DType | None = None) -> Block:
    return associative_scan(_summable(_no_bfloat16(input), dtype), axis, operator.add, reverse)


def cumprod(input: Block, axis: int = 0, reverse: bool = False) -> Block:
    return associative_scan(_no_bfloat16(input), axis, operator.mul, reverse)


def _extreme(
    pick: Callable, input: Block, axis: Any = None, return_indices: bool = False,
    return_indices_tie_break_left: bool = True, keep_dims: bool = False,
) -> Any:  # fmt: skip
    x = _no_bfloat16(input)
    if return_indices:
        x = x.undefine(np.isnan(x.array), "a NaN made the place of the extreme value arbitrary")
        places = Block(np.indices(x.shape, sparse=True)[axis], int32)
        ties = where(x == reduce(x, axis, pick, True), places, x.shape[axis] - 1)
        return reduce(x, axis, pick, keep_dims), reduce(ties, axis, minimum, keep_dims)
    if x.dtype.primitive_bitwidth < 32:
        x = x.to(float32 if x.dtype.kind == FLOAT else int32)
    return reduce(x, axis, pick, keep_dims)


def _place(
    pick: Callable, input: Block, axis: int, tie_break_left: bool = True, keep_dims: bool = False
) -> Block:
    return _extreme(pick, input, axis, return_indices=True, keep_dims=keep_dims)[1]


max = partial(_extreme, maximum)
min = partial(_extreme, minimum)
argmax = partial(_place, maximum)
argmin = partial(_place, minimum)


def softmax(x: Block, dim: int = 0, keep_dims: bool = False, ieee_rounding: bool = False) -> Block:
    powers = exp(x - max(x, dim or 0, keep_dims=keep_dims))
    return powers / sum(powers, dim or 0, keep_dims)


def dot(
    input: Block, other: Block, acc: Block | None = None, input_precision: str | None = None,
    allow_tf32: object = None, max_num_imprecise_acc: object = None, out_dtype: DType = float32,
) -> Block:  # fmt: skip
    a, b = input, other
    depth = 32 if a.dtype is int8 else 16
    if len(a.shape) < 2 or (*a.shape[:-2], a.shape[-1]) != b.shape[:-1] or a.shape[-1] < depth:
        raise KernelError(
            f"tl.dot needs shapes (M, K) and (K, N) with K >= {depth}, not {a.shape} and "
            f"{b.shape}; for a vector, multiply and use tl.sum"
        )
    if a.dtype is not b.dtype or (a.dtype.kind != FLOAT and a.dtype is not int8):
        raise KernelError(f"tl.dot needs int8 or floats of one type, not {a.dtype} and {b.dtype}")
    if input_precision not in (None, "ieee", "tf32", "tf32x3"):
        raise KernelError(f"the precision {input_precision!r} is outside the simulator")
    if a.dtype is float32 and (input_precision == "tf32" or allow_tf32):  # ten bits of fraction
        a, b = ((x.to(int32, bitcast=True) & -(2**13)).to(float32, bitcast=True) for x in (a, b))
    wide = {int8: int32, float64: float64}.get(a.dtype, float32)
    dtype = out_dtype if a.dtype is float16 else wide
    if out_dtype is bfloat16 or not (acc is None or acc.dtype is out_dtype is dtype):
        raise KernelError(f"this tl.dot gives {dtype}, so acc and out_dtype must be that too")
    product = Block(a.to(wide).array @ b.to(wide).array, wide)
    if causes_of(a, b) is not DEFINED:
        product.causes = causes_of(sum(a, -1, keep_dims=True), sum(b, -2, keep_dims=True))
    return (product if acc is None else acc + product).to(dtype)


# Triton offers most of these as methods too, and some under tl.math and in libdevice.
_MATH = "abs ceil cos erf exp exp2 floor log log2 rsqrt sin sqrt sqrt_rn"
_METHODS = """argmax argmin associative_scan atomic_add atomic_and atomic_cas atomic_max atomic_min
    atomic_or atomic_xchg atomic_xor broadcast_to cast cdiv cumprod cumsum expand_dims flip gather
    max min permute reduce reshape sigmoid softmax split store sum trans"""
_LIBDEVICE = "acos asin atan cosh expm1 log10 log1p rint sinh tan tanh trunc"
for _name in f"{_MATH} {_METHODS}".split():
    setattr(Block, _name, partialmethod(globals()[_name]))
Block.T = property(trans)  # type: ignore[attr-defined]
math = SimpleNamespace(fma=fma, **{name: globals()[name] for name in _MATH.split()})
_only_in_libdevice = {name: partial(_exact, getattr(np, name)) for name in _LIBDEVICE.split()}
_libdevice = SimpleNamespace(**vars(math), **_only_in_libdevice)
_cuda = SimpleNamespace(
    libdevice=_libdevice, gdc_wait=debug_barrier, gdc_launch_dependents=debug_barrier
)
extra = SimpleNamespace(libdevice=_libdevice, cuda=_cuda)
