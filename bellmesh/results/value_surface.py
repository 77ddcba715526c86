"""A policy and its values over two dimensions of a continuous observation, for a report."""

import numpy as np

from bellmesh.agents.contract import Estimate
from bellmesh.agents.functions.outputs import outputs
from bellmesh.agents.policies.actors import Actuator, picker_for
from bellmesh.agents.policies.function import FunctionPolicy
from bellmesh.core.arrays import Arrays
from bellmesh.core.spaces import Finite
from bellmesh.envs.environment import Environment
from bellmesh.results.base import shown

_POINTS = 101


def plane(env: Environment, estimate: Estimate) -> Arrays:
    """The values and actions on a grid over the first two dimensions, with any others at their middles."""
    if (span := estimate.span) is None:
        return {}
    observations, actions = env.description.observations, env.description.actions
    axes = np.meshgrid(*np.linspace(span[0, :2], span[1, :2], _POINTS).T, indexing="ij")
    points = np.tile(span.mean(axis=0), (axes[0].size, 1))
    points[:, : len(axes)] = np.stack(axes, -1).reshape(len(points), -1)
    if isinstance(observations, Finite):
        points = points.round().clip(*observations.bounds()).astype(np.int64)
    found: Arrays = {}
    if estimate.value_function:
        found["plane_values"] = shown(env, estimate.value_function(points))
    if isinstance(estimate.policy, FunctionPolicy):
        numbers, picker = outputs(estimate.policy.function(), points), picker_for(actions)
        if isinstance(picker, Actuator):
            found["plane_actions"] = actions.clip(picker.centre + picker.reach * numbers)[:, 0]
        else:
            found["plane_actions"] = numbers.argmax(axis=1) + actions.offset
    return {name: array.reshape(axes[0].shape) for name, array in found.items()} | {"span": span}
