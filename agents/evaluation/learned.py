"""A learner's final estimate, as far as its environment says what is legal."""

import dataclasses

import numpy as np

from bellmesh.agents.contract import Estimate, Task
from bellmesh.agents.policies.base import BasePolicy
from bellmesh.agents.policies.from_estimate import policy_of
from bellmesh.envs.environment import Environment
from bellmesh.envs.tables.model import Model


def final_estimate(found: Estimate, task: Task, env: Environment) -> Estimate:
    """With its policy as a `Policy` for `env`, and as a table of actions too where the model is known."""
    if (policy := policy_of(found, task)) is None:
        return found
    if isinstance(policy, BasePolicy):
        policy = dataclasses.replace(policy, model=env.model)
    if found.actions is None:
        table = policy.as_table(env.model) if env.model else None
        if table and (np.diff(table.first) == 1).all():
            found = dataclasses.replace(found, actions=table.action)
        if env.description.masked and found.q is not None and found.states is None:
            found = _among_legal(found, env.model)
    return dataclasses.replace(found, policy=policy)


def _among_legal(found: Estimate, model: Model | None) -> Estimate:
    """A function of features has an output for every action, even one that is never legal and so never learned."""
    if model is None:
        note = "Which actions are legal in each state is not known, so the values are left out. Use `evaluate`."
        return dataclasses.replace(found, values=None, q=None, notes=(*found.notes, note))
    is_legal = np.zeros((model.states.size, model.actions.size))
    is_legal[model.pair_state, model.action] = 1
    best = Estimate.greedy(np.asarray(found.q), is_legal)
    return dataclasses.replace(found, values=best.values, q=best.q, actions=best.actions)
