"""The simulator's `tl`: the part of `triton.language` that it covers, under the same names."""

import builtins
import operator
from collections.abc import Callable, Iterator
from functools import partial
from math import erf as _erf
from types import SimpleNamespace
from typing import Any, NoReturn

import numpy as np

from . import values
from .memory import Pointer, access
from .program import RUNNING, KernelError, running
from .values import FLOAT, Block, DType, as_block, causes_of, promote, rearranged

int8, int16, int32, int64, uint8, uint16, uint32, uint64 = values.INTEGERS
float16, float32, float64 = values.FLOATS
int1, bfloat16, tensor = values.int1, values.bfloat16, Block
float8e4nv = float8e5 = "float8, which is outside the simulator"  # for comparing types only
PropagateNan = SimpleNamespace(NONE="NONE", ALL="ALL")


class constexpr:
    """Marks a parameter, or wraps a global, whose value is fixed when the kernel is compiled."""

    def __new__(cls, value: Any) -> Any:
        return super().__new__(cls) if RUNNING.get(None) is None else value

    def __init__(self, value: Any) -> None:
        self.value = value


def __getattr__(name: str) -> NoReturn:
    raise AttributeError(f"there is no tl.{name} here: it is misspelt, or outside the simulator")


class _Library(SimpleNamespace):
    def __getattr__(self, name: str) -> NoReturn:
        __getattr__(name)


def _fixed(what: str, *numbers: Any) -> None:
    if not all(isinstance(number, int) for number in numbers):
        raise KernelError(
            f"{what} must be known at compile time: use integer literals, or names annotated "
            "with `: tl.constexpr` (a plain assignment makes a run-time value)"
        )


def _shape(*sides: Any, what: str = "each side of a block") -> tuple[int, ...]:
    shape = sides[0] if sides and isinstance(sides[0], tuple) else sides
    _fixed(what, *shape)
    for side in shape:
        if side < 1 or side & (side - 1):
            raise KernelError(f"{what} must be a power of 2, not {side}; round up, and mask")
    return shape


# Programs, loops and checks


def _along(axis: int, numbers: tuple[int, ...], absent: int) -> Block:
    _fixed("the axis", axis)
    if axis not in (0, 1, 2):
        raise KernelError(f"the axis must be 0, 1 or 2, not {axis}")
    return Block(numbers[axis] if axis < len(numbers) else absent, int32)


def program_id(axis: int) -> Block:
    return _along(axis, running().index, 0)


def num_programs(axis: int) -> Block:
    return _along(axis, running().grid, 1)


def range(
    arg1: Any, arg2: Any = None, step: Any = None, num_stages: Any = None,
    loop_unroll_factor: Any = None, disallow_acc_multi_buffer: bool = False, flatten: bool = False,
    warp_specialize: bool = False, disable_licm: bool = False,
) -> Iterator[Block]:  # fmt: skip
    bounds = [as_block(bound) for bound in _bounds(arg1, arg2, step)]
    for bound in bounds:
        if bound.shape or bound.dtype.kind >= FLOAT:
            raise KernelError("the bounds of a loop must be single integers")
        bound.rely_on("This loop")
    if isinstance(step, Block) and step.array < 0:
        raise KernelError("a GPU counts down only if the step is known at compile time")
    dtype = builtins.max((bound.dtype for bound in bounds), key=lambda dtype: dtype.rank)
    return (Block(i, dtype) for i in builtins.range(*(int(x.to(dtype).array) for x in bounds)))


def static_range(arg1: int, arg2: int | None = None, step: int | None = None) -> builtins.range:
    _fixed("the bounds of tl.static_range", *_bounds(arg1, arg2, step))
    return builtins.range(*_bounds(arg1, arg2, step))


def _bounds(arg1: Any, arg2: Any, step: Any) -> tuple[Any, ...]:
    return *((0, arg1) if arg2 is None else (arg1, arg2)), 1 if step is None else step


def static_assert(cond: Any, msg: str = "") -> None:
    _fixed("the condition of tl.static_assert", cond)
    device_assert(cond, msg)


