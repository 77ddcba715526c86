"""A non-stationary environment: two models that take turns."""

import dataclasses
import functools
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from bellmesh.core.arrays import Ints, Seeds, read_only
from bellmesh.core.errors import InputError
from bellmesh.core.streams import Stream
from bellmesh.envs.description import Description
from bellmesh.envs.environment import Environment, Session
from bellmesh.envs.models.mdp import MDP
from bellmesh.envs.models.sampling import TableSession, TableSimulator
from bellmesh.envs.simulator import Layout, simulator
from bellmesh.envs.tables.model import Model

_CLOCK, _PHASE = 1, 2


@dataclass(frozen=True, eq=False)
class Switching(Environment):
    """Each lane passes to the other model whenever its own count of steps reaches one of `steps`."""

    first: MDP
    second: MDP
    steps: tuple[int, ...]

    def __post_init__(self) -> None:
        one, other = self.first, self.second
        same_names = all(
            list(a.labels()) == list(b.labels()) for a, b in ((one.states, other.states), (one.actions, other.actions))
        )
        if not same_names or one.costs != other.costs or not np.array_equal(one.live_states, other.live_states):
            raise InputError("Models that take turns must agree in their states, their actions, and in having costs.")

    @functools.cached_property
    def description(self) -> Description:
        return dataclasses.replace(
            self.first.description, masked=self.first.description.masked or self.second.description.masked
        )

    @property
    def identity(self) -> str:
        return f"{self.first.identity} {self.second.identity} {self.steps}"

    def phases(self) -> list[tuple[int, Model]]:
        return [(step, (self.first, self.second)[turn % 2]) for turn, step in enumerate((0, *self.steps))]

    def open(self, seeds: Seeds) -> Session:
        never = np.iinfo(np.int64).max
        instance = _Turns(self.first.simulator, self.second.simulator, read_only(np.array([*self.steps, never])))
        return TableSession(
            self.description, instance, [self.first.states.size, never - 2**62, len(self.steps) + 1], seeds
        )


@simulator
class _Turns(NamedTuple):
    """The simulator of `Switching`. A lane holds the model's state, its count of steps, and its count of switches."""

    first: TableSimulator
    second: TableSimulator
    steps: Ints

    def reset(self, state: Ints, rng: Stream) -> int:
        return self.second.reset(state, rng) if state[_PHASE] & 1 else self.first.reset(state, rng)

    def place(self, state: Ints, index: int, rng: Stream) -> int:
        return self.first.place(state, index, rng)

    def step(self, state: Ints, action: int, rng: Stream) -> tuple[int, float, bool]:
        outcome = self.second.step(state, action, rng) if state[_PHASE] & 1 else self.first.step(state, action, rng)
        state[_CLOCK] += 1
        state[_PHASE] += state[_CLOCK] >= self.steps[state[_PHASE]]
        return outcome

    def allows(self, state: Ints, action: int) -> bool:
        return self.second.allows(state, action) if state[_PHASE] & 1 else self.first.allows(state, action)

    def describe(self) -> Layout:
        return dataclasses.replace(self.first.describe(), state_size=3)
