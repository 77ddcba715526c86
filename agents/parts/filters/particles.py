"""Beliefs that a planner can draw states from: `Exact` for a known POMDP, and `Particles` for a simulator.

Both have the methods `update`, `focus`, `draw` and `first_reward`.
"""

from typing import NamedTuple

import numpy as np

from bellmesh.agents.parts.filters.belief import Beliefs
from bellmesh.agents.state import Kept, Scratch, part
from bellmesh.core.arrays import Array, signed
from bellmesh.core.jit.intrinsics import write
from bellmesh.core.jit.kernels import kernel
from bellmesh.core.options import in_range
from bellmesh.core.spaces import require_indexed
from bellmesh.core.streams import Stream
from bellmesh.envs.description import Description
from bellmesh.envs.models.pomdp import POMDP
from bellmesh.envs.simulator import Simulator
from bellmesh.envs.validation import Codec, codec

_TRIES = 100


@part
class OwnSimulator(NamedTuple):
    """An agent's own copy of a simulator, with actions and observations as indices. It never holds the true state."""

    simulator: Simulator
    codec: Codec
    shown: Scratch
    """Room for an observation as the simulator gives it, which `codec` reads."""
    seen: Scratch
    """Shape (1,): that observation's index."""
    state: Scratch
    """The simulated state."""
    first_action: int
    """The number by which the simulator knows the action with index 0."""

    @classmethod
    def of(cls, simulator: Simulator, description: Description) -> OwnSimulator:
        """Wrap a simulator. Raises if its observations cannot be indexed."""
        space = require_indexed(description.observations, "Tracking a belief by a simulator's observations")
        # A view, since `apart` would move an array that owns its memory away from the codec that shares it.
        layout, shown = simulator.describe(), space.value_array(1)[:]
        arrays = np.zeros(1, np.int64), np.zeros(layout.state_size, layout.state_type)
        return cls(simulator, codec(space, shown), shown, *arrays, description.actions.offset)

    def reset(self, rng: Stream) -> int:
        """Draw a start state, and return its observation."""
        self.state[:] = 0
        return self.encode(self.simulator.reset(self.state, rng))

    def step(self, action: int, rng: Stream) -> tuple[int, float, bool]:
        """Take an action, and return the observation, the reward and whether the episode has ended."""
        observation, reward, ended = self.simulator.step(self.state, self.first_action + action, rng)
        return self.encode(observation), float(reward), bool(ended)

    def allows(self, action: int) -> bool:
        """Whether an action is legal in the simulated state."""
        return bool(self.simulator.allows(self.state, self.first_action + action))

    def encode(self, observation: object) -> int:
        """Return the index of an observation that the simulator gave."""
        write(self.shown, 0, observation)
        self.codec.encode(0, self.seen)
        return signed(self.seen[0])


@part
class Particles(NamedTuple):
    """A particle filter by rejection sampling, as in POMCP. Each lane's belief is a set of equally likely states.

    An update steps randomly chosen particles, and keeps those that give the real observation without ending the
    episode. After 100 tries for each particle it repeats those that it has. If it has none, it keeps the prediction,
    ignores that observation, and counts a loss.
    """

    states: Kept
    """Shape (lanes, particles, state size)."""
    lost: Kept
    """Shape (1,): the number of observations that no particle explained."""
    fresh: Scratch
    """Shape (particles, state size): working space for the next set."""

    @classmethod
    def of(cls, world: OwnSimulator, lanes: int, count: int) -> Particles:
        in_range("particles", count, 1, 2**28 // (lanes * len(world.state)))
        shape = count, len(world.state)
        return cls(
            np.zeros((lanes, *shape), world.state.dtype), np.zeros(1, np.int64), np.zeros(shape, world.state.dtype)
        )

    def update(self, world: OwnSimulator, lane: int, action: int, observation: int, rng: Stream) -> None:
        """Update a lane's belief. An action of -1 starts an episode, and an observation of -1 matches any."""
        found = self.gather(world, lane, action, observation, rng)
        if found == 0:
            self.lost[0] += 1
            found = self.gather(world, lane, action, -1, rng)
        for i in range(len(self.fresh) if found else 0):
            _copy(self.fresh[i % found], self.states[lane, i])

    def gather(self, world: OwnSimulator, lane: int, action: int, observation: int, rng: Stream) -> int:
        """Fill `fresh` with successors that give the observation, and return how many were found."""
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
        """Do nothing, since drawing a particle needs no preparation."""

    def draw(self, world: OwnSimulator, lane: int, rng: Stream) -> None:
        """Set the simulator's state to a random particle of the lane."""
        _copy(self.states[lane, rng.below(len(self.fresh))], world.state)

    def first_reward(self, action: int, drawn: float) -> float:
        """Return the reward that a simulation drew for its first step, since its mean is not known."""
        return drawn


@part
class Exact(NamedTuple):
    """The exact belief of each lane in a known POMDP, with the methods of `Particles`."""

    beliefs: Beliefs
    rewards: Scratch
    """Shape (actions, states): the expected rewards."""
    cumulative: Scratch
    """Shape (states,): the cumulative belief of the lane in focus."""
    expected: Scratch
    """Shape (actions,): the expected reward of each action under that belief."""

    @classmethod
    def of(cls, pomdp: POMDP, lanes: int) -> Exact:
        return cls(
            Beliefs.of(pomdp, lanes), pomdp.rewards, np.zeros(pomdp.mdp.states.size), np.zeros(len(pomdp.rewards))
        )

    def update(self, world: OwnSimulator, lane: int, action: int, observation: int, rng: Stream) -> None:
        """Update a lane's belief by Bayes' rule. An action of -1 starts an episode."""
        if action < 0:
            self.beliefs.start(lane, observation)
        else:
            self.beliefs.advance(lane, lane, action, observation)

    def focus(self, lane: int) -> None:
        """Prepare `cumulative` and `expected` for the draws from this lane that follow."""
        total = self.expected[:] = 0.0
        for state in range(len(self.cumulative)):
            total = self.cumulative[state] = total + self.beliefs.views[lane, state]
            for action in range(len(self.expected)):
                self.expected[action] += self.beliefs.views[lane, state] * self.rewards[action, state]

    def draw(self, world: OwnSimulator, lane: int, rng: Stream) -> None:
        """Set the simulator's state to a draw from the belief in focus."""
        low, high, point = 0, len(self.cumulative) - 1, rng.uniform() * self.cumulative[-1]
        while low < high:
            middle = (low + high) >> 1
            low, high = (middle + 1, high) if self.cumulative[middle] <= point else (low, middle)
        world.state[0] = low

    def first_reward(self, action: int, drawn: float) -> float:
        """Return the expected reward under the belief in place of the one drawn, which removes its noise."""
        return float(self.expected[action])


@kernel
def _copy(source: Array, target: Array) -> None:
    """Copy a state by a loop, since assigning a slice may allocate."""
    for i in range(len(source)):
        target[i] = source[i]
