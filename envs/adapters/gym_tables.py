"""`gym:` ids: compiled from the transition table where that is faithful, otherwise stepped in Python."""

import functools
import warnings
from collections.abc import Iterable, Mapping
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.envs.registration import EnvSpec, load_env_creator
from gymnasium.wrappers import OrderEnforcing, PassiveEnvChecker, TimeLimit

from bellmesh.core import options as option_tools
from bellmesh.core.errors import InputError, summarise, unknown
from bellmesh.core.user_code.loading import target_of
from bellmesh.envs.adapters.gym_copies import Copies, registered_spec
from bellmesh.envs.adapters.gym_sessions import GymEnvironment, GymLike
from bellmesh.envs.adapters.masks import is_as_shipped, layers
from bellmesh.envs.environment import Environment
from bellmesh.envs.models.mdp import MDP

# A table is trusted only where we know that `step` does nothing but sample from it.
_TABLES = {
    "gymnasium.envs.toy_text.frozen_lake.FrozenLakeEnv",
    "gymnasium.envs.toy_text.cliffwalking.CliffWalkingEnv",
    "gymnasium.envs.toy_text.taxi.TaxiEnv",
}


def from_id(gym_id: str, options: dict[str, object]) -> Environment:
    """The environment that `gym.make` makes from an id and its options."""
    name = f"gym:{gym_id}"
    options = dict(options)
    limit = {"max_episode_steps": options.pop("max_episode_steps")} if "max_episode_steps" in options else {}
    keywords = option_tools.checked(_limit, limit, name) | _checked(gym_id, options, name)
    try:
        probe = _make(gym_id, **keywords)
    except gym.error.UnregisteredEnv:
        raise unknown("Gymnasium id", gym_id, gym.registry) from None
    except Exception as error:
        raise InputError(f"Making {name} raised {summarise(error)}") from error
    return from_instance(
        name, probe, functools.partial(_make, registered_spec(probe) or gym_id, **keywords), {}, (gym_id, keywords)
    )


def from_instance(
    name: str, probe: GymLike, code: object, options: dict[str, object], given: tuple[object, ...] = ()
) -> Environment:
    """`probe` is what `code` makes. If `code` is itself an instance, each lane gets a deep copy of it."""
    if model := table_of(probe, name):
        return model
    if callable(target_of(code)):
        return GymEnvironment(name, code, options, probe, given or (code, options))
    copies = Copies(code)
    return GymEnvironment(name, functools.partial(copies), {}, copies(), (code,))


def table_of(env: GymLike, name: str) -> MDP | None:
    """The environment as a model, if its table says everything about it. The table itself may have been edited."""
    *wrappers, table = stack = layers(env)
    if (
        f"{type(table).__module__}.{type(table).__name__}" not in _TABLES
        or getattr(table, "fickle_passenger", False)
        or any(type(wrapper) not in (OrderEnforcing, PassiveEnvChecker, TimeLimit) for wrapper in wrappers)
        or not all(map(is_as_shipped, stack))
        or any(hasattr(layer, "action_masks") for layer in stack)
    ):
        return None
    try:
        rows = [(s, a, *one) for s, row in _items(table.P) for a, outcomes in _items(row) for one in outcomes]
        state, action, probability, next_state, reward, terminal = np.array(rows, dtype=float).T
    except (TypeError, ValueError) as error:
        raise InputError(f"{name}: P[s][a] must list (probability, next state, reward, terminated): {error}") from None
    sizes = len(table.initial_state_distrib), int(action.max()) + 1
    if (env.observation_space, env.action_space) != tuple(map(gym.spaces.Discrete, sizes)):
        return None
    return MDP.from_transitions(
        *(state, action, next_state, probability, reward),
        terminal=terminal,
        states=sizes[0],
        name=name,
        start=table.initial_state_distrib,
        step_limit=min((one._max_episode_steps for one in wrappers if isinstance(one, TimeLimit)), default=None),
    )


def _items(table: Any) -> Iterable[tuple[int, Any]]:
    """The keys and values of a dict, or the indices and items of a list."""
    return table.items() if isinstance(table, Mapping) else enumerate(table)


def _limit(max_episode_steps: int | None = None) -> None:
    """Its signature types the one option that `gym.make` itself takes."""


def _checked(gym_id: str, options: dict[str, object], name: str) -> dict[str, object]:
    """The options, parsed and checked against the signature of the environment's constructor where it is known."""
    spec = gym.registry.get(gym_id)
    if options and spec and spec.entry_point:
        creator = spec.entry_point if callable(spec.entry_point) else load_env_creator(spec.entry_point)
        checked = option_tools.checked(creator, spec.kwargs | options, name)
        return {key: value for key, value in checked.items() if key in options or key not in spec.kwargs}
    return option_tools.checked(lambda **_: None, options, name)


def _make(gym_id: str | EnvSpec, **keywords: Any) -> GymLike:
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        return gym.make(gym_id, disable_env_checker=True, **keywords)