def device_assert(cond: Any, msg: str = "", mask: Any = None) -> None:
    if not where(True if mask is None else mask, cond, True).array.all():
        raise KernelError(f"assertion failed. {msg}")


def assume(cond: Any) -> None:
    device_assert(cond, "The compiler relies on tl.assume, so a GPU could do anything")


def static_print(*values: Any, **options: Any) -> None:
    if not any(running().index):  # it prints as the kernel is compiled, and not for each program
        print(*values, **options)


def device_print(prefix: str, *args: Any) -> None:
    if not isinstance(prefix, str):
        raise KernelError('in a kernel, print takes a string first, as in print("x", x)')
    print(f"program {running().index} {prefix}", *args)


def debug_barrier() -> None:
    """A simulated program's threads are always in step."""


def multiple_of(input: Any, values: Any) -> Any:
    return input  # a hint to the compiler, as are the next two


max_contiguous = max_constancy = multiple_of


# Memory

_NO_OTHER = "a load with a mask and no `other` left it undefined; give it one, such as other=0"


def load(
    pointer: Any, mask: Any = None, other: Any = None, *,
    cache_modifier: str = "", eviction_policy: str = "", volatile: bool = False,
) -> Block:  # fmt: skip
    if mask is None and other is not None:
        raise KernelError("tl.load takes `other` only together with `mask`")
    mask = as_block(True if mask is None else mask)
    offsets, on, fill = access("load", pointer, mask, other)
    array = fill.array.copy()
    array[on] = pointer.dtype.read(offsets)
    result = Block(array, fill.dtype, pointer.causes)
    if causes_of(pointer, mask, fill) is not None:
        result = where(mask, result, fill)
    return result.undefine(~on, _NO_OTHER) if other is None else result


def store(
    pointer: Any, value: Any, mask: Any = None, *,
    cache_modifier: str = "", eviction_policy: str = "",
) -> None:  # fmt: skip
    offsets, on, new = access("store", pointer, mask, value)
    pointer.dtype.write(offsets, new.array[on])


def _atomic(kind: str, combine: Callable) -> Callable:
    def atomic(pointer: Any, val: Any, mask: Any = None, sem: Any = None, scope: Any = None) -> Any:
        offsets, on, value = access(kind, pointer, mask, val)
        memory, dtype, new, old = pointer.dtype, value.dtype, value.array[on], value.array.copy()
        if memory.flat.itemsize < 4 and (kind, dtype.kind) != ("atomic_add", FLOAT):
            raise KernelError(f"tl.{kind} does not support {dtype}")
        seen, distinct = np.empty_like(new), (np.diff(offsets) > 0).all()
        # Lanes that may share an address take turns.
        for lanes in [slice(None)] if distinct else np.arange(len(new))[:, None]:
            seen[lanes] = memory.read(offsets[lanes])
            both = Block(seen[lanes], dtype), Block(new[lanes], dtype)
            memory.write(offsets[lanes], combine(*both).array)
        old[on] = seen
        return Block(old, dtype).undefine(~on, f"tl.{kind} returned it where its mask was false")

    return atomic


def _above(a: Block, b: Block) -> Block:
    """a > b, as an atomic operation sees it: by sign and bits, so that NaN is past infinity."""
    if a.dtype.kind != FLOAT:
        return a > b
    x, y = (z.array.view(f"i{z.array.itemsize}") for z in (a, b))
    return Block((x > y) ^ ((x < 0) & (y < 0)), int1)


def _flushed(x: Block) -> Block:
    """A GPU's atomic addition, and most of its functions, take a float32 below 2⁻¹²⁶ for zero."""
    if x.dtype is not float32:
        return x
    return Block(x.array * (np.abs(x.array) >= 2.0**-126), float32, x.causes)


