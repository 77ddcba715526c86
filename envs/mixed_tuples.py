"""Letting a compiled simulator return a tuple of mixed number types as its observation, such as an int and a bool.

Numba can loop over a tuple only if its items have one type. Importing this module gives `write` a second compiled form,
which first converts the items to the type of the array. Numba tries it only for tuples that the first cannot take.
"""

from collections.abc import Callable, Sequence
from typing import Any

from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic, overload

from bellmesh.core.arrays import Array
from bellmesh.core.jit.intrinsics import write


def _convert(typing_context: object, array: types.Array, value: types.BaseTuple) -> object:
    uniform = types.UniTuple(array.dtype, len(value))

    def generate(context: Any, builder: ir.IRBuilder, signature: object, args: Sequence[ir.Value]) -> object:
        items = zip(cgutils.unpack_tuple(builder, args[1]), value, strict=True)
        return context.make_tuple(builder, uniform, [context.cast(builder, *item, array.dtype) for item in items])

    return uniform(array, value), generate


_converted = intrinsic(_convert)


def _write_mixed(array: types.Array, lane: types.Integer, value: types.Type) -> Callable[..., None] | None:
    allowed = (types.Integer, types.Boolean) + (() if isinstance(array.dtype, types.Integer) else (types.Float,))
    if not isinstance(value, types.Tuple | types.NamedTuple) or not all(isinstance(item, allowed) for item in value):
        return None

    def write_mixed(array: Array, lane: int, value: tuple[float, ...]) -> None:
        write(array, lane, _converted(array, value))

    return write_mixed


overload(write, jit_options={"forceinline": True}, strict=False)(_write_mixed)
