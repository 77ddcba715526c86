"""A learner's state is its arrays. Each declares a role, so saving, shipping and merging are written once."""

import enum
import functools
import typing
from collections.abc import Callable, Iterator, Sequence
from typing import Annotated, Any, TypeAlias, TypeVar, overload

import numpy as np

from bellmesh.agents.state.pooling import pooled
from bellmesh.core.archives import require
from bellmesh.core.arrays import Array, Arrays, prefixed, under
from bellmesh.core.errors import DamagedError, InputError, some
from bellmesh.core.jit.kernels import with_defaults

T = TypeVar("T")


class Role(enum.Enum):
    SUMMED = "The workers' changes are added up: counts and sufficient statistics."
    AVERAGED = "Each entry takes the mean over the workers that changed it: values and weights."
    DERIVED = "Sent to the workers, and rebuilt after a merge by `rebuild`, `settle` or by its part's own `merge`."
    KEPT = "Stays with its worker and is saved: whatever belongs to a lane's episode."
    SCRATCH = "Neither sent nor saved: constants and working space."


Summed: TypeAlias = Annotated[Array, Role.SUMMED]
Averaged: TypeAlias = Annotated[Array, Role.AVERAGED]
Derived: TypeAlias = Annotated[Array, Role.DERIVED]
Kept: TypeAlias = Annotated[Array, Role.KEPT]
Scratch: TypeAlias = Annotated[Array, Role.SCRATCH]

GROWS = "Beside a role: `grown` may make the array longer."

_SHARED = Role.SUMMED, Role.AVERAGED, Role.DERIVED


def declare_roles(cls: Any) -> Any:
    hints = typing.get_type_hints(cls, include_extras=True)
    marks = {name: getattr(hint, "__metadata__", ()) for name, hint in hints.items()}
    cls.__roles__ = {name: mark for name in marks for mark in marks[name] if isinstance(mark, Role)}
    cls.__growing__ = [name for name in marks if GROWS in marks[name]]
    return cls


@overload
def part(cls: T, /) -> T: ...
@overload
def part(*, defaults: type = object, **options: bool) -> Callable[[T], T]: ...
def part(cls: Any = None, /, *, defaults: type = object, **options: bool) -> Any:
    """Make a NamedTuple a part of learners, with any methods of `defaults` that it lacks.

    Like a learner, it may define `rebuild()` and `settle()`. One that merges in its own way marks its arrays
    `Derived` and defines, in plain Python, `change(base) -> arrays` and `merge(changes) -> part`, where `base` holds
    its arrays as the round began. With many workers, each of `changes` may be several `pooled` into one.
    """
    if cls is None:
        return functools.partial(part, defaults=defaults, **options)
    return declare_roles(with_defaults(cls, (defaults,), (), **options))


def explores(cls: T) -> T:
    """Mark a part whose arrays only steer exploration, so that a `warm_start` can do without them."""
    cls.__explores__ = True  # type: ignore[attr-defined]
    return cls


def hooks(node: Any, name: str) -> list[Callable[..., Any]]:
    """The methods called `name` of a learner's parts, and then its own."""
    inner = [hook for value in node if _is_part(value) for hook in hooks(value, name)]
    return [*inner, getattr(node, name)] if hasattr(node, name) else inner


def call(node: Any, name: str) -> None:
    """Call `rebuild` or `settle` wherever it is defined."""
    for hook in hooks(node, name):
        hook()


def shared(learner: Any) -> Arrays:
    """The arrays that all workers start a round from."""
    return {path: array for path, array, role in _arrays(learner) if role in _SHARED}


def kept(learner: Any) -> Arrays:
    return {path: array for path, array, role in _arrays(learner) if role is Role.KEPT}


def scratch(learner: Any) -> Arrays:
    return {path: array for path, array, role in _arrays(learner) if role is Role.SCRATCH}


def load(node: T, arrays: Arrays) -> T:
    """Copy `arrays` into a learner. An array of another length, which has grown, replaces its namesake."""
    replaced = {}
    for name, value in _fields(node):
        if isinstance(value, np.ndarray) and name in arrays:
            new = arrays[name]
            if new.dtype != value.dtype or new.shape[1:] != value.shape[1:]:
                raise InputError(f"The saved array {name!r} does not fit this learner.")
            if len(new) == len(value):
                np.copyto(value, new)
            else:
                replaced[name] = new.copy()
        elif _is_part(value):
            replaced[name] = load(value, under(f"{name}.", arrays))
    return node._replace(**replaced)  # type: ignore[attr-defined,no-any-return]


