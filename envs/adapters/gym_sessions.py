"""Gymnasium environments stepped in Python, one instance for each lane."""

from collections.abc import Callable
from typing import Any, Protocol

import gymnasium as gym
import numpy as np
from gymnasium.envs.registration import EnvSpec, load_env_creator
from numpy.typing import DTypeLike

from bellmesh.core import options as option_tools
from bellmesh.core.arrays import Array, Seeds
from bellmesh.core.errors import BellmeshError, EnvironmentFault, InputError, summarise
from bellmesh.core.spaces import Box, Discrete, Space, Tuple
from bellmesh.core.user_code.loading import UserCode, target_of
from bellmesh.envs.adapters.gym_copies import registered_spec
from bellmesh.envs.adapters.masks import KEY, MaskReader
from bellmesh.envs.adapters.watchdog import awaiting
from bellmesh.envs.description import Description, check_actions
from bellmesh.envs.environment import Environment, Session
from bellmesh.envs.validation import CheckedSession

_MAX_LANES = 1024


class GymLike(Protocol):
    """The part of Gymnasium's interface that is used. The spaces may be Gymnasium's or Bellmesh's.

    What `reset` and `step` return is checked as it is unpacked.
    """

    @property
    def observation_space(self) -> object: ...
    @property
    def action_space(self) -> object: ...
    def reset(self, *, seed: int | None = None) -> Any: ...
    def step(self, action: Any, /) -> Any: ...
    def close(self) -> None: ...


def convert_space(space: object, name: str) -> Space:
    """A Gymnasium space as one of Bellmesh's, which is itself returned unchanged. Errors begin with `name`."""
    spaces = gym.spaces
    if isinstance(space, Space):
        return space
    if isinstance(space, spaces.Discrete):
        return Discrete(int(space.n), int(space.start))
    if isinstance(space, spaces.MultiDiscrete) and space.nvec.ndim == 1:
        return Tuple(tuple(Discrete(int(n), int(start)) for n, start in zip(space.nvec, space.start, strict=True)))
    if isinstance(space, spaces.Tuple):
        parts = [Discrete(int(part.n), int(part.start)) for part in space.spaces if isinstance(part, spaces.Discrete)]
        if len(parts) == len(space.spaces):
            return Tuple(parts)
    if isinstance(space, spaces.Box):
        return Box(space.low, space.high)
    raise InputError(f"{name} has the space {space}. Use Discrete, MultiDiscrete, a Tuple of Discrete, or Box.")


class GymEnvironment(Environment):
    """A Gymnasium class or factory with its options.

    Legal actions come from an `action_masks()` method or from `info["action_mask"]`.
    """

    def __init__(
        self,
        name: str,
        code: object,
        options: dict[str, object],
        probe: GymLike,
        given: tuple[object, ...],
        identity: str = "",
    ) -> None:
        """`code(**options)` makes an instance, and `probe` is one, which is inspected and then closed.

        `given` is what defines the environment: the user's own code or instance, and then whatever was passed with it.
        """
        self._code, self._options, self._given, self._identity = code, options, given, identity
        self._spec = None if isinstance(code, UserCode) else registered_spec(probe)
        try:
            spaces = probe.observation_space, probe.action_space
            observations, actions = (convert_space(space, name) for space in spaces)
            check_actions(name, actions)
            info = _first_info(name, probe)
            masks = MaskReader(probe, name, actions)
            masked = masks.is_masked(info)
            self.unread_masks = [] if masked else masks.unread(info)
            with awaiting(lambda: f"While it was being closed, {name}"):
                probe.close()
        except BellmeshError:
            raise
        except Exception as error:
            raise InputError(f"Starting {name} raised {summarise(error)}") from error
        self.description = Description(name, observations, actions, masked=masked, max_lanes=_MAX_LANES)

    def __getstate__(self) -> dict[str, object]:
        """An instance travels inside `_code`, which keeps its edits."""
        return vars(self) | {"_given": self._given if isinstance(self._given[0], UserCode) else (self.identity,)}

    def __setstate__(self, state: dict[str, object]) -> None:
        """A Ray worker has a registry of its own, in which a factory that calls `gym.make` must find the same."""
        vars(self).update(state)
        if self._spec:
            gym.registry[self._spec.id] = self._spec

    @property
    def identity(self) -> str:
        code = self._code.digest if isinstance(self._code, UserCode) else self.description.name
        return self._identity or f"{code} {sorted(getattr(self._code, 'keywords', self._options).items())}"

    @property
    def definition(self) -> object:
        """The user's code and options. For code in a file, any edit to the file counts as a change."""
        code, spec = self._given[0], self._spec
        made = spec and (_creator(spec), spec.kwargs, spec.max_episode_steps)
        return code.digest if isinstance(code, UserCode) else None, made, *self._given

    def open(self, seeds: Seeds) -> Session:
        return _GymSession(self.description, [self._instance() for _ in seeds], seeds)

    def reopen(self, session: Session | None, seeds: Seeds) -> Session:
        if not isinstance(session, _GymSession) or len(session.batch.lanes) != len(seeds):
            return super().reopen(session, seeds)
        session.reseed(seeds)
        return session

    def _instance(self) -> GymLike:
        env: GymLike = option_tools.call(target_of(self._code), self._options)
        return env


