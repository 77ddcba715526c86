"""Tiny problems whose answers are known by hand, on which `check_learner` tries a learner.

In the chain, `cash` pays 1, `invest` pays nothing and moves up, and at the top `harvest` pays 10 and takes its place.
`cash` and `harvest` end the episode or, in a continuing task, lead back to the bottom. Under every objective here it is
best to invest and then harvest. In the other problem a state is worth most when the action equals it.
"""

from typing import NamedTuple

import numpy as np

from bellmesh.core.arrays import Floats, Ints
from bellmesh.core.spaces import Box, Discrete
from bellmesh.core.streams import Stream
from bellmesh.envs.models.mdp import MDP
from bellmesh.envs.simulator import Layout, simulator

CASH, INVEST, HARVEST = range(3)
TOP, PRIZE = 3, 10.0
AIMS = (-0.5, 0.5)


def chain(continuing: bool) -> MDP:
    """The chain as a table."""
    rows = [(state, CASH, 0, 1.0) for state in range(TOP + 1)]
    rows += [(state, INVEST, state + 1, 0.0) for state in range(TOP)] + [(TOP, HARVEST, 0, PRIZE)]
    state, action, after, reward = map(np.array, zip(*rows, strict=True))
    ends = (action != INVEST) & (not continuing)
    return MDP.from_transitions(state, action, after, 1.0, reward, terminal=ends, start=0, name="a chain of 4 states")


@simulator
class VectorChain(NamedTuple):
    """The chain, seen as a vector of one number from 0 to 1."""

    continuing: bool = False

    def describe(self) -> Layout:
        return Layout(Box(np.zeros(1), np.ones(1)), Discrete(3))

    def reset(self, state: Ints, rng: Stream) -> tuple[float]:
        state[0] = rng.below(TOP + 1)
        return (state[0] / TOP,)

    def allows(self, state: Ints, action: int) -> bool:
        return action == CASH or bool((action == HARVEST) == (state[0] == TOP))

    def step(self, state: Ints, action: int, rng: Stream) -> tuple[tuple[float], float, bool]:
        state[0] = state[0] + 1 if action == INVEST else 0
        reward = 0.0 if action == INVEST else PRIZE if action == HARVEST else 1.0
        return (state[0] / TOP,), reward, action != INVEST and not self.continuing


@simulator
class Aim(NamedTuple):
    """One of `AIMS` is shown, and a continuous action pays 1 less its squared distance from that."""

    continuing: bool = False

    def describe(self) -> Layout:
        unit = Box(-np.ones(1), np.ones(1))
        return Layout(unit, unit, state_type=np.float64)

    def reset(self, state: Floats, rng: Stream) -> tuple[float]:
        state[0] = AIMS[rng.below(2)]
        return (state[0],)

    def step(self, state: Floats, action: Floats, rng: Stream) -> tuple[tuple[float], float, bool]:
        reward = 1 - (action[0] - state[0]) ** 2
        return self.reset(state, rng), reward, not self.continuing
