"""Functions of the features that stand in for a `Table`: linear ones, and small networks."""

import itertools
import json
import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from bellmesh.agents.contract import Code, Task, ValueFunction
from bellmesh.agents.functions.features import FeatureOptions, Features
from bellmesh.agents.functions.network import Network
from bellmesh.agents.functions.step_size import Approximates, FunctionStepSize
from bellmesh.agents.functions.table import Stepping, Table
from bellmesh.agents.state import Averaged, Scratch, part
from bellmesh.core.arrays import Floats, unsigned
from bellmesh.core.errors import InputError
from bellmesh.core.options import in_range
from bellmesh.core.spaces import Space

_MOST_WEIGHTS = 2**26
_FIRST_SPREAD = 3.0


def value_function(
    task: Task, feature_options: FeatureOptions, stepping: Stepping, columns: int, initial: float = 0.0
) -> ValueFunction:
    """A table or a function with `columns` outputs for each observation."""
    if (kind := feature_options.kind(task.observations)) == "table":
        return Table.of(task, stepping, (task.shape[0], columns), initial)
    features = feature_options.build(task.observations, task.lanes)
    return function_of(features, columns, FunctionStepSize.of(task, stepping, kind, initial), task.seed)


def from_recipe(recipe: Mapping[str, Any], code: Code | None, observations: Space, columns: int) -> Any:
    """A function that is only evaluated, to be loaded with stored weights."""
    options = FeatureOptions(
        recipe["features"] or code, recipe["resolution"], recipe["tilings"], tuple(recipe["hidden"])
    )
    unused = FunctionStepSize(np.zeros(2), np.ones(1), 0.0, 0.0, np.inf, 0.0)
    return function_of(options.build(observations, 1), columns, unused, 0)


def function_of(features: Features, columns: int, step_size: "FunctionStepSize", seed: int) -> Any:
    values, hidden = np.zeros((len(features.active), columns)), json.loads(features.recipe.tobytes())["hidden"]
    for units in hidden:
        in_range("hidden", units, 1, 4096)
    widths = np.array([features.size, *hidden, columns], np.int64)
    if (size := int((widths[:-1] + bool(hidden)) @ widths[1:])) > _MOST_WEIGHTS:
        raise InputError(f"These features would need {size:,} weights; the limit is {_MOST_WEIGHTS:,}.")
    if not hidden:
        return Linear(features, step_size, np.zeros(size), values)
    rng = np.random.default_rng([seed, columns])
    spreads = [_FIRST_SPREAD, *[1.0] * (len(hidden) - 1), 0.0]
    layers = [
        rng.normal(0, spread / math.sqrt(inputs), (inputs + 1) * outputs)
        for spread, (inputs, outputs) in zip(spreads, itertools.pairwise(widths), strict=True)
    ]
    kept = np.zeros((len(values), widths[1:-1].sum()))
    return Network(features, step_size, np.concatenate(layers), values, widths, kept, np.zeros(kept.shape[1]))


@part(defaults=Approximates)
class Linear(NamedTuple):
    features: Features
    step_size: FunctionStepSize
    weights: Averaged
    """By feature, then column."""
    values: Scratch

    def evaluate(self, row: int, weights: Floats) -> None:
        index, value, columns = self.features.active[row], self.features.value[row], self.values.shape[1]
        for column in range(columns):
            total = self.step_size.initial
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
