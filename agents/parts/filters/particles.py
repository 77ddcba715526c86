"""Beliefs for planning: exact where there is a table, and otherwise as particles."""

from typing import Any, NamedTuple

import numpy as np

from bellmesh.agents.parts.filters.belief import Beliefs
from bellmesh.agents.state import Kept, Scratch, part
from bellmesh.core.arrays import Array, signed
from bellmesh.core.jit.intrinsics import write
from bellmesh.core.jit.kernels import kernel
from bellmesh.core.options import in_range
from bellmesh.core.streams import Stream
from bellmesh.envs.description import Description
from bellmesh.envs.models.pomdp import POMDP
from bellmesh.envs.validation import codec

_TRIES = 100


@part
class OwnSimulator(NamedTuple):
    """An agent's own copy of a simulator, in indices. It is only ever given states that the agent imagines."""

    simulator: Any
    codec: Any
    seen: Scratch
    state: Scratch
    first_action: int

    @classmethod
    def of(cls, simulator: Any, description: Description) -> "OwnSimulator":
        layout, space = simulator.describe(), description.observations
        arrays = np.zeros(1, np.int64), np.zeros(layout.state_size, layout.state_type)
        return cls(simulator, codec(space, space.value_array(1)), *arrays, description.actions.offset)

    def reset(self, rng: Stream) -> int:
        self.state[:] = 0
        return self.encode(self.simulator.reset(self.state, rng))

    def step(self, action: int, rng: Stream) -> tuple[int, float, bool]:
        observation, reward, ended = self.simulator.step(self.state, self.first_action + action, rng)
        return self.encode(observation), float(reward), bool(ended)

    def allows(self, action: int) -> bool:
        return bool(self.simulator.allows(self.state, self.first_action + action))

    def encode(self, observation: Any) -> int:
        write(self.codec.given, 0, observation)
        self.codec.encode(0, self.seen)
        return signed(self.seen[0])


@part
class Particles(NamedTuple):
    """Each lane's belief is a set of states, renewed by simulating until the observation matches.

    If none does, it keeps the prediction and ignores that observation, and counts a loss in `lost`.
    """

    states: Kept
    lost: Kept
    fresh: Scratch

    @classmethod
    def of(cls, world: OwnSimulator, lanes: int, count: int) -> "Particles":
        in_range("particles", count, 1, 2**28 // (lanes * len(world.state)))
        shape = count, len(world.state)
        return cls(
            np.zeros((lanes, *shape), world.state.dtype), np.zeros(1, np.int64), np.zeros(shape, world.state.dtype)
        )

    def update(self, world: OwnSimulator, lane: int, action: int, observation: int, rng: Stream) -> None:
        """An action of -1 starts an episode, and an observation of -1 matches any."""
        found = self.gather(world, lane, action, observation, rng)
        if found == 0:
            self.lost[0] += 1
            found = self.gather(world, lane, action, -1, rng)
        for i in range(len(self.fresh) if found else 0):
            _copy(self.fresh[i % found], self.states[lane, i])

    def gather(self, world: OwnSimulator, lane: int, action: int, observation: int, rng: Stream) -> int:
        found, ended = 0, False
        for _ in range(_TRIES * len(self.fresh)):
            if action < 0:
                seen = world.reset(rng)
            else:
                self.draw(world, lane, rng)
                seen, _, ended = world.step(action, rng) if world.allows(action) else (0, 0.0, True)
            if not ended and (observation < 0 or seen == observation):
                _copy(world.state, self.fresh[found])
                found += 1
                if found == len(self.fresh):
                    break
        return found

    def focus(self, lane: int) -> None:
        """Many draws from this lane follow."""

    def draw(self, world: OwnSimulator, lane: int, rng: Stream) -> None:
        _copy(self.states[lane, rng.below(len(self.fresh))], world.state)

    def first_reward(self, action: int, drawn: float) -> float:
        return drawn


@part
class Exact(NamedTuple):
    beliefs: Beliefs
    rewards: Scratch
    running: Scratch
    expected: Scratch

    @classmethod
    def of(cls, pomdp: POMDP, lanes: int) -> "Exact":
        return cls(
            Beliefs.of(pomdp, lanes), pomdp.rewards, np.zeros(pomdp.mdp.states.size), np.zeros(len(pomdp.rewards))
        )

    def update(self, world: OwnSimulator, lane: int, action: int, observation: int, rng: Stream) -> None:
        if action < 0:
            self.beliefs.start(lane, observation)
        else:
            self.beliefs.advance(lane, lane, action, observation)

    def focus(self, lane: int) -> None:
        total = self.expected[:] = 0.0
        for state in range(len(self.running)):
            total = self.running[state] = total + self.beliefs.views[lane, state]
            for action in range(len(self.expected)):
                self.expected[action] += self.beliefs.views[lane, state] * self.rewards[action, state]

    def draw(self, world: OwnSimulator, lane: int, rng: Stream) -> None:
        low, high, point = 0, len(self.running) - 1, rng.uniform() * self.running[-1]
        while low < high:
            middle = (low + high) >> 1
            low, high = (middle + 1, high) if self.running[middle] <= point else (low, middle)
        world.state[0] = low

    def first_reward(self, action: int, drawn: float) -> float:
        """Its mean is known, so it need add no noise."""
        return float(self.expected[action])


@kernel
def _copy(source: Array, target: Array) -> None:
    for i in range(len(source)):
        target[i] = source[i]
