"""Small operations whose compiled form depends on the types of their arguments.

Each has a plain Python form too, so kernels also run with NUMBA_DISABLE_JIT=1.
"""

import time
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils, errors, types
from numba.core.base import BaseContext
from numba.core.typing import Signature
from numba.extending import intrinsic, overload
from numba.np.unsafe.ndarray import to_fixed_tuple

from bellmesh.core.arrays import Array, Flags
from bellmesh.core.jit.kinds import is_number, is_vector, is_whole, items_of

type _Form = Callable[..., object]
"""The function that Numba compiles in place of the plain one, chosen for the types of the arguments."""
type _Values = Sequence[ir.Value]
type _Typed = tuple[Signature, Callable[[BaseContext, ir.IRBuilder, Signature, _Values], ir.Value]]
"""An intrinsic's signature, and the function that writes its LLVM code."""

_intrinsic: Callable[[Callable[..., _Typed]], Callable[..., object]] = intrinsic
# Numba lets only a function that counts references return a view. Inlining leaves no count behind.
_VIEW = {"inline": "always", "jit_options": {"_nrt": True}}
_SMALL = {"jit_options": {"forceinline": True}}


class WrongLength(ValueError):
    """An observation or action does not have as many numbers as its space."""


def _compiled_form[F](plain: Callable[..., object], **options: object) -> Callable[[F], F]:
    """Decorates a function that, given the types of the arguments, returns the compiled form of `plain`."""
    register: Callable[[F], F] = overload(plain, strict=False, **options)
    return register


def read(array: Array, lane: int) -> Any:
    """Read a lane's index from a one-dimensional array, or its vector from a two-dimensional one."""
    return int(array[lane]) if array.ndim == 1 else array[lane]


@_compiled_form(read, **_VIEW)
def _read(array: types.Type, lane: types.Type) -> _Form:
    if array.ndim == 1:  # Passing through uint32 tells the compiler that the index is not negative.
        return lambda array, lane: np.int64(np.uint32(array[lane]))
    return lambda array, lane: array[lane]


def member(vectors: Array | None, index: int) -> Any:
    """The member of a space that an index stands for: that row of `vectors` or, if they are None, the index itself."""
    return index if vectors is None else vectors[index]


@_compiled_form(member, **_VIEW)
def _member(vectors: types.Type, index: types.Type) -> _Form:
    return (
        (lambda vectors, index: index) if isinstance(vectors, types.NoneType) else lambda vectors, index: vectors[index]
    )


def write(array: Array, lane: int, value: object) -> None:
    """Store a lane's number, tuple or vector. A tuple may mix integers, floats and bools."""
    if array.ndim > 1 and (length := np.size(np.asarray(value))) != array.shape[1]:
        raise WrongLength(f"it has length {length}, and its space has length {array.shape[1]}")
    array[lane] = value


def misfit(array: types.Array, value: types.Type) -> str | None:
    """Why `write` cannot store a value of this type in the array for a space, to follow "but". None if it can."""
    if isinstance(value, types.NoneType | types.Optional):
        return "every path must return one."
    if array.ndim == 1 and not is_number(value):
        return "its space needs a single integer."
    if array.ndim > 1 and not is_vector(value):
        return "its space needs a tuple or array with a number for each part or dimension. A tuple of one is `(x,)`."
    if isinstance(array.dtype, types.Integer) and not all(map(is_whole, items_of(value))):
        return "its space is discrete and needs integers. Use `int(...)`, or a `Box` for continuous values."
    return None


@_compiled_form(write, **_SMALL)
def _write(array: types.Type, lane: types.Type, value: types.Type) -> _Form:
    if why := misfit(array, value):
        raise errors.TypingError(f"a value of type {value} was given, but {why}")

    def write_number(array: Array, lane: int, value: float) -> None:
        array[lane] = value

    def write_vector(array: Array, lane: int, value: Array) -> None:
        if len(value) != array.shape[1]:
            raise WrongLength("an observation or action does not have the length of its space")
        for i in range(len(value)):
            array[lane, i] = value[i]

    if isinstance(value, types.BaseTuple) and not isinstance(value, types.UniTuple | types.NamedUniTuple):
        return lambda array, lane, value: write(array, lane, _as_items_of(array, value))
    return write_number if array.ndim == 1 else write_vector


@_intrinsic
def _as_items_of(typing_context: object, array: types.Type, value: types.Type) -> _Typed:
    """A tuple with each item converted to the array's type, since a loop can index only a tuple of one type."""

    def generate(context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: _Values) -> ir.Value:
        items = zip(cgutils.unpack_tuple(builder, args[1]), value.types, strict=True)
        converted = [context.cast(builder, item, kind, array.dtype) for item, kind in items]
        return context.make_tuple(builder, signature.return_type, converted)

    return types.UniTuple(array.dtype, len(value))(array, value), generate


def legal_actions(choices: object, masks: Flags | None, lane: int) -> Any:
    """A flag for each action. `choices` allows them all, and is a tuple if they are few.

    A tuple's length is part of its type, so loops over the result unroll; without masks its flags are
    constants too, and testing them costs nothing.
    """
    return choices if masks is None else masks[lane]


