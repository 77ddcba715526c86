"""A policy and its values over two dimensions of a continuous observation, for a report."""

import numpy as np

from bellmesh.agents.contract.learner import Estimate
from bellmesh.agents.learners.estimates import outputs
from bellmesh.agents.policies.function import Controller
from bellmesh.core.arrays import Arrays
from bellmesh.core.spaces import Box
from bellmesh.envs.environment import Environment
from bellmesh.results.tables import shown

_POINTS = 101


def plane(env: Environment, estimate: Estimate, controller: Controller | None) -> Arrays:
    if (span := estimate.span) is None:
        return {}
    axes = np.meshgrid(*np.linspace(span[0, :2], span[1, :2], _POINTS).T, indexing="ij")
    points = np.tile(span.mean(axis=0), (axes[0].size, 1))
    points[:, : len(axes)] = np.stack(axes, -1).reshape(len(points), -1)
    found: Arrays = {}
    if estimate.value_function:
        found["plane_values"] = shown(env, estimate.value_function(points))
    if controller:
        chooser, actions = controller.chooser(controller.observations), controller.actions
        numbers = outputs(chooser.function, points)
        if isinstance(actions, Box):
            first = chooser.actuator.centre[0] + chooser.actuator.reach[0] * numbers[:, 0]
            found["plane_actions"] = first.clip(actions.low[0], actions.high[0])
        else:
            found["plane_actions"] = numbers.argmax(axis=1) + actions.offset
    return {name: array.reshape(axes[0].shape) for name, array in found.items()} | {"span": span}
