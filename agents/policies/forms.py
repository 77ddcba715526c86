"""Any kind of policy as a table, or in the form that compiled code follows."""

from typing import Any, TypeAlias

import numpy as np

from bellmesh.agents.learners import estimates
from bellmesh.agents.planning.action_table import ActionTable
from bellmesh.agents.policies.actors import Player
from bellmesh.agents.policies.follower import Follower
from bellmesh.agents.policies.function import Controller
from bellmesh.agents.policies.rule import Rule
from bellmesh.core.jit.fingerprint import fingerprint
from bellmesh.core.user_code.loading import target_of
from bellmesh.envs.models.model import Model

AnyPolicy: TypeAlias = ActionTable | Rule | Controller


def tabulated(policy: AnyPolicy, model: Model | None, states: int, steps: int | None = None) -> ActionTable | None:
    """The policy as a table, unless it remembers or answers at random. Only a model says which actions are legal.

    A rule that reads the step has a table only for a given number of `steps`.
    """
    if isinstance(policy, Controller) and policy.recipe["kind"] == "rule":
        policy = policy.rule()
    if isinstance(policy, Rule):
        return policy.table(model.live_states if model else np.arange(states), steps)
    if isinstance(policy, Controller):
        if model is None or "filter" in policy.recipe:
            return None
        outputs = estimates.outputs(policy.chooser(policy.observations).function, np.arange(states))
        legal = np.full(outputs.shape, -np.inf)
        legal[model.pair_state, model.action] = 0.0
        return ActionTable.deterministic((outputs + legal).argmax(axis=1))
    return policy


def chooser_for(policy: AnyPolicy) -> Any:
    """The compiled form of a policy that does not remember."""
    if isinstance(policy, Controller):
        return policy.chooser(policy.observations)
    return policy.chooser() if isinstance(policy, Rule) else Follower.of(policy)


def player_for(policy: AnyPolicy, lanes: int) -> Any:
    return policy.player(lanes) if isinstance(policy, Controller) else Player(chooser_for(policy))


def identity_of(policy: AnyPolicy) -> str:
    """What release 0.1.0 told a policy by, which its folders still hold."""
    if isinstance(policy, Rule):
        return fingerprint(target_of(policy.code), repr(policy.keywords))
    if isinstance(policy, Controller):
        return fingerprint(repr(policy.recipe), *policy.arrays.values())
    return fingerprint(policy.first, policy.action, policy.probability)


def definition_of(policy: AnyPolicy) -> Any:
    """All that the policy consists of, for a `Definition`."""
    if isinstance(policy, Rule):
        return policy.code, dict(policy.keywords)
    if isinstance(policy, Controller):
        return dict(policy.recipe), policy.arrays, policy.code
    return policy.first, policy.action, policy.probability
