"""A simulator that owns its loop, as SimPy models do: a function `run(decide, seed)`."""

import functools
import queue
import random
import threading
from typing import Any

import numpy as np

from ..core.errors import EnvironmentFault, InputError
from ..core.options import checked, parameters
from ..core.space_text import parse_space, space_of_members
from ..core.spaces import Box, Discrete, Space
from ..core.user_code import target_of
from .environment import Environment
from .gym_sessions import GymEnvironment, convert_space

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
        if isinstance(actions := self.action_space, Discrete):
            info["action_mask"] = mask = np.full(actions.size, legal is None)
            for action in () if legal is None else legal:
                mask[actions.index(action, "action")] = True
        return self._last, reward, terminated, truncated, info

    def _space(self, key: str, given: Any) -> Space:
        name, function = _SPACES[key], self._function
        space = given if given is not None else getattr(function, name, function.__globals__.get(name))
        if space is None:
            raise InputError(f"{function.__name__} owns its loop, so define `{name}` beside it, or pass -e {key}=...")
        if isinstance(space, str):
            return parse_space(space)
        return (
            space_of_members(space)
            if isinstance(space, list | tuple | range)
            else convert_space(space, function.__name__)
        )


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
    return GymEnvironment(name, factory, {}, factory(), f"{getattr(code, 'digest', name)} {sorted(options.items())}")