atomic_add = _atomic("atomic_add", lambda a, b: _flushed(_flushed(a) + _flushed(b)))
atomic_max = _atomic("atomic_max", lambda a, b: where(_above(a, b), a, b))
atomic_min = _atomic("atomic_min", lambda a, b: where(_above(a, b), b, a))
atomic_and, atomic_or = _atomic("atomic_and", operator.and_), _atomic("atomic_or", operator.or_)
atomic_xor = _atomic("atomic_xor", operator.xor)
atomic_xchg = _atomic("atomic_xchg", lambda a, b: b)


def atomic_cas(pointer: Any, cmp: Any, val: Any, sem: Any = None, scope: Any = None) -> Block:
    if pointer.shape or as_block(cmp).dtype.kind == FLOAT:
        raise KernelError("tl.atomic_cas on anything but one integer is outside the simulator")
    expected = as_block(cmp, pointer.dtype.element_ty)
    return _atomic("atomic_cas", lambda a, b: where(a == expected, b, a))(pointer, val)


# Making and shaping blocks


def arange(start: int, end: int) -> Block:
    _fixed("the bounds of tl.arange", start, end)
    _shape(end - start, what="the length of tl.arange")
    if start < 0:
        raise KernelError("tl.arange cannot start below 0; start at 0, and subtract")
    return Block(np.arange(start, builtins.min(end, start + 2 * values.MAX_ELEMENTS)), int32)


def full(shape: Any, value: Any, dtype: DType) -> Block:
    if not isinstance(shape, tuple):
        raise KernelError("a shape is a tuple or a list, as in (BLOCK,)")
    return broadcast_to(reshape(as_block(value, cast(0, dtype).dtype), ()), shape)


def zeros(shape: Any, dtype: DType) -> Block:
    return full(shape, 0, dtype)


def zeros_like(input: Block) -> Block:
    return zeros(input.shape, input.dtype)


def cast(input: Any, dtype: DType, fp_downcast_rounding: Any = None, bitcast: bool = False) -> Any:
    return as_block(input).to(dtype, fp_downcast_rounding, bitcast)


def broadcast_to(input: Block, *shape: Any) -> Block:
    return rearranged(lambda x: np.broadcast_to(x, _shape(*shape)), input)


def reshape(input: Block, *shape: Any, can_reorder: bool = False) -> Block:
    return rearranged(lambda x: x.reshape(_shape(*shape)), input)


def expand_dims(input: Any, axis: Any) -> Block:
    return rearranged(lambda x: np.expand_dims(x, axis), as_block(input))


def permute(input: Block, *dims: Any) -> Block:
    return rearranged(lambda x: x.transpose(*dims) if dims else x.swapaxes(-1, -2), input)


def flip(x: Block, dim: int | None = None) -> Block:
    return rearranged(lambda a: np.flip(a, -1 if dim is None else dim), x)


def join(a: Block, b: Block) -> Block:
    return rearranged(lambda *both: np.stack(np.broadcast_arrays(*both), -1), a, b)


def split(a: Block) -> tuple[Block, Block]:
    if a.shape[-1] != 2:
        raise KernelError(f"tl.split needs a last side of 2, not the shape {a.shape}")
    return rearranged(lambda x: x[..., 0], a), rearranged(lambda x: x[..., 1], a)


def gather(src: Block, index: Block, axis: int) -> Block:
    inside = index.array.clip(0, src.shape[axis] - 1).astype(np.intp, casting="same_kind")
    found = rearranged(lambda x: np.take_along_axis(x, inside, axis), src)
    result = Block(found.array, src.dtype, causes_of(found, index))
    return result.undefine(inside != index.array, "an index of tl.gather was out of range")


trans = permute


# Element by element


def where(condition: Any, x: Any, y: Any) -> Block:
    test = as_block(condition)
    both = (x, y) if isinstance(x, Pointer) else promote(x, y)
    chosen = rearranged(lambda a, b: np.where(test.array, a, b), *both)
    return type(chosen)(chosen.array, chosen.dtype, causes_of(chosen, test))


def _no_bfloat16(x: Any) -> Block:
    return x.to(float32) if (x := as_block(x)).dtype is bfloat16 else x