def restore(node: T, stored: Arrays, arrays_of: Callable[[Any], Arrays]) -> T:
    """`load` arrays from a file. They must be just the learner's `shared` or `kept` ones, and of their shapes.

    Compiled code checks no bounds, and an array that was left out would silently keep its first value.
    """
    own = arrays_of(node)
    require(stored, own)
    if extra := sorted(stored.keys() - own.keys()):
        raise DamagedError(f"The saved state has {some(map(repr, extra))}, which this learner lacks.")
    growing = set(_growing(node))
    for name, array in own.items():
        first = int(name in growing)
        if stored[name].dtype != array.dtype or stored[name].shape[first:] != array.shape[first:]:
            saved = f"{stored[name].dtype} {stored[name].shape}"
            raise DamagedError(f"The saved array {name!r} is {saved}, and this learner's {array.dtype} {array.shape}.")
    return load(node, stored)


def warm_start(node: T, stored: Arrays) -> T:
    """`restore` what a learner with other options has learned. Only a part that `explores` may be new to it."""
    own, exploring = shared(node), tuple(_exploring(node))
    taken = {name: stored[name] for name in own.keys() & stored.keys()}
    for name, array in own.items():
        if name.startswith(exploring) and (name not in taken or taken[name].shape != array.shape):
            taken[name] = array
    return restore(node, taken, shared)


def _growing(node: Any, prefix: str = "") -> Iterator[str]:
    """The arrays whose length may have changed. A user's `grown` may change any."""
    if hasattr(node, "grown") and not node.grown.__module__.startswith("bellmesh."):
        yield from (path for path, _, _ in _arrays(node, prefix))
    yield from (prefix + name for name in node.__growing__)
    for name, value in _fields(node):
        if _is_part(value):
            yield from _growing(value, f"{prefix}{name}.")


def _exploring(node: Any, prefix: str = "") -> Iterator[str]:
    for name, value in _fields(node):
        if _is_part(value):
            yield from [f"{prefix}{name}."] if hasattr(value, "__explores__") else _exploring(value, f"{prefix}{name}.")


def change(node: Any, base: Arrays) -> Arrays:
    """What a worker has learned since its learner held the `shared` arrays `base`."""
    found = node.change(base) if hasattr(node, "change") else {}
    for name, value in _fields(node):
        if _is_part(value):
            found |= prefixed(f"{name}.", change(value, under(f"{name}.", base)))
        elif (role := node.__roles__.get(name)) in (Role.SUMMED, Role.AVERAGED):
            index = np.flatnonzero(value != base[name]).astype(np.int32)
            by = np.ones((len(index), 1 + (role is Role.AVERAGED)), value.dtype)
            by[:, 0] = value.ravel()[index] - base[name].ravel()[index]
            found |= {f"{name}.index": index, f"{name}.by": by}
    return found


def merge(node: T, changes: Sequence[Arrays]) -> T:
    """Apply the workers' changes, in their order, to the learner that they all started from."""
    replaced = {}
    for name, value in _fields(node):
        own = [under(f"{name}.", one) for one in changes]
        role = node.__roles__.get(name)  # type: ignore[attr-defined]
        if _is_part(value):
            replaced[name] = merge(value, own)
        elif role in (Role.SUMMED, Role.AVERAGED):
            total = pooled([{f"{name}.index": one["index"], f"{name}.by": one["by"]} for one in own])
            by = total[f"{name}.by"]
            value.reshape(-1)[total[f"{name}.index"]] += by[:, 0] / by[:, 1] if role is Role.AVERAGED else by[:, 0]
    merged = node._replace(**replaced)  # type: ignore[attr-defined]
    return merged.merge(changes) if hasattr(merged, "merge") else merged  # type: ignore[no-any-return]


def _fields(node: Any) -> Iterator[tuple[str, Any]]:
    return zip(node._fields, node, strict=True)


def _is_part(value: Any) -> bool:
    return hasattr(value, "__roles__")


def _arrays(node: Any, prefix: str = "") -> Iterator[tuple[str, Array, Role]]:
    for name, value in _fields(node):
        if _is_part(value):
            yield from _arrays(value, f"{prefix}{name}.")
        elif isinstance(value, np.ndarray):
            owner = type(node).__qualname__
            if name not in node.__roles__:
                raise InputError(f"{owner}.{name} must be annotated Summed, Averaged, Derived, Kept or Scratch.")
            if not value.flags.c_contiguous or not value.ndim:
                raise InputError(f"{owner}.{name} must be a C-contiguous array with at least one dimension.")
            yield prefix + name, value, node.__roles__[name]
