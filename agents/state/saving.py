"""A learner's arrays by path, to be saved or sent, and the strict loading of them."""

from collections.abc import Callable

import numpy as np

from bellmesh.agents.state.roles import GROWS, Added, Role, arrays_in, fields_of, is_part, marks_in, parts_in, replaced
from bellmesh.core.archives import require
from bellmesh.core.arrays import Arrays
from bellmesh.core.errors import DamagedError, InputError, some


def shared(learner: object) -> Arrays:
    """The arrays that all workers start a round from."""
    return arrays_in(learner, (Role.SUMMED, Role.AVERAGED, Role.DERIVED))


def kept(learner: object) -> Arrays:
    """The arrays that belong to one worker."""
    return arrays_in(learner, (Role.KEPT,))


def added_since(learner: object, format: int) -> Arrays:
    """The `kept` arrays that a checkpoint of an older format lacks."""
    marks = marks_in(learner)
    return {
        path: array
        for path, array in kept(learner).items()
        if any(isinstance(mark, Added) and mark.format > format for mark in marks[path])
    }


def load[T](node: T, arrays: Arrays, prefix: str = "") -> T:
    """Copy `arrays` into a learner. An array of another length, which has grown, replaces its namesake."""
    changed: dict[str, object] = {}
    for name, value in fields_of(node):
        if isinstance(value, np.ndarray):
            if (new := arrays.get(prefix + name, value)) is value:
                continue
            if new.dtype != value.dtype or new.shape[1:] != value.shape[1:]:
                raise InputError(f"The saved array {name!r} does not fit this learner.")
            if len(new) == len(value):
                np.copyto(value, new)
            else:
                changed[name] = new.copy()
        elif is_part(value) and (loaded := load(value, arrays, f"{prefix}{name}.")) is not value:
            changed[name] = loaded
    return replaced(node, changed)


def restore[T](node: T, stored: Arrays, arrays_of: Callable[[object], Arrays]) -> T:
    """`load` arrays from a file. They must be just the learner's `shared` or `kept` ones, and of their shapes.

    Compiled code checks no bounds, and an array that was left out would silently keep its first value.
    """
    own = arrays_of(node)
    require(stored, own)
    if extra := sorted(stored.keys() - own.keys()):
        raise DamagedError(f"The saved state has {some(map(repr, extra))}, which this learner lacks.")
    growing = _growing(node)
    for name, array in own.items():
        first = int(name in growing)
        if stored[name].dtype != array.dtype or stored[name].shape[first:] != array.shape[first:]:
            saved = f"{stored[name].dtype} {stored[name].shape}"
            raise DamagedError(f"The saved array {name!r} is {saved}, and this learner's {array.dtype} {array.shape}.")
    return load(node, stored)


def warm_start[T](node: T, stored: Arrays) -> T:
    """`restore` what a learner with other options has learned. Only a part that `explores` may be new to it."""
    own = shared(node)
    exploring = tuple(prefix for prefix, one in parts_in(node) if hasattr(one, "__explores__"))
    taken = {name: stored[name] for name in own.keys() & stored.keys()}
    for name, array in own.items():
        if name.startswith(exploring) and (name not in taken or taken[name].shape != array.shape):
            taken[name] = array
    return restore(node, taken, shared)


def _growing(node: object) -> set[str]:
    """The paths of the arrays whose length may have changed. A user's own `grown` may change any of its part's."""
    users = tuple(
        prefix
        for prefix, one in parts_in(node)
        if hasattr(one, "grown") and not one.grown.__module__.startswith("bellmesh.")
    )
    return {path for path, marks in marks_in(node).items() if GROWS in marks or path.startswith(users)}
