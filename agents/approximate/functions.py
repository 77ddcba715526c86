"""Functions of the features that stand in for a `Table`: linear ones, and small networks."""

import itertools
import json
import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from ...core.arrays import Floats, unsigned
from ...core.errors import InputError
from ...core.options import in_range
from ...core.spaces import Space
from ...core.user_code import target_of
from ..learner import Task
from ..parts.table import Stepping, Table
from ..state import Averaged, Scratch, part
from .features import Features, Featuring
from .network import Network
from .pace import Approximates, Pace

_MOST_WEIGHTS = 2**26
_FIRST_SPREAD = 3.0


def values_for(task: Task, featuring: Featuring, stepping: Stepping, columns: int, initial: float = 0.0) -> Any:
    """A table or a function with `columns` outputs for each observation."""
    if (kind := featuring.kind(task.observations)) == "table":
        return Table.of(task, stepping, (task.shape[0], columns), initial)
    features = featuring.build(task.observations, task.lanes)
    return function_of(features, columns, Pace.of(task, stepping, kind, initial), task.seed)


def from_recipe(recipe: Mapping[str, Any], code: Any, observations: Space, columns: int) -> Any:
    """A function that is only evaluated, to be loaded with stored weights."""
    featuring = Featuring(
        recipe["features"] or target_of(code), recipe["resolution"], recipe["tilings"], tuple(recipe["hidden"])
    )
    return function_of(
        featuring.build(observations, 1), columns, Pace(np.zeros(2), np.ones(1), 0.0, 0.0, np.inf, 0.0), 0
    )


def function_of(features: Features, columns: int, pace: "Pace", seed: int) -> Any:
    values, hidden = np.zeros((len(features.active), columns)), json.loads(features.recipe.tobytes())["hidden"]
    for units in hidden:
        in_range("hidden", units, 1, 4096)
    widths = np.array([features.size, *hidden, columns], np.int64)
    if (size := int((widths[:-1] + bool(hidden)) @ widths[1:])) > _MOST_WEIGHTS:
        raise InputError(f"These features would need {size:,} weights; the limit is {_MOST_WEIGHTS:,}.")
    if not hidden:
        return Linear(features, pace, np.zeros(size), values)
    rng = np.random.default_rng([seed, columns])
    spreads = [_FIRST_SPREAD, *[1.0] * (len(hidden) - 1), 0.0]
    layers = [
        rng.normal(0, spread / math.sqrt(inputs), (inputs + 1) * outputs)
        for spread, (inputs, outputs) in zip(spreads, itertools.pairwise(widths), strict=True)
    ]
    kept = np.zeros((len(values), widths[1:-1].sum()))
    return Network(features, pace, np.concatenate(layers), values, widths, kept, np.zeros(kept.shape[1]))


@part(defaults=Approximates)
class Linear(NamedTuple):
    features: Features
    pace: Pace
    weights: Averaged
    """By feature, then column."""
    values: Scratch

    def evaluate(self, row: int, weights: Floats) -> None:
        index, value, columns = self.features.active[row], self.features.value[row], self.values.shape[1]
        for column in range(columns):
            total = self.pace.initial
            for i in range(len(index)):
                total += weights[unsigned(index[i] * columns + column)] * value[i]
            self.values[row, column] = total

    def nudge(self, row: int, column: int, change: float) -> None:
        """Make the smallest change to the weights that moves an output by `change`."""
        index, value, length = self.features.active[row], self.features.value[row], 1e-12
        for i in range(len(index)):
            length += value[i] * value[i]
        for i in range(len(index)):
            self.weights[unsigned(index[i] * self.values.shape[1] + column)] += change / length * value[i]