def _extreme(swallowing: Callable, propagating: Callable) -> Callable:
    def extreme(x: Any, y: Any, propagate_nan: Any = "NONE") -> Block:
        a, b = promote(_no_bfloat16(x), _no_bfloat16(y))
        pick = {"NONE": swallowing, "ALL": propagating}[str(propagate_nan).rpartition(".")[2]]
        best = pick(a.array, b.array)
        if a.dtype.kind == FLOAT:  # a GPU ranks -0 below 0, and NumPy only their reciprocals
            best = np.where(best == 0, np.copysign(0, pick(1 / a.array, 1 / b.array)), best)
        return Block(best, a.dtype, causes_of(a, b))

    return extreme


maximum, minimum = _extreme(np.fmax, np.maximum), _extreme(np.fmin, np.minimum)


def clamp(x: Any, min: Any, max: Any, propagate_nan: Any = "NONE") -> Block:
    if (result := minimum(maximum(x, min, propagate_nan), max, propagate_nan)).dtype.kind != FLOAT:
        raise KernelError("tl.clamp needs floats; for integers, use tl.minimum and tl.maximum")
    return result


def _real(function: Any, flush: bool = False) -> Callable:
    def real(x: Any) -> Block:
        if (x := as_block(x)).dtype not in (float32, float64):
            raise KernelError(f"this function needs float32, not {x.dtype}; use .to(tl.float32)")
        keep = _flushed if flush else as_block
        return keep(Block(function(keep(x).array), x.dtype, x.causes))

    return real


_quick = partial(_real, flush=True)
exp, log, log2, sqrt_rn = map(_real, (np.exp, np.log, np.log2, np.sqrt))
exp2, sin, cos, floor, ceil = map(_quick, (np.exp2, np.sin, np.cos, np.floor, np.ceil))
erf, sqrt, rsqrt = map(_quick, (np.vectorize(_erf, "d"), np.sqrt, lambda x: 1 / np.sqrt(x)))


def sigmoid(x: Any) -> Block:
    return 1 / (1 + exp(-x))


def abs(x: Any) -> Block:
    return Block(np.abs((x := as_block(x)).array), x.dtype, x.causes)


def fma(x: Any, y: Any, z: Any) -> Block:
    dtype = (as_block(x) * as_block(y) + as_block(z)).dtype
    return (cast(x, float64) * cast(y, float64) + cast(z, float64)).to(dtype)


def cdiv(x: Any, div: Any) -> Any:
    return (x + (div - 1)) // div


# Reductions and scans. Like a GPU's, they work in rounds, and round each step to the block's type.


def _tuple(blocks: Any) -> tuple[Block, ...]:
    return blocks if isinstance(blocks, tuple) else (blocks,)


def reduce(input: Any, axis: int | None, combine_fn: Callable, keep_dims: bool = False) -> Any:
    """Each round joins neighbours in pairs."""
    blocks = _tuple(input)
    if not blocks[0].shape:
        raise KernelError("a single number cannot be reduced; it has no axes")
    shape = blocks[0].array.any(axis, keepdims=keep_dims).shape
    blocks = tuple(rearranged(lambda a: a.ravel() if axis is None else a, x) for x in blocks)
    before = (slice(None),) * ((axis or 0) % len(blocks[0].shape))
    halves = [operator.itemgetter((*before, slice(start, None, 2))) for start in (0, 1)]
    while blocks[0].shape[axis or 0] > 1:
        blocks = _tuple(combine_fn(*(rearranged(half, x) for half in halves for x in blocks)))
    blocks = tuple(reshape(x, shape) for x in blocks)
    return blocks if isinstance(input, tuple) else blocks[0]


