"""A simulator that owns its loop, as SimPy models do: a function `run(decide, seed)`."""

import functools
import logging
import queue
import random
import threading
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from bellmesh.core.arrays import Flags
from bellmesh.core.errors import EnvironmentFault, InputError, summarise, unknown
from bellmesh.core.option_text import Typed
from bellmesh.core.options import checked, parameters
from bellmesh.core.spaces import Discrete, Finite, Space, Tuple, indexed
from bellmesh.core.spaces.labels import in_part_order, parts_class
from bellmesh.core.spaces.text import parse_space
from bellmesh.core.user_code.loading import target_of
from bellmesh.envs.adapters.gym_sessions import GymEnvironment, convert_space
from bellmesh.envs.adapters.masks import KEY, JointFlags
from bellmesh.envs.environment import Environment

_SPACES = {"state": "observation_space", "actions": "action_space"}


class _Abandoned(BaseException):
    """Unwinds a run whose episode is no longer wanted."""


class _Decision(NamedTuple):
    """The arguments of a call of `decide`. A run that returns gives one too, with no observation."""

    observation: object
    reward: float
    terminated: bool
    truncated: bool
    legal: Iterable[object] | None


class OwnLoop:
    """A function `run(decide, seed)` with the methods of a Gymnasium environment.

    Each episode is one call of the function, in a thread of its own. `decide` puts what it was told on one queue, and
    waits on another for the action.
    """

    def __init__(self, code: object, spaces: dict[str, object], options: dict[str, object]) -> None:
        self._function, self._options = target_of(code), options
        self.observation_space, self.action_space = (self._space(key, spaces.get(key)) for key in _SPACES)
        self._indexed_actions = indexed(self.action_space)
        self._seeds = random.Random(0)
        self._thread: threading.Thread | None = None
        self._has_warned = False

    def reset(self, *, seed: int | None = None) -> tuple[object, dict[str, object]]:
        self.close()
        if seed is not None:
            self._seeds.seed(seed)
        self._said: queue.SimpleQueue[_Decision | BaseException] = queue.SimpleQueue()
        self._told: queue.SimpleQueue[object] = queue.SimpleQueue()
        self._thread = threading.Thread(target=self._run, args=(self._seeds.getrandbits(32),), daemon=True)
        self._last: object = None
        self._thread.start()
        observation, _, terminated, truncated, info = self._hear()
        if terminated or truncated:
            raise EnvironmentFault("the run ended before its first decision.")
        return observation, info

    def step(self, action: Any) -> tuple[object, float, bool, bool, dict[str, object]]:
        space = self.action_space
        if isinstance(space, Discrete):
            action = space.item(action - space.start)
        elif isinstance(space, Tuple) and space.part_names:
            action = parts_class(space.part_names)(action)  # Numbers, as for parts with no names.
        self._told.put(action)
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
        """The body of an episode's thread. Whatever the function raises is passed to the caller of `step`."""
        said, told = self._said, self._told

        def decide(
            observation: object,
            reward: float = 0.0,
            *,
            legal: Iterable[object] | None = None,
            terminated: bool = False,
            truncated: bool = False,
        ) -> object:
            said.put(_Decision(observation, reward, terminated, truncated, legal))
            if (action := told.get()) is _Abandoned:
                told.put(_Abandoned)
                raise _Abandoned
            return action

        try:
            said.put(_Decision(None, self._function(decide, seed, **self._options) or 0.0, True, False, None))
        except BaseException as error:
            said.put(error)

    def _hear(self) -> tuple[object, float, bool, bool, dict[str, object]]:
        """Wait for the run's next decision or its end, and return it as Gymnasium's `step` would."""
        if isinstance(said := self._said.get(), BaseException):
            raise said if isinstance(said, Exception) else EnvironmentFault(f"the run was ended by {said!r}.")
        observation, reward, terminated, truncated, legal = said
        if observation is not None:
            self._last = _value(self.observation_space, observation)
        info: dict[str, object] = {}
        if actions := self._indexed_actions:
            info[KEY] = _mask(actions, legal).view(JointFlags)
        elif legal is not None:
            raise EnvironmentFault("the run gave `legal`, but its actions are continuous. Make them discrete.")
        return self._last, reward, terminated, truncated, info

    def _space(self, key: str, given: object) -> Space:
        """The space given as an option or, failing that, the one defined on the function or in its module."""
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
    """Its signature types an option that gives a space as a list, such as `[a,b]`."""


def _mask(actions: Finite, legal: Iterable[object] | None) -> Flags:
    """A flag for each action. `legal` lists whole actions, or is None if all are legal."""
    mask = np.full(actions.size, legal is None)
    members = [] if legal is None else list(legal)
    if members and _is_flags(actions, list(legal.values()) if isinstance(legal, Mapping) else members):
        raise EnvironmentFault(f"`legal` must list the legal actions, but looks like flags: {legal!r:.100}.")
    for given in members:
        member = in_part_order(given, actions.part_names)
        if isinstance(actions, Tuple) and isinstance(member, Collection) and len(member) == len(actions.parts):
            member = (
                member if isinstance(member, str) else f"({', '.join(map(_name, actions.parts, member, strict=False))})"
            )
        if (index := actions.find(member)) is None:
            raise EnvironmentFault(f"`legal` must list actions. {unknown('action', str(member), actions.labels())}")
        mask[index] = True
    return mask


def _name(part: Discrete, value: object) -> str:
    """The label of one part of an action in `legal`, which may give a name or the name's position."""
    if isinstance(value, int | np.integer) and not part.has_numbers and 0 <= value < part.size:
        return part.label(int(value))
    return str(value)


def _is_flags(actions: Finite, members: Sequence[object]) -> bool:
    """Whether `legal` holds flags by mistake. They would otherwise be taken for the actions 0 and 1."""
    if isinstance(members[0], bool | np.bool_) and all(isinstance(member, bool | np.bool_) for member in members):
        return str(members[0]) not in actions.labels()
    return len(members) == actions.size > 2 and all(np.isscalar(member) and member in (0, 1) for member in members)


def _value(space: Space, observation: object) -> object:
    """An observation as numbers: a dict of parts is put in order, and names are looked up.

    Numbers are not checked here, since the validation gate checks every observation.
    """
    member = observation
    if space.part_names and isinstance(observation, Mapping):
        if observation.keys() != {*space.part_names}:
            parts = ", ".join(space.part_names)
            raise EnvironmentFault(f"the observation {observation!r:.200} must have just these keys: {parts}.")
        ordered = tuple(observation[name] for name in space.part_names)
        member = ordered[0] if isinstance(space, Discrete) else ordered
    if not isinstance(space, Finite) or not any(part.names for part in space.parts):
        return member
    if (index := space.find(member)) is None:
        raise EnvironmentFault(f"the observation {observation!r} is not in its space.")
    return space.values(np.array([index]))[0] if space.is_indexed else space.encode(member, "observation")


def from_loop(name: str, code: object, options: dict[str, object]) -> Environment:
    """The environment of a function that owns its loop.

    The options `state` and `actions` may give the spaces. The others go to the function.
    """
    function = target_of(code)
    spaces = {key: value for key, value in options.items() if key in _SPACES and key not in parameters(function)}
    own = checked(function, {key: value for key, value in options.items() if key not in spaces}, name, skip=2)
    factory = functools.partial(OwnLoop, code, spaces, own)
    return GymEnvironment(
        name, factory, {}, factory(), (code, options), f"{getattr(code, 'digest', name)} {sorted(options.items())}"
    )
