"""Names for the array types used throughout, and small operations on arrays and on dicts of them."""

from collections.abc import Callable
from typing import Any, SupportsInt, cast

import numpy as np
from numpy.typing import NDArray

_PADDING = 128

type Array = NDArray[Any]
type Floats = NDArray[np.float64]
type Ints = NDArray[np.integer[Any]]
type Flags = NDArray[np.bool_]
type Seeds = NDArray[np.uint64]
type Arrays = dict[str, Array]

# Casts for kernels. An index that is known not to be negative spares a check at every use.
# They are NumPy's own types, which Numba knows, and in compiled code their results serve as `int`.
type _Cast = Callable[[SupportsInt], int]
signed = cast(_Cast, np.int64)
unsigned = cast(_Cast, np.uint64)
small = cast(_Cast, np.uint32)


def read_only(array: Array) -> Array:
    """Return a view of an array that cannot be written.

    Ray delivers arrays read-only and Numba compiles once for each kind, so constants are always passed so.
    """
    view = array.view()
    view.flags.writeable = False
    return view


def apart[T](value: T) -> T:
    """Move a small writable array, or each one in a named tuple, to cache lines of its own.

    NumPy packs small arrays together, and two threads that write to one line slow each other down.
    """
    if isinstance(value, np.ndarray) and value.flags.writeable and value.flags.owndata and value.nbytes < 4096:
        room = np.empty(value.nbytes + 2 * _PADDING, np.uint8)[_PADDING:-_PADDING]
        moved = room.view(value.dtype).reshape(value.shape)
        moved[...] = value
        return cast(T, moved)
    if isinstance(value, tuple) and hasattr(value, "_make"):
        rebuilt: T = value._make(map(apart, value))
        return rebuilt
    return value


def sums(index: Array, weights: Array | None, size: int = 0) -> Floats:
    """Add up the weights that fall on each index, in an array of at least `size`. With no weights, each is 1."""
    return np.bincount(index, weights, size).astype(float, copy=False)


def prefixed(prefix: str, arrays: Arrays) -> Arrays:
    """The same arrays with `prefix` put before each name. `under` undoes it."""
    return {prefix + name: array for name, array in arrays.items()}


def under(prefix: str, arrays: Arrays) -> Arrays:
    """The arrays whose names start with `prefix`, with it removed."""
    return {name.removeprefix(prefix): array for name, array in arrays.items() if name.startswith(prefix)}
