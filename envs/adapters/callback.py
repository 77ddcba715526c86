"""A simulator that owns its loop, as SimPy models do: a function `run(decide, seed)`."""

import functools
import logging
import queue
import random
import threading
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from bellmesh.core.arrays import Flags
from bellmesh.core.errors import EnvironmentFault, InputError, summarise, unknown
from bellmesh.core.option_text import Typed
from bellmesh.core.options import checked, parameters
from bellmesh.core.spaces import Box, Discrete, Finite, Space, Tuple
from bellmesh.core.spaces.text import parse_space
from bellmesh.core.user_code.loading import target_of
from bellmesh.envs.adapters.gym_sessions import GymEnvironment, convert_space
from bellmesh.envs.adapters.masks import KEY, JointFlags
from bellmesh.envs.environment import Environment

_SPACES = {"state": "observation_space", "actions": "action_space"}


class _Abandoned(BaseException):
    """Unwinds a run whose episode is no longer wanted."""


class OwnLoop:
    """Has the methods of a Gymnasium environment. Each episode is one call of the function, in a thread."""

    def __init__(self, code: Any, spaces: dict[str, Any], options: dict[str, Any]) -> None:
        self._function, self._options = target_of(code), options
        self.observation_space, self.action_space = (self._space(key, spaces.get(key)) for key in _SPACES)
        self._seeds = random.Random(0)
        self._thread: threading.Thread | None = None
        self._has_warned = False

    def reset(self, *, seed: int | None = None) -> tuple[Any, dict[str, Any]]:
        self.close()
        if seed is not None:
            self._seeds.seed(seed)
        self._said: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self._told: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self._thread = threading.Thread(target=self._run, args=(self._seeds.getrandbits(32),), daemon=True)
        self._last = None
        self._thread.start()
        observation, _, terminated, truncated, info = self._hear()
        if terminated or truncated:
            raise EnvironmentFault("the run ended before its first decision.")
        return observation, info

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        space = self.action_space
        self._told.put(space.item(action - space.start) if isinstance(space, Discrete) else action)
        return self._hear()

    def close(self) -> None:
        if self._thread:
            self._told.put(_Abandoned)
            self._thread.join(5)
            self._thread = None
            if not self._said.empty() and isinstance(error := self._said.get(), Exception) and not self._has_warned:
                self._has_warned = True
                logging.getLogger("bellmesh").warning("A run that was being stopped raised %s", summarise(error))

    def _run(self, seed: int) -> None:
        said, told = self._said, self._told

        def decide(
            observation: Any,
            reward: float = 0.0,
            *,
            legal: Any = None,
            terminated: bool = False,
            truncated: bool = False,
        ) -> Any:
            said.put((observation, reward, terminated, truncated, legal))
            if (action := told.get()) is _Abandoned:
                told.put(_Abandoned)
                raise _Abandoned
            return action

        try:
            said.put((None, self._function(decide, seed, **self._options) or 0.0, True, False, None))
        except BaseException as error:
            said.put(error)

    def _hear(self) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        if isinstance(said := self._said.get(), BaseException):
            raise said if isinstance(said, Exception) else EnvironmentFault(f"the run was ended by {said!r}.")
        observation, reward, terminated, truncated, legal = said
        if observation is not None:
            self._last = _value(self.observation_space, observation, "observation")
        info = {}
        if not isinstance(actions := self.action_space, Box):
            info[KEY] = _mask(actions, legal).view(JointFlags)
        elif legal is not None:
            raise EnvironmentFault("the run gave `legal`, but its actions are continuous. Make them discrete.")
        return self._last, reward, terminated, truncated, info

    def _space(self, key: str, given: Any) -> Space:
        name, function = _SPACES[key], self._function
        space = given if given is not None else getattr(function, name, function.__globals__.get(name))
        if space is None:
            raise InputError(f"{function.__name__} owns its loop, so define `{name}` beside it, or pass -e {key}=...")
        if isinstance(space, Typed) and space.startswith("["):
            space = checked(_listed, {"members": space}, function.__name__)["members"]
        if isinstance(space, str):
            return parse_space(space)
        return (
            Discrete.of(space) if isinstance(space, list | tuple | range) else convert_space(space, function.__name__)
        )


def _listed(members: list[str]) -> None:
    """The type of a space that is typed as a list."""


def _mask(actions: Finite, legal: Any) -> Flags:
    """`legal` lists whole actions, or is None if all are legal."""
    mask = np.full(actions.size, legal is None)
    members = [] if legal is None else list(legal)
    if members and _is_flags(actions, list(legal.values()) if isinstance(legal, Mapping) else members):
        raise EnvironmentFault(f"`legal` must list the legal actions, but looks like flags: {legal!r:.100}.")
    for member in members:
        if isinstance(actions, Tuple) and isinstance(member, Collection) and len(member) == len(actions.parts):
            member = member if isinstance(member, str) else f"({', '.join(map(_name, actions.parts, member))})"
        if (index := actions.find(member)) is None:
            raise EnvironmentFault(f"`legal` must list actions. {unknown('action', str(member), actions.labels())}")
        mask[index] = True
    return mask


def _name(part: Discrete, value: Any) -> str:
    """`decide` returns a named part's position, so `legal` may give either that or the name."""
    is_position = isinstance(value, int | np.integer) and not part.has_numbers and 0 <= value < part.size
    return part.label(int(value)) if is_position else str(value)


def _is_flags(actions: Finite, members: list[Any]) -> bool:
    """Flags would otherwise be taken for the actions 0 and 1."""
    if isinstance(members[0], bool | np.bool_) and all(isinstance(member, bool | np.bool_) for member in members):
        return str(members[0]) not in actions.labels()
    return len(members) == actions.size > 2 and all(np.isscalar(member) and member in (0, 1) for member in members)


def _value(space: Space, member: Any, kind: str) -> Any:
    """Names become numbers. Anything else is checked later, with all other observations."""
    if isinstance(space, Box) or not any(part.names for part in space.parts):
        return member
    if (index := space.find(member)) is None:
        raise EnvironmentFault(f"the {kind} {member!r} is not in its space.")
    return space.values(np.array([index]))[0]


def from_loop(name: str, code: Any, options: dict[str, Any]) -> Environment:
    """The options `state` and `actions` may give the spaces. The others go to the function."""
    function = target_of(code)
    spaces = {key: value for key, value in options.items() if key in _SPACES and key not in parameters(function)}
    own = checked(function, {key: value for key, value in options.items() if key not in spaces}, name, skip=2)
    factory = functools.partial(OwnLoop, code, spaces, own)
    return GymEnvironment(
        name, factory, {}, factory(), (code, options), f"{getattr(code, 'digest', name)} {sorted(options.items())}"
    )
