"""`load_policy`: any policy as a Python function."""

from collections.abc import Mapping
from typing import Any

from bellmesh.agents.contract import Policy
from bellmesh.agents.policies import loading
from bellmesh.core.objective import choose_objective
from bellmesh.server.resolve import resolve


def load_policy(
    policy: object, env: Any, *, env_options: Mapping[str, Any] | None = None, trust: bool = False
) -> Policy:
    """Any policy, matched to `env`. Call it with an observation to get an action, both in the environment's own values.

    With `trust`, a folder may run code that this user's Bellmesh has no record of.
    """
    environment = resolve(env, env_options)
    return loading.load_policy(policy, environment, choose_objective(environment.description.objective), trust)
