"""What a table or a function has learned, as an `Estimate`."""

import dataclasses
import functools
from typing import Any

import numpy as np

from bellmesh.agents.contract.learner import Estimate, Task
from bellmesh.agents.functions.table import Table
from bellmesh.agents.policies.function import Controller
from bellmesh.core.arrays import Array, Floats
from bellmesh.core.errors import Divergence
from bellmesh.core.jit.intrinsics import read
from bellmesh.core.jit.kernels import kernel
from bellmesh.core.spaces import Box


def outputs(function: Any, observations: Array) -> Floats:
    """A row for each observation."""
    found = np.empty((len(observations), function.values.shape[1]))
    _evaluate(function, observations, found)
    return found


def feature_matrix(function: Any, observations: Array) -> Any:
    """A sparse row of features for each observation."""
    from scipy import sparse

    count, width = len(observations), function.features.active.shape[1]
    index, value = np.empty((count, width), np.int64), np.empty((count, width))
    _list_features(function.features, observations, index, value)
    return sparse.csr_array(
        (value.ravel(), index.ravel(), np.arange(count + 1) * width), (count, function.features.size)
    )


def of_values(v: Any, task: Task) -> Estimate:
    """From one column, of the values of states."""
    if isinstance(v, Table):
        return Estimate.passive(v.values, v.visits)
    return _over_states(Estimate(None, value_function=lambda observations: outputs(v, observations)[:, 0]), v, task)


def of_action_values(q: Any, task: Task) -> Estimate:
    if isinstance(q, Table):
        return Estimate.greedy(q.values, q.visits)
    best = functools.partial(_best, q)
    found = _over_states(Estimate(None, controller=Controller.of_function(q, task), value_function=best), q, task)
    if found.values is None:
        return found
    return dataclasses.replace(found, q=outputs(q, np.arange(len(found.values))))


def of_actor(actor: Any, critic: Any, task: Task) -> Estimate:
    """The actor's outputs are a continuous action, or preferences among discrete ones."""
    found = Estimate(None) if critic is None else of_values(critic, task)
    return _over_states(dataclasses.replace(found, controller=Controller.of_function(actor, task)), actor, task)


def _best(q: Any, observations: Array) -> Floats:
    return outputs(q, observations).max(axis=1)  # type: ignore[no-any-return]


def _over_states(found: Estimate, function: Any, task: Task) -> Estimate:
    """With the value of every state, if those can be listed."""
    if not np.isfinite(function.weights).all():
        raise Divergence("The weights are no longer finite, so there is no policy to save. Try a smaller step_size.")
    if isinstance(task.observations, Box):
        return dataclasses.replace(found, span=np.array(function.features.scaler.span()))
    if found.value_function is None:
        return found
    return dataclasses.replace(found, values=found.value_function(np.arange(task.observations.size)))


@kernel
def _evaluate(function: Any, observations: Array, found: Floats) -> None:
    for i in range(len(found)):
        row = function.recall(0, read(observations, i))
        for column in range(found.shape[1]):
            found[i, column] = function.values[row, column]


@kernel
def _list_features(features: Any, observations: Array, index: Array, value: Floats) -> None:
    for i in range(len(index)):
        row = features.spare_row(0, read(observations, i))
        for j in range(index.shape[1]):
            index[i, j], value[i, j] = features.active[row, j], features.value[row, j]
