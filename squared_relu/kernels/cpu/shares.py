"""Running a compiled function once for each share of the work, on Numba's threads.

Numba compiles all that a `prange` calls four more times. So there is one `prange`, here, and it
reaches each function through a pointer. That takes a third off the wait for a first call.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import njit, prange, types
from numba.core import cgutils
from numba.extending import intrinsic

from .cache import inner

_TASK = types.intp, types.intp, types.intp  # a share, how many there are, the arguments' address


def in_shares(function: Callable[..., None]) -> Any:
    """Turn `function(share, shares, *args)` into `function(shares, *args)`, which runs them all."""
    compiled = inner(function)

    def run(_: Any, shares: Any, *args: Any) -> Any:
        given = types.StarArgTuple.from_types(args)

        def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            kept = cgutils.alloca_once_value(builder, _lent(context, builder, given, values[1]))
            name = builder.module.get_unique_name(f"{function.__name__}.task")
            task = ir.Function(builder.module, _task_type(context), name)
            task.linkage, body = "internal", ir.IRBuilder(task.append_basic_block())
            *place, at = context.call_conv.decode_arguments(body, _TASK, task)
            lent = cgutils.unpack_tuple(body, body.load(body.inttoptr(at, kept.type)))
            _call(context, body, compiled, (*_TASK[:2], *args), (*place, *lent))
            context.call_conv.return_native_none(body)
            addresses = (builder.ptrtoint(pointer, cgutils.intp_t) for pointer in (task, kept))
            _call(context, builder, _fan_out, _TASK, (values[0], *addresses))

        return types.void(types.intp, given), emit

    return intrinsic(run)


@njit(parallel=True, no_cpython_wrapper=True, no_cfunc_wrapper=True)
def _fan_out(shares: int, task: int, at: int) -> None:
    failed = 0  # Numba would drop an error in another thread, and leave its share undone
    if shares == 1:  # without waking the thread pool, which does not survive a fork
        failed += _run_task(task, 0, shares, at)
    else:
        for share in prange(shares):
            failed += _run_task(task, share, shares, at)
    if failed:  # nothing else in the loops can raise
        raise MemoryError("a thread of the CPU kernel ran out of memory")


@intrinsic
def _run_task(_: Any, task: Any, share: Any, shares: Any, at: Any) -> Any:
    """Returns whether it raised an error."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        task = builder.inttoptr(args[0], _task_type(context).as_pointer())
        status, _ = context.call_conv.call_function(builder, task, types.void, _TASK, args[1:])
        return status.is_error

    return types.boolean(types.intp, *_TASK), emit


def _task_type(context: Any) -> Any:
    return context.call_conv.get_function_type(types.void, _TASK)


def _call(context: Any, builder: Any, function: Any, kinds: Any, values: Any) -> None:
    callee = types.Dispatcher(function)
    signature = callee.get_call_type(context.typing_context, kinds, {})
    context.get_function(callee, signature)(builder, values)


def _lent(context: Any, builder: Any, kind: Any, value: Any) -> Any:
    """`value`, with arrays that count no references. Threads would fight over such a count."""
    if isinstance(kind, types.BaseTuple):
        parts = zip(kind, cgutils.unpack_tuple(builder, value), strict=True)
        return context.make_tuple(builder, kind, [_lent(context, builder, *each) for each in parts])
    if not isinstance(kind, types.Array):
        return value
    array = context.make_array(kind)(context, builder, value)
    array.meminfo = array.meminfo.type(None)
    return array._getvalue()
