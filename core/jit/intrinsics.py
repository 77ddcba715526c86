"""Small operations whose compiled form depends on the types of their arguments.

Each has a plain Python form too, so kernels also run with NUMBA_DISABLE_JIT=1.
"""

import time
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils, errors, types
from numba.extending import intrinsic, overload
from numba.np.unsafe.ndarray import to_fixed_tuple

from bellmesh.core.arrays import Array, Flags


def read(array: Array, lane: int) -> Any:
    """A lane's index or, from a two-dimensional array, its vector."""
    return int(array[lane]) if array.ndim == 1 else array[lane]


# Numba lets only a function that counts references return a view. Inlining leaves no count behind.
_VIEW = {"inline": "always", "jit_options": {"_nrt": True}, "strict": False}


@overload(read, **_VIEW)  # type: ignore[untyped-decorator]
def _read(array: Any, lane: Any) -> Any:
    if array.ndim == 1:  # Passing through uint32 tells the compiler that the index is not negative.
        return lambda array, lane: np.int64(np.uint32(array[lane]))
    return lambda array, lane: array[lane]


def member(vectors: Array | None, index: int) -> Any:
    """That row of the vectors or, with none, the index itself."""
    return index if vectors is None else vectors[index]


@overload(member, **_VIEW)  # type: ignore[untyped-decorator]
def _member(vectors: Any, index: Any) -> Any:
    return (
        (lambda vectors, index: index) if isinstance(vectors, types.NoneType) else lambda vectors, index: vectors[index]
    )


def write(array: Array, lane: int, value: Any) -> None:
    """Store a lane's number, tuple or vector."""
    array[lane] = value


@overload(write, jit_options={"forceinline": True}, strict=False)  # type: ignore[untyped-decorator]
def _write(array: Any, lane: Any, value: Any) -> Any:
    item = getattr(value, "dtype", value)
    if isinstance(array.dtype, types.Integer) and not isinstance(item, types.Integer | types.Boolean):
        raise errors.TypingError(f"an observation of a discrete space must hold integers, not {value}")
    if (array.ndim == 1) != (item is value):
        raise errors.TypingError(f"an observation of type {value} does not have the shape of its space")

    def write_number(array: Array, lane: int, value: Any) -> None:
        array[lane] = value

    def write_vector(array: Array, lane: int, value: Any) -> None:
        if len(value) != array.shape[1]:
            raise ValueError("the observation does not have the length of its space")
        for i in range(len(value)):
            array[lane, i] = value[i]

    return write_number if array.ndim == 1 else write_vector


def legal_actions(choices: Any, masks: Flags | None, lane: int) -> Any:
    """A flag for each action. `choices` allows them all, and is a tuple if they are few.

    A tuple's length is part of its type, so loops over the result unroll; without masks its flags are
    constants too, and testing them costs nothing.
    """
    return choices if masks is None else masks[lane]


@overload(legal_actions, **_VIEW)  # type: ignore[untyped-decorator]
def _legal_actions(choices: Any, masks: Any, lane: Any) -> Any:
    unmasked = isinstance(masks, types.NoneType)
    if not isinstance(choices, types.BaseTuple):
        return (lambda choices, masks, lane: choices) if unmasked else lambda choices, masks, lane: masks[lane]
    size = len(choices)
    every = (True,) * size
    if unmasked:
        return lambda choices, masks, lane: every
    return lambda choices, masks, lane: to_fixed_tuple(masks[lane], size)


def is_allowed(action: Any, legal: Any) -> bool:
    """Whether an index is a legal action. Any vector is allowed, since it is clipped to its box."""
    return isinstance(action, np.ndarray | tuple) or bool(0 <= action < len(legal) and legal[action])


@overload(is_allowed, jit_options={"forceinline": True}, strict=False)  # type: ignore[untyped-decorator]
def _is_allowed(action: Any, legal: Any) -> Any:
    if isinstance(action, types.Array | types.BaseTuple):
        return lambda action, legal: True
    return lambda action, legal: 0 <= action < len(legal) and legal[action]


def copy_row(target: Array | None, source: Array | None, lane: int) -> None:
    """Copy a lane's number or vector. Does nothing if there are no arrays."""
    if target is not None and source is not None:
        target[lane] = source[lane]


@overload(copy_row, jit_options={"forceinline": True}, strict=False)  # type: ignore[untyped-decorator]
def _copy_row(target: Any, source: Any, lane: Any) -> Any:
    if isinstance(target, types.NoneType):
        return lambda target, source, lane: None
    return lambda target, source, lane: write(target, lane, source[lane])


