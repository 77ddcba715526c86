"""`gym:` ids: compiled from the transition table where that is faithful, otherwise stepped in Python."""

import copy
import functools
import warnings
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.envs.registration import load_env_creator
from gymnasium.wrappers import OrderEnforcing, PassiveEnvChecker, TimeLimit

from ..core import options as option_tools
from ..core.errors import InputError, summarise, unknown
from ..core.user_code import target_of
from .building import from_transitions
from .environment import Environment
from .gym_sessions import GymEnvironment
from .model import MDP

# A table is trusted only where we know that `step` does nothing but sample from it.
_TABLES = {
    "gymnasium.envs.toy_text.frozen_lake.FrozenLakeEnv",
    "gymnasium.envs.toy_text.cliffwalking.CliffWalkingEnv",
    "gymnasium.envs.toy_text.taxi.TaxiEnv",
}


def from_id(gym_id: str, options: dict[str, Any]) -> Environment:
    name = f"gym:{gym_id}"
    options = dict(options)
    limit = {"max_episode_steps": options.pop("max_episode_steps")} if "max_episode_steps" in options else {}
    keywords = option_tools.checked(_limit, limit, name) | _checked(gym_id, options, name)
    factory = functools.partial(_make, gym_id, **keywords)
    try:
        probe = factory()
    except gym.error.UnregisteredEnv:
        raise unknown("Gymnasium id", gym_id, gym.registry) from None
    except Exception as error:
        raise InputError(f"Making {name} raised {summarise(error)}") from error
    return from_instance(name, probe, factory, {})


def from_instance(name: str, probe: Any, code: Any, options: dict[str, Any]) -> Environment:
    """`probe` is what `code` makes. If `code` is itself an instance, each lane gets a deep copy of it."""
    if not callable(target_of(code)):
        return table_of(probe, name) or GymEnvironment(name, functools.partial(_copy, code), {}, _copy(code))
    return table_of(probe, name) or GymEnvironment(name, code, options, probe)


def _copy(code: Any) -> Any:
    try:
        return copy.deepcopy(target_of(code))
    except Exception as error:
        raise InputError(f"This environment cannot be copied ({error}). Pass its class or a factory.") from error


def table_of(env: gym.Env[Any, Any], name: str) -> MDP | None:
    """The environment as a model, if its table says everything about it."""
    step_limit = None
    while type(env) in (OrderEnforcing, PassiveEnvChecker, TimeLimit):
        if isinstance(env, TimeLimit):
            step_limit = env._max_episode_steps
        env = env.env  # type: ignore[attr-defined]
    table: Any = env
    if f"{type(env).__module__}.{type(env).__name__}" not in _TABLES or getattr(env, "fickle_passenger", False):
        return None
    rows = [(s, a, *outcome) for s, row in table.P.items() for a, outcomes in row.items() for outcome in outcomes]
    state, action, probability, next_state, reward, terminal = np.array(rows, dtype=float).T
    return from_transitions(
        *(state, action, next_state, probability, reward),
        terminal=terminal,
        name=name,
        start=table.initial_state_distrib,
        step_limit=step_limit,
    )


def _limit(max_episode_steps: int | None = None) -> None:
    """The option that `gym.make` itself takes."""


def _checked(gym_id: str, options: dict[str, Any], name: str) -> dict[str, Any]:
    spec = gym.registry.get(gym_id)
    if options and spec and spec.entry_point:
        creator = spec.entry_point if callable(spec.entry_point) else load_env_creator(spec.entry_point)
        checked = option_tools.checked(creator, spec.kwargs | options, name)
        return {key: value for key, value in checked.items() if key in options or key not in spec.kwargs}
    return option_tools.checked(lambda **_: None, options, name)


def _make(gym_id: str, **keywords: Any) -> gym.Env[Any, Any]:
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        return gym.make(gym_id, disable_env_checker=True, **keywords)
