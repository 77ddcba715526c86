"""`load_policy`: any policy as a Python function."""

import random
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from bellmesh.agents.planning.action_table import ANY_ACTION
from bellmesh.agents.policies import loading as policy_sources
from bellmesh.agents.policies.function import Controller
from bellmesh.agents.policies.rule import Rule
from bellmesh.core.errors import InputError
from bellmesh.core.objective import choose_objective
from bellmesh.server.resolve import resolve


def load_policy(
    policy: Any, env: Any, *, env_options: Mapping[str, Any] | None = None, trust: bool = False
) -> Callable[..., Any]:
    """A function from an observation of `env` to an action, both in its own values.

    A table's takes `step` too, and returns None where it has no advice. See `Controller` for the rest.
    With `trust`, a folder may run code that this user's Bellmesh has no record of.
    """
    environment = resolve(env, env_options)
    about: Any = environment.description
    found = policy_sources.load_policy(policy, environment, choose_objective(about.objective), trust)
    if isinstance(found, Controller):
        return found
    if isinstance(found, Rule):
        return found.answer

    def act(observation: Any, step: int = 0) -> Any:
        state = about.observations.index(tuple(observation) if np.ndim(observation) else observation, "observation")
        if not (chances := found.chances(state, step)):
            raise InputError(found.complaint(state, about))
        action = random.choices(list(chances), list(chances.values()))[0]
        return None if action == ANY_ACTION else about.actions.item(action)

    return act
