"""One lane of any of our environments, as a Gymnasium environment."""

from typing import Any

import gymnasium as gym
import numpy as np
from numpy.typing import ArrayLike

from bellmesh.core.errors import InputError
from bellmesh.core.spaces import Discrete, Finite, Space, indexed
from bellmesh.core.streams import Use, spawn
from bellmesh.envs.adapters.masks import KEY, JointFlags, is_ambiguous
from bellmesh.envs.environment import Environment, Session
from bellmesh.server.rpc.served_session import ServedSession


class GymView(gym.Env[Any, Any]):
    """A Gymnasium environment that steps one lane of `env`. A `Tuple` space appears as `MultiDiscrete`.

    Legal actions, where they vary, are in `info["action_mask"]`, with a flag for each whole action.
    """

    def __init__(self, env: Environment) -> None:
        self._env = env
        self.observation_space = _gym_space(env.description.observations)
        self.action_space = _gym_space(env.description.actions)
        self._lane: ServedSession | None = None
        actions = indexed(env.description.actions)
        self._mask_type = JointFlags if actions is not None and is_ambiguous(actions) else np.ndarray

    def reset(self, *, seed: int | None = None, options: dict[str, object] | None = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        if seed is not None or self._lane is None:
            self._open(int(self.np_random.integers(2**63)))
        assert self._lane
        with self._session.faults(self._lane.ticks):
            self._session.reset()
        return self.observe()

    def step(self, action: ArrayLike) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        if self._lane is None:
            raise InputError("Call reset before step.")
        given = np.asarray(action)
        if given.size != np.prod(self.action_space.shape or (), dtype=int) or not np.can_cast(
            given.dtype, self.action_space.dtype or float, "same_kind"
        ):
            raise InputError(f"The action {action!r} is not in {self.action_space}.")
        with self._session.faults(self._lane.ticks):
            self._lane.step(given.reshape(1, *self.action_space.shape or ()))
        batch, (observation, info) = self._session.batch, self.observe()
        return observation, float(batch.reward[0]), bool(batch.terminated[0]), bool(batch.truncated[0]), info

    def observe(self) -> tuple[Any, dict[str, Any]]:
        """The current observation and its `info`, without taking a step."""
        batch = self._session.batch
        observation = self._env.description.observations.values(batch.observation.copy())[0]
        return observation, {} if batch.legal is None else {KEY: batch.legal[0].astype(np.int8).view(self._mask_type)}

    def warm_up(self) -> None:
        """Compile the environment now, if it is a compiled one, so that no later call waits for that."""
        if self._env.description.compiled:
            self._open(0).warm_up()

    def close(self) -> None:
        lane, self._lane = self._lane, None
        if lane:
            lane.session.close()

    @property
    def _session(self) -> Session:
        assert self._lane
        return self._lane.session

    def _open(self, seed: int) -> ServedSession:
        self.close()
        self._lane = ServedSession(self._env, self._env.description, spawn(seed, Use.ENVIRONMENT, 1).tolist())
        return self._lane


def _gym_space(space: Space) -> gym.Space[Any]:
    if not isinstance(space, Finite):
        return gym.spaces.Box(*space.bounds(), dtype=np.float64)
    if isinstance(space, Discrete):
        return gym.spaces.Discrete(space.size, start=space.start)
    return gym.spaces.MultiDiscrete([part.size for part in space.parts], start=[part.start for part in space.parts])
