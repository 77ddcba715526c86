"""What a table or a function has learned, as an `Estimate`."""

import dataclasses
import functools
from typing import cast

import numpy as np

from bellmesh.agents.contract import Estimate, Task, ValueFunction
from bellmesh.agents.functions.function import Function
from bellmesh.agents.functions.linear import Linear
from bellmesh.agents.functions.network import Network
from bellmesh.agents.functions.outputs import outputs
from bellmesh.agents.functions.table import Table
from bellmesh.agents.policies.function import FunctionPolicy
from bellmesh.core.arrays import Array, Floats
from bellmesh.core.errors import Divergence, InputError
from bellmesh.core.spaces import Finite, indexed
from bellmesh.envs.models.sampling import MAX_TABLE

_MOST_LISTED = 2**22


def estimate_from_v(v: ValueFunction, task: Task) -> Estimate:
    """The estimate of a table or function whose one output is the value of a state."""
    if isinstance(v, Table):
        return Estimate.passive(v.values, v.visits)
    function = _approximator(v)
    found = Estimate(None, value_function=lambda observations: outputs(function, observations)[:, 0])
    return _over_states(found, function, task)


def estimate_from_q(q: ValueFunction, task: Task) -> Estimate:
    """The estimate of a table or function with an output for each action: its greedy policy, and that one's values."""
    if isinstance(q, Table):
        return Estimate.greedy(q.values, q.visits)
    function = _approximator(q)
    best = functools.partial(_greatest_output, function)
    found = _over_states(Estimate(None, policy=FunctionPolicy.of(function, task), value_function=best), function, task)
    if found.values is None:
        return found
    return dataclasses.replace(found, q=outputs(function, np.arange(len(found.values))))


def estimate_from_actor(actor: ValueFunction, critic: ValueFunction | None, task: Task) -> Estimate:
    """The policy of a function whose outputs are a continuous action or action preferences, with a critic's values."""
    function, found = _approximator(actor), Estimate(None) if critic is None else estimate_from_v(critic, task)
    return _over_states(dataclasses.replace(found, policy=FunctionPolicy.of(function, task)), function, task)


def listed_states(task: Task) -> Finite | None:
    """The observations, if they are few enough for a result to give a function's value at each."""
    states = indexed(task.observations)
    return (
        states
        if states and states.size <= (_MOST_LISTED if states.dimensions > 1 else MAX_TABLE // task.choices)
        else None
    )


def _approximator(function: ValueFunction) -> Function:
    if not isinstance(function, Linear | Network):
        raise InputError(
            f"An estimate needs a table or function from value_function, not {type(function).__qualname__}."
        )
    return cast(Function, function)  # Its decorator gives it the methods that a type checker cannot see.


def _greatest_output(q: Function, observations: Array) -> Floats:
    greatest: Floats = outputs(q, observations).max(axis=1)
    return greatest


def _over_states(found: Estimate, function: Function, task: Task) -> Estimate:
    """Add the value of every state if the states can be listed, or the span to draw if they are vectors."""
    if not np.isfinite(function.weights).all():
        raise Divergence("The weights are no longer finite, so there is no policy to save. Try a smaller step_size.")
    if not indexed(task.observations):
        return dataclasses.replace(found, span=np.array(function.features.scaler.span()))
    if found.value_function is None or not (states := listed_states(task)):
        return found
    return dataclasses.replace(found, values=found.value_function(np.arange(states.size)))
