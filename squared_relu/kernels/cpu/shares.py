"""Running a compiled function once for each share of the work, on Numba's threads.

Numba compiles all that a `prange` calls four more times. So there is one `prange`, here, and it
reaches each function through a pointer. That takes a third off the wait for a first call.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from llvmlite.ir import IRBuilder, Value
from numba import njit, prange, types
from numba.core import cgutils
from numba.core.base import BaseContext
from numba.extending import intrinsic
from numba.types import Type, intp
from numpy import uintp

from .cache import inner

_TASK = intp, intp, intp  # a share, how many there are, and the address of the other arguments


@inner
def share_of(share: int, shares: int, count: int) -> range:
    """One share of `range(count)`. It is unsigned, which lets a loop over it be vectorised."""
    return range(uintp(count * share // shares), uintp(count * (share + 1) // shares))


def in_shares(function: Callable[..., None]) -> Any:
    """Turn `function(share, shares, *args)` into `function(shares, *args)`, which runs them all."""
    compiled = inner(function)

    def typed(_: object, shares: Type, *kinds: Type) -> tuple[object, object]:
        bundle = types.StarArgTuple.from_types(kinds)

        def emit(context: BaseContext, builder: IRBuilder, _: object, args: Value) -> None:
            # Leave the arguments on the stack, and write a task that takes them from there.
            stack = cgutils.alloca_once_value(builder, _lent(context, builder, bundle, args[1]))
            name = builder.module.get_unique_name(f"{function.__name__}.task")
            task = ir.Function(builder.module, _task_type(context), name)
            task.linkage = "internal"
            body = IRBuilder(task.append_basic_block())
            share, shares, address = context.call_conv.decode_arguments(body, _TASK, task)
            lent = cgutils.unpack_tuple(body, body.load(body.inttoptr(address, stack.type)))
            _call(context, body, compiled, (intp, intp, *kinds), [share, shares, *lent])
            context.call_conv.return_native_none(body)

            addresses = [builder.ptrtoint(pointer, cgutils.intp_t) for pointer in (task, stack)]
            _call(context, builder, _fan_out, _TASK, [args[0], *addresses])

        return types.void(intp, bundle), emit

    return intrinsic(typed)


@njit(parallel=True, no_cpython_wrapper=True, no_cfunc_wrapper=True)
def _fan_out(shares: int, task: int, address: int) -> None:
    failed = 0  # Numba would drop an error in another thread, and leave its share undone
    if shares == 1:  # without waking the thread pool, which does not survive a fork
        failed += _run_task(task, 0, shares, address)
    else:
        for share in prange(shares):
            failed += _run_task(task, share, shares, address)
    if failed:  # nothing else in the loops can raise
        raise MemoryError("a thread of the CPU kernel ran out of memory")


@intrinsic
def _run_task(_: object, task: Type, share: Type, shares: Type, address: Type) -> object:
    """Returns whether it raised an error."""

    def emit(context: BaseContext, builder: IRBuilder, _: object, args: Value) -> Value:
        task = builder.inttoptr(args[0], _task_type(context).as_pointer())
        status, _ = context.call_conv.call_function(builder, task, types.void, _TASK, args[1:])
        return status.is_error

    return types.boolean(intp, *_TASK), emit


def _task_type(context: BaseContext) -> ir.FunctionType:
    return context.call_conv.get_function_type(types.void, _TASK)


def _call(
    context: BaseContext, builder: IRBuilder, function: object, kinds: object, args: list[Value]
) -> None:
    callee = types.Dispatcher(function)
    signature = callee.get_call_type(context.typing_context, kinds, {})
    context.get_function(callee, signature)(builder, args)


def _lent(context: BaseContext, builder: IRBuilder, kind: Type, value: Value) -> Value:
    """`value`, with arrays that count no references. Threads would fight over such a count."""
    if isinstance(kind, types.BaseTuple):
        parts = zip(kind, cgutils.unpack_tuple(builder, value), strict=True)
        return context.make_tuple(builder, kind, [_lent(context, builder, *each) for each in parts])
    if not isinstance(kind, types.Array):
        return value
    array = context.make_array(kind)(context, builder, value)
    array.meminfo = array.meminfo.type(None)
    return array._getvalue()
