"""A learner's arrays by path, to be saved or sent, and the strict loading of them."""

from collections.abc import Callable

import numpy as np

from bellmesh.agents.state.roles import GROWS, Added, Role, arrays_in, fields_of, is_part, parts_in, replaced
from bellmesh.core.archives import require
from bellmesh.core.arrays import Arrays, under
from bellmesh.core.errors import DamagedError, InputError, some

_SHARED = {Role.SUMMED, Role.AVERAGED, Role.DERIVED}


def shared(learner: object) -> Arrays:
    """The arrays that all workers start a round from."""
    return {path: array for path, array, marks in arrays_in(learner) if any(role in marks for role in _SHARED)}


def kept(learner: object) -> Arrays:
    """The arrays that belong to one worker."""
    return {path: array for path, array, marks in arrays_in(learner) if Role.KEPT in marks}


def added_since(learner: object, format: int) -> Arrays:
    """The `kept` arrays that a checkpoint of an older format lacks."""
    return {
        path: array
        for path, array, marks in arrays_in(learner)
        if any(isinstance(mark, Added) and mark.format > format for mark in marks)
    }


def load[T](node: T, arrays: Arrays) -> T:
    """Copy `arrays` into a learner. An array of another length, which has grown, replaces its namesake."""
    changed: dict[str, object] = {}
    for name, value in fields_of(node).items():
        if isinstance(value, np.ndarray) and name in arrays:
            new = arrays[name]
            if new.dtype != value.dtype or new.shape[1:] != value.shape[1:]:
                raise InputError(f"The saved array {name!r} does not fit this learner.")
            if len(new) == len(value):
                np.copyto(value, new)
            else:
                changed[name] = new.copy()
        elif is_part(value):
            changed[name] = load(value, under(f"{name}.", arrays))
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
    return {path for path, _, marks in arrays_in(node) if GROWS in marks or path.startswith(users)}
