"""Building a value function, from a learner's options or from a stored policy."""

import itertools
import json
import math
from collections.abc import Mapping
from typing import Any, cast

import numpy as np

from bellmesh.agents.contract import Code, Task
from bellmesh.agents.functions.features import FeatureOptions, Features
from bellmesh.agents.functions.function import Function
from bellmesh.agents.functions.linear import Linear
from bellmesh.agents.functions.network import Network
from bellmesh.agents.functions.step_size import FunctionStepSize, Stepping
from bellmesh.agents.functions.table import Table
from bellmesh.core.errors import InputError
from bellmesh.core.options import in_range
from bellmesh.core.spaces import Space

_MOST_WEIGHTS = 2**26
_FIRST_SPREAD = 3.0


def value_function(
    task: Task, feature_options: FeatureOptions, stepping: Stepping, columns: int, initial: float = 0.0
) -> Table | Function:
    """Build the `ValueFunction` that the options ask for: a `Table`, a linear function or a network.

    It has `columns` outputs for each observation, which all start at `initial`. Use `task.choices` columns for action
    values and 1 for state values. A learner that uses it like this works with any of them:

        q.note(step)
        future = best_value(q.values[q.locate(lane, step.next_state)], step.next_legal)
        q.update(q.locate(lane, step.state), step.action, step.target(future))
    """
    if (kind := feature_options.kind(task.observations)) == "table":
        return Table.of(task, stepping, (task.shape[0], columns), initial)
    features = feature_options.build(task.observations, task.lanes)
    return function_of(features, columns, FunctionStepSize.of(task, stepping, kind, initial), task.seed)


def from_recipe(recipe: Mapping[str, Any], code: Code | None, observations: Space, columns: int) -> Function:
    """Build a function to hold stored weights, from what `Features.stated` gave. It is not meant to learn."""
    options = FeatureOptions(
        recipe["features"] or code, recipe["resolution"], recipe["tilings"], tuple(recipe["hidden"])
    )
    unused = FunctionStepSize(np.zeros(2), np.ones(1), 0.0, 0.0, np.inf, 0.0)
    return function_of(options.build(observations, 1), columns, unused, 0)


def function_of(features: Features, columns: int, step_size: FunctionStepSize, seed: int) -> Function:
    """Build a `Network` if the features' recipe has hidden layers, and otherwise a `Linear` function.

    A hidden layer's weights are normal with a deviation of 1 / sqrt(inputs), or three times that in the first layer.
    All other weights start at 0.
    """
    values, hidden = np.zeros((len(features.active), columns)), json.loads(features.recipe.tobytes())["hidden"]
    for units in hidden:
        in_range("hidden", units, 1, 4096)
    widths = np.array([features.size, *hidden, columns], np.int64)
    if (size := int((widths[:-1] + bool(hidden)) @ widths[1:])) > _MOST_WEIGHTS:
        raise InputError(f"These features would need {size:,} weights; the limit is {_MOST_WEIGHTS:,}.")
    # Both classes gain the rest of `Function`'s methods from their decorator, which a type checker cannot see.
    if not hidden:
        return cast(Function, Linear(features, step_size, np.zeros(size), values))
    rng = np.random.default_rng([seed, columns])
    spreads = [_FIRST_SPREAD, *[1.0] * (len(hidden) - 1), 0.0]
    layers = [
        rng.normal(0, spread / math.sqrt(inputs), (inputs + 1) * outputs)
        for spread, (inputs, outputs) in zip(spreads, itertools.pairwise(widths), strict=True)
    ]
    activations = np.zeros((len(values), widths[1:-1].sum()))
    network = Network(
        features, step_size, np.concatenate(layers), values, widths, activations, np.zeros(activations.shape[1])
    )
    return cast(Function, network)