class _GymSession(CheckedSession):
    """A session that steps one instance for each lane, in Python."""

    needs_gil = True

    def __init__(self, description: Description, envs: list[GymLike], seeds: Seeds) -> None:
        super().__init__(description, len(envs))
        self._envs, self._resets = envs, 0
        self.reseed(seeds)
        self._masks: dict[int, MaskReader] = {}
        """Each lane's `MaskReader`, from its first reset on."""
        self._observations = _rows(self.raw.observation, envs[0].observation_space)
        self.host(self._stepper(), self._reset)

    def reseed(self, seeds: Seeds) -> None:
        """Seed each lane's next reset. Many simulators pass the seed to 32-bit generators."""
        self._seeds: list[int | None] = (seeds >> np.uint64(32)).tolist()

    def close(self) -> None:
        for env in self._envs:
            env.close()

    def _stepper(self) -> Callable[[int], None]:
        """The function that steps the lanes. It looks nothing up, since a light environment steps in a microsecond."""
        steps = [env.step for env in self._envs]
        actions = _rows(self.raw.action, self._envs[0].action_space)
        observations, masked = self._observations, self.description.masked
        rewards, terminated, truncated = (a.data for a in (self.raw.reward, self.raw.terminated, self.raw.truncated))

        def step(count: int) -> None:
            for lane in range(count):
                reply = steps[lane](actions[lane])
                try:
                    observations[lane], rewards[lane], terminated[lane], truncated[lane], info = reply
                except TypeError, ValueError, OverflowError:
                    raise self._malformed(reply, "(observation, reward, terminated, truncated, info)") from None
                if (masked or (info and KEY in info)) and not terminated[lane]:
                    self._read_mask(lane, info)

        return step

    def _reset(self, count: int) -> None:
        self._resets += 1
        # An `action_masks` may be set late, so look for it again, but ever more rarely.
        looks_again = self._resets.bit_count() == 1
        for lane in self.raw.lanes[:count].tolist():
            env, seed, self._seeds[lane] = self._envs[lane], self._seeds[lane], None
            reply = env.reset(seed=seed)
            try:
                self._observations[lane], info = reply
            except TypeError, ValueError, OverflowError:
                raise self._malformed(reply, "(observation, info)") from None
            if looks_again or lane not in self._masks:
                self._masks[lane] = MaskReader(env, self.description.name, self.description.actions)
            elif not (self.description.masked or (info and KEY in info)):
                continue
            self._read_mask(lane, info)

    def _read_mask(self, lane: int, info: object) -> None:
        if self.raw.legal is None:
            self._masks[lane].require_none(info)
        else:
            self.raw.legal[lane] = self._masks[lane].read(info)

    def _malformed(self, reply: object, form: str) -> EnvironmentFault:
        name, space = self.description.name, self.description.observations
        return EnvironmentFault(f"{name} returned {reply!r:.200}, which is not {form} with an observation in {space}.")


def _creator(spec: EnvSpec) -> object:
    return load_env_creator(spec.entry_point) if isinstance(spec.entry_point, str) else spec.entry_point


def _first_info(name: str, env: GymLike) -> object:
    """The `info` of a first reset, which shows whether the environment gives masks."""
    try:
        with awaiting(lambda: f"In the first reset, {name}"):
            reply = env.reset(seed=0)
    except EnvironmentFault as fault:
        raise type(fault)(f"In the first reset, {fault}") from fault
    except BellmeshError:
        raise
    except Exception as error:
        raise InputError(f"In the first reset, {name} raised {summarise(error)}") from error
    if not isinstance(reply, tuple) or len(reply) != 2:
        raise InputError(f"{name}: reset must return (observation, info), not {reply!r:.100}.")
    return reply[1]


def _rows(array: Array, space: object) -> Any:
    """A view that reads and writes the lanes of `array` in the form that an environment with `space` uses."""
    if array.ndim == 1:
        return array.data
    if isinstance(space, gym.spaces.Tuple | Tuple):
        return _TupleRows(array)
    if isinstance(space, gym.spaces.Space):
        return _ArrayRows(array, space.dtype, space.shape or ())
    return _ArrayRows(array, array.dtype, array.shape[1:])


class _Rows:
    """The rows of a matrix, to which a value can be written only if it has the right size and kind of number."""

    def __init__(self, array: Array) -> None:
        self._array = array

    def __setitem__(self, lane: int, value: object) -> None:
        # A plain assignment would broadcast a lone number and round a fraction.
        np.copyto(self._array[lane], np.asarray(value).reshape(self._array.shape[1]), casting="same_kind")


class _TupleRows(_Rows):
    """Rows that are read as tuples of Python numbers."""

    def __getitem__(self, lane: int) -> tuple[int, ...]:
        return tuple(self._array[lane].tolist())


class _ArrayRows(_Rows):
    """Rows that are read as new arrays of a given type and shape."""

    def __init__(self, array: Array, dtype: DTypeLike | None, shape: tuple[int, ...]) -> None:
        super().__init__(array)
        self._dtype, self._shape = dtype, shape

    def __getitem__(self, lane: int) -> Array:
        row: Array = self._array[lane]
        return row.astype(self._dtype).reshape(self._shape)
