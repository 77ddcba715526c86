"""What a table or a function has learned, as an `Estimate`."""

import dataclasses
import functools
from typing import Any

import numpy as np

from bellmesh.agents.contract import ActionTable, Estimate, Policy, Task
from bellmesh.agents.functions.outputs import outputs
from bellmesh.agents.functions.table import Table
from bellmesh.agents.policies.base import BasePolicy
from bellmesh.agents.policies.function import FunctionPolicy
from bellmesh.agents.policies.rule import RulePolicy
from bellmesh.agents.policies.table import NO_ADVICE, TablePolicy
from bellmesh.core.arrays import Array, Floats
from bellmesh.core.errors import Divergence
from bellmesh.core.spaces import Finite, indexed, require_indexed
from bellmesh.envs.models.sampling import MAX_TABLE

_MOST_LISTED = 2**22


def estimate_from_v(v: Any, task: Task) -> Estimate:
    """From one column, of the values of states."""
    if isinstance(v, Table):
        return Estimate.passive(v.values, v.visits)
    return _over_states(Estimate(None, value_function=lambda observations: outputs(v, observations)[:, 0]), v, task)


def estimate_from_q(q: Any, task: Task) -> Estimate:
    if isinstance(q, Table):
        return Estimate.greedy(q.values, q.visits)
    best = functools.partial(_best, q)
    found = _over_states(Estimate(None, policy=FunctionPolicy.of(q, task), value_function=best), q, task)
    if found.values is None:
        return found
    return dataclasses.replace(found, q=outputs(q, np.arange(len(found.values))))


def estimate_from_actor(actor: Any, critic: Any, task: Task) -> Estimate:
    """The actor's outputs are a continuous action, or preferences among discrete ones."""
    found = Estimate(None) if critic is None else estimate_from_v(critic, task)
    return _over_states(dataclasses.replace(found, policy=FunctionPolicy.of(actor, task)), actor, task)


def listed_states(task: Task) -> Finite | None:
    """The observations, if they are few enough for a result to give a function's value at each."""
    states = indexed(task.observations)
    return (
        states
        if states and states.size <= (_MOST_LISTED if states.dimensions > 1 else MAX_TABLE // task.choices)
        else None
    )


def _best(q: Any, observations: Array) -> Floats:
    return outputs(q, observations).max(axis=1)  # type: ignore[no-any-return]


def _over_states(found: Estimate, function: Any, task: Task) -> Estimate:
    """With the value of every state, if those can be listed."""
    if not np.isfinite(function.weights).all():
        raise Divergence("The weights are no longer finite, so there is no policy to save. Try a smaller step_size.")
    if not indexed(task.observations):
        return dataclasses.replace(found, span=np.array(function.features.scaler.span()))
    if found.value_function is None or not (states := listed_states(task)):
        return found
    return dataclasses.replace(found, values=found.value_function(np.arange(states.size)))


def policy_of(found: Estimate, task: Task) -> Policy | None:
    """An estimate's policy, however the learner gave it. A table has no advice in the states that it lacks."""
    observations = found.states or task.observations
    if isinstance(found.policy, BasePolicy):
        return found.policy
    if found.policy is not None:
        return RulePolicy(observations, task.actions, found.policy)
    if found.actions is None:
        return None
    states, actions = (require_indexed(space, "A table of actions") for space in (observations, task.actions))
    return TablePolicy(states, actions, ActionTable.deterministic(found.actions), NO_ADVICE)
