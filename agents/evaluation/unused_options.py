"""Finding the options that make no difference to a learner, such as `resolution` for a table.

A learner is nothing but its fields. So an option is unused if other values for it build the very same learner.
"""

import typing
from collections.abc import Callable
from typing import Literal

import numpy as np

from bellmesh.agents.functions.features import Features
from bellmesh.core.errors import InputError


def is_unused(value: object, annotation: object, build: Callable[[object], object], learner: object) -> bool:
    """Whether `build`, given other values for an option, makes only copies of `learner`, which has this `value`."""
    is_tested = False
    for other in _other_values(value, annotation):
        try:
            if not _is_same(build(other), learner):
                return False
        except InputError:  # The value is out of the option's range, which says nothing either way.
            continue
        is_tested = True
    return is_tested


def _other_values(value: object, annotation: object) -> list[object]:
    if isinstance(value, bool):
        return [not value]
    if isinstance(value, int | float):
        return [other for other in map(type(value), (value / 2, 2 * value + 1, abs(value) + 7)) if other != value]
    if isinstance(value, tuple):
        return [(*value, 2)]
    kinds = (annotation, *typing.get_args(annotation))
    choices = [one for kind in kinds if typing.get_origin(kind) is Literal for one in typing.get_args(kind)]
    return [one for one in choices if one != value]


def _is_same(one: object, other: object) -> bool:
    if isinstance(one, Features) and isinstance(other, Features):  # The recipe repeats the options as they were given.
        other = other._replace(recipe=one.recipe)
    if isinstance(one, tuple) and isinstance(other, tuple):
        return type(one) is type(other) and len(one) == len(other) and all(map(_is_same, one, other, strict=True))
    if isinstance(one, np.ndarray) and isinstance(other, np.ndarray):
        return np.array_equal(one, other, equal_nan=one.dtype.kind == "f")
    return type(one) is type(other) and one == other