def same_row(array: Array, lane: int, value: Any) -> bool:
    """Whether a lane holds this number or vector."""
    return bool(np.all(array[lane] == value))


@overload(same_row, jit_options={"forceinline": True}, strict=False)  # type: ignore[untyped-decorator]
def _same_row(array: Any, lane: Any, value: Any) -> Any:
    def same_vector(array: Array, lane: int, value: Any) -> bool:
        for i in range(len(value)):  # noqa: SIM110
            if array[lane, i] != value[i]:
                return False
        return True

    return same_vector if array.ndim > 1 else lambda array, lane, value: array[lane] == value


def checksum(value: Any) -> float:
    """A number itself, or the sum of a vector."""
    return float(np.sum(value))


@overload(checksum, strict=False)  # type: ignore[untyped-decorator]
def _checksum(value: Any) -> Any:
    return (lambda value: value.sum()) if isinstance(value, types.Array) else lambda value: float(value)


def keep_alive(function: Callable[[int], object], array: Array) -> Array:
    """A view of `array`. While it exists, so does `function`, for `call_python`."""
    weakref.finalize(view := array[:], id, function)
    return view


def call_python(function_id: int, argument: int) -> None:
    """Call the Python function with this `id`, which the caller keeps alive. Its exceptions propagate."""
    import ctypes

    function: Callable[[int], object] = ctypes.cast(function_id, ctypes.py_object).value
    function(argument)


@intrinsic  # type: ignore[untyped-decorator]
def _call_object(typing_context: Any, function_id: Any, argument: Any) -> Any:
    def generate(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> Any:
        python = context.get_python_api(builder)
        gil = python.gil_ensure()
        boxed = python.long_from_ssize_t(args[1])
        result = python.call_function_objargs(builder.inttoptr(args[0], python.pyobj), [boxed])
        failed = cgutils.is_null(builder, result)
        python.decref(boxed)
        python.decref(result)
        python.gil_release(gil)
        with builder.if_then(failed, likely=False):
            context.call_conv.return_exc(builder)
        return context.get_dummy_value()

    return types.none(types.intp, types.intp), generate


@overload(call_python, strict=False)  # type: ignore[untyped-decorator]
def _call_python(function_id: Any, argument: Any) -> Any:
    return lambda function_id, argument: _call_object(function_id, argument)


def prefetch(array: Array, index: int) -> None:
    """Start loading the item at a flat index, which need not be in range, so that it is there when wanted."""


@intrinsic  # type: ignore[untyped-decorator]
def _prefetch_item(typing_context: Any, array: Any, index: Any) -> Any:
    def generate(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> Any:
        data = context.make_array(array)(context, builder, args[0]).data
        address = builder.bitcast(builder.gep(data, [args[1]]), cgutils.voidptr_t)
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, *[cgutils.int32_t] * 3])
        to_read_and_keep_data = map(cgutils.int32_t, (0, 3, 1))
        builder.call(
            cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0"), [address, *to_read_and_keep_data]
        )
        return context.get_dummy_value()

    return types.none(array, types.intp), generate


@overload(prefetch, inline="always", strict=False)  # type: ignore[untyped-decorator]
def _prefetch(array: Any, index: Any) -> Any:
    return lambda array, index: _prefetch_item(array, index)


def now() -> float:
    """Seconds on the monotonic clock."""
    return time.clock_gettime(time.CLOCK_MONOTONIC)


@intrinsic  # type: ignore[untyped-decorator]
def _read_clock(typing_context: Any) -> Any:
    def generate(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> Any:
        moment = cgutils.alloca_once(builder, ir.IntType(64), size=2)
        kind = ir.FunctionType(cgutils.int32_t, [cgutils.int32_t, moment.type])
        clock = cgutils.get_or_insert_function(builder.module, kind, "clock_gettime")
        builder.call(clock, [cgutils.int32_t(time.CLOCK_MONOTONIC), moment])
        seconds, nanoseconds = (
            builder.sitofp(builder.load(builder.gep(moment, [cgutils.int32_t(i)])), ir.DoubleType()) for i in (0, 1)
        )
        return builder.fadd(seconds, builder.fmul(nanoseconds, ir.DoubleType()(1e-9)))

    return types.float64(), generate


@overload(now, strict=False)  # type: ignore[untyped-decorator]
def _now() -> Any:
    return lambda: _read_clock()
