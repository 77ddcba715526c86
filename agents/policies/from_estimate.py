"""A learner's policy, however its `Estimate` gives it."""

from bellmesh.agents.contract import ActionTable, Estimate, Policy, Task
from bellmesh.agents.policies.base import BasePolicy
from bellmesh.agents.policies.learned import LearnedPolicy
from bellmesh.agents.policies.table import NO_ADVICE, TablePolicy
from bellmesh.core.spaces import require_indexed


def policy_of(found: Estimate, task: Task) -> Policy | None:
    """The estimate's policy, if it has one. A table has no advice in the states that it lacks."""
    observations = found.states or task.observations
    if isinstance(found.policy, BasePolicy):
        return found.policy
    if found.policy is not None:
        return LearnedPolicy(observations, task.actions, found.policy)
    if found.actions is None:
        return None
    states, actions = (require_indexed(space, "A table of actions") for space in (observations, task.actions))
    return TablePolicy(states, actions, ActionTable.deterministic(found.actions), NO_ADVICE)