def associative_scan(input: Any, axis: int, combine_fn: Callable, reverse: bool = False) -> Any:
    """Each round joins every element with one further back."""
    blocks = _tuple(input)
    place = np.indices(blocks[0].shape, sparse=True)[axis]
    for step in (1 << i for i in builtins.range(place.size.bit_length() - 1)):
        roll = partial(np.roll, shift=-step if reverse else step, axis=axis)
        joined = _tuple(combine_fn(*(rearranged(roll, x) for x in blocks), *blocks))
        reached = Block((np.flip(place) if reverse else place) >= step, int1)
        blocks = tuple(map(partial(where, reached), joined, blocks))
    return blocks if isinstance(input, tuple) else blocks[0]


def _summable(x: Block, dtype: DType | None) -> Block:
    if dtype is None and x.dtype.kind != FLOAT and x.dtype.primitive_bitwidth < 32:
        return x.to(int32 if x.dtype.signed else uint32)
    return as_block(x, dtype)  # float16 stays float16


def sum(input: Block, axis: int | None = None, keep_dims: bool = False, dtype: Any = None) -> Block:
    x = _summable(input, dtype)
    if x.shape and x.causes is None and x.dtype.primitive_bitwidth >= 32:  # the usual case, quickly
        return Block(x.array.sum(axis, keepdims=keep_dims, initial=-0.0), x.dtype)
    return reduce(x, axis, operator.add, keep_dims)


def cumsum(input: Block, axis: int = 0, reverse: bool = False, dtype: Any = None) -> Block:
    return associative_scan(_summable(_no_bfloat16(input), dtype), axis, operator.add, reverse)


def cumprod(input: Block, axis: int = 0, reverse: bool = False) -> Block:
    return associative_scan(_no_bfloat16(input), axis, operator.mul, reverse)


def _extremes(pick: Callable) -> tuple[Callable, Callable]:
    def extreme(
        input: Block, axis: Any = None, return_indices: bool = False,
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

    def place(input: Block, axis: int, tie_break_left: bool = True, keep_dims: bool = False) -> Any:
        return extreme(input, axis, True, tie_break_left, keep_dims)[1]

    return extreme, place


(max, argmax), (min, argmin) = _extremes(maximum), _extremes(minimum)


def softmax(x: Block, dim: Any = None, keep_dims: bool = False, ieee_rounding: bool = False) -> Any:
    powers = exp(x - max(x, dim or 0, keep_dims=keep_dims))
    return powers / sum(powers, dim or 0, keep_dims)


def dot(
    input: Block, other: Block, acc: Block | None = None, input_precision: Any = None,
    allow_tf32: Any = None, max_num_imprecise_acc: Any = None, out_dtype: DType = float32,
) -> Block:  # fmt: skip
    a, b, depth = input, other, 32 if input.dtype is int8 else 16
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
    sides = [sum(x, axis, True) for x, axis in ((a, -1), (b, -2)) if x.causes is not None]
    product = Block(a.to(wide).array @ b.to(wide).array, wide, causes_of(*sides))
    return (product if acc is None else acc + product).to(dtype)


# Triton offers most of these as methods too, and some under tl.math and in libdevice.
_MATH = "abs ceil cos erf exp exp2 floor log log2 rsqrt sin sqrt sqrt_rn"
_METHODS = """argmax argmin associative_scan atomic_add atomic_and atomic_cas atomic_max atomic_min
    atomic_or atomic_xchg atomic_xor broadcast_to cast cdiv cumprod cumsum expand_dims flip gather
    max min permute reduce reshape sigmoid softmax split store sum trans"""
for _name in f"{_MATH} {_METHODS}".split():
    setattr(Block, _name, globals()[_name])
Block.T = property(trans)  # type: ignore[attr-defined]
math = _Library(fma=fma, **{name: globals()[name] for name in _MATH.split()})
_MORE = "acos asin atan cosh expm1 log10 log1p rint sinh tan tanh trunc"
_libdevice = _Library(**vars(math), **{name: _real(getattr(np, name)) for name in _MORE.split()})
# Launches run one after another here, so none has another to wait for.
_cuda = _Library(libdevice=_libdevice, gdc_wait=lambda: None, gdc_launch_dependents=lambda: None)
extra = _Library(libdevice=_libdevice, cuda=_cuda)
