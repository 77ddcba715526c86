"""Names for the array types used throughout."""

from collections.abc import Callable
from typing import Any, TypeAlias, TypeVar, cast

import numpy as np
from numpy.typing import NDArray

T = TypeVar("T")
_PADDING = 128

Array: TypeAlias = NDArray[Any]
Floats: TypeAlias = NDArray[np.float64]
Ints: TypeAlias = NDArray[np.integer[Any]]
Flags: TypeAlias = NDArray[np.bool_]
Seeds: TypeAlias = NDArray[np.uint64]
Arrays: TypeAlias = dict[str, Array]

# Casts for kernels. An index that is known not to be negative spares a check at every use.
signed: Callable[[Any], int] = np.int64  # type: ignore[assignment]
unsigned: Callable[[Any], int] = np.uint64  # type: ignore[assignment]
small: Callable[[Any], int] = np.uint32  # type: ignore[assignment]


def read_only(array: Array) -> Array:
    """A view that cannot be written.

    Ray delivers arrays read-only and Numba compiles once for each kind, so constants are always passed so.
    """
    view = array.view()
    view.flags.writeable = False
    return view


def apart(value: T) -> T:
    """A named tuple with each small writable array moved to cache lines of its own.

    NumPy packs small arrays together, and two threads that write to one line slow each other down.
    """
    if isinstance(value, np.ndarray) and value.flags.writeable and value.flags.owndata and value.nbytes < 4096:
        room = np.empty(value.nbytes + 2 * _PADDING, np.uint8)[_PADDING:-_PADDING]
        moved = room.view(value.dtype).reshape(value.shape)
        moved[...] = value
        return cast(T, moved)
    return value._make(map(apart, value)) if hasattr(value, "_make") else value  # type: ignore[call-overload]


def sums(index: Array, weights: Array | None, size: int = 0) -> Floats:
    """The total weight at each index. With no weights, each is 1."""
    return np.bincount(index, weights, size).astype(float, copy=False)


def prefixed(prefix: str, arrays: Arrays) -> Arrays:
    return {prefix + name: array for name, array in arrays.items()}


def under(prefix: str, arrays: Arrays) -> Arrays:
    """The arrays whose names start with `prefix`, with it removed."""
    return {name.removeprefix(prefix): array for name, array in arrays.items() if name.startswith(prefix)}