@_compiled_form(legal_actions, **_VIEW)
def _legal_actions(choices: types.Type, masks: types.Type, lane: types.Type) -> _Form:
    unmasked = isinstance(masks, types.NoneType)
    if not isinstance(choices, types.BaseTuple):
        return (lambda choices, masks, lane: choices) if unmasked else lambda choices, masks, lane: masks[lane]
    size = len(choices)
    every = (True,) * size
    if unmasked:
        return lambda choices, masks, lane: every
    return lambda choices, masks, lane: to_fixed_tuple(masks[lane], size)


def is_allowed(action: int | Array | tuple[float, ...], legal: Sequence[bool] | Flags) -> bool:
    """Whether an index is a legal action. Any vector is allowed, since it is clipped to its box."""
    return isinstance(action, np.ndarray | tuple) or bool(0 <= action < len(legal) and legal[action])


@_compiled_form(is_allowed, **_SMALL)
def _is_allowed(action: types.Type, legal: types.Type) -> _Form:
    if isinstance(action, types.Array | types.BaseTuple):
        return lambda action, legal: True
    return lambda action, legal: 0 <= action < len(legal) and legal[action]


def copy_row(target: Array | None, source: Array | None, lane: int) -> None:
    """Copy a lane's number or vector. Does nothing if there are no arrays."""
    if target is not None and source is not None:
        target[lane] = source[lane]


@_compiled_form(copy_row, **_SMALL)
def _copy_row(target: types.Type, source: types.Type, lane: types.Type) -> _Form:
    if isinstance(target, types.NoneType):
        return lambda target, source, lane: None
    return lambda target, source, lane: write(target, lane, source[lane])


def same_row(array: Array, lane: int, value: object) -> bool:
    """Whether a lane holds this number or vector."""
    return bool(np.all(array[lane] == value))


@_compiled_form(same_row, **_SMALL)
def _same_row(array: types.Type, lane: types.Type, value: types.Type) -> _Form:
    def same_vector(array: Array, lane: int, value: Array) -> bool:
        for i in range(len(value)):  # noqa: SIM110
            if array[lane, i] != value[i]:
                return False
        return True

    return same_vector if array.ndim > 1 else lambda array, lane, value: array[lane] == value


def checksum(value: float | Array) -> float:
    """A number itself, or the sum of a vector."""
    return float(np.sum(value))


@_compiled_form(checksum)
def _checksum(value: types.Type) -> _Form:
    return (lambda value: value.sum()) if isinstance(value, types.Array) else lambda value: float(value)


def keep_alive(function: Callable[[int], object], array: Array) -> Array:
    """Return a view of `array` that keeps `function` alive while it exists, so that `call_python` can call it."""
    weakref.finalize(view := array[:], id, function)
    return view


def call_python(function_id: int, argument: int) -> None:
    """Call the Python function with this `id`, which the caller keeps alive. Its exceptions propagate."""
    import ctypes

    function: Callable[[int], object] = ctypes.cast(function_id, ctypes.py_object).value
    function(argument)


@_intrinsic
def _call_object(typing_context: object, function_id: types.Type, argument: types.Type) -> _Typed:
    def generate(context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: _Values) -> ir.Value:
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


@_compiled_form(call_python)
def _call_python(function_id: types.Type, argument: types.Type) -> _Form:
    return lambda function_id, argument: _call_object(function_id, argument)


def prefetch(array: Array, index: int) -> None:
    """Start loading the item at a flat index, which need not be in range, so that it is there when wanted."""


@_intrinsic
def _prefetch_item(typing_context: object, array: types.Type, index: types.Type) -> _Typed:
    def generate(context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: _Values) -> ir.Value:
        data = context.make_array(array)(context, builder, args[0]).data
        address = builder.bitcast(builder.gep(data, [args[1]]), cgutils.voidptr_t)
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, *[cgutils.int32_t] * 3])
        to_read_and_keep_data = map(cgutils.int32_t, (0, 3, 1))
        builder.call(
            cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0"), [address, *to_read_and_keep_data]
        )
        return context.get_dummy_value()

    return types.none(array, types.intp), generate


@_compiled_form(prefetch, inline="always")
def _prefetch(array: types.Type, index: types.Type) -> _Form:
    return lambda array, index: _prefetch_item(array, index)


def now() -> float:
    """Seconds on the monotonic clock."""
    return time.clock_gettime(time.CLOCK_MONOTONIC)


@_intrinsic
def _read_clock(typing_context: object) -> _Typed:
    def generate(context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: _Values) -> ir.Value:
        moment = cgutils.alloca_once(builder, ir.IntType(64), size=2)
        kind = ir.FunctionType(cgutils.int32_t, [cgutils.int32_t, moment.type])
        clock = cgutils.get_or_insert_function(builder.module, kind, "clock_gettime")
        builder.call(clock, [cgutils.int32_t(time.CLOCK_MONOTONIC), moment])
        seconds, nanoseconds = (
            builder.sitofp(builder.load(builder.gep(moment, [cgutils.int32_t(i)])), ir.DoubleType()) for i in (0, 1)
        )
        return builder.fadd(seconds, builder.fmul(nanoseconds, ir.DoubleType()(1e-9)))

    return types.float64(), generate


@_compiled_form(now)
def _now() -> _Form:
    return lambda: _read_clock()
